import { describe, expect, test } from 'vitest';
import {
  ALL_NODES_MAC,
  buildAdvertisement,
  buildAllNodesNdp,
  buildDropResult,
  buildForwardResult,
  buildLinkAddressOption,
  buildNdp,
  createNodeBridge,
  createStaticMacBridge,
  GATEWAY,
  MACS,
  NODE_ADDRESS,
  SECRET,
  WORLD,
} from '../../support/bridge-topologies.ts';
import { assertNoCovertData } from '../../support/link-control.ts';
import { CLIENT, OTHER, SERVER } from '../../support/objects.ts';
import {
  buildArp,
  buildIcmp,
  buildIp,
  buildUdp,
  concatBytes,
  encodeAddress,
  encodeMac,
  encodeUint32,
} from '../../support/packets.ts';

const buildSolicitation = (port, src, target, group) =>
  buildNdp(src, group, 135, target, buildLinkAddressOption(1, port));
const buildDadProbe = (target, group) => buildNdp('::', group, 135, target, concatBytes([14, 1], 'nonce!'));

describe('ARP and NDP', () => {
  test.each([
    ['a solicitation', buildNdp(CLIENT[6], '2001:db8::9', 135, '2001:db8::9')],
    ['an advertisement', buildAdvertisement('client', CLIENT[6], '2001:db8::9')],
    ['a router solicitation', buildNdp(CLIENT[6], '2001:db8::9', 133)],
    [
      'a solicitation to a known endpoint that is not in the neighbor table',
      buildNdp(CLIENT[6], OTHER[6], 135, OTHER[6]),
    ],
    ['a solicitation to a group beyond link scope', buildNdp(CLIENT[6], 'ff0e::1', 135, SERVER[6])],
    ['an unknown option', buildNdp(CLIENT[6], SERVER[6], 135, SERVER[6], concatBytes([253, 150], Buffer.alloc(1198)))],
    [
      'a long link address',
      buildNdp(CLIENT[6], 'ff02::2', 133, '', concatBytes([1, 2], encodeMac(MACS.client), Buffer.alloc(8))),
    ],
    ['a long nonce', buildNdp('::', 'ff02::1:ff00:1', 135, CLIENT[6], concatBytes([14, 2], Buffer.alloc(14)))],
    ['two nonces', buildNdp('::', 'ff02::1:ff00:1', 135, CLIENT[6], concatBytes([14, 1], SECRET, [14, 1], SECRET))],
  ])('%s is dropped', (_, packet) => {
    expect(createStaticMacBridge().send('client', 'uplink', packet)).toMatchObject(
      buildDropResult('invalid-neighbour-discovery'),
    );
  });

  test("a gateway's address is on-link after the gateway sends NDP from it", () => {
    const { send } = createStaticMacBridge();
    send('uplink', ALL_NODES_MAC, buildSolicitation('uplink', GATEWAY[6], CLIENT[6], 'ff02::1:ff00:1'));
    expect(send('client', 'uplink', buildAdvertisement('client', CLIENT[6], GATEWAY[6])).to).toEqual(['uplink']);
  });

  test('trailers, reserved fields and the flow label are cleared', () => {
    const { send, sendFrame } = createStaticMacBridge();
    const request = concatBytes(
      buildArp(1, MACS.client, CLIENT[4], SERVER[4], { to: '01:73:65:63:72:65' }),
      SECRET.repeat(200),
    );
    request.write(SECRET, 32);
    const solicitation = buildNdp(CLIENT[6], SERVER[6], 135, SERVER[6], [], Buffer.from('secr'));
    solicitation.write('sec', 1);
    const sent = [sendFrame('client', request), send('client', 'server', concatBytes(solicitation, SECRET))].map(
      ({ sent }) => sent[0],
    );
    for (const frame of sent) assertNoCovertData(frame);
    expect(sent.map((frame) => [frame.length, frame.includes('sec')])).toEqual([
      [60, false],
      [78, false],
    ]);
  });

  test('a router advertisement keeps the options that hosts use, and no others', () => {
    const mtu = concatBytes([5, 1, 0, 0], encodeUint32(1400));
    const packet = buildIcmp('fe80::1', 'ff02::1', 134, {
      data: concatBytes(Buffer.alloc(8), [253, 1], SECRET, mtu),
      hopLimit: 255,
    });
    expect(createStaticMacBridge().send('uplink', ALL_NODES_MAC, packet).sent[0].subarray(70)).toEqual(mtu);
  });

  test('each port is rate-limited, with a separate bucket for the replies to each endpoint', () => {
    const { sendFrame } = createStaticMacBridge();
    const countForwarded = (port, frame, seconds = 0) =>
      Array.from({ length: 2000 }, () => sendFrame(port, frame, { seconds })).filter(({ to }) => to.length > 0).length;
    const request = buildArp(1, MACS.client, CLIENT[4], GATEWAY[4]);
    const buildReply = (port, target) => buildArp(2, MACS.uplink, GATEWAY[4], target, { to: MACS[port] });
    expect([
      countForwarded('client', request),
      countForwarded('client', request, 1),
      sendFrame('client', request).reason,
    ]).toEqual([200, 50, 'rate-limited']);
    expect([
      countForwarded('uplink', buildReply('client', CLIENT[4])),
      countForwarded('uplink', buildReply('server', SERVER[4])),
    ]).toEqual([1000, 1000]);
  });

  test("a DAD probe for the sender's address is forwarded with its nonce, and any other gets a proxy response", () => {
    const { send, sendFrame } = createStaticMacBridge();
    const forwarded = send('client', ALL_NODES_MAC, buildDadProbe(CLIENT[6], 'ff02::1:ff00:1'));
    expect([forwarded.to, forwarded.sent[0].includes('nonce!')]).toEqual([['server', 'uplink'], true]);
    const { reason, to, sent } = send('client', ALL_NODES_MAC, buildDadProbe(SERVER[6], 'ff02::1:ff00:2'));
    expect([reason, to, sent[0][54], sent[0].subarray(62, 78)]).toEqual([
      'forged-neighbour-discovery',
      ['client'],
      136,
      encodeAddress(SERVER[6]),
    ]);
    expect(sendFrame('client', buildArp(1, MACS.client, '0.0.0.0', SERVER[4]))).toMatchObject(
      buildDropResult('forged-arp'),
    );
  });

  test("a DAD probe for a gateway's address becomes an ordinary solicitation, and the endpoint gets the response", () => {
    const { send } = createStaticMacBridge();
    const { to, sent } = send('client', ALL_NODES_MAC, buildDadProbe(GATEWAY[6], 'ff02::1:ff00:fe'));
    expect([to, sent[0].subarray(22, 38)]).toEqual([['uplink'], encodeAddress('fe80::ff:fe00:1')]);
    const responses = send('uplink', 'client', buildAdvertisement('uplink', GATEWAY[6], 'fe80::ff:fe00:1'));
    expect([responses.to.at(-1), responses.sent.at(-1).subarray(38, 54)]).toEqual(['client', encodeAddress('ff02::1')]);
  });
});

