import { expect, test } from 'vitest';
import {
  buildTlsRecord,
  createEgressPolicyForAll,
  createPodBridge,
  createPortRule,
  openConnection,
} from '../../support/connection.ts';
import { replayFlood } from '../../support/flood.ts';
import { CLIENT, OTHER, SERVER } from '../../support/objects.ts';
import { buildTcp, concatBytes, encodeUint16 } from '../../support/packets.ts';

/** Builds a connection whose server acknowledges `data`, so that only the L7 parser still buffers it. */
const buildAckedConnection = (i, port, data) => [
  buildTcp(CLIENT[4], 1024 + i, SERVER[4], port, 'S', { seq: 0 }),
  buildTcp(SERVER[4], port, CLIENT[4], 1024 + i, 'SA', { seq: 0, ack: 1 }),
  buildTcp(CLIENT[4], 1024 + i, SERVER[4], port, 'A', { seq: 1, ack: 1, data }),
  buildTcp(SERVER[4], port, CLIENT[4], 1024 + i, 'A', { seq: 1, ack: 1 + data.length }),
];

test.each([
  ['ClientHellos', 443, buildTlsRecord(concatBytes([1, 0], encodeUint16(64_000), Buffer.alloc(60_000))), 0],
  ['DNS messages', 54, concatBytes(encodeUint16(64_000), Buffer.alloc(60_000)), 0],
  ['HTTP headers', 80, `GET / HTTP/1.1\r\n${'abcdefghijklmnopqrstuvwxyz: 0123456789\r\n'.repeat(1500)}`, 256],
])('incomplete %s share one memory quota', { tags: 'slow' }, async (_, port, content, parserBytes) => {
  const data = Buffer.from(content, 'latin1');
  const { reasons } = await replayFlood(10_000, (i) => buildAckedConnection(i, port, data));
  expect(10_000 - reasons['l7-limit']).toBeCloseTo((128 << 20) / (data.length + parserBytes), -1);
});

test('incomplete requests and their parsers consume only the memory quota of their port', { tags: 'slow' }, () => {
  const bridge = createPodBridge(createEgressPolicyForAll(createPortRule(80, { rules: { http: [{ path: '/' }] } })));
  const data = `GET / HTTP/1.1\r\nx: ${'y'.repeat(50_000)}`;
  const reasons = Array.from({ length: 3600 }, (_, i) => {
    bridge.send('other', 'server', buildTcp(OTHER[4], 1024 + i, SERVER[4], 80, 'S', { seq: 0 }));
    bridge.send('server', 'other', buildTcp(SERVER[4], 80, OTHER[4], 1024 + i, 'SA', { seq: 0, ack: 1 }));
    return bridge.send('other', 'server', buildTcp(OTHER[4], 1024 + i, SERVER[4], 80, 'A', { seq: 1, ack: 1, data }))
      .reason;
  });
  const { client } = openConnection(bridge);
  expect([reasons.includes('l7-limit'), client('GET / HT'), client('TP/1.1\r\n\r\n')]).toEqual([
    true,
    'allowed',
    'allowed',
  ]);
});
