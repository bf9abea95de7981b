import { describe, expect, test } from 'vitest';
import { createMemoryBridge } from '../../support/bridge.ts';
import {
  ALL_NODES_MAC,
  buildDropResult,
  buildForwardResult,
  createLearnedMacBridge,
  createNodeBridge,
  MACS,
  NODE_ADDRESS,
  NODE_BRIDGE_OBJECTS,
  NODE_BRIDGE_PORTS,
  WORLD,
} from '../../support/bridge-topologies.ts';
import { CLIENT, createClientServerObjects, OTHER, PODS, SERVER } from '../../support/objects.ts';
import { buildArp, buildEthernet, buildTcp, buildUdp } from '../../support/packets.ts';

describe("a port's addresses", () => {
  test.each([
    ['10.9.0.0/24', ['allowed', 'allowed', 'forged-source']],
    ['10.9.0.5/24', ['allowed', 'forged-source', 'forged-source']],
  ])("ip=%s overrides the manifest's addresses", (cidr, reasons) => {
    const { send } = createLearnedMacBridge(PODS, `,ip=${cidr}`);
    const sources = ['10.9.0.5', '10.9.0.200', CLIENT[4]];
    expect(sources.map((from) => send('client', 'server', buildUdp(from, 9, SERVER[4], 80)).reason)).toEqual(reasons);
  });

  test('the next endpoint on a port inherits neither its MAC nor its connections, in either direction', () => {
    const { send, sendFrame, replacePort, liveFilter } = createLearnedMacBridge(createClientServerObjects());
    send('client', 'server', buildTcp(CLIENT[4], 9, SERVER[4], 80));
    replacePort('server', 'tap:next,endpoint=t/server');
    expect(liveFilter.filter.connections.size).toBe(0);
    const synAck = buildEthernet(buildTcp(SERVER[4], 80, CLIENT[4], 9, 'SA'), {
      from: '02:00:00:00:00:07',
      to: MACS.client,
    });
    expect(sendFrame('next', synAck).reason).toBe('policy-default-deny-ingress');
  });
});

test("an endpoint's first MAC cannot be one that is in use", () => {
  const { send } = createMemoryBridge(
    NODE_BRIDGE_OBJECTS,
    NODE_BRIDGE_PORTS.with(1, `${NODE_BRIDGE_PORTS[1]},mac=${MACS.server}`),
  );
  send('uplink', buildArp(1, MACS.uplink, WORLD[4], OTHER[4]));
  expect(
    [MACS.server, MACS.uplink, MACS.other].map(
      (srcMac) => send('other', buildArp(1, srcMac, OTHER[4], NODE_ADDRESS)).reason,
    ),
  ).toEqual(['forged-mac', 'forged-mac', 'address-resolution']);
});

test('a port whose endpoint is removed drops all ingress and egress traffic', () => {
  const { send, sendFrame, reload } = createNodeBridge();
  reload(NODE_BRIDGE_OBJECTS.filter(({ metadata }) => metadata.name !== 'other'));
  expect(send('other', 'uplink', buildUdp(OTHER[4], 9, WORLD[4], 80))).toMatchObject(buildDropResult('endpoint-gone'));
  expect(send('uplink', 'other', buildUdp(WORLD[4], 9, OTHER[4], 80))).toMatchObject(buildDropResult('endpoint-gone'));
  expect(sendFrame('uplink', buildArp(1, MACS.uplink, WORLD[4], OTHER[4]))).toMatchObject(
    buildForwardResult('client', 'server', 'host'),
  );
});

test('an endpoint port is never bound to a group MAC', () => {
  const { send } = createMemoryBridge(NODE_BRIDGE_OBJECTS, NODE_BRIDGE_PORTS);
  expect(send('other', buildArp(1, ALL_NODES_MAC, OTHER[4], NODE_ADDRESS))).toMatchObject(
    buildDropResult('forged-mac'),
  );
});
