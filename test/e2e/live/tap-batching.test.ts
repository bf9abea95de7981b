import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { release } from 'node:os';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { TAPWALL, waitUntil } from '../../support/network.ts';
import { CLIENT, formatManifests, PODS, SERVER } from '../../support/objects.ts';
import { buildEthernet, buildUdp } from '../../support/packets.ts';
import { network } from './rig.ts';

const BURST_FRAME_COUNT = 100;
const SETUP_PROBE = 'import ctypes; exit(ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120)) < 0)';
const hasIoUring =
  release().localeCompare('6.4', 'en', { numeric: true }) >= 0 &&
  spawnSync('python3', ['-c', SETUP_PROBE]).status === 0;

const getStatus = () => runTapwall(['status', '-o', 'json']).json();
const buildDatagram = (index) =>
  buildEthernet(buildUdp(CLIENT[4], 9, SERVER[4], 80, `${index},`.repeat(1 + (index % 20))));
const buildDatagrams = (count) => Array.from({ length: count }, (_, index) => buildDatagram(index));

/** Returns the request counts of the addon's ring, which has 64 entries unlike libuv's, or undefined if there is none. */
function readRingCounts(pid) {
  for (const fd of readdirSync(`/proc/${pid}/fdinfo`)) {
    const fdinfo = spawnSync('cat', [`/proc/${pid}/fdinfo/${fd}`], { encoding: 'utf8' }).stdout;
    const match = /SqMask:\s+0x3f\b.*?SqTail:\s+(\d+).*?CqHead:\s+(\d+)/s.exec(fdinfo);
    if (match) return { submitted: Number(match[1]), completed: Number(match[2]) };
  }
  return undefined;
}

/** Starts a firewall on two TAPs, between hosts that send nothing by themselves. */
async function startFirewall(commandPrefix) {
  const [firewallHost, client, server] = [0, 1, 2].map(() => network.createHost());
  const manifests = createTempPath('open.yaml', formatManifests(PODS));
  const firewall = await firewallHost
    .start(...commandPrefix, ...TAPWALL, 'run', '-f', manifests, '--port', 'tap:p0', '--port', 'tap:p1')
    .waitForOutput(/ready/);
  for (const [index, host] of [client, server].entries())
    host
      .moveDevice(`p${index}`, firewallHost)
      .runScript('sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1; ip link set eth0 txqueuelen 10000 up');
  const [sender, receiver] = await Promise.all([client.openRawSocket(), server.openRawSocket()]);
  const { pid } = firewall.child;
  let sentCount = 0;
  const readSentCount = () => Number(/Sent \d+ bytes (\d+) pkt/.exec(client.runScript('tc -s qdisc show dev eth0'))[1]);

  /** Queues `frames` while the firewall is stopped, so that it reads them in full batches. */
  async function sendBurst(frames, beforeResume = () => {}) {
    firewall.child.kill('SIGSTOP');
    await waitUntil(() => /State:\tT/.test(readFileSync(`/proc/${pid}/status`, 'utf8')));
    sender.send(...frames);
    sentCount += frames.length;
    await waitUntil(() => readSentCount() === sentCount);
    beforeResume();
    firewall.child.kill('SIGCONT');
  }
  return { firewall, pid, client, server, receiver, sendBurst };
}

describe.skipIf(!hasRequirements('root', 'ip', 'tc', 'python3')).each([
  ['by default', [], hasIoUring],
  ['with TAPWALL_IO_URING=0', ['env', 'TAPWALL_IO_URING=0'], false],
  ['when seccomp denies io_uring_setup', ['python3', 'test/support/deny-io-uring.py'], false],
])('TAP batches %s', (_, commandPrefix, expectsIoUring) => {
  test('keep frame order and contents, and leave no request pending', async () => {
    const { pid, receiver, sendBurst } = await startFirewall(commandPrefix);
    const expected = [];
    for (const count of [BURST_FRAME_COUNT, 1, 5, BURST_FRAME_COUNT, 7, 1]) {
      const frames = buildDatagrams(count);
      expected.push(...frames);
      await sendBurst(frames);
      await waitUntil(() => receiver.getReceivedFrames().length >= expected.length);
    }
    expect(receiver.getReceivedFrames()).toEqual(expected);
    const { length } = expected;
    expect(getStatus().ports).toMatchObject([
      { rxFrames: length, rxErrors: 0 },
      { txFrames: length, txDrops: 0 },
    ]);
    const counts = readRingCounts(pid);
    if (!expectsIoUring) return expect(counts).toBeUndefined();
    expect(counts.submitted).toBeGreaterThan(2 * BURST_FRAME_COUNT);
    expect(counts.completed).toBe(counts.submitted);
  });

  test.each(['set eth0 down', 'delete eth0'])('count each frame as port-down after ip link %s', async (change) => {
    const { server, sendBurst } = await startFirewall(commandPrefix);
    await sendBurst(buildDatagrams(BURST_FRAME_COUNT), () => server.runScript(`ip link ${change}`));
    await waitUntil(() => getStatus().counters.frames === BURST_FRAME_COUNT);
    const { counters, ports } = getStatus();
    expect([counters.reasons, ports[1].txDrops]).toEqual([{ 'port-down': BURST_FRAME_COUNT }, BURST_FRAME_COUNT]);
  });

  test('report the deletion of a busy input device once', async () => {
    const { firewall, client, receiver, sendBurst } = await startFirewall(commandPrefix);
    await sendBurst(buildDatagrams(BURST_FRAME_COUNT));
    await waitUntil(() => receiver.getReceivedFrames().length === BURST_FRAME_COUNT);
    client.runScript('ip link delete eth0');
    await firewall.waitForOutput(/p0 was removed/);
    expect(getStatus().ports[0].rxErrors).toBe(0);
    expect(await firewall.stop()).toBe(0);
    expect(firewall.stderr.match(/was removed/g)).toHaveLength(1);
  });
});
