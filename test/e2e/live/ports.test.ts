import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { waitUntil } from '../../support/network.ts';
import {
  CLIENT,
  createClientServerObjects,
  createDeployment,
  createNetworkPolicy,
  formatManifests,
  OTHER,
  PODS,
  SERVER,
  selectApp,
} from '../../support/objects.ts';
import { buildEthernet, buildTcp, buildUdp, concatBytes } from '../../support/packets.ts';
import { network, startPair } from './rig.ts';

const open = createTempPath('open.yaml', formatManifests(PODS));
const getStatus = () => runTapwall(['status', '-o', 'json']).json();

describe.skipIf(
  !hasRequirements('root', 'ip', 'tc', 'python3', 'iperf3', 'ping', 'curl', 'ethtool', 'dnsmasq', 'busybox'),
)('ports', () => {
  test.each([
    ['tap', true],
    ['iface', true],
    ['iface', false],
  ])('curl, ping and iperf3 work through %s ports (bound: %s) in both families', async (kind, isBound) => {
    const { client, server } = await startPair({ kind, isBound, objects: createClientServerObjects([]) });
    await server
      .start(
        process.execPath,
        '-e',
        "http.createServer((_, r) => r.end('x'.repeat(1e6))).listen(80, '::', () => console.log('ready'))",
      )
      .waitForOutput(/ready/);
    await server.start('iperf3', '-s', '--forceflush').waitForOutput(/listening/);
    for (const [family, host] of [
      [4, SERVER[4]],
      [6, `[${SERVER[6]}]`],
    ]) {
      expect((await client.run('curl', '-sS', '--noproxy', '*', '-m', '5', `http://${host}/`)).stdout).toHaveLength(
        1e6,
      );
      expect((await client.run('ping', '-c', '2', '-i', '0.01', '-s', '5000', SERVER[family])).stdout).toMatch(
        / 2 received, 0% packet loss/,
      );
      expect((await client.run('iperf3', '-c', SERVER[family], '-n', '20M', '--bidir')).status).toBe(0);
    }
    expect(await server.probe(['tcp', CLIENT[4], 80])).toEqual(['timeout']);
  });

  test('offloaded frames arrive valid at a device that has no offloads', async () => {
    const { box: firewallHost, client, server } = await startPair({ kind: 'iface' });
    firewallHost.runScript('ethtool -K to-s tx off');
    server.runScript('ethtool -K eth0 rx off');
    await server.start('iperf3', '-s', '-p', '80', '--forceflush').waitForOutput(/listening/);
    expect((await client.run('iperf3', '-c', SERVER[4], '-p', '80', '-n', '20M')).status).toBe(0);
    expect(server.runScript('nstat -asz TcpInCsumErrors')).toMatch(/TcpInCsumErrors +0 /);
  });

  test('segmentation cannot turn padding into payload that was not evaluated', async () => {
    const { box: firewallHost, client, server } = await startPair({ kind: 'iface' });
    firewallHost.runScript('ethtool -K to-s tx off');
    // TCPv4 in segments of 256 bytes, with the checksum left to finish.
    const [near, far] = await Promise.all([
      client.openRawSocket('eth0', concatBytes([1, 1, 54, 0, 0, 1, 34, 0, 16, 0])),
      server.openRawSocket(),
    ]);
    const buildSegment = (data) => buildEthernet(buildTcp(CLIENT[4], 9, SERVER[4], 80, 'A', { data }));
    const countFrames = (text) => far.getReceivedFrames().filter((frame) => frame.includes(text)).length;
    near.send(concatBytes(buildSegment(''), 'smuggled'.repeat(128)), buildSegment('declared'.repeat(128)));
    await waitUntil(() => countFrames('declared') === 4);
    expect([countFrames('smuggled'), getStatus().counters.reasons['bad-offload']]).toEqual([0, 1]);
  });

  test('VLAN tags cross a wire intact, once', async () => {
    const { client, server } = await startPair({ kind: 'iface', isBound: false });
    const [near, far] = await Promise.all([client.openRawSocket(), server.openRawSocket()]);
    const frames = [[0x81002005], [0x88a80005, 0x81000006], [0x81000000]].map((tags) =>
      buildEthernet(buildUdp(CLIENT[4], 9, SERVER[4], 80), { tags }),
    );
    const listTaggedFrames = (wire) =>
      wire.getReceivedFrames().filter((frame) => frame.includes('data') && frame[12] > 0x80 && frame[12] !== 0x86);
    near.send(...frames);
    await waitUntil(() => listTaggedFrames(far).length >= 3);
    expect([listTaggedFrames(far), listTaggedFrames(near)]).toEqual([frames, []]);
  });

  test("the host's stack is closed on an attached device, and stays closed after a crash or a stop until it is released", async () => {
    const { box: firewallHost, client, server, firewall, start } = await startPair({ kind: 'iface' });
    firewallHost.runScript(
      `sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.proxy_arp=1; ip route add ${CLIENT[4]} dev to-c; ip route add ${SERVER[4]} dev to-s; ip address add 192.0.2.1 dev lo`,
    );
    client.runScript(
      `ip neigh add 192.0.2.1 lladdr ${firewallHost.runScript('cat /sys/class/net/to-c/address').trim()} dev eth0`,
    );
    await Promise.all([firewallHost.serve(81), server.serve(80), client.serve(81)]);
    const wire = await client.openRawSocket();
    firewallHost.runScript(`ip neigh replace ${CLIENT[4]} lladdr 02:00:00:00:00:01 dev to-c`);
    const probeTargets = () => client.probe(['tcp', '192.0.2.1', 81], ['tcp', SERVER[4], 80]);
    expect(await Promise.all([probeTargets(), firewallHost.probe(['udp', CLIENT[4], 81])])).toEqual([
      ['timeout', 'ok'],
      ['timeout'],
    ]);
    expect(wire.getReceivedFrames().filter((frame) => frame.includes('ping') && frame[23] === 17)).toEqual([]);
    await firewall.stop('SIGKILL');
    expect(await probeTargets()).toEqual(['timeout', 'timeout']);
    expect(await (await start().waitForOutput(/ready/)).stop()).toBe(0);
    expect(await probeTargets()).toEqual(['timeout', 'timeout']);
    await firewallHost.startTapwall('port', 'release', 'to-c', 'to-s').exitCode;
    expect([(await probeTargets())[0], firewallHost.runScript('tc qdisc show')]).toEqual([
      'ok',
      expect.not.stringContaining('clsact'),
    ]);
  });

  test("it refuses a device with the host's address, or one that another tapwall holds", async () => {
    const firewallHost = network.createHost();
    firewallHost.runScript('ip link add name x type veth peer name y; ip address add 192.0.2.1/24 dev y');
    const start = (...more) =>
      firewallHost.startTapwall('run', '-f', open, '--port', 'iface:x', '--port', 'iface:y', ...more);
    expect(await (await start().waitForOutput(/own address 192.0.2.1.*--take-over/)).exitCode).toBe(2);
    expect(firewallHost.runScript('tc qdisc show; ip link show x; nft list ruleset')).not.toMatch(/clsact|UP|"x"/);
    await start('--take-over').waitForOutput(/ready/);
    expect(await (await start('--take-over').waitForOutput(/another tapwall/)).exitCode).toBe(2);
    expect(firewallHost.runScript('tc filter show dev x ingress')).toContain('bpf');
  });

  test.each(['iface', 'tap'])(
    'a %s device that goes down or vanishes is attached again when it returns',
    async (kind) => {
      const { box: firewallHost, client, server, firewall } = await startPair({ kind });
      await server.serve(80);
      if (kind === 'iface') firewallHost.runScript('ip link set to-c down; ip link set to-c up');
      await waitUntil(async () => (await client.probe(['tcp', SERVER[4], 80]))[0] === 'ok');
      client.runScript('ip link delete eth0');
      await firewall.waitForOutput(/to-c was removed/);
      if (kind === 'iface') client.createVeth('to-c', firewallHost);
      await firewall.waitForOutput(/to-c is reattached/);
      (kind === 'tap' ? client.moveDevice('to-c', firewallHost) : client).configure([CLIENT[4]], '02:00:00:00:00:11');
      expect(await client.probe(['tcp', SERVER[4], 80], ['tcp', SERVER[4], 81])).toEqual(['ok', 'timeout']);
    },
  );

  test('a slow port does not stall the rest', async () => {
    const [firewallHost, ...hosts] = [0, 1, 2, 3].map(() => network.createHost());
    for (const [i, addresses] of [CLIENT, SERVER, OTHER].entries())
      hosts[i].createVeth(`p${i}`, firewallHost).configure([addresses[4]]);
    await firewallHost
      .startTapwall('run', '-f', open, ...[0, 1, 2].flatMap((i) => ['--port', `iface:p${i}`]))
      .waitForOutput(/ready/);
    await Promise.all([hosts[1].serve(80), hosts[2].serve(80)]);
    expect(await hosts[0].probe(['udp', OTHER[4], 80])).toEqual(['ok']);
    firewallHost.runScript('tc qdisc add dev p2 root tbf rate 8kbit burst 2k limit 100m');
    hosts[0].runScript(
      `python3 -c "import socket; s = socket.socket(type=socket.SOCK_DGRAM); [s.sendto(bytes(1400), ('${OTHER[4]}', 9)) for _ in range(50000)]"`,
    );
    expect(await hosts[0].probe(['tcp', SERVER[4], 80])).toEqual(['ok']);
    expect(getStatus().ports[2].txDrops).toBeGreaterThan(0);
  });

  test("the host's stack receives nothing from a guest", async () => {
    const { box: firewallHost, client } = await startPair({ kind: 'iface' });
    firewallHost.runScript(`ip address add 192.0.2.1 dev lo; ip route add ${CLIENT[4]} dev to-c`);
    client.runScript(
      `ip neigh add 192.0.2.1 lladdr ${firewallHost.runScript('cat /sys/class/net/to-c/address').trim()} dev eth0`,
    );
    expect((await client.run('ping', '-c', '1', '-W', '0.3', '192.0.2.1')).stdout).toMatch(/1 packets transmitted/);
    expect(firewallHost.runScript('nstat -asz IcmpInEchos')).toMatch(/IcmpInEchos +0 /);
  });

  test("the VM set-up: a guest's TAP held by another program, and a gateway with DHCP", async () => {
    const [firewallHost, guest] = [network.createHost(), network.createHost()];
    // A second tapwall with no policy simulates the hypervisor.
    await firewallHost
      .startTapwall('run', '-f', open, '--port', 'tap:vm0', '--port', 'tap:nic', '--socket', createTempPath('vm.sock'))
      .waitForOutput(/ready/);
    const policy = createNetworkPolicy('t/p', {
      podSelector: selectApp('vm'),
      egress: [{ to: [{ ipBlock: { cidr: '192.0.2.0/24' } }], ports: [{ port: 80 }] }],
    });
    await firewallHost
      .startTapwall(
        'run',
        '-f',
        createTempPath('vm.yaml', formatManifests([createDeployment('t/vm', { app: 'vm' }), policy])),
        '--port',
        'iface:vm0,endpoint=t/vm',
        '--port',
        'tap:gateway',
      )
      .waitForOutput(/ready/);
    firewallHost.runScript(
      'ip address add 10.5.0.1/24 dev gateway; ip link set gateway up; ip address add 192.0.2.1 dev lo',
    );
    await firewallHost
      .start(
        'dnsmasq',
        '-d',
        '-C',
        '/dev/null',
        '-p',
        '0',
        '--no-ping',
        '-l',
        createTempPath('leases'),
        '-F',
        '10.5.0.50,10.5.0.50',
      )
      .waitForOutput(/IP range/);
    await firewallHost.serve(80, 81);
    guest
      .moveDevice('nic', firewallHost)
      .runScript('ip link set eth0 up; ip address add 10.5.0.50/24 dev eth0; ip route add default via 10.5.0.1');
    expect(await guest.probe(['tcp', '192.0.2.1', 80])).toEqual(['timeout']);
    expect((await guest.run('busybox', 'udhcpc', '-fnq', '-T', '1', '-s', '/bin/true')).stderr).toContain(
      'lease of 10.5.0.50 obtained',
    );
    guest.runScript('ip neigh flush dev eth0');
    expect(await guest.probe(['tcp', '192.0.2.1', 80], ['tcp', '192.0.2.1', 81])).toEqual(['ok', 'timeout']);
  });

  test('denied ingress gets a reset', async () => {
    const { client, server } = await startPair({ kind: 'iface', args: ['--ingress-deny-response', 'reset'] });
    await client.serve(80);
    expect(await server.probe(['tcp', CLIENT[4], 80], ['tcp', CLIENT[6], 80], ['udp', CLIENT[4], 80])).toEqual([
      'ECONNREFUSED',
      'ECONNREFUSED',
      'EHOSTUNREACH',
    ]);
  });
});
