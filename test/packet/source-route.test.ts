import { expect, test } from 'vitest';
import { createStaticMacBridge, GATEWAY } from '../support/bridge-topologies.ts';
import { CLIENT, compileObjects, createClientServerObjects } from '../support/objects.ts';
import { buildIp, buildUdp, concatBytes, encodeAddress } from '../support/packets.ts';
import { replayPackets } from '../support/replay.ts';

test('source routes are dropped, in every fragment, and a routing header with no segments left is not', () => {
  const { send } = createStaticMacBridge([]);
  const segment = buildUdp(CLIENT[4], 9, GATEWAY[4], 80).subarray(20);
  const buildRouteOption = (type) => [1, type, 7, 4, 203, 0, 113, 9];
  const buildRoutingHeader = (segmentsLeft) =>
    concatBytes([17, 2, 4, segmentsLeft, 0, 0, 0, 0], encodeAddress('2001:db8::9'), segment);
  const packets = [
    buildIp(CLIENT[4], GATEWAY[4], 17, segment, { options: buildRouteOption(131) }),
    buildIp(CLIENT[4], GATEWAY[4], 17, segment, { options: buildRouteOption(137), offset: 64 }),
    buildIp(CLIENT[6], GATEWAY[6], 43, buildRoutingHeader(1)),
    buildIp(CLIENT[6], GATEWAY[6], 43, buildRoutingHeader(0)),
    buildIp(CLIENT[4], GATEWAY[4], 17, segment, { options: buildRouteOption(7) }),
  ];
  expect(packets.map((packet) => send('client', 'uplink', packet).reason)).toEqual([
    ...Array(3).fill('source-route'),
    'allowed',
    'allowed',
  ]);
});

test('in a capture, a source route is dropped only if it includes a known endpoint', async () => {
  const buildSourceRouted = (hop) =>
    buildIp('203.0.113.1', '203.0.113.2', 17, buildUdp('203.0.113.1', 9, '203.0.113.2', 9).subarray(20), {
      options: [1, 131, 7, 4, ...hop],
    });
  expect(
    await replayPackets(await compileObjects(createClientServerObjects()), [
      buildSourceRouted([203, 0, 113, 3]),
      buildSourceRouted([10, 0, 0, 2]),
    ]),
  ).toEqual(['allowed (no known endpoint)', 'source-route']);
});
