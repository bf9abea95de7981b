import { describe, expect, test } from 'vitest';
import { createMemoryBridge } from '../../support/bridge.ts';
import {
  buildDropResult,
  buildForwardResult,
  createNodeBridge,
  NODE_BRIDGE_PORTS,
  WORLD,
} from '../../support/bridge-topologies.ts';
import { CLIENT, OTHER, PODS, SERVER } from '../../support/objects.ts';
import { BROADCAST, buildEthernet, buildTcp, buildUdp } from '../../support/packets.ts';

describe.each([4, 6])('forwarding over IPv%i', (family) => {
  const [client, server, other, world] = [CLIENT, SERVER, OTHER, WORLD].map((addresses) => addresses[family]);
  const group = family === 4 ? '224.0.0.251' : 'ff02::fb';

  test('a valid frame is forwarded to one port', () => {
    expect(createNodeBridge().send('client', 'server', buildTcp(client, 9, server, 80))).toMatchObject({
      reason: 'allowed',
      to: ['server'],
    });
  });

  test("a frame is dropped if its MAC is a different endpoint's, and otherwise forwarded by destination IP", () => {
    expect(createNodeBridge().send('client', 'other', buildUdp(client, 9, server, 80))).toMatchObject(
      buildDropResult('misdirected'),
    );
    expect(createNodeBridge().send('other', 'server', buildUdp(other, 9, world, 80))).toMatchObject(
      buildDropResult('misdirected'),
    );
    for (const to of ['uplink', BROADCAST, '02:00:00:00:00:77'])
      expect(createNodeBridge().send('client', to, buildUdp(client, 9, server, 80))).toMatchObject(
        buildForwardResult('server'),
      );
  });

  test('a frame for an unknown MAC is not flooded to endpoint ports', () => {
    expect(createNodeBridge().send('other', '02:00:00:00:00:77', buildUdp(other, 9, world, 80))).toMatchObject(
      buildForwardResult('uplink', 'host'),
    );
  });

  test('tagged frames are evaluated, and are not forwarded from an endpoint to an uplink', () => {
    const tags = [0x81000005];
    expect(createNodeBridge().send('client', 'server', buildTcp(client, 9, server, 81), { tags })).toMatchObject(
      buildDropResult('policy-default-deny-egress'),
    );
    expect(createNodeBridge().send('other', 'uplink', buildTcp(other, 9, world, 80), { tags })).toMatchObject(
      buildDropResult('vlan-escape'),
    );
    expect(createNodeBridge().send('other', BROADCAST, buildUdp(other, 9, group, 80), { tags })).toMatchObject(
      buildForwardResult(),
    );
  });
});

test('a broadcast to the address of an endpoint that has no port reaches no endpoint port', () => {
  const { send } = createMemoryBridge(PODS, [NODE_BRIDGE_PORTS[0], NODE_BRIDGE_PORTS[2], 'tap:uplink']);
  expect(send('client', buildEthernet(buildUdp(CLIENT[4], 9, SERVER[4], 80), { to: BROADCAST }))).toMatchObject(
    buildForwardResult('uplink'),
  );
});
