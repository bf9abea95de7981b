import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Network } from '../test/support/network.ts';
import { getPodName } from './cluster.ts';
import {
  collectSamples,
  compileC,
  computeMedian,
  type PerformanceTarget,
  printComparison,
  printHeading,
  printMeasurement,
} from './measure.ts';
import {
  createLoopTestbed,
  createNftablesTestbed,
  createOvsTestbed,
  createTapwallTestbed,
  PORT,
  SERVER,
  type Testbed,
} from './testbeds.ts';

const DURATION_SECONDS = '2';

export interface Measurement {
  readonly value: number;
  /** Nanoseconds of system-wide CPU time per frame, which includes kernel work on the sender's core. */
  readonly cpuNanoseconds?: number;
}

function readCpuSeconds(): number {
  const [user, nice, system, , , irq, softirq] = readFileSync('/proc/stat', 'utf8')
    .split(/\s+/)
    .slice(1, 8)
    .map(Number);
  return (user! + nice! + system! + irq! + softirq!) / 100;
}

/** Measures TCP throughput in Gbit/s. CPU time is per 1,448 bytes, the payload of a full-size frame. */
export async function measureTcpThroughput({ client, server }: Testbed): Promise<Measurement> {
  const listener = await server
    .start('iperf3', '-s', '-1', '-p', String(PORT), '--forceflush')
    .waitForOutput(/listening/);
  const cpuSecondsBefore = readCpuSeconds();
  const { stdout } = await client.run(
    'timeout',
    '30',
    'iperf3',
    '-J',
    '-c',
    SERVER,
    '-p',
    String(PORT),
    '-t',
    DURATION_SECONDS,
  );
  const cpuSeconds = readCpuSeconds() - cpuSecondsBefore;
  await listener.stop();
  const { end, error } = JSON.parse(stdout);
  if (error) throw new Error(`iperf3: ${error}`);
  return {
    value: end.sum_received.bits_per_second / 1e9,
    cpuNanoseconds: (cpuSeconds * 1e9) / (end.sum_received.bytes / 1448),
  };
}

let udpFloodProgram: string | undefined;

/** Counts frames with the server's `rx_packets`, so that no receiving process competes for the two cores. */
export async function measureFrameRate({ client, server }: Testbed): Promise<Measurement> {
  udpFloodProgram ??= compileC('blast');
  const sink = await server.start(udpFloodProgram, SERVER, String(PORT)).waitForOutput(/ready/);
  const readRxPackets = (): number => Number(server.runScript('cat /sys/class/net/eth0/statistics/rx_packets'));
  const [framesBefore, cpuSecondsBefore] = [readRxPackets(), readCpuSeconds()];
  await client.run(udpFloodProgram, SERVER, String(PORT), DURATION_SECONDS);
  const cpuSeconds = readCpuSeconds() - cpuSecondsBefore;
  const delivered = readRxPackets() - framesBefore;
  await sink.stop();
  return { value: delivered / 1e3 / Number(DURATION_SECONDS), cpuNanoseconds: (cpuSeconds * 1e9) / delivered };
}

async function measureRoundTrip({ client, server }: Testbed): Promise<Measurement> {
  const address = ['-i', SERVER, '-p', String(PORT)];
  const listener = await server
    .start('stdbuf', '-oL', 'sockperf', 'server', ...address)
    .waitForOutput(/block on socket/);
  const { stdout } = await client.run('sockperf', 'ping-pong', '--full-rtt', '-t', '1', ...address);
  await listener.stop('SIGKILL');
  return { value: Number(/percentile 50\.000 = +([\d.]+)/.exec(stdout)![1]) };
}

export async function measureCpuPercent(pid: number): Promise<number> {
  const readCpuNanoseconds = (): number =>
    readdirSync(`/proc/${pid}/task`).reduce(
      (sum, task) => sum + Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, 'utf8'), 10),
      0,
    );
  const before = readCpuNanoseconds();
  await sleep(5000);
  return ((readCpuNanoseconds() - before) / 5e9) * 100;
}

