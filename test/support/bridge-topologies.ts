import { createMemoryBridge } from './bridge.ts';
import { createClientServerObjects, createNetworkPolicy, createNode, OTHER, PODS } from './objects.ts';
import {
  buildArp,
  buildEthernet,
  buildIcmp,
  buildIp,
  concatBytes,
  encodeAddress,
  encodeMac,
  encodeUint32,
} from './packets.ts';

export const MACS = {
  client: '02:00:00:00:00:01',
  server: '02:00:00:00:00:02',
  other: '02:00:00:00:00:03',
  uplink: '02:00:00:00:00:09',
  host: '02:00:00:00:00:0a',
};
export const DENY_ALL = createNetworkPolicy('t/deny-all', { podSelector: {}, policyTypes: ['Ingress', 'Egress'] });
export const GATEWAY = { 4: '10.0.0.254', 6: 'fd00::fe' };
export const ALL_NODES_MAC = '33:33:00:00:00:01';
export const SECRET = 'secret';

/** A bridge with an uplink port, and client and server ports whose MACs are configured. */
export function createStaticMacBridge(
  policies = [DENY_ALL],
  ports = ['client', 'server'].map((name) => `tap:${name},endpoint=t/${name},mac=${MACS[name]}`),
) {
  const bridge = createMemoryBridge([...PODS, ...policies], [...ports, 'tap:uplink']);
  const send = (port, to, packet, options = {}) =>
    bridge.send(port, buildEthernet(packet, { from: MACS[port], to: MACS[to] ?? to, ...options }), options);
  return { ...bridge, sendFrame: bridge.send, send };
}

export const buildNdp = (src, dst, type, target, options = [], rest = encodeUint32(0)) =>
  buildIcmp(src, dst, type, { rest, data: concatBytes(target ? encodeAddress(target) : [], options), hopLimit: 255 });
export const buildLinkAddressOption = (type, port) => concatBytes([type, 1], encodeMac(MACS[port]));
export const buildAdvertisement = (port, target, dst = 'ff02::1') =>
  buildNdp(target, dst, 136, target, buildLinkAddressOption(2, port), encodeUint32(0x20000000));
export const buildDropResult = (reason) => ({ reason, to: [] });

/** A bridge with client, server and uplink ports, each of whose MACs is learned from an ARP probe. */
export function createLearnedMacBridge(objects = [...PODS, DENY_ALL], portOptions = '', options = {}) {
  const ports = [`tap:client,endpoint=t/client${portOptions}`, 'tap:server,endpoint=t/server', 'tap:uplink'];
  const bridge = createMemoryBridge(objects, ports, undefined, options);
  const send = (port, to, packet, frameOptions = {}) =>
    bridge.send(port, buildEthernet(packet, { from: MACS[port], to: MACS[to] ?? to, ...frameOptions }), frameOptions);
  for (const port of ['client', 'server', 'uplink']) bridge.send(port, buildArp(1, MACS[port], '0.0.0.0', '10.0.0.99'));
  return { ...bridge, sendFrame: bridge.send, send };
}

export const [SENDER_MAC, ROUTER_MAC, ISOLATED_MAC] = ['02:00:00:00:01:01', '02:00:00:00:01:02', '02:00:00:00:01:03'];
export const OSPF_MAC = '01:00:5e:00:00:05';
const IPV4_PODS = PODS.map((item) => ({ ...item, status: { podIPs: item.status.podIPs.slice(0, 1) } }));
export function createTwoUplinkBridge(options = {}) {
  const bridge = createMemoryBridge(
    [...IPV4_PODS, DENY_ALL],
    ['iface:a', 'iface:b', 'tap:vm,endpoint=t/server'],
    undefined,
    options,
  );
  bridge.send('b', buildArp(1, ISOLATED_MAC, OTHER[4], '10.0.0.254'));
  const sendHello = (port, from, tags = []) =>
    bridge.send(
      port,
      buildEthernet(buildIp('10.0.0.200', '224.0.0.5', 89, Buffer.alloc(24)), { from, to: OSPF_MAC, tags }),
    );
  return { ...bridge, sendHello };
}
export const NODE_ADDRESS = '192.0.2.1';
export const WORLD = { 4: '203.0.113.1', 6: '2001:db8::1' };
export const NODE_BRIDGE_OBJECTS = [
  ...createClientServerObjects().map((object) =>
    object.kind === 'Pod' ? { ...object, spec: { nodeName: 'n1' } } : object,
  ),
  createNode('n1', {}, [NODE_ADDRESS]),
];
export const NODE_BRIDGE_PORTS = [
  ...['client', 'server', 'other'].map((name) => `tap:${name},endpoint=t/${name}`),
  'tap:uplink',
  'tap:host,node=n1',
];

/**
 * A bridge with three endpoint ports, an uplink port and a node port. By default, the client may connect only to port
 * 80 of the server, and no policy selects `other`.
 */
export function createNodeBridge(objects = NODE_BRIDGE_OBJECTS, responses?) {
  const bridge = createMemoryBridge(objects, NODE_BRIDGE_PORTS, responses);
  for (const [port, srcMac] of Object.entries(MACS)) bridge.send(port, buildArp(1, srcMac, '0.0.0.0', '10.0.0.99'));
  const send = (port, to, packet, options = {}) =>
    bridge.send(port, buildEthernet(packet, { from: MACS[port], to: MACS[to] ?? to, ...options }), options);
  return { ...bridge, sendFrame: bridge.send, send };
}
export const buildForwardResult = (...to) => ({ to });
export const buildAllNodesNdp = (src, type, target, ...options) =>
  buildIcmp(src, 'ff02::1', type, { data: concatBytes(encodeAddress(target), ...options), hopLimit: 255 });
