import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { waitUntil } from '../../support/network.ts';
import { CLIENT, createNetworkPolicy, formatManifests, OTHER, PODS, SERVER, selectApp } from '../../support/objects.ts';
import {
  buildArp,
  buildEthernet,
  buildIcmp,
  buildIp,
  buildUdp,
  concatBytes,
  encodeAddress,
} from '../../support/packets.ts';
import { MACS, network, startPair } from './rig.ts';

const GATEWAY_MAC = '02:00:00:00:00:fe';
const FAR = { 4: '203.0.113.9', 6: '2001:db8::9' };
const denyAll = (podSelector) => createNetworkPolicy('t/deny', { podSelector, policyTypes: ['Ingress', 'Egress'] });
const reasons = () => runTapwall(['status', '-o', 'json']).json().counters.reasons;

/** An isolated guest and an open one, with Linux's default settings, and a gateway that routes to a far host. */
async function startRoutedNetwork() {
  const [firewallHost, isolated, open, gateway, far] = Array.from({ length: 5 }, () => network.createHost());
  const hosts = { client: isolated, server: open, gateway };
  for (const [name, host] of Object.entries(hosts)) host.createVeth(name, firewallHost);
  far.createVeth('far', gateway).configure(Object.values(FAR));
  gateway.runScript(
    `sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.eth0.accept_dad=0
     ip link set eth0 address ${GATEWAY_MAC} addrgenmode none; ip link set eth0 up
     ip address add 10.0.0.254/24 dev eth0; ip address add fd00::fe/64 dev eth0; ip address add fe80::1/64 dev eth0
     ip address add 2001:db8::1/64 dev far nodad; ip route add ${FAR[4]} dev far`,
  );
  far.runScript('ip -6 route replace default via 2001:db8::1 dev eth0 onlink');
  const ports = ['client,endpoint=t/client', 'server,endpoint=t/server', 'gateway'].flatMap((port) => [
    '--port',
    `iface:${port}`,
  ]);
  await firewallHost
    .startTapwall(
      'run',
      '-f',
      createTempPath('m.yaml', formatManifests([...PODS, denyAll(selectApp('client'))])),
      ...ports,
    )
    .waitForOutput(/ready/);
  for (const [i, guest] of [isolated, open].entries()) guest.runScript(`ip link set eth0 address ${MACS[i]} up`);
  return { isolated, open, gateway, far };
}

const listAddresses = (host) => host.runScript('ip -6 address show dev eth0');
const waitForDad = (host) =>
  waitUntil(() => !/tentative/.test(listAddresses(host).replace(/dadfailed tentative/g, '')));

