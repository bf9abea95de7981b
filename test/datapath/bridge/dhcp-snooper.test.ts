import { describe, expect, test } from 'vitest';
import {
  buildDropResult,
  createNodeBridge,
  createStaticMacBridge,
  GATEWAY,
  MACS,
  SECRET,
  WORLD,
} from '../../support/bridge-topologies.ts';
import { assertNoCovertData } from '../../support/link-control.ts';
import { CLIENT, SERVER } from '../../support/objects.ts';
import { BROADCAST, buildArp, buildDhcp, buildUdp, concatBytes, encodeAddress } from '../../support/packets.ts';

describe('DHCP', () => {
  const buildBroadcast = (message, src = '0.0.0.0') => buildUdp(src, 68, '255.255.255.255', 67, message);
  const options = concatBytes([12, 6], SECRET, [61, 7, 0], SECRET, [55, 8, 3, 1], SECRET);
  const REMOTE_SERVER = '192.0.2.67';

  function createBridgeWithLease() {
    const bridge = createStaticMacBridge();
    const sendRequest = () => bridge.send('client', BROADCAST, buildBroadcast(buildDhcp(3, MACS.client)));
    const sendReply = (type, src = GATEWAY[4], dst = '255.255.255.255') =>
      bridge.send(
        'uplink',
        'client',
        buildUdp(
          src,
          67,
          dst,
          68,
          buildDhcp(type, MACS.client, {
            leased: CLIENT[4],
            options: concatBytes([54, 4], encodeAddress(REMOTE_SERVER)),
          }),
        ),
      );
    const sendUnicast = (type, server = REMOTE_SERVER) =>
      bridge.send(
        'client',
        'uplink',
        buildUdp(CLIENT[4], 68, server, 67, buildDhcp(type, MACS.client, { clientAddress: CLIENT[4] })),
      );
    sendRequest();
    sendReply(5);
    bridge.applyLeases();
    return { ...bridge, sendRequest, sendReply, sendUnicast };
  }

  test("an isolated endpoint's request keeps only the fields needed for a lease", () => {
    const message = buildDhcp(1, MACS.client, { options });
    for (const offset of [16, 34, 44, 108]) message.write(SECRET, offset);
    const { to, sent } = createStaticMacBridge().send(
      'client',
      BROADCAST,
      buildBroadcast(concatBytes(message, SECRET)),
    );
    assertNoCovertData(sent[0]);
    expect([to, sent[0].includes('secr'), sent[0].includes(concatBytes([55, 3, 1, 3, 114]))]).toEqual([
      ['uplink'],
      false,
      true,
    ]);
  });

  test('a request that policy allows keeps its host name, but not its client identifier', () => {
    const [frame] = createStaticMacBridge([]).send(
      'client',
      BROADCAST,
      buildBroadcast(buildDhcp(1, MACS.client, { options })),
    ).sent;
    expect([frame.includes(concatBytes([12, 6], SECRET)), frame.includes(concatBytes([61, 7]))]).toEqual([true, false]);
  });

  test("an endpoint cannot use, release or decline another host's address, or act as a relay", () => {
    const { send } = createStaticMacBridge();
    const attempts = [
      buildBroadcast(buildDhcp(3, MACS.client, { clientAddress: SERVER[4] }), SERVER[4]),
      buildBroadcast(buildDhcp(7, MACS.client, { clientAddress: SERVER[4] })),
      buildBroadcast(buildDhcp(8, MACS.client, { clientAddress: '203.0.113.9' })),
      buildBroadcast(buildDhcp(4, MACS.client, { options: concatBytes([50, 4], encodeAddress(SERVER[4])) })),
      buildBroadcast(buildDhcp(1, MACS.client).fill(9, 24, 28)),
    ];
    expect(attempts.map((packet) => send('client', BROADCAST, packet))).toMatchObject([
      ...Array(4).fill(buildDropResult('forged-source')),
      buildDropResult('invalid-dhcp'),
    ]);
  });

  test('an endpoint may rebind an unused address, and the source is rewritten to 0.0.0.0', () => {
    const { sent } = createStaticMacBridge().send(
      'client',
      BROADCAST,
      buildBroadcast(buildDhcp(3, MACS.client, { clientAddress: '10.0.0.50' }), '10.0.0.50'),
    );
    expect([sent[0].subarray(26, 30), sent[0].subarray(54, 58)]).toEqual([
      encodeAddress('0.0.0.0'),
      encodeAddress('10.0.0.50'),
    ]);
  });

  test('behind a relay, a renewal goes to the server in option 54, and no other', () => {
    const { sendUnicast, sendReply } = createBridgeWithLease();
    expect([sendUnicast(3, GATEWAY[4]).to, sendUnicast(3).to]).toEqual([[], ['uplink']]);
    expect(sendReply(5, REMOTE_SERVER, CLIENT[4])).toMatchObject({ reason: 'dhcp', to: ['client'] });
  });

  test('an off-link host cannot reply to a broadcast request', () => {
    const { sendFrame, sendRequest, sendReply } = createBridgeWithLease();
    sendFrame('uplink', buildArp(1, MACS.uplink, GATEWAY[4], CLIENT[4]));
    sendRequest();
    expect(sendReply(5, '203.0.113.9', CLIENT[4])).toMatchObject({ to: [], leases: [] });
  });

  test.each([
    ['RELEASE', ({ sendUnicast }) => sendUnicast(7).leases],
    ['NAK', ({ sendRequest, sendReply }) => sendRequest() && sendReply(6).leases],
    ['expiry', ({ expire }) => [...expire(600), ...expire(601)]],
  ])('%s removes the lease and the policy exemption for its server', (_, endLease) => {
    const bridge = createBridgeWithLease();
    expect(endLease(bridge)).toEqual([{ port: 'client', addresses: [] }]);
    expect(bridge.sendUnicast(3)).toMatchObject(buildDropResult('policy-default-deny-egress'));
  });
});

