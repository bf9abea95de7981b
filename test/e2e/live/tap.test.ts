import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements } from '../../support/environment.ts';
import { TAPWALL, waitUntil } from '../../support/network.ts';
import { CLIENT, createClientServerObjects, formatManifests, SERVER } from '../../support/objects.ts';
import { buildEthernet, buildSctp } from '../../support/packets.ts';
import { network, startPair } from './rig.ts';

const manifests = createTempPath('policy.yaml', formatManifests(createClientServerObjects()));
const PORTS = ['--port', 'tap:tapc,endpoint=t/client', '--port', 'tap:taps,endpoint=t/server'];
const listTargets = (port) =>
  [4, 6].flatMap((family) => ['tcp', 'udp'].map((protocol) => [protocol, SERVER[family], port]));

const startFirewall = (...args) => startPair({ args });

describe.skipIf(!hasRequirements('root', 'ip', 'python3', 'iperf3', 'ping'))('TAP ports moved into namespaces', () => {
  test('allow, and drop silently', async () => {
    const { firewall, client, server } = await startFirewall();
    await Promise.all([server.serve(80, 81), client.serve(80)]);
    expect(await client.probe(...listTargets(80), ...listTargets(81))).toEqual([
      ...Array(4).fill('ok'),
      ...Array(4).fill('timeout'),
    ]);
    expect(await server.probe(['tcp', CLIENT[4], 80], ['tcp', CLIENT[6], 80])).toEqual(['timeout', 'timeout']);
    expect(await firewall.stop()).toBe(0);
    expect(firewall.stderr).toMatch(/policy-default-deny-egress/);
  });

  test('an ICMP response fails connect() at once, although the sender admits no ICMP', async () => {
    const { client, server } = await startFirewall('--policy-deny-response', 'icmp');
    await server.serve(80, 81);
    expect(await client.probe(...listTargets(81), ...listTargets(80))).toEqual([
      'EHOSTUNREACH',
      'EHOSTUNREACH',
      'EACCES',
      'EACCES',
      ...Array(4).fill('ok'),
    ]);
    const outcomes = await client.probe(...Array(300).fill(['tcp', SERVER[4], 81]));
    expect(new Set(outcomes)).toEqual(new Set(['EHOSTUNREACH']));
  });

  test("a closed port's own ICMP error gets back", async () => {
    const { client } = await startFirewall();
    expect(await client.probe(...listTargets(80))).toEqual(Array(4).fill('ECONNREFUSED'));
  });

  test.each([4, 6])('SCTP over IPv%i: allowed with replies, or rejected', async (family) => {
    const { client, server } = await startFirewall('--policy-deny-response', 'icmp');
    const [near, far] = await Promise.all([client.openRawSocket(), server.openRawSocket()]);
    const [denied, allowed] = [81, 80].map((port) => buildEthernet(buildSctp(CLIENT[family], 9, SERVER[family], port)));
    const reply = buildEthernet(buildSctp(SERVER[family], 80, CLIENT[family], 9), {
      from: '02:00:00:00:00:02',
      to: '02:00:00:00:00:01',
    });
    near.send(denied, allowed);
    await waitUntil(() => far.getReceivedFrames().some((frame) => frame.equals(allowed)));
    far.send(reply);
    await waitUntil(() => near.getReceivedFrames().some((frame) => frame.equals(reply)));
    expect(far.getReceivedFrames()).not.toContainEqual(denied);
    expect(near.getReceivedFrames().filter((frame) => frame.includes(denied.subarray(14)))).toHaveLength(1);
  });

  test.each([4, 6])('a TCP stream over IPv%i crosses in frames larger than the MTU', async (family) => {
    const { client, server } = await startFirewall();
    await server.start('iperf3', '-s', '-p', '80', '--forceflush').waitForOutput(/listening/);
    expect((await client.run('iperf3', '-c', SERVER[family], '-p', '80', '-n', '100M')).status).toBe(0);
    const [{ stats64 }] = JSON.parse(server.runScript('ip -j -s link show eth0'));
    expect(stats64.rx.bytes / stats64.rx.packets).toBeGreaterThan(3000);
  });

  test.each([
    [
      'no endpoints',
      ['-f', createTempPath('none.yaml', formatManifests(createClientServerObjects().slice(3))), ...PORTS],
      /no endpoints/,
    ],
    [
      'an unknown endpoint',
      ['-f', manifests, '--port', 'tap:a,endpoint=t/clinet', '--port', 'tap:b'],
      /did you mean "t\/client"/,
    ],
    [
      'a misspelt setting',
      ['-f', manifests, '--port', 'tap:a,endpiont=t/client', '--port', 'tap:b'],
      /did you mean "endpoint"/,
    ],
  ])('it refuses to start with %s', async (_, args, message) => {
    const firewall = network.createHost().startTapwall('run', ...args);
    expect([await firewall.exitCode, firewall.stderr]).toEqual([2, expect.stringMatching(message)]);
  });

  test('missing privileges give advice', async () => {
    const { status, stderr } = await network
      .createHost()
      .run('setpriv', '--bounding-set=-net_admin', ...TAPWALL, 'run', '-f', manifests, ...PORTS);
    expect([status, stderr]).toEqual([2, expect.stringContaining('CAP_NET_ADMIN')]);
  });
});
