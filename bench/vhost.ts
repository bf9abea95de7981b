import { mkdirSync, writeFileSync } from 'node:fs';
import { buildPcapHeader, buildPcapRecord } from '../src/capture/pcap.ts';
import { toDataView } from '../src/packet/batch.ts';
import { computeChecksum } from '../src/packet/checksum.ts';
import type { Host, Process } from '../test/support/network.ts';
import { getPodName } from './cluster.ts';
import { measureCpuPercent, runInNetwork } from './live.ts';
import {
  getTempPath,
  measureMedians,
  printComparison,
  printHeading,
  printMeasurement,
  TAPWALL_COMMAND,
} from './measure.ts';
import { CLIENT, PORT, SERVER, startOvs, writeLiveManifests } from './testbeds.ts';

// Two DPDK virtio guests share core 0 and send their captures in a loop. The switch has core 1.

const DURATION_SECONDS = 10;
const FLOW_COUNT = 10_000;
const MACS = ['02:00:00:00:00:01', '02:00:00:00:00:02'];
let runCount = 0;

/** `side` is 0 for the client's request, and 1 for the server's reply. */
function buildDatagram(side: number, clientPort: number, frameBytes: number): Buffer {
  const orderByDirection = <T>(...pair: T[]): T[] => (side === 0 ? pair : pair.reverse());
  const frame = Buffer.alloc(frameBytes);
  frame.write(`${orderByDirection(MACS[1], MACS[0]).join('').replaceAll(':', '')}0800450000000000000040110000`, 'hex');
  frame.set(orderByDirection(CLIENT, SERVER).join('.').split('.').map(Number), 26);
  const [srcPort = 0, dstPort = 0] = orderByDirection(clientPort, PORT);
  for (const [offset, value] of [
    [16, frameBytes - 14],
    [34, srcPort],
    [36, dstPort],
    [38, frameBytes - 34],
  ] as const)
    frame.writeUInt16BE(value, offset);
  frame.writeUInt16BE(computeChecksum(toDataView(frame), 14, 34), 24);
  return frame;
}

function writeTraffic(frameBytes: number): string[] {
  const time = { seconds: 0, nanoseconds: 0 };
  return [0, 1].map((side) => {
    const path = getTempPath(`guest-${side}-${frameBytes}.pcap`);
    const records = Array.from({ length: FLOW_COUNT }, (_, i) =>
      buildPcapRecord(buildDatagram(side, 20_000 + i, frameBytes), time, frameBytes),
    );
    writeFileSync(path, Buffer.concat([buildPcapHeader(), ...records]));
    return path;
  });
}

/**
 * Returns the guests' peak one-second receive rate in Mframes/s. The peak is used because the hypervisor sometimes
 * schedules the two cores without a shared cache, which limits every switch to the same low rate.
 */
async function runGuests(host: Host, directory: string, captures: readonly string[]): Promise<number> {
  const devices = ['a', 'b'].flatMap((socket, i) => [
    `--vdev=net_virtio_user${i},path=${directory}/${socket},queue_size=1024,mac=${MACS[i]}`,
    `--vdev=net_pcap${i},rx_pcap=${captures[i]},infinite_rx=1`,
  ]);
  const runtime = '--lcores 0@0,1@0 --no-huge -m 1024 --no-pci --no-telemetry --no-shconf'.split(' ');
  const forwarding = '--total-num-mbufs=40000 --txd=1024 --rxd=1024 --no-flush-rx --no-mlockall --stats-period=1'.split(
    ' ',
  );
  const guests = host.start('stdbuf', '-oL', 'dpdk-testpmd', ...runtime, ...devices, '--', ...forwarding);
  await guests.waitForOutput(/Rx-pps/, 4 * DURATION_SECONDS);
  await guests.stop('SIGINT');
  const rates = [...guests.stdout.matchAll(/Rx-pps: +(\d+)/g)].map(([, rate]) => Number(rate));
  // Each statistics report lists a guest's virtio port, then its pcap port.
  return (
    Math.max(...Array.from({ length: DURATION_SECONDS }, (_, second) => rates[4 * second]! + rates[4 * second + 2]!)) /
    1e6
  );
}

