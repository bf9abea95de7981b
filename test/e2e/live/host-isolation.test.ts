import { resolve } from 'node:path';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements } from '../../support/environment.ts';
import { TAPWALL, waitUntil } from '../../support/network.ts';
import { CLIENT, formatManifests, PODS, SERVER } from '../../support/objects.ts';
import { network, startPair } from './rig.ts';

const run = [
  'run',
  '-f',
  createTempPath('open.yaml', formatManifests(PODS)),
  '--port',
  'iface:to-c',
  '--port',
  'iface:to-s',
];
const VETH = 'ip link add name to-c type veth peer name to-s';
const PASS = "bpf direct-action bytecode '1,6 0 0 0'";

// Each of these attaches a hook to to-c, and returns a function that detaches it.
const attachProgram = (hook) => async (firewallHost) => {
  const loader = await firewallHost
    .start('python3', resolve('test/support/attach-program.py'), 'to-c', hook)
    .waitForOutput(/ready/);
  return () => loader.stop();
};
const createHookCommands = (add, remove) => (firewallHost) => {
  firewallHost.runScript(add);
  return () => firewallHost.runScript(remove);
};
const attachTcFilter = (hook) =>
  createHookCommands(
    `tc qdisc replace dev to-c clsact; tc filter add dev to-c ${hook} protocol all pref 1 handle 9 ${PASS}`,
    `tc filter delete dev to-c ${hook} protocol all pref 1 handle 9 bpf`,
  );
const attachNftablesChain = (hook, rule) =>
  createHookCommands(
    `nft 'table netdev t { chain c { type filter hook ${hook} device to-c priority -500; ${rule}; }; }'`,
    'nft delete table netdev t',
  );

const PRE_TC_HOOKS = [
  ['a tcx ingress program', attachProgram('tcx ingress')],
  ['a tcx egress program', attachProgram('tcx egress')],
  ['an XDP program (generic)', attachProgram('generic')],
  ['an XDP program (native)', attachProgram('native')],
  ['a tc ingress filter (bpf, preference 1)', attachTcFilter('ingress')],
  ['a tc egress filter (bpf, preference 1)', attachTcFilter('egress')],
  ['the nftables netdev egress chain "c"', attachNftablesChain('egress', 'meta mark set 0x74617077')],
];

/** Starts a firewall whose host the client could reach if to-c were not isolated. */
async function startWithHostService() {
  const rig = await startPair({ kind: 'iface' });
  const { box: firewallHost, client, server } = rig;
  firewallHost.runScript(`ip address add 192.0.2.1 dev lo; ip route add ${CLIENT[4]} dev to-c`);
  const mac = firewallHost.runScript('cat /sys/class/net/to-c/address').trim();
  await server.serve(80);
  const isHostReached = async () => {
    await client.run('ip', 'neigh', 'replace', '192.0.2.1', 'lladdr', mac, 'dev', 'eth0');
    const before = firewallHost.runScript('nstat -asz IcmpInEchos');
    await client.run('ping', '-c', '1', '-W', '0.2', '192.0.2.1');
    return firewallHost.runScript('nstat -asz IcmpInEchos') !== before;
  };
  const waitForForwarding = () => waitUntil(async () => (await client.probe(['tcp', SERVER[4], 80]))[0] === 'ok');
  return { ...rig, isHostReached, forwards: waitForForwarding };
}

const releaseDevices = (firewallHost, ...devices) => firewallHost.startTapwall('port', 'release', ...devices).exitCode;
const isUp = (firewallHost) => /[<,]UP[,>]/.test(firewallHost.runScript('ip link show to-c'));

