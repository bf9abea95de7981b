import { describe, expect, test } from 'vitest';
import { ALL_NODES_MAC, createLearnedMacBridge, MACS } from '../../support/bridge-topologies.ts';
import { PODS } from '../../support/objects.ts';
import { buildIcmp, buildUdp, concatBytes, encodeAddress, encodeMac, encodeUint32 } from '../../support/packets.ts';

describe('SLAAC', () => {
  const SLAAC_ADDRESS = 'fd01::1234:5678';
  const buildNdp = (src, dst, type, data, rest = encodeUint32(0)) =>
    buildIcmp(src, dst, type, { rest, data, hopLimit: 255 });
  function createBridgeWithPrefix(flags = 0xc0) {
    const bridge = createLearnedMacBridge(PODS);
    const prefix = concatBytes(
      [3, 4, 64, flags],
      encodeUint32(600),
      encodeUint32(600),
      encodeUint32(0),
      encodeAddress('fd01::'),
    );
    bridge.send('uplink', ALL_NODES_MAC, buildNdp('fe80::1', 'ff02::1', 134, concatBytes(Buffer.alloc(8), prefix)));
    const sendDadProbe = (port) =>
      bridge.send(port, ALL_NODES_MAC, buildNdp('::', 'ff02::1:ff34:5678', 135, encodeAddress(SLAAC_ADDRESS)));
    const sendUdp = (port, from = SLAAC_ADDRESS) =>
      bridge.send(port, 'uplink', buildUdp(from, 9, '2001:db8::9', 80)).reason;
    return { ...bridge, sendDadProbe, sendUdp };
  }

  test('an address is leased to the first endpoint that probes it, until its prefix expires', () => {
    const { sendDadProbe, applyLeases, sendUdp, expire } = createBridgeWithPrefix();
    sendDadProbe('client');
    sendDadProbe('server');
    expect(applyLeases().leases).toEqual([{ port: 'client', addresses: [SLAAC_ADDRESS] }]);
    expect(['client', 'server', 'uplink'].map((port) => sendUdp(port))).toEqual([
      'allowed',
      'forged-source',
      'forged-source',
    ]);
    expect([expire(600), expire(601)]).toEqual([[], [{ port: 'client', addresses: [] }]]);
  });

  test('an address that an on-link host advertises is not leased', () => {
    const { sendDadProbe, applyLeases, send } = createBridgeWithPrefix();
    expect(sendDadProbe('client').to).toEqual(['uplink']);
    send(
      'uplink',
      ALL_NODES_MAC,
      buildNdp(
        SLAAC_ADDRESS,
        'ff02::1',
        136,
        concatBytes(encodeAddress(SLAAC_ADDRESS), [2, 1], encodeMac(MACS.uplink)),
      ),
    );
    expect(applyLeases().leases).toEqual([]);
  });

  test.each([
    ['outside the prefix', 'fd02::5', 0xc0],
    ['in a prefix that is not for SLAAC', SLAAC_ADDRESS, 0x80],
    ["derived from another port's MAC", 'fd01::ff:fe00:2', 0xc0],
    ["the routers' anycast address", 'fd01::', 0xc0],
  ])('an address that is %s is dropped as spoofed', (_, from, flags) => {
    const { applyLeases, sendUdp } = createBridgeWithPrefix(flags);
    sendUdp('client', from);
    applyLeases();
    expect(sendUdp('client', from)).toBe('forged-source');
  });

  test('an endpoint has at most 16 SLAAC addresses', () => {
    const { applyLeases, sendUdp } = createBridgeWithPrefix();
    for (let i = 1; i < 200; i++) sendUdp('client', `fd01::${i}`);
    expect(applyLeases().leases.at(-1).addresses).toHaveLength(16);
  });
});
