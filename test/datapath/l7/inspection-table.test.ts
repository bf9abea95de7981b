import dns from 'dns-packet';
import { expect, test } from 'vitest';
import { createEgressPolicyForAll, createPodBridge, createPortRule, openConnection } from '../../support/connection.ts';
import { buildQuestion, createDnsRule } from '../../support/dns.ts';
import { buildGet, OK_RESPONSE } from '../../support/http1.ts';
import { CLIENT, OTHER, SERVER } from '../../support/objects.ts';
import { buildTcp, buildUdp } from '../../support/packets.ts';

const SLOT_COUNT = 16;

/** Returns a bridge whose inspection table has SLOT_COUNT entries, and an established connection of the client. */
function createSmallBridge() {
  const bridge = createPodBridge(
    createEgressPolicyForAll(createDnsRule('*'), createPortRule(80, { rules: { http: [{ path: '/' }] } })),
  );
  const { quota } = bridge.liveFilter.filter.inspector.inspections;
  quota.capacity = SLOT_COUNT;
  const { client, server } = openConnection(bridge);
  expect(client(buildGet('/'))).toBe('allowed');
  return { ...bridge, quota, client, server };
}

/** Opens a connection from pod `from`. Returns the reason for its first request. */
function sendRequest({ send }, from, sourcePort) {
  const address = { client: CLIENT, other: OTHER }[from][4];
  const data = buildGet('/');
  const { reason } = send(from, 'server', buildTcp(address, sourcePort, SERVER[4], 80, 'S', { seq: 0 }));
  if (reason !== 'allowed') return reason;
  send('server', from, buildTcp(SERVER[4], 80, address, sourcePort, 'SA', { seq: 0, ack: 1 }));
  return send(from, 'server', buildTcp(address, sourcePort, SERVER[4], 80, 'A', { seq: 1, ack: 1, data })).reason;
}

test('a DNS lookup over UDP holds no inspection slot', () => {
  const bridge = createSmallBridge();
  const question = buildQuestion('a.test');
  for (let port = 1024; port < 1024 + 4 * SLOT_COUNT; port++) {
    const query = buildUdp(OTHER[4], port, SERVER[4], 53, dns.encode(question));
    const response = buildUdp(SERVER[4], 53, OTHER[4], port, dns.encode({ ...question, type: 'response' }));
    expect([bridge.send('other', 'server', query).reason, bridge.send('server', 'other', response).reason]).toEqual([
      'allowed',
      'reply',
    ]);
  }
  expect([bridge.quota.total, bridge.client(buildGet('/'))]).toEqual([1, 'allowed']);
});

test.each(['other', 'client'])('new connections from %s never evict an established one', (from) => {
  const bridge = createSmallBridge();
  const reasons = Array.from({ length: 2 * SLOT_COUNT }, (_, i) => sendRequest(bridge, from, 1024 + i));
  expect([reasons[0], reasons.at(-1), bridge.client(buildGet('/'))]).toEqual(['allowed', 'l7-limit', 'allowed']);
  expect(sendRequest(bridge, from === 'other' ? 'client' : 'other', 9)).toBe('allowed');
});

test('after both FINs the slot is free, and the client may only retransmit acknowledged data', () => {
  const { quota, client, server } = createSmallBridge();
  const requestBytes = buildGet('/').length;
  expect([server(OK_RESPONSE), client('', { flags: 'FA' }), quota.total]).toEqual(['reply', 'allowed', 1]);
  expect([server('', { flags: 'FA' }), quota.total]).toEqual(['reply', 0]);
  expect([
    client(''),
    client(buildGet('/'), { offset: 0 }),
    server(OK_RESPONSE, { offset: 0 }),
    client(buildGet('/secret'), { offset: requestBytes }),
    client(buildGet('/secret'), { offset: requestBytes - 1 }),
  ]).toEqual(['allowed', 'allowed', 'reply', 'l7-inconsistent', 'l7-inconsistent']);
});