function startTapwall(firewallHost: Host, directory: string): Promise<Process> {
  const ports = ['a', 'b'].flatMap((socket, i) => [
    '--port',
    `vhost:${directory}/${socket},endpoint=${getPodName(i + 1)},mac=${MACS[i]}`,
  ]);
  return firewallHost
    .start('taskset', '-c', '1', ...TAPWALL_COMMAND, 'run', '-f', writeLiveManifests(), ...ports)
    .waitForOutput(/ready/);
}

async function startOvsDpdk(firewallHost: Host, directory: string, hasConntrack: boolean): Promise<Process> {
  const dpdk = `dpdk-init=true pmd-cpu-mask=2 per-port-memory=true dpdk-extra="--no-huge --legacy-mem -m 2048 --no-pci --no-telemetry --no-shconf"`;
  const settings = dpdk.replace(/(^| )(?=[a-z-]+=)/g, ' other_config:');
  const { runOvsScript, daemon } = await startOvs(
    firewallHost,
    directory,
    settings,
    '/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk',
  );
  const forwardingFlows = ['in_port=a,actions=output:b', 'in_port=b,actions=output:a'];
  const conntrackFlows = [
    'ip,ct_state=-trk,actions=ct(table=1)',
    'table=1,ip,ct_state=+trk+new,in_port=a,actions=ct(commit),output:b',
    ...forwardingFlows.map((flow) => `table=1,ip,ct_state=+trk+est,${flow}`),
  ];
  runOvsScript(`for port in a b; do ovs-vsctl add-port wall $port -- set interface $port type=dpdkvhostuser; done
      ${(hasConntrack ? conntrackFlows : forwardingFlows).map((flow) => `ovs-ofctl add-flow wall '${flow}'`).join('\n')}`);
  return daemon;
}

export function benchVhost(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading('vhost-user ports');
    const createRateMeter =
      (captures: string[], startSwitch: (firewallHost: Host, directory: string) => Promise<Process>) =>
      async (): Promise<number> => {
        const [firewallHost, directory] = [network.createHost(), getTempPath(`vhost-${runCount++}`)];
        mkdirSync(directory);
        const switchProcess = await startSwitch(firewallHost, directory);
        return runGuests(firewallHost, directory, captures).finally(() => switchProcess.stop());
      };
    const startOvsWithConntrack = (firewallHost: Host, directory: string): Promise<Process> =>
      startOvsDpdk(firewallHost, directory, true);
    const [small, large] = [writeTraffic(64), writeTraffic(1500)];
    const { tapwall, tracked, plain, tapwallLarge, trackedLarge } = await measureMedians({
      tapwall: createRateMeter(small, startTapwall),
      tracked: createRateMeter(small, startOvsWithConntrack),
      plain: createRateMeter(small, (firewallHost, directory) => startOvsDpdk(firewallHost, directory, false)),
      tapwallLarge: createRateMeter(large, startTapwall),
      trackedLarge: createRateMeter(large, startOvsWithConntrack),
    });
    const peer = 'OVS with DPDK and conntrack';
    printComparison('64-byte frames, 10,000 two-way flows, 1,000 policies', 'Mframes/s', tapwall, peer, tracked, {
      atLeast: 3,
    });
    printComparison('the same', 'Mframes/s', tapwall, 'OVS with DPDK, no filter', plain, { atLeast: 1 });
    printComparison('1,500-byte frames', 'Mframes/s', tapwallLarge, peer, trackedLarge, { atLeast: 3 });
    const firewallHost = network.createHost();
    const firewall = await startTapwall(firewallHost, getTempPath('.'));
    const idle = ['a', 'b'].map((socket, i) => `--vdev=net_virtio_user${i},path=${getTempPath(socket)}`);
    firewallHost.start(
      'dpdk-testpmd',
      ...'--lcores 0@0,1@0 --no-huge -m 512 --no-pci --no-shconf'.split(' '),
      ...idle,
      '--',
      '--total-num-mbufs=4096',
      '-i',
    );
    await firewall.waitForOutput(/has a guest/, 2);
    printMeasurement('CPU with idle guests', '% of a core', await measureCpuPercent(firewall.child.pid!), {
      atMost: 1,
    });
  });
}
