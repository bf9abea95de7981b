import { describe, expect, test } from 'vitest';
import { createMemoryBridge } from '../../support/bridge.ts';
import { CLIENT, createCiliumPolicy, createPod, OTHER, PODS, SERVER, selectApp } from '../../support/objects.ts';
import {
  BROADCAST,
  buildArp,
  buildEthernet,
  buildIcmp,
  buildIp,
  buildUdp,
  computeChecksum,
  concatBytes,
  encodeAddress,
  encodeMac,
  encodeUint32,
} from '../../support/packets.ts';

const HOSTS = {
  client: { mac: '02:00:00:00:00:01', addresses: CLIENT },
  server: { mac: '02:00:00:00:00:02', addresses: SERVER },
  other: { mac: '02:00:00:00:00:03', addresses: OTHER },
  unknown: { mac: '02:00:00:00:00:04', addresses: { 4: '10.0.0.4', 6: 'fd00::4' } },
};
const PAYLOAD = Buffer.from('multicast payload');
const PACKETS = {
  OSPF: ['01:00:5e:00:00:05', buildIp(CLIENT[4], '224.0.0.5', 89, PAYLOAD)],
  OSPFv3: ['33:33:00:00:00:05', buildIp('fe80::ff:fe00:1', 'ff02::5', 89, PAYLOAD)],
  VRRP: ['01:00:5e:00:00:12', buildIp(CLIENT[4], '224.0.0.18', 112, PAYLOAD)],
  'IPv6 multicast': ['33:33:00:00:00:09', buildUdp(CLIENT[6], 9, 'ff05::9', 80, PAYLOAD)],
  'a limited broadcast': [BROADCAST, buildUdp(CLIENT[4], 9, '255.255.255.255', 80, PAYLOAD)],
  'a subnet broadcast': [BROADCAST, buildUdp(CLIENT[4], 9, '10.0.0.255', 80, PAYLOAD)],
};

const buildPolicy = (name, spec) => createCiliumPolicy(`t/${name}`, { endpointSelector: selectApp(name), ...spec });
const TO_SERVER = buildPolicy('client', { egress: [{ toEndpoints: [selectApp('server')] }] });
const FROM_CLIENT = buildPolicy('server', { ingress: [{ fromEndpoints: [selectApp('client')] }] });
/** Each case lists the hosts that may receive from the client. */
const POLICIES = [
  ['no policy', [], ['server', 'other', 'unknown']],
  ['one allowed peer', [TO_SERVER, FROM_CLIENT], ['server']],
  ['an isolated sender', [buildPolicy('client', { egress: [{}] })], []],
  ['an isolated recipient', [buildPolicy('server', { ingress: [{}] })], ['other', 'unknown']],
  [
    'an excepted address',
    [
      buildPolicy('client', {
        egress: [
          { toEndpoints: [selectApp('server')] },
          {
            toCIDRSet: [
              { cidr: '0.0.0.0/0', except: ['10.0.0.4/32'] },
              { cidr: '::/0', except: ['fd00::4/128'] },
            ],
          },
        ],
      }),
    ],
    ['server'],
  ],
];

/** The host's response to an ARP request or neighbor solicitation for its own address. */
function buildResponse({ mac: hostMac, addresses }, frame) {
  const to = frame.toString('hex', 6, 12);
  if (frame.readUInt16BE(12) === 0x806 && frame[21] === 1 && frame.subarray(38, 42).equals(encodeAddress(addresses[4])))
    return buildArp(2, hostMac, addresses[4], frame.subarray(28, 32).join('.'), { to });
  if (frame[20] !== 58 || frame[54] !== 135 || !frame.subarray(62, 78).equals(encodeAddress(addresses[6])))
    return undefined;
  const solicitor = frame.toString('hex', 22, 38).replace(/.{4}(?!$)/g, '$&:');
  const options = {
    rest: encodeUint32(0x60000000),
    data: concatBytes(encodeAddress(addresses[6]), [2, 1], encodeMac(hostMac)),
    hopLimit: 255,
  };
  return buildEthernet(buildIcmp(addresses[6], solicitor, 136, options), { from: hostMac, to });
}

/** The client has a dedicated port. Other hosts not in `endpoints` share one uplink port, as on a hub. */
function createNetwork(objects, endpoints) {
  const getPort = (name) => (name === 'client' || endpoints.includes(name) ? name : 'hub');
  const ports = new Set(Object.keys(HOSTS).map(getPort));
  const bridge = createMemoryBridge(
    objects,
    [...ports].map((port) => (endpoints.includes(port) ? `tap:${port},endpoint=t/${port}` : `tap:${port}`)),
  );
  const reasons = [];
  /** Returns the hosts that received the payload, after responding to all solicitations. */
  function transmitFrame(sender, data) {
    const { to, sent, reasons: reported } = bridge.send(getPort(sender), data);
    reasons.push(...reported.filter((reason) => reason !== 'address-resolution'));
    return sent.flatMap((frame, index) =>
      Object.entries(HOSTS).flatMap(([name, host]) => {
        if (getPort(name) !== to[index] || !(frame[0] & 1 || frame.subarray(0, 6).equals(encodeMac(host.mac))))
          return [];
        const response = buildResponse(host, frame);
        if (response) return transmitFrame(name, response);
        return frame.includes(PAYLOAD) ? [name] : [];
      }),
    );
  }
  return {
    bridge,
    reasons,
    sendMulticast: ([to, packet]) =>
      transmitFrame('client', buildEthernet(packet, { from: HOSTS.client.mac, to })).sort(),
    announceHost: (name, source = HOSTS[name].addresses[4]) =>
      transmitFrame(name, buildArp(1, HOSTS[name].mac, source, '10.0.0.99')),
  };
}

