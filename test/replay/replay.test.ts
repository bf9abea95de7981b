import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { inventories, listConnections, mixedPolicies, services } from '../reference/arbitraries.ts';
import { isConnectionAllowed } from '../reference/evaluate.ts';
import { compileObjects } from '../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp, buildUdp } from '../support/packets.ts';
import { FAST_CHECK_OPTIONS } from '../support/property-options.ts';
import { replayCapture } from '../support/replay.ts';

test('replay of full batches, including replies, matches the reference verdicts', { tags: 'slow' }, async () => {
  const packetBuilders = {
    TCP: (clientIp, clientPort, serverIp, port) => [
      buildTcp(clientIp, clientPort, serverIp, port, 'S'),
      buildTcp(serverIp, port, clientIp, clientPort, 'SA'),
      buildTcp(clientIp, clientPort, serverIp, port, 'A'),
      buildTcp(serverIp, port, clientIp, clientPort, 'A'),
    ],
    UDP: (clientIp, clientPort, serverIp, port) =>
      [0, 1].flatMap(() => [
        buildUdp(clientIp, clientPort, serverIp, port),
        buildUdp(serverIp, port, clientIp, clientPort),
      ]),
  };
  const property = fc.asyncProperty(
    inventories,
    services,
    mixedPolicies,
    fc.integer({ min: 1, max: 700 }),
    async (inventory, frontService, policyObjects, stride) => {
      const objects = [...inventory, frontService, ...policyObjects.filter(({ metadata }) => !metadata.annotations)];
      const connections = listConnections(objects).filter(
        ({ protocol }, i) => protocol in packetBuilders && i % 3 === 0,
      );
      // `stride` is the distance between a connection's frames: from adjacent to several batches apart.
      const frames = connections
        .flatMap((connection, i) => {
          const { src, dst, protocol, port } = connection;
          const isAllowed = isConnectionAllowed(objects, connection, {
            enablePolicy: 'default',
            semantics: 'kubernetes',
          });
          return packetBuilders[protocol](src.ip, 1024 + i, dst.ip, port).map((packet, packetIndex) => ({
            packet,
            isAllowed,
            position: i + packetIndex * stride,
          }));
        })
        .sort((a, b) => a.position - b.position);
      const { rows, result } = await replayCapture(
        await compileObjects(objects),
        buildPcap(frames.map(({ packet }) => buildEthernet(packet))),
      );
      expect(rows.map(({ verdict }) => verdict === 'forwarded')).toEqual(frames.map(({ isAllowed }) => isAllowed));
      expect(result.forwarded).toBe(frames.filter(({ isAllowed }) => isAllowed).length);
    },
  );
  await fc.assert(property, { ...FAST_CHECK_OPTIONS, numRuns: FAST_CHECK_OPTIONS.numRuns / 6 });
});