describe('an endpoint that uses an address of the gateway first', () => {
  test('has its Override flag cleared, loses fe80::1 to the gateway, and cannot claim it again', () => {
    const { send } = createStaticMacBridge([]);
    const claim = send('client', ALL_NODES_MAC, buildAdvertisement('client', 'fe80::1'));
    expect([claim.to, claim.sent[0][58], claim.sent[2][54]]).toEqual([['server', 'uplink', 'uplink'], 0, 135]);
    const response = send('uplink', 'client', buildAdvertisement('uplink', 'fe80::1', 'fe80::ff:fe00:1'));
    expect([response.to, response.sent.at(-1).subarray(-6)]).toEqual([
      ['client', 'client', 'server'],
      encodeMac(MACS.uplink),
    ]);
    expect(send('client', ALL_NODES_MAC, buildAdvertisement('client', 'fe80::1'))).toMatchObject(
      buildDropResult('forged-source'),
    );
    expect(send('server', 'uplink', buildUdp(SERVER[6], 9, 'fe80::1', 53)).to).toEqual(['uplink']);
  });

  test('triggers a DAD probe when traffic to or from the gateway conflicts with the claim', () => {
    const { send } = createStaticMacBridge([]);
    send('client', 'server', buildUdp('fe80::1', 9, SERVER[6], 9));
    const conflicts = [
      send('uplink', 'server', buildUdp('fe80::1', 9, SERVER[6], 9)),
      send('server', 'client', buildUdp(SERVER[6], 9, '2001:db8::9', 9), { seconds: 1 }),
      send('server', 'uplink', buildUdp(SERVER[6], 9, 'fe80::1', 9), { seconds: 2 }),
    ];
    expect(conflicts.map(({ to, sent }) => [to, sent[0][54]])).toEqual(Array(3).fill([['uplink'], 135]));
  });

  test('loses the MAC to the gateway, unless the MAC is configured', () => {
    const { sendFrame, send } = createStaticMacBridge(
      [],
      ['tap:client,endpoint=t/client', `tap:server,endpoint=t/server,mac=${MACS.server}`],
    );
    const claimGatewayMac = () => sendFrame('client', buildArp(1, MACS.uplink, CLIENT[4], SERVER[4])).reason;
    const sendArpReply = (srcMac) => sendFrame('uplink', buildArp(2, srcMac, GATEWAY[4], SERVER[4])).reason;
    expect([claimGatewayMac(), sendArpReply(MACS.uplink), claimGatewayMac(), sendArpReply(MACS.server)]).toEqual([
      'address-resolution',
      'address-resolution',
      'forged-mac',
      'forged-mac',
    ]);
    expect(send('server', 'uplink', buildUdp(SERVER[4], 9, '203.0.113.9', 53)).to).toEqual(['uplink']);
  });
});

