import { describe, expect, test } from 'vitest';
import { createMemoryBridge } from '../../support/bridge.ts';
import {
  ALL_NODES_MAC,
  buildAdvertisement,
  buildAllNodesNdp,
  buildDropResult,
  buildForwardResult,
  createNodeBridge,
  DENY_ALL,
  GATEWAY,
  MACS,
  SECRET,
  WORLD,
} from '../../support/bridge-topologies.ts';
import { assertNoCovertData } from '../../support/link-control.ts';
import {
  CLIENT,
  createClientServerObjects,
  createNetworkPolicy,
  PODS,
  SERVER,
  selectApp,
} from '../../support/objects.ts';
import {
  BROADCAST,
  buildArp,
  buildDhcp,
  buildEthernet,
  buildTcp,
  buildUdp,
  concatBytes,
} from '../../support/packets.ts';

describe('between uplink ports', () => {
  function createUplinkBridge(objects, options = {}) {
    const { send } = createMemoryBridge(objects, ['iface:client', 'iface:server'], undefined, options);
    const sendAcross = (from, packet, to = MACS[from === 'client' ? 'server' : 'client']) =>
      send(from, buildEthernet(packet, { from: MACS[from], to }));
    const announceHost = (port, ipv4, linkLocal) => {
      send(port, buildArp(1, MACS[port], ipv4, GATEWAY[4]));
      sendAcross(port, buildAdvertisement(port, linkLocal), ALL_NODES_MAC);
    };
    return {
      sendAcross,
      announceHost,
      sendSyn: (port) => sendAcross('client', buildTcp('fe80::c', 9, 'fe80::5', port)).reason,
    };
  }

  test("a known endpoint's link-local address is evaluated as that endpoint, and dropped until it is resolved", () => {
    const { announceHost, sendSyn } = createUplinkBridge(createClientServerObjects());
    expect(sendSyn(80)).toBe('unknown-link-local');
    announceHost('client', CLIENT[4], 'fe80::c');
    announceHost('server', SERVER[4], 'fe80::5');
    expect([sendSyn(80), sendSyn(81)]).toEqual(['allowed', 'policy-default-deny-egress']);
  });

  test('link-local traffic is allowed if no policy could deny it, or if both hosts are unknown', () => {
    const { announceHost, sendSyn } = createUplinkBridge([...PODS, DENY_ALL]);
    announceHost('client', '192.0.2.1', 'fe80::c');
    announceHost('server', '192.0.2.2', 'fe80::5');
    expect([createUplinkBridge(PODS).sendSyn(80), sendSyn(80)]).toEqual(Array(2).fill('allowed (no known endpoint)'));
    announceHost('server', SERVER[4], 'fe80::5');
    expect(sendSyn(80)).toBe('policy-default-deny-ingress');
  });

  test('two known endpoints that deny only each other are not treated as one host', () => {
    const world = [{ ipBlock: { cidr: 'fe80::/10' } }];
    const policy = createNetworkPolicy('t/p', { podSelector: {}, ingress: [{ from: world }], egress: [{ to: world }] });
    expect(createUplinkBridge([...PODS, policy]).sendSyn(80)).toBe('unknown-link-local');
  });

  test('under "always", unknown addresses are dropped too, and DHCP still works', () => {
    const { sendAcross } = createUplinkBridge(
      [...PODS, createNetworkPolicy('t/p', { podSelector: selectApp('none') })],
      {
        enablePolicy: 'always',
      },
    );
    expect(sendAcross('client', buildUdp('192.0.2.1', 9, '192.0.2.2', 9))).toMatchObject(
      buildDropResult('policy-default-deny-egress (no known endpoint)'),
    );
    const request = sendAcross(
      'client',
      buildUdp(
        '0.0.0.0',
        68,
        '255.255.255.255',
        67,
        buildDhcp(1, MACS.client, { options: concatBytes([12, 6], SECRET) }),
      ),
      BROADCAST,
    );
    assertNoCovertData(request.sent[0]);
    expect(sendAcross('server', buildUdp('192.0.2.2', 67, '192.0.2.1', 68, buildDhcp(2, MACS.client))).to).toEqual([
      'client',
    ]);
  });
});

test('a link-local address has the identity of its port, and one owner', () => {
  const { send } = createNodeBridge();
  const LOCAL = { client: 'fe80::c', server: 'fe80::5', other: 'fe80::3', uplink: 'fe80::1' };
  for (const [port, local] of Object.entries(LOCAL)) send(port, ALL_NODES_MAC, buildAllNodesNdp(local, 136, local));
  const sendSyn = (from, to, port, src = LOCAL[from]) => send(from, to, buildTcp(src, 9, LOCAL[to], port));
  expect([
    sendSyn('client', 'server', 80),
    sendSyn('client', 'server', 81),
    sendSyn('other', 'server', 80),
  ]).toMatchObject([buildForwardResult('server'), buildForwardResult(), buildForwardResult()]);
  const spoofed = [
    sendSyn('other', 'server', 80, LOCAL.client),
    sendSyn('uplink', 'server', 80, LOCAL.client),
    sendSyn('other', 'uplink', 80, LOCAL.uplink),
    sendSyn('other', 'uplink', 80, 'fe80::ff:fe00:2'),
  ];
  expect(spoofed).toMatchObject(Array(4).fill(buildDropResult('forged-source')));
});

test("an uplink cannot use an endpoint's EUI-64 address, and an endpoint has at most 8 link-local addresses", () => {
  const { send } = createNodeBridge();
  const getReason = (port, src) => send(port, 'host', buildUdp(src, 9, WORLD[6], 80)).reason;
  expect(getReason('uplink', 'fe80::ff:fe00:2')).toBe('forged-source');
  expect(Array.from({ length: 9 }, (_, i) => getReason('other', `fe80::a${i}`))).toEqual([
    ...Array(8).fill('allowed'),
    'forged-source',
  ]);
});
