import { describe, expect, test } from 'vitest';
import { createMemoryBridge } from '../../support/bridge.ts';
import {
  ALL_NODES_MAC,
  buildDropResult,
  buildForwardResult,
  createNodeBridge,
  createTwoUplinkBridge,
  MACS,
  NODE_BRIDGE_OBJECTS,
  OSPF_MAC,
  ROUTER_MAC,
  SENDER_MAC,
  WORLD,
} from '../../support/bridge-topologies.ts';
import { CLIENT, createCiliumPolicy, OTHER, PODS, SERVER, selectApp } from '../../support/objects.ts';
import {
  BROADCAST,
  buildArp,
  buildEthernet,
  buildTcp,
  buildUdp,
  encodeMac,
  fragmentPacket,
} from '../../support/packets.ts';

describe('uplink ports', () => {
  test('multicast is copied to each allowed station, and flooded unmodified on other VLANs', () => {
    const { sendHello, send } = createTwoUplinkBridge();
    // Until it is located, the isolated client could be on any VLAN.
    send('a', buildArp(1, MACS.client, CLIENT[4], '10.0.0.254'));
    const listDestinationMacs = ({ sent }) => sent.map((frame) => frame.subarray(0, 6));
    expect(sendHello('a', SENDER_MAC)).toMatchObject({ reason: 'policy-default-deny-ingress', to: [] });
    sendHello('b', ROUTER_MAC);
    expect(listDestinationMacs(sendHello('a', SENDER_MAC))).toEqual([encodeMac(ROUTER_MAC)]);
    expect(listDestinationMacs(sendHello('a', SENDER_MAC, [0x81002000]))).toEqual([encodeMac(ROUTER_MAC)]);
    expect(listDestinationMacs(sendHello('a', SENDER_MAC, [0x81000014]))).toEqual([encodeMac(OSPF_MAC)]);
  });
});

describe.each([4, 6])('multicast recipients over IPv%i', (family) => {
  const [client, other, world] = [CLIENT, OTHER, WORLD].map((addresses) => addresses[family]);
  const group = family === 4 ? '224.0.0.251' : 'ff02::fb';

  test('multicast is evaluated for each recipient, fragments and unicast MACs included', () => {
    const { send } = createNodeBridge();
    expect(send('client', BROADCAST, buildUdp(client, 9, group, 80))).toMatchObject(buildForwardResult('server'));
    expect(send('client', BROADCAST, buildUdp(client, 9, group, 81))).toMatchObject(buildForwardResult());
    expect(send('uplink', BROADCAST, buildUdp(world, 9, group, 80))).toMatchObject(buildForwardResult('other', 'host'));
    expect(send('other', 'server', buildUdp(other, 9, group, 80))).toMatchObject(buildForwardResult());
    const [first, last] = fragmentPacket(buildUdp(client, 9, group, 80, 'x'.repeat(40)), [[0, 24], [24]]);
    expect([send('client', BROADCAST, last).to, send('client', BROADCAST, first).to]).toEqual([
      [],
      ['server', 'server'],
    ]);
  });

  test('a unicast fragment does not inherit the verdict of a broadcast first fragment', () => {
    const { send } = createNodeBridge();
    const [first, last] = fragmentPacket(buildUdp(client, 9, world, 81, 'x'.repeat(40)), [[0, 24], [24]]);
    expect([send('client', BROADCAST, first).to, send('client', 'uplink', last).to]).toEqual([[], []]);
  });
});

test('between two uplinks, a broadcast is evaluated for the known endpoints on the output port', () => {
  const { send } = createMemoryBridge(NODE_BRIDGE_OBJECTS, ['iface:a', 'iface:b']);
  send('b', buildArp(1, MACS.server, SERVER[4], OTHER[4]));
  expect(
    send('a', buildEthernet(buildUdp(OTHER[4], 9, '10.0.0.255', 80), { from: MACS.other, to: BROADCAST })),
  ).toMatchObject(buildDropResult('policy-default-deny-ingress'));
});

test("multicast from a link-local address, or to one endpoint's MAC, is evaluated per sender and recipient", () => {
  const { send } = createNodeBridge();
  expect(send('client', ALL_NODES_MAC, buildUdp('fe80::c', 9, 'ff02::fb', 80))).toMatchObject(
    buildForwardResult('server'),
  );
  expect(send('client', 'server', buildUdp(CLIENT[4], 9, '224.0.0.251', 80))).toMatchObject(
    buildForwardResult('server'),
  );
});

test('multicast does not reach an endpoint whose policy has L7 rules', () => {
  const toPorts = [{ ports: [{ port: '80', protocol: 'TCP' }], rules: { http: [{ method: 'GET' }] } }];
  const policy = createCiliumPolicy('t/p', { endpointSelector: selectApp('server'), ingress: [{ toPorts }] });
  const { send } = createNodeBridge([...PODS, NODE_BRIDGE_OBJECTS.at(-1), policy]);
  expect(send('client', BROADCAST, buildTcp(CLIENT[4], 9, '224.0.0.251', 80))).toMatchObject(
    buildForwardResult('other', 'uplink', 'host'),
  );
});
