import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { TUNNEL_NODES } from '../../support/captures.ts';
import { createTempPath } from '../../support/environment.ts';
import { CLIENT, compileObjects, createCiliumPolicy, OTHER, PODS, SERVER, selectApp } from '../../support/objects.ts';
import { buildIcmp, buildTcp } from '../../support/packets.ts';
import { replayPackets } from '../../support/replay.ts';

test("the flow log matches Hubble's schema and line length limit", async () => {
  const server = { ...PODS[1], spec: { nodeName: 'a' } };
  const policy = createCiliumPolicy('t/server', {
    endpointSelector: selectApp('server'),
    ingress: [
      {
        fromEndpoints: [selectApp('client')],
        toPorts: [{ ports: [{ port: '80', protocol: 'TCP' }], rules: { http: [{ path: '/open' }] } }],
      },
    ],
  });
  const request = `GET /${'a'.repeat(50_000)} HTTP/1.1\r\nHost: a\r\n\r\n`;
  const packets = [
    buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'S', { seq: 0 }),
    buildTcp(SERVER[4], 80, CLIENT[4], 40000, 'SA', { seq: 0, ack: 1 }),
    buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'PA', { seq: 1, ack: 1, data: request }),
    buildIcmp(OTHER[4], SERVER[4], 8, { code: 5 }),
    buildTcp('192.0.2.1', 1, SERVER[4], 80),
  ];
  const flows = createTempPath('flows.json');
  await replayPackets(await compileObjects([TUNNEL_NODES[0], PODS[0], server, PODS[2], policy]), packets, { flows });
  const lines = readFileSync(flows, 'utf8').trim().split('\n');
  expect(Math.max(...lines.map(({ length }) => length))).toBeLessThan(65536);
  expect(lines.map((line) => JSON.parse(line).flow)).toMatchObject([
    { policy_match_type: 2, traffic_direction: 'INGRESS' },
    { verdict: 'DROPPED', traffic_direction: 'INGRESS', event_type: { type: 129 } },
    { event_type: { type: 5 }, l4: { ICMPv4: { type: 8, code: 5 } } },
    { event_type: { type: 1, sub_type: 133 } },
    { source: { identity: 1, labels: ['reserved:host'] } },
  ]);
});