/** Measures every testbed, and compares the one named `tapwall` with each of the others. */
export async function compareTestbeds(
  label: string,
  unit: string,
  measure: (testbed: Testbed) => Promise<Measurement>,
  testbeds: Record<string, Testbed>,
  targets: Record<string, PerformanceTarget>,
): Promise<void> {
  const samples = await collectSamples(
    Object.fromEntries(Object.entries(testbeds).map(([name, testbed]) => [name, () => measure(testbed)])),
  );
  const getMedian = (name: string, field: keyof Measurement): number =>
    computeMedian(samples[name]!.map((sample) => sample[field] ?? 0));
  const formatCpuTime = (name: string): string =>
    getMedian(name, 'cpuNanoseconds') > 0
      ? ` (${Math.round(getMedian(name, 'cpuNanoseconds'))} ns of CPU a frame)`
      : '';
  for (const peer of Object.keys(testbeds).filter((name) => name !== 'tapwall')) {
    printComparison(
      label + formatCpuTime('tapwall'),
      unit,
      getMedian('tapwall', 'value'),
      peer + formatCpuTime(peer),
      getMedian(peer, 'value'),
      targets[peer],
    );
  }
}

export async function runInNetwork(run: (network: Network) => Promise<void>): Promise<void> {
  const network = new Network();
  await run(network).finally(() => network.remove());
}

export function benchTap(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading('TAP to TAP');
    const testbeds = {
      tapwall: await createTapwallTestbed(network, 'tap'),
      nftables: await createNftablesTestbed(network),
      OVS: await createOvsTestbed(network, 'tap', false),
      'OVS with TSO': await createOvsTestbed(network, 'tap', true),
      'C loop': await createLoopTestbed(network),
    };
    const limit = { atLeast: 0.95 };
    await compareTestbeds('one TCP stream', 'Gbit/s', measureTcpThroughput, testbeds, {
      nftables: { atLeast: 0.9 },
      OVS: { atLeast: 8 },
      'OVS with TSO': { atLeast: 1 },
      'C loop': limit,
    });
    await compareTestbeds('64-byte frames delivered', 'kframes/s', measureFrameRate, testbeds, {
      nftables: { atLeast: 2 },
      OVS: { atLeast: 1.5 },
      'C loop': limit,
    });
    await compareTestbeds('median round trip', 'µs', measureRoundTrip, testbeds, {
      nftables: { atMost: 0.6 },
      OVS: { atMost: 0.6 },
      'C loop': { atMost: 1.05 },
    });
    printMeasurement('CPU when idle', '% of a core', await measureCpuPercent(testbeds.tapwall.pid!), { atMost: 1 });
  });
}

export function benchTapUring(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading('TAP to TAP, against io_uring');
    const peer = 'C loop on io_uring';
    const testbeds = {
      tapwall: await createTapwallTestbed(network, 'tap'),
      [peer]: await createLoopTestbed(network, 'tap-uring-loop'),
    };
    await compareTestbeds('64-byte frames delivered', 'kframes/s', measureFrameRate, testbeds, {
      [peer]: { atLeast: 0.9 },
    });
  });
}

export function benchInterfaces(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading('`iface:` ports on veths');
    const testbeds = {
      tapwall: await createTapwallTestbed(network, 'iface'),
      OVS: await createOvsTestbed(network, 'iface', false),
      'OVS with TSO': await createOvsTestbed(network, 'iface', true),
    };
    await compareTestbeds('one TCP stream', 'Gbit/s', measureTcpThroughput, testbeds, {
      OVS: { atLeast: 1 },
      'OVS with TSO': { atLeast: 1 },
    });
    await compareTestbeds('64-byte frames delivered', 'kframes/s', measureFrameRate, testbeds, {
      OVS: { atLeast: 1.5 },
    });
    await compareTestbeds('median round trip', 'µs', measureRoundTrip, testbeds, { OVS: { atMost: 1 } });
    const idlePorts = Array.from({ length: 48 }, (_, i) => [
      '--port',
      `tap:idle${i},endpoint=${getPodName(10 + i)}`,
    ]).flat();
    await compareTestbeds(
      '64-byte frames, among 50 ports',
      'kframes/s',
      measureFrameRate,
      { tapwall: await createTapwallTestbed(network, 'iface', { options: idlePorts }), '2 ports': testbeds.tapwall },
      {},
    );
  });
}
