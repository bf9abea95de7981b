import { describe, expect, test } from 'vitest';
import {
  ALL_NODES_MAC,
  buildAllNodesNdp,
  buildDropResult,
  buildForwardResult,
  createNodeBridge,
  MACS,
  NODE_ADDRESS,
  NODE_BRIDGE_OBJECTS,
  WORLD,
} from '../../support/bridge-topologies.ts';
import { CLIENT, createNode, OTHER, SERVER } from '../../support/objects.ts';
import { BROADCAST, buildDhcp, buildIcmp, buildTcp, buildUdp } from '../../support/packets.ts';

describe.each([4, 6])('source validation over IPv%i', (family) => {
  const [client, server, other, world] = [CLIENT, SERVER, OTHER, WORLD].map((addresses) => addresses[family]);

  test("an endpoint cannot use another endpoint's address or a world address", () => {
    expect(createNodeBridge().send('other', 'server', buildTcp(client, 9, server, 80))).toMatchObject(
      buildDropResult('forged-source'),
    );
    expect(createNodeBridge().send('client', 'other', buildTcp(world, 9, other, 80))).toMatchObject(
      buildDropResult('forged-source'),
    );
  });

  test("an uplink port cannot use an endpoint's address", () => {
    expect(createNodeBridge().send('uplink', 'server', buildTcp(client, 9, server, 80))).toMatchObject(
      buildDropResult('forged-source'),
    );
  });
});

test("a node's address is accepted only from its port", () => {
  const sendFromPort = (port) => createNodeBridge().send(port, 'server', buildTcp(NODE_ADDRESS, 9, SERVER[4], 22));
  expect(['host', 'uplink', 'other'].map(sendFromPort)).toMatchObject([
    buildForwardResult('server'),
    buildDropResult('forged-node-address'),
    buildDropResult('forged-node-address'),
  ]);
});

test('a source MAC cannot be spoofed or changed', () => {
  const sendWithMac = (port, from, src) =>
    createNodeBridge().send(port, 'host', buildUdp(src, 9, NODE_ADDRESS, 80), { from });
  const attempts = [
    sendWithMac('other', MACS.server, OTHER[4]),
    sendWithMac('other', '02:00:00:00:00:77', OTHER[4]),
    sendWithMac('uplink', MACS.server, WORLD[4]),
  ];
  expect(attempts).toMatchObject(Array(3).fill(buildDropResult('forged-mac')));
});

test('router and DHCP server messages from an endpoint are dropped', () => {
  const { send } = createNodeBridge();
  const advertisement = buildIcmp('fe80::9', 'ff02::1', 134, { data: Buffer.alloc(8), hopLimit: 255 });
  expect(send('other', ALL_NODES_MAC, advertisement)).toMatchObject(buildDropResult('rogue-router'));
  expect(send('other', 'uplink', buildIcmp(OTHER[4], WORLD[4], 5))).toMatchObject(buildDropResult('rogue-router'));
  expect(
    send('other', BROADCAST, buildUdp(OTHER[4], 1067, '255.255.255.255', 68, buildDhcp(2, MACS.uplink))),
  ).toMatchObject(buildDropResult('rogue-dhcp'));
  expect(send('other', 'uplink', buildUdp(OTHER[6], 547, WORLD[6], 546))).toMatchObject(buildDropResult('rogue-dhcp'));
  expect(createNodeBridge().send('uplink', ALL_NODES_MAC, advertisement)).toMatchObject(
    buildForwardResult('client', 'server', 'other', 'host'),
  );
});

test("a port declared for one node cannot use another node's address", () => {
  const { send } = createNodeBridge([...NODE_BRIDGE_OBJECTS, createNode('n2', {}, ['192.0.2.2'])]);
  expect(send('host', 'server', buildTcp('192.0.2.2', 9, SERVER[4], 22))).toMatchObject(
    buildDropResult('forged-node-address'),
  );
});

test('the exemptions for acquiring an address allow no other spoofed source', () => {
  const { send } = createNodeBridge();
  const buildDhcpRequest = (src, dst) => buildUdp(src, 68, dst, 67, buildDhcp(3, MACS.other));
  const spoofed = [
    send('other', ALL_NODES_MAC, buildAllNodesNdp(SERVER[6], 135, CLIENT[6])),
    send('other', 'uplink', buildDhcpRequest('0.0.0.0', WORLD[4])),
    send('other', BROADCAST, buildUdp('0.0.0.0', 9, '255.255.255.255', 80)),
    send('other', ALL_NODES_MAC, buildIcmp('::', 'ff02::1', 128)),
    send('other', 'uplink', buildDhcpRequest(SERVER[4], WORLD[4])),
    send('other', BROADCAST, buildDhcpRequest(SERVER[4], '255.255.255.255'), { tags: [0x81000005] }),
    send('other', BROADCAST, buildUdp(SERVER[4], 9, '255.255.255.255', 80)),
    send('uplink', BROADCAST, buildDhcpRequest(SERVER[4], '255.255.255.255')),
  ];
  expect(spoofed).toMatchObject(Array(8).fill(buildDropResult('forged-source')));
});

test('IPv6 redirects and IPv4 router advertisements from an endpoint are dropped', () => {
  const { send } = createNodeBridge();
  const redirect = buildIcmp('fe80::9', WORLD[6], 137, { data: Buffer.alloc(32), hopLimit: 255 });
  expect(send('other', 'uplink', redirect)).toMatchObject(buildDropResult('rogue-router'));
  expect(send('other', BROADCAST, buildIcmp(OTHER[4], '224.0.0.1', 9))).toMatchObject(buildDropResult('rogue-router'));
});