test('ARP cannot claim the address or MAC of another port', () => {
  const { sendFrame } = createNodeBridge();
  expect(sendFrame('other', buildArp(2, MACS.other, OTHER[4], CLIENT[4]))).toMatchObject(
    buildForwardResult('client', 'server', 'uplink', 'host'),
  );
  const spoofed = [
    sendFrame('other', buildArp(2, MACS.other, SERVER[4], CLIENT[4])),
    sendFrame('other', buildArp(2, MACS.server, OTHER[4], CLIENT[4], { from: MACS.other })),
    sendFrame('uplink', buildArp(1, MACS.uplink, SERVER[4], CLIENT[4])),
    sendFrame('uplink', buildArp(1, MACS.uplink, NODE_ADDRESS, CLIENT[4])),
  ];
  expect(spoofed).toMatchObject(Array(4).fill(buildDropResult('forged-arp')));
});

test('NDP cannot claim the address or MAC of another port, even after an extension header', () => {
  const { send } = createNodeBridge();
  const buildAdvertisement = (target, srcMac = MACS.other) =>
    buildAllNodesNdp(OTHER[6], 136, target, [2, 1], encodeMac(srcMac));
  expect(send('other', ALL_NODES_MAC, buildAdvertisement(OTHER[6])).reason).toBe('address-resolution');
  const withExtensionHeader = buildIp(
    OTHER[6],
    'ff02::1',
    60,
    concatBytes([58, 0, 1, 4, 0, 0, 0, 0], buildAdvertisement(SERVER[6]).subarray(40)),
    {
      hopLimit: 255,
    },
  );
  const spoofed = [
    buildAdvertisement(SERVER[6]),
    buildAdvertisement(WORLD[6]),
    buildAdvertisement(OTHER[6], MACS.server),
    withExtensionHeader,
  ].map((packet) => send('other', ALL_NODES_MAC, packet));
  spoofed.push(send('uplink', ALL_NODES_MAC, buildAllNodesNdp(WORLD[6], 136, SERVER[6])));
  expect(spoofed).toMatchObject(Array(5).fill(buildDropResult('forged-neighbour-discovery')));
});

test('NDP after an extension header is dropped, even if its addresses are valid', () => {
  const message = buildAllNodesNdp(OTHER[6], 136, OTHER[6]).subarray(40);
  const withExtensionHeader = buildIp(OTHER[6], 'ff02::1', 60, concatBytes([58, 0, 1, 4, 0, 0, 0, 0], message), {
    hopLimit: 255,
  });
  expect(createNodeBridge().send('other', ALL_NODES_MAC, withExtensionHeader)).toMatchObject(
    buildDropResult('forged-neighbour-discovery'),
  );
});
