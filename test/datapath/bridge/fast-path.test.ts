import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { tryFastPathForward } from '../../../src/datapath/bridge/fast-path.ts';
import { selectOutputPort } from '../../../src/datapath/bridge/forwarding.ts';
import { checkSource } from '../../../src/datapath/bridge/source-guard.ts';
import { decodeBatch } from '../../../src/packet/decode.ts';
import { Frame } from '../../../src/packet/frame.ts';
import { buildBatch } from '../../support/batch.ts';
import { createMemoryBridge } from '../../support/bridge.ts';
import { CLIENT, createNode, OTHER, PODS, SERVER } from '../../support/objects.ts';
import { BROADCAST, buildEthernet, buildTcp, buildUdp, concatBytes } from '../../support/packets.ts';

test('the slow path forwards every fast-path frame to the same port, unmodified', async () => {
  const macs = [1, 2, 8, 9].map((last) => `02:00:00:00:00:0${last}`);
  const ports = [`tap:a,endpoint=t/client,mac=${macs[0]}`, 'tap:b,endpoint=t/server', 'tap:c', 'tap:d,node=n'];
  const { bridge } = createMemoryBridge([...PODS, createNode('n', {}, ['10.0.0.99'])], ports).liveFilter;
  const constantFrom = fc.constantFrom;
  const addressPairs = [
    [CLIENT[4], SERVER[4], OTHER[4], '203.0.113.9', '10.0.0.99', '224.0.0.5', '255.255.255.255', '0.0.0.0'],
    [CLIENT[6], SERVER[6], OTHER[6], '2001:db8::9', 'fe80::1', 'ff02::1'],
  ].map((addresses) => fc.tuple(constantFrom(...addresses), constantFrom(...addresses)));
  const offloads = [
    [0, 0, 0, 0],
    [0, 0, 0, 0],
    [1, 0, 34, 16],
    [1, 1, 34, 16],
    [1, 0, 34, 2],
    [0, 1, 0, 0],
    [1, 0, 14, 16],
  ];
  let fastPathCount = 0;
  const frameArbitraries = [
    fc.nat(3),
    constantFrom(...macs),
    constantFrom(...macs, BROADCAST),
    fc.oneof(...addressPairs),
    constantFrom(buildTcp, buildUdp),
    constantFrom(80, 80, 68, 546),
    constantFrom(...offloads),
    constantFrom('', '', 'padding'),
  ];
  const property = fc.property(
    ...frameArbitraries,
    (port, srcMac, dstMac, [src, dst], buildPacket, dstPort, [flags, type, start, offset], padding) => {
      const data = buildEthernet(concatBytes(buildPacket(src, 67, dst, dstPort), padding), {
        from: srcMac,
        to: dstMac,
      });
      const batch = buildBatch([{ data, port, virtio: Buffer.of(flags, type, 0, 0, 100, 0, start, 0, offset, 0) }]);
      decodeBatch(batch);
      const frame = new Frame(batch.data, batch.first);
      const fastPathPort = tryFastPathForward(bridge, batch.data, batch.first) ? frame.outPort : undefined;
      const dropReason = checkSource(bridge, frame) || selectOutputPort(frame, bridge);
      if (fastPathPort === undefined) return;
      fastPathCount++;
      expect([dropReason, frame.outPort, frame.getBytes(frame.start, frame.end)]).toEqual([0, fastPathPort, data]);
    },
  );
  await fc.assert(property, { numRuns: 40_000 });
  expect(fastPathCount).toBeGreaterThan(100);
});
