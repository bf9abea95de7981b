import { execFileSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { writeCapture } from './capture.ts';
import { buildPod, createRandom, generateCluster, writeManifests } from './cluster.ts';
import {
  collectSamples,
  computeMedian,
  measureMedians,
  printComparison,
  printHeading,
  printMeasurement,
  TAPWALL_COMMAND,
  timeCommand,
} from './measure.ts';
import { DEFAULT_CLUSTER_SIZE } from './replay.ts';

type ProbeMetrics = Record<
  'load' | 'compile' | 'check' | 'tableMegabytes' | 'peakMegabytes' | 'identities' | 'frames',
  number
>;

export const LARGE_CLUSTER_SIZE = { pods: 10_000, apps: 2000, policies: 5000 };
const PROBE_COMMAND = [process.execPath, 'build/bench/probe.cjs'];

const runProbe = (...args: string[]): ProbeMetrics =>
  JSON.parse(execFileSync(PROBE_COMMAND[0]!, [PROBE_COMMAND[1]!, ...args], { encoding: 'utf8' }));

/** Builds 100 pods and a policy with 1,000 allow and 1,000 deny CIDR rules, with random prefix lengths and ports. */
function buildCidrObjects(): object[] {
  const nextRandom = createRandom(4);
  const buildRules = (): object[] =>
    Array.from({ length: 1000 }, () => ({
      toCIDR: [`${11 + nextRandom(200)}.${nextRandom(256)}.${nextRandom(256)}.0/${12 + nextRandom(13)}`],
      toPorts: [{ ports: [{ port: String(1 + nextRandom(65535)) }] }],
    }));
  const spec = { endpointSelector: {}, egress: buildRules(), egressDeny: buildRules() };
  return [
    ...Array.from({ length: 100 }, (_, pod) => buildPod(pod, pod)),
    { apiVersion: 'cilium.io/v2', kind: 'CiliumClusterwideNetworkPolicy', metadata: { name: 'cidrs' }, spec },
  ];
}

export async function benchScale(): Promise<void> {
  printHeading('Scale');
  const large = writeManifests('large.yaml', generateCluster(LARGE_CLUSTER_SIZE).objects);
  const tenth = writeManifests('tenth.yaml', generateCluster({ pods: 1000, apps: 200, policies: 500 }).objects);
  const cidrs = writeManifests('cidrs.yaml', buildCidrObjects());
  const samples = await collectSamples({
    large: () => runProbe('compile', large),
    tenth: () => runProbe('compile', tenth),
    cidrs: () => runProbe('compile', cidrs),
    parse: () => runProbe('parse', large),
  });
  const getMedian = (name: keyof typeof samples, metric: keyof ProbeMetrics): number =>
    computeMedian(samples[name].map((metrics) => metrics[metric]));
  for (const [name, label] of [
    ['large', `10,000 pods, ${getMedian('large', 'identities').toLocaleString('en')} identities, 5,000 policies`],
    ['cidrs', '1,000 allow and 1,000 deny CIDR rules'],
  ] as const) {
    printMeasurement(`compiling ${label}`, 's', getMedian(name, 'compile'), { atMost: 1 });
    printMeasurement('its tables', 'MB', getMedian(name, 'tableMegabytes'), { atMost: 100 });
  }
  printComparison(
    'loading the 10,000 pods',
    's',
    getMedian('large', 'load'),
    'js-yaml alone',
    getMedian('parse', 'load'),
    {
      atMost: 1.5,
    },
  );
  const getTotalSeconds = (name: 'large' | 'tenth'): number => getMedian(name, 'load') + getMedian(name, 'compile');
  printComparison('loading and compiling them', 's', getTotalSeconds('large'), 'a tenth', getTotalSeconds('tenth'), {
    atMost: 10,
  });
  printComparison(
    'peak memory',
    'MB',
    getMedian('large', 'peakMegabytes'),
    'a tenth',
    getMedian('tenth', 'peakMegabytes'),
    {
      atMost: 10,
    },
  );
  printComparison(
    "the library's `check`, explained",
    'µs',
    getMedian('large', 'check') * 1e6,
    'a tenth',
    getMedian('tenth', 'check') * 1e6,
  );

  const startUp = await measureMedians(
    {
      check: () => timeCommand(...TAPWALL_COMMAND, 'check', 'shop/web', 'shop/db', '5432', '-f', 'examples/shop'),
      node: () => timeCommand(process.execPath, '-e', '0'),
    },
    31,
  );
  printComparison('`check` on examples/shop', 'ms', startUp.check * 1e3, '`node -e 0`', startUp.node * 1e3, {
    atMost: 3,
  });

  const { objects, allowedConnections } = generateCluster(DEFAULT_CLUSTER_SIZE);
  const manifests = writeManifests('cluster.yaml', objects);
  const measurePeakMemory = (flows: number): number =>
    runProbe(
      'replay',
      manifests,
      writeCapture('flows.pcap', DEFAULT_CLUSTER_SIZE, allowedConnections, { frames: 6e6, flows, deniedPercent: 0 }),
    ).peakMegabytes;
  printMeasurement(
    'memory for each of 1,000,000 connections',
    'bytes',
    (measurePeakMemory(1e6) - measurePeakMemory(100)) * 2 ** 20 * 1e-6,
    {
      atMost: 100,
    },
  );
  const chunkPath = writeCapture('piece.pcap', DEFAULT_CLUSTER_SIZE, allowedConnections, {
    frames: 2e6,
    flows: 200_000,
    sizes: [64, 576, 1500],
  });
  const repeats = Math.ceil(1e10 / statSync(chunkPath).size);
  const script = '{ cat "$0"; for _ in $(seq 2 "$1"); do tail -c +25 "$0"; done; } | "$2" "$3" replay "$4" -';
  const streamed: ProbeMetrics = JSON.parse(
    execFileSync('sh', ['-c', script, chunkPath, String(repeats), ...PROBE_COMMAND, manifests], { encoding: 'utf8' }),
  );
  if (streamed.frames !== repeats * 2e6)
    throw new Error(`replayed ${streamed.frames} frames; expected ${repeats * 2e6}`);
  printMeasurement('peak memory, replaying 10 GB from a pipe', 'MB', streamed.peakMegabytes, { atMost: 300 });
}
