import { describe, expect, test } from 'vitest';
import { createPodBridge } from '../../support/connection.ts';
import { replayFlood } from '../../support/flood.ts';
import { CLIENT, OTHER, SERVER } from '../../support/objects.ts';
import { buildEthernet, buildIp, buildPcap, buildTcp, buildUdp, fragmentPacket } from '../../support/packets.ts';
import { clientServerPolicy, replayCapture, replayPackets } from '../../support/replay.ts';

const EGRESS_DENIED = 'policy-default-deny-egress';

describe.each([4, 6])('FragmentTracker over IPv%i', (family) => {
  const [client, server] = [CLIENT[family], SERVER[family]];

  describe('fragments', () => {
    const buildDatagram = (port, fill = 'x') => buildUdp(client, 9, server, port, fill.repeat(64));
    const RANGES = [[0, 24], [24, 48], [48]];

    test.each(['012', '021', '102', '120', '201', '210', '00112', '2210'])(
      "get their datagram's verdict in the order %s",
      async (order) => {
        for (const [port, reason] of [
          [80, 'allowed'],
          [81, EGRESS_DENIED],
        ]) {
          const fragments = fragmentPacket(buildDatagram(port), RANGES);
          expect(
            await replayPackets(
              clientServerPolicy,
              [...order].map((i) => fragments[i]),
            ),
          ).toEqual([...order].map(() => reason));
        }
      },
    );

    test('overlap drops the rest of the datagram, including queued fragments', async () => {
      const reasons = await replayPackets(
        clientServerPolicy,
        fragmentPacket(buildDatagram(80), [
          [24, 48],
          [32, 56],
          [0, 24],
        ]),
      );
      expect(reasons).toEqual(Array(3).fill('fragment-overlap'));
    });

    test('a duplicate range with different ports is an overlap', async () => {
      const firstFragments = [80, 81].map((port) => fragmentPacket(buildDatagram(port), RANGES)[0]);
      expect(await replayPackets(clientServerPolicy, firstFragments)).toEqual(['allowed', 'fragment-overlap']);
    });

    test('a datagram that reuses an identifier is evaluated separately', async () => {
      const packets = [
        ...fragmentPacket(buildDatagram(80), RANGES),
        ...fragmentPacket(buildDatagram(81, 'y'), RANGES).reverse(),
      ];
      expect(await replayPackets(clientServerPolicy, packets)).toEqual([
        ...Array(3).fill('allowed'),
        ...Array(3).fill(EGRESS_DENIED),
      ]);
    });

    test('a first fragment must contain the complete transport header', async () => {
      const fragments = fragmentPacket(buildTcp(client, 9, server, 80, 'S', { data: 'x'.repeat(20) }), [[0, 16], [16]]);
      expect(await replayPackets(clientServerPolicy, fragments)).toEqual([
        'fragment-splits-header',
        'fragment-orphaned',
      ]);
    });

    test('a queued fragment times out, and verdicts stay in frame order', async () => {
      const [first, second] = fragmentPacket(buildDatagram(80), RANGES).map((packet) => buildEthernet(packet));
      const { reasons } = await replayCapture(
        clientServerPolicy,
        buildPcap([second, buildEthernet(buildTcp(client, 9, server, 81)), { frame: first, seconds: 31 }]),
      );
      expect(reasons).toEqual(['fragment-orphaned', EGRESS_DENIED, 'allowed']);
    });

    test('a flood of orphaned fragments is bounded and does not block a complete datagram', {
      tags: 'slow',
    }, async () => {
      const orphans = Array.from(
        { length: 10_000 },
        (_, id) => fragmentPacket(buildDatagram(80), [[24, 48]], id + 2)[0],
      );
      const reasons = await replayPackets(clientServerPolicy, [
        ...orphans,
        ...fragmentPacket(buildDatagram(80), RANGES).reverse(),
      ]);
      expect([reasons[0], ...reasons.slice(-4)]).toEqual([
        'fragment-limit',
        'fragment-orphaned',
        'allowed',
        'allowed',
        'allowed',
      ]);
    });
  });
});

test('fragments with no first fragment are dropped and counted', { tags: 'slow' }, async () => {
  const data = Buffer.alloc(32_000);
  const { reasons, forwarded } = await replayFlood(30_000, (id) => [
    buildIp(CLIENT[4], SERVER[4], 6, data, { id, offset: 64 }),
  ]);
  expect([forwarded, reasons['fragment-limit'] + reasons['fragment-orphaned']]).toEqual([0, 30_000]);
  expect(reasons['fragment-orphaned']).toBeLessThan((4 << 20) / data.length);
});

test("orphaned fragments cannot evict another port's reordered datagram", () => {
  const { send } = createPodBridge();
  const [first, last] = fragmentPacket(buildUdp(CLIENT[4], 9, SERVER[4], 80, 'x'.repeat(40)), [[0, 24], [24]]);
  const orphan = buildUdp(OTHER[4], 9, SERVER[4], 80, 'x'.repeat(1400));
  send('client', 'server', last);
  for (let id = 0; id < 10_000; id++) send('other', 'server', fragmentPacket(orphan, [[24]], id)[0]);
  expect(send('client', 'server', first).to).toEqual(['server', 'server']);
});