describe.skipIf(!hasRequirements('root', 'ip', 'tc', 'nft', 'python3', 'ping', 'setpriv', 'unshare'))(
  'host isolation',
  () => {
    test.each([
      ...PRE_TC_HOOKS,
      ['shared block 7', createHookCommands('tc qdisc add dev to-c ingress_block 7 clsact')],
      ['an ingress qdisc', createHookCommands('tc qdisc add dev to-c ingress')],
    ])('tapwall does not start behind %s, and leaves the device as it was', async (cause, attach) => {
      const firewallHost = network.createHost();
      firewallHost.runScript(VETH);
      await attach(firewallHost);
      const before = firewallHost.runScript('tc qdisc show; ip link show');
      const firewall = await firewallHost.startTapwall(...run).waitForOutput(/ready|cannot isolate/);
      expect(firewall.stderr).toContain(cause);
      expect([await firewall.exitCode, firewallHost.runScript('tc qdisc show; ip link show')]).toEqual([2, before]);
    });

    test.each(PRE_TC_HOOKS)('a link is down for as long as it has %s', async (cause, attach) => {
      const { box: firewallHost, firewall, isHostReached, forwards: waitForForwarding } = await startWithHostService();
      const detach = await attach(firewallHost);
      await firewall.waitForOutput(/link is down until/);
      expect(firewall.stderr).toContain(`${cause} runs before the isolation filter`);
      expect([isUp(firewallHost), await isHostReached()]).toEqual([false, false]);
      await detach();
      await firewall.waitForOutput(/to-c is reattached/);
      await waitForForwarding();
      expect([await isHostReached(), await firewall.stop(), isUp(firewallHost)]).toEqual([false, 0, false]);
    });

    test('a link that is brought up behind a program goes down again, and stays down on exit', async () => {
      const { box: firewallHost, firewall, isHostReached } = await startWithHostService();
      await attachProgram('tcx ingress')(firewallHost);
      await firewall.waitForOutput(/link is down until/);
      firewallHost.runScript('ip link set to-c up');
      await waitUntil(() => !isUp(firewallHost));
      expect([await firewall.stop(), isUp(firewallHost)]).toEqual([0, false]);
      await releaseDevices(firewallHost, 'to-c', 'to-s');
      firewallHost.runScript(`ip link set to-c up; ip route replace ${CLIENT[4]} dev to-c`);
      expect(firewallHost.runScript('tc qdisc show')).not.toContain('clsact');
      await waitUntil(isHostReached);
    });

    test.each([
      'tc qdisc delete dev to-c clsact',
      `tc filter replace dev to-c ingress protocol all pref 1 handle 0x7461 ${PASS}`,
    ])('the filters are restored after: %s', async (command) => {
      const { box: firewallHost, firewall, isHostReached, forwards: waitForForwarding } = await startWithHostService();
      firewallHost.runScript(command);
      await firewall.waitForOutput(/removed or changed[\s\S]*to-c is reattached/);
      firewallHost.runScript(`ip route replace ${CLIENT[4]} dev to-c`);
      await waitForForwarding();
      expect(await isHostReached()).toBe(false);
    });

    test('later tc filters and nftables ingress chains may stay, since they see nothing', async () => {
      const { box: firewallHost, firewall, start, isHostReached } = await startWithHostService();
      await firewall.stop();
      attachNftablesChain('ingress', 'accept')(firewallHost);
      firewallHost.runScript(`tc filter add dev to-c ingress protocol all pref 2 ${PASS}`);
      const again = await start().waitForOutput(/ready/);
      expect([await isHostReached(), await again.stop(), await isHostReached()]).toEqual([false, 0, false]);
      await releaseDevices(firewallHost, 'to-c');
      expect(await isHostReached()).toBe(true);
      expect(firewallHost.runScript('tc filter show dev to-c ingress')).toContain('pref 2');
    });

    test('a link that was down is down again after a stop, even with a crash in between', async () => {
      const firewallHost = network.createHost();
      firewallHost.runScript(VETH);
      await (await firewallHost.startTapwall(...run).waitForOutput(/ready/)).stop('SIGKILL');
      expect(isUp(firewallHost)).toBe(true);
      await (await firewallHost.startTapwall(...run).waitForOutput(/ready/)).stop();
      expect(isUp(firewallHost)).toBe(false);
    });

    test('a deleted port stays closed until it is released, which a port in use cannot be', async () => {
      const { box: firewallHost, isHostReached } = await startWithHostService();
      expect([await releaseDevices(firewallHost, 'to-c'), await isHostReached()]).toEqual([2, false]);
      expect([await firewallHost.startTapwall('port', 'delete', 'to-c').exitCode, await isHostReached()]).toEqual([
        0,
        false,
      ]);
      expect([await releaseDevices(firewallHost, 'iface:to-c'), await isHostReached()]).toEqual([0, true]);
    });

    test('a bridge is refused, and forwards nothing between members that were taken over, even after a stop', async () => {
      const { box: firewallHost, client, server, firewall, manifests } = await startPair({ kind: 'iface' });
      const start = (...ports) =>
        firewallHost.startTapwall(
          'run',
          '-f',
          manifests,
          '--take-over',
          ...ports.map((name) => `--port=iface:${name}`),
        );
      await Promise.all([firewall.stop(), server.serve(81)]);
      await releaseDevices(firewallHost, 'to-c', 'to-s');
      firewallHost.runScript(
        'ip link add br0 up type bridge; ip link set to-c master br0; ip link set to-s master br0',
      );
      expect(await (await start('br0').waitForOutput(/is a bridge.*Give each member/)).exitCode).toBe(2);
      expect(await client.probe(['tcp', SERVER[4], 81])).toEqual(['ok']);
      await (await start('to-c', 'to-s').waitForOutput(/ready/)).stop();
      expect(await client.probe(['tcp', SERVER[4], 81])).toEqual(['timeout']);
    });

    describe.each([
      ['routed', 'ip address add 10.0.0.254/24 dev vm', 'ip address add fd00::fe/64 dev vm nodad'],
      [
        'bridged',
        'ip link add br0 up type bridge; ip link set vm master br0; ip address add 10.0.0.254/24 dev br0',
        'ip address add fd00::fe/64 dev br0 nodad',
      ],
    ])('a %s device that is created later is closed from the start', (_, ...setUp) => {
      test.each([
        ['is suspended', (firewall) => firewall.child.kill('SIGSTOP')],
        ['has stopped', (firewall) => firewall.stop()],
        ['has crashed', (firewall) => firewall.stop('SIGKILL')],
        [
          'has seen its nftables tables flushed',
          async (firewall, firewallHost) => {
            firewallHost.runScript('nft flush ruleset');
            await waitUntil(() => firewallHost.runScript('nft list ruleset').match(/"vm"/g)?.length >= 3);
            firewall.child.kill('SIGSTOP');
          },
        ],
      ])('while the firewall %s', async (_, interrupt) => {
        const [firewallHost, guest] = [network.createHost(), network.createHost()];
        await interrupt(
          await firewallHost.startTapwall(...run.slice(0, 3), '--port', 'iface:vm').waitForOutput(/ready/),
          firewallHost,
        );
        // Kernels before 6.16 have no netdev hook for an absent device, so the other tables must be enough.
        firewallHost.runScript('nft delete table netdev tapwall || true');
        guest.createVeth('vm', firewallHost).configure(Object.values(CLIENT));
        firewallHost.runScript(setUp.join(';'));
        const ping = (host, address) => host.run('ping', '-c', '1', '-W', '0.3', address);
        const pingAll = () =>
          Promise.all([
            ping(guest, '10.0.0.254'),
            ping(guest, 'fd00::fe'),
            ping(firewallHost, CLIENT[4]),
            ping(firewallHost, CLIENT[6]),
          ]);
        expect((await pingAll()).map(({ status }) => status === 0)).toEqual([false, false, false, false]);
        expect(firewallHost.runScript('ip neigh') + guest.runScript('ip neigh')).not.toContain('lladdr');
      });
    });

    test('a tap: port reopens a name that an iface: port left closed', async () => {
      const firewallHost = network.createHost();
      const start = (port) => firewallHost.startTapwall(...run.slice(0, 3), '--port', port).waitForOutput(/ready/);
      await (await start('iface:gateway')).stop();
      expect(firewallHost.runScript('nft list ruleset')).toContain('"gateway"');
      await start('tap:gateway');
      expect(firewallHost.runScript('nft list ruleset')).not.toContain('gateway');
    });

    test('CAP_NET_ADMIN and CAP_NET_RAW are enough to isolate a device, and to see a tcx program', async () => {
      const firewallHost = network.createHost();
      firewallHost.runScript(VETH);
      const firewall = await firewallHost
        .start('setpriv', '--bounding-set=-all,+net_admin,+net_raw', ...TAPWALL, ...run)
        .waitForOutput(/ready/);
      await attachProgram('tcx ingress')(firewallHost);
      await firewall.waitForOutput(/a tcx ingress program.*link is down until/);
    });

    test('in a user namespace it isolates devices, and warns that BPF programs are invisible', async () => {
      const script = `${VETH}; exec "$@"`;
      const firewall = network.createHost().start('unshare', '-Urn', 'sh', '-ec', script, 'sh', ...TAPWALL, ...run);
      await firewall.waitForOutput(/ready/);
      expect([
        await firewall.stop(),
        firewall.stderr.match(/cannot be queried from a user namespace/g)?.length,
      ]).toEqual([0, 1]);
    });
  },
);