describe.skipIf(!hasRequirements('root', 'ip', 'tc', 'python3', 'dnsmasq', 'busybox'))(
  'deny-all on real sockets',
  () => {
    test('nothing that an isolated guest adds to ARP or NDP is forwarded', async () => {
      const { isolated, open, far } = await startRoutedNetwork();
      const [near, beside, beyond] = await Promise.all([
        isolated.openRawSocket(),
        open.openRawSocket(),
        far.openRawSocket(),
      ]);
      const option = concatBytes([253, 150], 'secret'.repeat(200).slice(2));
      const frames = [FAR[6], SERVER[6]].flatMap((dst) =>
        [133, 135, 136].map((type) => {
          const packet = buildIcmp(CLIENT[6], dst, type, {
            data: concatBytes(type === 133 ? [] : encodeAddress(type === 135 ? dst : CLIENT[6]), option),
            hopLimit: 255,
          });
          return buildEthernet(packet, { from: MACS[0], to: dst === FAR[6] ? GATEWAY_MAC : MACS[1] });
        }),
      );
      near.send(...frames, concatBytes(buildArp(1, MACS[0], CLIENT[4], SERVER[4]), 'secret'.repeat(200)));
      await waitUntil(() => beside.getReceivedFrames().some((frame) => frame.readUInt16BE(12) === 0x0806));
      expect(
        [...beside.getReceivedFrames(), ...beyond.getReceivedFrames()].filter((frame) => frame.includes('secret')),
      ).toEqual([]);
      expect(reasons()['invalid-neighbour-discovery']).toBe(6);
    });

    test('DHCP, duplicate detection and routing work, beside an endpoint that spoofs addresses', async () => {
      const { isolated, open, gateway, far } = await startRoutedNetwork();
      isolated.runScript(`ip address add fe80::1/64 dev eth0 nodad; ip address add ${CLIENT[6]}/64 dev eth0 nodad`);
      await isolated.probe(['udp', 'fe80::5%eth0', 9]);
      for (const own of [SERVER[6], CLIENT[6], 'fd00::fe']) open.runScript(`ip address add ${own}/64 dev eth0`);
      const probe = buildIcmp('::', 'ff02::1:ff00:2', 135, { data: encodeAddress(SERVER[6]), hopLimit: 255 });
      (await isolated.openRawSocket()).send(buildEthernet(probe, { from: MACS[0], to: '33:33:ff:00:00:02' }));
      await waitForDad(open);
      expect(
        listAddresses(open)
          .match(/\S+(?=\/64.*dadfailed)/g)
          .sort(),
      ).toEqual([CLIENT[6], 'fd00::fe']);
      open.runScript('ip -6 route add default via fe80::1 dev eth0');
      await far.serve(80);
      await waitUntil(async () => (await open.probe(['tcp', FAR[6], 80]))[0] === 'ok');
      expect(await isolated.probe(['udp', 'fd00::fe', 80])).toEqual(['timeout']);

      const range = ['-F', '10.0.0.50,10.0.0.50', '-i', 'eth0'];
      const server = await gateway
        .start('dnsmasq', '-d', '-C', '/dev/null', '-p', '0', '--no-ping', '-l', createTempPath('leases'), ...range)
        .waitForOutput(/IP range/);
      const { stderr } = await isolated.run(
        'busybox',
        'udhcpc',
        '-fnq',
        '-T',
        '1',
        '-s',
        '/bin/true',
        '-x',
        'hostname:secret',
      );
      expect([stderr, server.stderr]).toEqual([
        expect.stringContaining('lease of 10.0.0.50'),
        expect.not.stringContaining('secret'),
      ]);
      expect(Object.keys(reasons()).filter((reason) => /invalid|rate/.test(reason))).toEqual([]);
    });

    test('a source-routed packet is not forwarded past the gateway', async () => {
      const { open } = await startRoutedNetwork();
      const packet = buildIp(SERVER[4], '10.0.0.254', 17, buildUdp(SERVER[4], 9, FAR[4], 9).subarray(20), {
        options: [1, 131, 7, 4, 203, 0, 113, 9],
      });
      (await open.openRawSocket()).send(buildEthernet(packet, { from: MACS[1], to: GATEWAY_MAC }));
      expect(await waitUntil(() => reasons()['source-route'])).toBe(1);
    });

    test.each([
      ['denied', [denyAll({})], 'timeout'],
      ['allowed', [denyAll(selectApp('other'))], 'ok'],
    ])("on a wire, a listed machine's link-local address is %s like its listed one", async (_, policies, outcome) => {
      const { client, server } = await startPair({ kind: 'iface', isBound: false, objects: [...PODS, ...policies] });
      await server.serve(80);
      const local = ['tcp', 'fe80::ff:fe00:2%eth0', 80];
      expect(await client.probe(local)).toEqual(['timeout']);
      expect([...(await client.probe(['tcp', SERVER[4], 80])), ...(await client.probe(local))]).toEqual([
        outcome,
        outcome,
      ]);
    });

    test.each([
      ['default', 'ok'],
      ['always', 'timeout'],
    ])('under --enable-policy %s, traffic between unlisted addresses: %s', async (mode, outcome) => {
      const objects = PODS.filter(({ status }) => status.podIPs[0].ip === OTHER[4]);
      const { client, server } = await startPair({
        kind: 'iface',
        isBound: false,
        objects,
        args: ['--enable-policy', mode],
      });
      await server.serve(80);
      expect(await client.probe(['tcp', SERVER[4], 80], ['tcp', SERVER[6], 80])).toEqual([outcome, outcome]);
    });
  },
);