describe.each(POLICIES)('Flooder with %s', (_, policies, allowed) => {
  test.each(Object.keys(PACKETS))('%s reaches the same hosts on every kind of port', (kind) => {
    for (const endpoints of [['client', 'server', 'other'], ['client'], ['server'], ['client', 'other'], []]) {
      const unannounced = createNetwork([...PODS, ...policies], endpoints);
      const received = unannounced.sendMulticast(PACKETS[kind]);
      // An unknown host that has sent nothing cannot be solicited, so only flooding reaches it.
      const expected = allowed.filter((name) => name !== 'unknown' || policies.length === 0 || received.includes(name));
      expect(received, `unannounced hosts, endpoint ports: ${endpoints}`).toEqual(expected.toSorted());

      const announced = createNetwork([...PODS, ...policies], endpoints);
      for (const name of Object.keys(HOSTS)) announced.announceHost(name);
      // An unknown host's IPv4 address does not identify its IPv6 address.
      announced.bridge.send('hub', buildResponse(HOSTS.unknown, buildUnknownHostSolicitation()));
      expect(announced.sendMulticast(PACKETS[kind]), `known hosts, endpoint ports: ${endpoints}`).toEqual(
        allowed.toSorted(),
      );
    }
  });
});

function buildUnknownHostSolicitation() {
  return buildEthernet(buildIcmp('fe80::99', 'ff02::1:ff00:4', 135, { data: encodeAddress('fd00::4') }), {
    from: '02:00:00:00:00:99',
  });
}

test('OSPFv3 passes between routers that are known by IPv4 address and also have virtual addresses', () => {
  const routers = ['client', 'server'].map((name) => createPod(`t/${name}`, { app: name }, [HOSTS[name].addresses[4]]));
  const { sendMulticast, announceHost } = createNetwork([...routers, TO_SERVER, FROM_CLIENT], []);
  expect(sendMulticast(PACKETS.OSPFv3)).toEqual(['server']);
  announceHost('client', '10.0.0.101');
  announceHost('server', '10.0.0.102');
  expect(sendMulticast(PACKETS.OSPFv3)).toEqual(['server']);
});

test.each([
  [{ egress: [{ toCIDR: ['224.0.0.5/32'] }] }, ['unknown']],
  [{ egress: [{ toCIDR: ['10.0.0.4/32'] }] }, ['unknown']],
  [{ egress: [{ toCIDR: ['10.0.0.4/32'] }], egressDeny: [{ toCIDR: ['224.0.0.0/4'] }] }, []],
  [{ egress: [{ toCIDR: ['224.0.0.0/4'] }], egressDeny: [{ toCIDR: ['10.0.0.4/32'] }] }, []],
])('an unknown host is subject to the rules for its address and for the group: %j', (rules, expected) => {
  const { sendMulticast, announceHost } = createNetwork([...PODS, buildPolicy('client', rules)], ['client']);
  announceHost('unknown');
  expect(sendMulticast(PACKETS.OSPF)).toEqual(expected);
});

test('a unicast copy cannot be routed to a denied destination', () => {
  const { bridge, announceHost } = createNetwork([...PODS, TO_SERVER], ['client']);
  announceHost('server');
  const { sent } = bridge.send('client', buildEthernet(buildUdp(CLIENT[4], 9, '203.0.113.9', 80), { to: BROADCAST }));
  const copies = sent.filter((frame) => frame.readUInt16BE(12) === 0x800);
  expect(copies.map((frame) => [frame[22], computeChecksum(frame.subarray(14, 34))])).toEqual([[1, 0]]);
});

test('a frame queued for an unlocated recipient is reported once', () => {
  const { sendMulticast, reasons } = createNetwork([...PODS, TO_SERVER], ['client']);
  sendMulticast(PACKETS.OSPF);
  expect(reasons).toEqual(['allowed']);
});

test('frames for an absent endpoint cause a bounded number of solicitations, and expire', () => {
  const { bridge } = createNetwork([...PODS, TO_SERVER], ['client']);
  const frame = buildEthernet(PACKETS.OSPF[1], { to: PACKETS.OSPF[0] });
  const results = Array.from({ length: 100 }, () => bridge.send('client', frame));
  expect([results.flatMap(({ sent }) => sent).length, results.flatMap(({ reasons }) => reasons).length]).toEqual([
    8, 68,
  ]);
  bridge.expire(2);
  expect(bridge.send('hub', buildArp(1, HOSTS.server.mac, SERVER[4], CLIENT[4])).to).toEqual(['client']);
});
