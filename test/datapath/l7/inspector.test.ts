import { expect, test } from 'vitest';
import { createPodBridge, parseSegment } from '../../support/connection.ts';
import { getWorldAddress, replayFlood } from '../../support/flood.ts';
import { buildGet, createHttpPolicy, HTTP2_POLICY, OK_RESPONSE } from '../../support/http1.ts';
import { CLIENT, compileObjects, PODS, SERVER } from '../../support/objects.ts';
import { buildTcp } from '../../support/packets.ts';
import { replayPackets } from '../../support/replay.ts';

const HTTP_DENIED = 'policy-http-refused';

test('in a capture that lacks the start of a connection, only its requests are dropped', async () => {
  const packets = [
    buildTcp(SERVER[4], 80, CLIENT[4], 40000, 'A', { data: OK_RESPONSE }),
    ...['', buildGet('/public/a')].map((data) => buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'A', { data })),
  ];
  expect(await replayPackets(await compileObjects([...PODS, createHttpPolicy()]), packets)).toEqual(
    ['reply', 'allowed', 'l7-incomplete'].map((reason) => `${reason} (direction inferred)`),
  );
});

test('with TCP Fast Open, the SYN payload is stripped on a live port and evaluated in a capture', async () => {
  const buildSyn = (path) =>
    buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'S', { data: `GET ${path} HTTP/1.1\r\nHost: files.example\r\n\r\n` });
  expect(
    createPodBridge(HTTP2_POLICY).send('client', 'server', buildSyn('/secret')).sent.map(parseSegment),
  ).toMatchObject([{ flags: 'S', data: '' }]);
  const tables = await compileObjects([...PODS, HTTP2_POLICY]);
  expect([
    await replayPackets(tables, [buildSyn('/public/a')]),
    await replayPackets(tables, [buildSyn('/secret')]),
  ]).toEqual([['allowed'], [HTTP_DENIED]]);
});

test('requests beyond the inspection table capacity get the same verdict', { tags: 'slow' }, async () => {
  const data = 'GET / HTTP/1.1\r\n\r\n';
  const buildExchange = (i) => [
    buildTcp(CLIENT[4], 9, getWorldAddress(i), 80, 'S', { seq: Math.imul(i, 0x9e3779b1) }),
    buildTcp(getWorldAddress(i), 80, CLIENT[4], 9, 'SA', { seq: 0, ack: Math.imul(i, 0x9e3779b1) + 1 }),
    buildTcp(CLIENT[4], 9, getWorldAddress(i), 80, 'A', { seq: Math.imul(i, 0x9e3779b1) + 1, ack: 1, data }),
    buildTcp(CLIENT[4], 9, getWorldAddress(i), 80, 'R', { seq: Math.imul(i, 0x9e3779b1) + 1 + data.length }),
  ];
  const { dropped } = await replayFlood(150_000, buildExchange);
  expect(dropped).toBe(1);
});
