import { describe, expect, test } from 'vitest';
import { createMemoryBridge } from '../support/bridge.ts';
import {
  buildDropResult,
  buildForwardResult,
  createNodeBridge,
  NODE_BRIDGE_OBJECTS,
  WORLD,
} from '../support/bridge-topologies.ts';
import { CLIENT, createDeployment, createNetworkPolicy, OTHER, PODS, SERVER, selectApp } from '../support/objects.ts';
import { buildEthernet, buildIcmp, buildTcp, buildUdp } from '../support/packets.ts';

describe.each([4, 6])('LiveFilter over IPv%i', (family) => {
  const [client, server, other, world] = [CLIENT, SERVER, OTHER, WORLD].map((addresses) => addresses[family]);

  test("an endpoint cannot send ICMP errors for other endpoints' connections, but a router can", () => {
    const { send } = createNodeBridge();
    const packet = buildUdp(client, 9, server, 80);
    const buildIcmpError = (from) => buildIcmp(from, client, family === 4 ? 3 : 1, { data: packet });
    send('client', 'server', packet);
    expect([
      send('other', 'client', buildIcmpError(other)),
      send('uplink', 'client', buildIcmpError(world)),
    ]).toMatchObject([buildForwardResult(), buildForwardResult('client')]);
  });

  test('after a reload, a denied connection is dropped in both directions and an allowed one continues', () => {
    const { send, reload } = createNodeBridge([...PODS, NODE_BRIDGE_OBJECTS.at(-1)]);
    const exchangePackets = (port) =>
      [
        send('server', 'client', buildTcp(server, port, client, 9, 'A')).to,
        send('client', 'server', buildTcp(client, 9, server, port, 'A')).to,
      ].flat();
    for (const port of [80, 81]) send('client', 'server', buildTcp(client, 9, server, port));
    reload([
      ...PODS,
      NODE_BRIDGE_OBJECTS.at(-1),
      createNetworkPolicy('t/p', { podSelector: selectApp('server'), ingress: [{ ports: [{ port: 80 }] }] }),
    ]);
    expect([exchangePackets(80), exchangePackets(81)]).toEqual([['client', 'server'], []]);
  });

  test('an untracked packet is evaluated as a new connection from its source', () => {
    expect(createNodeBridge().send('server', 'client', buildTcp(server, 80, client, 40000, 'A'))).toMatchObject(
      buildDropResult('policy-default-deny-ingress'),
    );
  });

  test.each(['icmp', 'reset'])('two endpoints that reject each other exchange one %s', (mode) => {
    const { send, sendFrame } = createNodeBridge(NODE_BRIDGE_OBJECTS, { egress: mode, ingress: mode });
    const { to, sent } = send('server', 'client', buildTcp(server, 9, client, 80));
    expect(to).toEqual(['server']);
    expect(sendFrame('client', sent[0])).toMatchObject(buildForwardResult());
  });
});

test("one endpoint's flood of new flows evicts no connection of another", { tags: 'slow' }, () => {
  const { send } = createNodeBridge();
  send('client', 'server', buildUdp(CLIENT[4], 9, SERVER[4], 80));
  for (let port = 0; port < 20_000; port++) send('other', 'uplink', buildTcp(OTHER[4], port, WORLD[4], 80));
  expect(send('server', 'client', buildUdp(SERVER[4], 80, CLIENT[4], 9)).reason).toBe('reply');
  expect(send('client', 'server', buildUdp(CLIENT[4], 10, SERVER[4], 80)).reason).toBe('allowed');
});

test('policy applies between two replicas of a workload on separate ports', () => {
  const { send } = createMemoryBridge(
    [createDeployment('t/web', {}), createNetworkPolicy('t/p', {})],
    ['tap:a,endpoint=t/web,ip=10.0.0.1', 'tap:b,endpoint=t/web,ip=10.0.0.2/24'],
  );
  expect(send('a', buildEthernet(buildTcp('10.0.0.1', 9, '10.0.0.2', 80)))).toMatchObject(
    buildDropResult('policy-default-deny-ingress'),
  );
});