test('only broadcast DHCP with uplinks is exempt from policy, and the ACK is queued until the tables update', () => {
  const { send } = createNodeBridge();
  const sendReply = (transaction) =>
    send(
      'uplink',
      BROADCAST,
      buildUdp(WORLD[4], 67, '255.255.255.255', 68, buildDhcp(5, MACS.client, { transaction, leased: '10.0.0.50' })),
    );
  expect(
    send('client', BROADCAST, buildUdp('0.0.0.0', 68, '255.255.255.255', 67, buildDhcp(3, MACS.client))),
  ).toMatchObject({
    reason: 'dhcp',
    to: ['uplink', 'host'],
  });
  expect(send('client', 'uplink', buildUdp(CLIENT[4], 68, WORLD[4], 67, buildDhcp(3, MACS.client)))).toMatchObject(
    buildDropResult('policy-default-deny-egress'),
  );
  expect(
    send('client', BROADCAST, buildUdp('0.0.0.0', 68, '255.255.255.255', 67, buildDhcp(3, MACS.server))),
  ).toMatchObject(buildDropResult('forged-mac'));
  expect(sendReply(8).leases).toEqual([]);
  expect(sendReply(7)).toMatchObject({ to: [], leases: [{ port: 'client', addresses: ['10.0.0.50'] }] });
});

test('a DHCP acknowledgment from a VLAN grants no lease', () => {
  const { send } = createNodeBridge();
  send('client', BROADCAST, buildUdp('0.0.0.0', 68, '255.255.255.255', 67, buildDhcp(3, MACS.client)));
  const ack = buildUdp(WORLD[4], 67, '255.255.255.255', 68, buildDhcp(5, MACS.client, { leased: '10.0.0.50' }));
  expect(send('uplink', BROADCAST, ack, { tags: [0x81000005] }).leases).toEqual([]);
});
