import * as fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { ConnectionTable } from '../../../src/datapath/conntrack/table.ts';
import { reserveDescriptor } from '../../../src/packet/batch.ts';
import * as Descriptor from '../../../src/packet/descriptor.ts';
import { getWorldAddress, replayFlood } from '../../support/flood.ts';
import { CLIENT } from '../../support/objects.ts';
import { buildTcp } from '../../support/packets.ts';

const descriptor = reserveDescriptor();
let hashMask = -1;

vi.mock('../../../src/packet/flow-key.ts', async (importOriginal) => {
  const actual = await importOriginal();
  return { ...actual, hashFlowKey: (offset) => (actual.hashFlowKey(offset) & hashMask) - 4 };
});

function writeUdpDescriptor({ src1 = 0, src3 = 0, srcPort = 0, dst1 = 0, dst3 = 0, dstPort = 0, seconds = 0 }) {
  for (const field of Descriptor.FIELDS) field[descriptor] = 0;
  Descriptor.PROTOCOL_FAMILY[descriptor] = (6 << 8) | 17;
  Descriptor.PORTS[descriptor] = (srcPort << 16) | dstPort;
  [Descriptor.SRC[descriptor], Descriptor.DST[descriptor], Descriptor.SECONDS[descriptor]] = [src3, dst3, seconds];
  [Descriptor.SRC_1[descriptor], Descriptor.DST_1[descriptor]] = [src1, dst1];
  return descriptor;
}

test('behaves like a map with expiry, even when hashes collide', async () => {
  hashMask = 7;
  const peerArbitrary = fc.record({ high: fc.nat(1), low: fc.nat(2), port: fc.nat(2) });
  await fc.assert(
    fc.property(
      fc.array(fc.tuple(peerArbitrary, peerArbitrary, fc.nat(3)), { maxLength: 400, size: 'max' }),
      (packets) => {
        const table = new ConnectionTable({ capacity: 512, ports: { portCount: 1 } });
        const model = new Map();
        let seconds = 0;
        for (const [a, b, delaySeconds] of packets) {
          seconds += delaySeconds;
          writeUdpDescriptor({
            src1: a.high,
            src3: a.low,
            srcPort: a.port,
            dst1: b.high,
            dst3: b.low,
            dstPort: b.port,
            seconds,
          });
          const [originalKey, replyKey] = [JSON.stringify([a, b]), JSON.stringify([b, a])];
          const key = [originalKey, replyKey].find((candidate) => model.get(candidate)?.expires >= seconds);
          const match = table.find(descriptor);
          expect(match > 0).toBe(key !== undefined);
          if (match > 0) expect(match & 1).toBe(Number(key !== originalKey));
          table.updateConnection(match || table.insert(descriptor, false, 0), descriptor);
          const hasSeenReply = key !== undefined && (key !== originalKey || model.get(key).hasSeenReply);
          model.set(key ?? originalKey, { expires: seconds + (hasSeenReply ? 180 : 60), hasSeenReply });
        }
      },
    ),
    { seed: 1, numRuns: 60 },
  );
});

test("a flood on one port neither evicts nor blocks another port's connections", () => {
  const table = new ConnectionTable({ capacity: 4096, ports: { portCount: 2 } });
  hashMask = -1;
  const writeBaselineDescriptor = (srcPort) => writeUdpDescriptor({ src3: 1, dst3: 2, srcPort });
  for (let i = 0; i < 100; i++) table.insert(writeBaselineDescriptor(i), false, 0);
  for (let i = 0; i < 50_000; i++) table.insert(writeUdpDescriptor({ src3: 3, dst3: i }), false, 1);
  for (let i = 100; i < 500; i++) table.insert(writeBaselineDescriptor(i), false, 0);
  expect(
    Array.from({ length: 500 }, (_, i) => table.find(writeBaselineDescriptor(i))).filter((flow) => flow === 0),
  ).toEqual([]);
  expect(table.size).toBeLessThanOrEqual(4096);
});

test('generation wraparound does not make a stale verdict current', () => {
  const table = new ConnectionTable({ capacity: 16, ports: { portCount: 1 } });
  const connection = table.insert(writeUdpDescriptor({ src3: 1 }), false, 0);
  table.setVerdict(connection, 0);
  const isCurrentByGeneration = Array.from(
    { length: 5000 },
    () => [table.isCurrent(connection), table.invalidateAll()][0],
  );
  expect(isCurrentByGeneration.lastIndexOf(true)).toBe(0);
});

test('a new port gets its share of a table that another port has filled', () => {
  hashMask = -1;
  const ports = { portCount: 1 };
  const table = new ConnectionTable({ capacity: 64, ports });
  for (let src3 = 0; src3 < 64; src3++) table.insert(writeUdpDescriptor({ src3 }), false, 0);
  ports.portCount = 2;
  for (let dst3 = 1; dst3 <= 16; dst3++) table.insert(writeUdpDescriptor({ dst3 }), false, 1);
  const owners = [];
  table.forEachConnection((connection) => owners.push(table.getOwnerPort(connection)));
  expect([owners.length, owners.filter((port) => port === 1).length]).toEqual([64, 16]);
});

test('a table full of established connections changes no verdict, and a warning reports incomplete results', {
  tags: 'slow',
}, async () => {
  const buildHandshake = (i) => [
    buildTcp(CLIENT[4], 9, getWorldAddress(i), 22, 'S'),
    buildTcp(getWorldAddress(i), 22, CLIENT[4], 9, 'SA'),
    buildTcp(CLIENT[4], 9, getWorldAddress(i), 22, 'A'),
  ];
  const { forwarded } = await replayFlood(110_000, buildHandshake, 768, /incomplete.*--max-flows/);
  expect(forwarded).toBe(330_000);
});
