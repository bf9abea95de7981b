import { describe, expect, test } from 'vitest';
import { parseEthertype } from '../../../src/packet/ethertypes.ts';
import {
  ALL_NODES_MAC,
  buildDropResult,
  createLearnedMacBridge,
  createNodeBridge,
  createTwoUplinkBridge,
  MACS,
  SENDER_MAC,
} from '../../support/bridge-topologies.ts';
import { CLIENT, OTHER, SERVER } from '../../support/objects.ts';
import {
  BROADCAST,
  buildEthernet,
  buildIp,
  buildUdp,
  computeChecksum,
  concatBytes,
  encodeAddress,
} from '../../support/packets.ts';

describe('IGMP and MLD', () => {
  const buildIgmpPacket = (message, options = {}) =>
    buildIp(CLIENT[4], '224.0.0.22', 2, message, { hopLimit: 1, options: [0x94, 4, 0, 0], id: 0x7365, ...options });
  const buildReport = (record = [4, 0, 0, 0], trailer = []) =>
    concatBytes([0x22, 0x73, 0, 0, 0x73, 0x65, 0, 1], record, encodeAddress('239.1.1.1'), trailer);
  const mld = concatBytes(
    [58, 0, 5, 2, 0, 0, 1, 0],
    [143, 0, 0, 0, 0, 0, 0, 1, 4, 0, 0, 0],
    encodeAddress('ff02::1:ff00:1'),
  );

  test("an isolated endpoint's reports are sanitized, rate-limited and sent only to uplinks", () => {
    const { send } = createLearnedMacBridge();
    const { reason, to, sent } = send(
      'client',
      '01:73:65:63:72:65',
      concatBytes(buildIgmpPacket(buildReport()), 'secret'),
    );
    expect([reason, to, sent[0].includes('se')]).toEqual(['link-control', ['uplink'], false]);
    expect([computeChecksum(sent[0].subarray(14, 38)), computeChecksum(sent[0].subarray(38))]).toEqual([0, 0]);
    expect(send('client', ALL_NODES_MAC, buildIp('::', 'ff02::16', 0, mld, { hopLimit: 1 })).to).toEqual(['uplink']);
    expect(
      Array.from({ length: 300 }, () => send('client', ALL_NODES_MAC, buildIgmpPacket(buildReport())).reason).at(-1),
    ).toBe('rate-limited');
  });

  test.each([
    ['auxiliary data', buildIgmpPacket(buildReport([4, 1, 0, 0], 'data'))],
    ['sources', buildIgmpPacket(buildReport([1, 0, 0, 1], 'data'))],
    ['bytes after its records', buildIgmpPacket(buildReport(undefined, 'data'))],
    ['a TTL above 1', buildIgmpPacket(buildReport(), { hopLimit: 2 })],
    ['another option', buildIgmpPacket(buildReport(), { options: [0x99, 4, 1, 2] })],
  ])('a report with %s is evaluated by policy', (_, packet) => {
    expect(createLearnedMacBridge().send('client', '01:00:5e:00:00:16', packet)).toMatchObject({
      reason: 'policy-default-deny-egress',
      to: [],
    });
  });
});

describe('uplink ports', () => {
  test('a --pass-ethertype frame is forwarded between uplinks, but not to or from an endpoint port', () => {
    const { send } = createTwoUplinkBridge({ passedEthertypes: ['stp', '0x88CC'].map(parseEthertype) });
    const buildFrame = (type, to, from = SENDER_MAC) => buildEthernet(Buffer.alloc(46), { from, to, type });
    const frames = [
      buildFrame(0x88cc, '01:80:c2:00:00:0e'),
      buildFrame(38, '01:80:c2:00:00:00'),
      buildFrame(38, BROADCAST),
      buildFrame(0x8809, BROADCAST),
    ];
    expect(frames.map((item) => send('a', item).to)).toEqual([['b'], ['b'], [], []]);
    expect(send('vm', buildFrame(0x88cc, BROADCAST, MACS.server)).to).toEqual([]);
    for (const text of ['0x0800', '0x8100', '12', 'cdp'])
      expect(() => parseEthertype(text)).toThrow('--pass-ethertype');
  });
});

test('unsupported EtherTypes are dropped', () => {
  expect(
    createNodeBridge().send('other', 'server', buildUdp(OTHER[4], 9, SERVER[4], 80), { type: 0x88b5 }),
  ).toMatchObject(buildDropResult('unsupported-ethertype'));
});
