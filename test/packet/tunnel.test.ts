import { describe, expect, test } from 'vitest';
import { deniedPacket, TUNNEL_NODES } from '../support/captures.ts';
import { createTempPath, runTapwall } from '../support/environment.ts';
import {
  CLIENT,
  compileObjects,
  createClientServerObjects,
  createNetworkPolicy,
  createNode,
  formatManifests,
  OTHER,
  PODS,
  SERVER,
} from '../support/objects.ts';
import {
  buildEthernet,
  buildIp,
  buildPcap,
  buildTcp,
  buildUdp,
  concatBytes,
  encodeUint16,
  encodeUint32,
  fragmentPacket,
} from '../support/packets.ts';
import { replayCapture, replayPackets } from '../support/replay.ts';

const INGRESS_DENIED = 'policy-default-deny-ingress';

test("all fragments of a tunnel packet get the inner packet's verdict, but only with --decap", async () => {
  const denyAllPolicy = await compileObjects([...PODS, createNetworkPolicy('t/p', { podSelector: {} })]);
  const inner = buildEthernet(buildTcp('192.0.2.1', 40000, '192.0.2.2', 80, 'S', { data: 'x'.repeat(32) }));
  const fragmentPackets = fragmentPacket(
    buildUdp(CLIENT[4], 40000, SERVER[4], 4789, concatBytes([8, 0, 0, 0, 0, 0, 1, 0], inner)),
    [[0, 80], [80]],
  );
  expect(await replayPackets(denyAllPolicy, fragmentPackets, { decap: true })).toEqual(
    Array(2).fill('allowed (no known endpoint)'),
  );
  expect(await replayPackets(denyAllPolicy, fragmentPackets)).toEqual(Array(2).fill('policy-default-deny-ingress'));
});

describe('tunnels in captures', () => {
  const nodes = [createNode('n1', {}, ['192.0.2.1']), createNode('n2', {}, ['192.0.2.2'])];
  const buildInnerFrame = (port) =>
    buildEthernet(buildTcp(CLIENT[6], 9, SERVER[6], port, 'S', { data: 'x'.repeat(99) }));
  const buildVxlan = (srcIp, frame, port = 8472) =>
    buildUdp(srcIp, 50000, '192.0.2.2', port, concatBytes([8, 0, 0, 0, 0, 0, 1, 0], frame));
  const buildGeneve = (srcIp, frame) =>
    buildUdp(srcIp, 50000, '192.0.2.2', 6081, concatBytes([1, 0], encodeUint16(0x6558), Buffer.alloc(8), frame));
  const EGRESS_DENY_REASON = 'policy-default-deny-egress';

  test.each([buildVxlan, buildGeneve])(
    '%o is decapsulated between Nodes by default, and elsewhere only with decap',
    async (encapsulate) => {
      const compiled = await compileObjects([...createClientServerObjects(), ...nodes]);
      const packets = [
        encapsulate('192.0.2.1', buildInnerFrame(80)),
        encapsulate('192.0.2.1', buildInnerFrame(81)),
        encapsulate('192.0.2.9', buildInnerFrame(81)),
      ];
      expect(await replayPackets(compiled, packets)).toEqual(['allowed', EGRESS_DENY_REASON, 'allowed']);
      expect(await replayPackets(compiled, packets, { decap: true })).toEqual([
        'allowed',
        EGRESS_DENY_REASON,
        EGRESS_DENY_REASON,
      ]);
    },
  );

  test('tunnel packets are decapsulated when fragmented, or after a non-tunnel packet on the same ports', async () => {
    const packets = [
      buildUdp('192.0.2.1', 50000, '192.0.2.2', 4789),
      ...fragmentPacket(buildVxlan('192.0.2.1', buildInnerFrame(81)), [[104], [0, 104]]),
      ...Array(70).fill(buildVxlan('192.0.2.1', buildInnerFrame(81), 4789)),
    ];
    expect(await replayPackets(await compileObjects([...createClientServerObjects(), ...nodes]), packets)).toEqual([
      'allowed',
      ...Array(72).fill(EGRESS_DENY_REASON),
    ]);
  });
});

describe('tunnels between nodes', () => {
  const buildGre = (flags, type, ...rest) =>
    buildIp('192.0.2.1', '192.0.2.2', 47, concatBytes(encodeUint16(flags), encodeUint16(type), ...rest));
  test.each([
    ['IP-in-IP', buildIp('192.0.2.1', '192.0.2.2', 4, deniedPacket)],
    ['IPv6 in IPv6', buildIp('2001:db8::1', '2001:db8::2', 41, buildTcp(OTHER[6], 40000, SERVER[6], 80))],
    ['GRE with a key', buildGre(0x2000, 0x0800, encodeUint32(7), deniedPacket)],
    ['bridged GRE', buildGre(0, 0x6558, buildEthernet(deniedPacket))],
    ['ERSPAN I', buildGre(0, 0x88be, buildEthernet(deniedPacket))],
    ['ERSPAN II', buildGre(0x1000, 0x88be, Buffer.alloc(12), buildEthernet(deniedPacket))],
    ['ERSPAN III', buildGre(0x1000, 0x22eb, Buffer.alloc(15), [1], Buffer.alloc(8), buildEthernet(deniedPacket))],
  ])('are decapsulated: %s', async (_, packet) => {
    expect(
      await replayPackets(await compileObjects([...TUNNEL_NODES, ...createClientServerObjects()]), [packet, packet]),
    ).toEqual([INGRESS_DENIED, INGRESS_DENIED]);
    expect(
      (
        await replayCapture(await compileObjects(createClientServerObjects()), buildPcap([buildEthernet(packet)]))
      ).result.warnings.join(),
    ).toContain('--decap');
  });

  test.each(
    [buildIp('192.0.2.1', '192.0.2.2', 50, Buffer.alloc(32)), buildUdp('192.0.2.1', 51871, '192.0.2.2', 51871)].map(
      (packet) => [packet],
    ),
  )('exit with status 2 if they are encrypted', (packet) => {
    const run = runTapwall([
      'replay',
      createTempPath('in.pcap', buildPcap([buildEthernet(packet)])),
      '-f',
      createTempPath('m.yaml', formatManifests(TUNNEL_NODES)),
    ]);
    expect(run).toMatchObject({
      status: 2,
      stdout: expect.stringMatching(/0 forwarded, 0 dropped\n1 frame could not be evaluated\n.*encrypted/),
    });
  });
});
