import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { buildPcapHeader } from '../src/capture/pcap.ts';
import { type TrafficProfile, writeCapture } from './capture.ts';
import { generateCluster, writeManifests } from './cluster.ts';
import { getTempPath, measureMedians, printComparison, printHeading, TAPWALL_COMMAND, timeCommand } from './measure.ts';

export const DEFAULT_CLUSTER_SIZE = { pods: 2000, apps: 500, policies: 1000 };
const FRAME_COUNT = 20e6;
export const MIXED_SIZES = [64, 64, 64, 64, 64, 64, 64, 576, 576, 576, 576, 1500];

/** Builds the command line that reads `capture`. */
export type CommandBuilder = (capture: string) => string[];

export const createReplayCommand =
  (manifests: string, ...options: string[]): CommandBuilder =>
  (capture) => [...TAPWALL_COMMAND, 'replay', capture, '-f', manifests, ...options];
export const createTcpdumpCommand =
  (...options: string[]): CommandBuilder =>
  (capture) => ['tcpdump', '-Z', 'root', '-r', capture, ...options];
export const TCPDUMP_COUNT = createTcpdumpCommand('--count', 'port 53');
/** nfdump's collector, which maintains a flow table like a stateful firewall. */
export const NFPCAPD: CommandBuilder = (capture) => [
  'nfpcapd',
  '-r',
  capture,
  '-w',
  mkdtempSync(getTempPath('flows-')),
];
const pinToOneCore =
  (buildCommand: CommandBuilder): CommandBuilder =>
  (capture) => ['taskset', '-c', '0', ...buildCommand(capture)];

/** Returns the rates of two commands in Mframes/s, after subtracting each one's time on an empty capture. */
export async function measureRates(
  frames: number,
  tapwall: [CommandBuilder, string],
  peer: [CommandBuilder, string],
): Promise<[number, number]> {
  const emptyCapture = getTempPath('empty.pcap');
  writeFileSync(emptyCapture, buildPcapHeader());
  const createTimer = (buildCommand: CommandBuilder, capture: string) => (): number => {
    rmSync(getTempPath('out'), { force: true });
    return timeCommand(...buildCommand(capture));
  };
  const seconds = await measureMedians({
    tapwall: createTimer(...tapwall),
    tapwallIdle: createTimer(tapwall[0], emptyCapture),
    peer: createTimer(...peer),
    peerIdle: createTimer(peer[0], emptyCapture),
  });
  return [frames / 1e6 / (seconds.tapwall - seconds.tapwallIdle), frames / 1e6 / (seconds.peer - seconds.peerIdle)];
}

export async function benchReplay(): Promise<void> {
  printHeading('Replay');
  const { objects, allowedConnections } = generateCluster(DEFAULT_CLUSTER_SIZE);
  const manifests = writeManifests('cluster.yaml', objects);
  const buildReplayCommand = createReplayCommand(manifests);
  const compareWithTcpdump = async (
    label: string,
    capture: string,
    frames: number,
    atLeast: number,
    wrapCommand = (unwrapped: CommandBuilder) => unwrapped,
  ) => {
    const [tapwall, peer] = await measureRates(
      frames,
      [wrapCommand(buildReplayCommand), capture],
      [wrapCommand(TCPDUMP_COUNT), capture],
    );
    printComparison(label, 'Mframes/s', tapwall, '`tcpdump --count`', peer, { atLeast });
  };
  const compareWithNfpcapd = async (label: string, capture: string, frames: number): Promise<void> => {
    const [tapwall, peer] = await measureRates(frames, [buildReplayCommand, capture], [NFPCAPD, capture]);
    printComparison(label, 'Mframes/s', tapwall, '`nfpcapd -r`', peer, { atLeast: 2 });
  };
  const compareWithBaseline = async (label: string, capture: string): Promise<void> => {
    const [rate, baselineRate] = await measureRates(
      FRAME_COUNT,
      [buildReplayCommand, capture],
      [buildReplayCommand, baselineCapture],
    );
    printComparison(label, 'Mframes/s', rate, 'the first row', baselineRate, { atLeast: 0.8 });
  };
  const generateCapture = (traffic: Partial<TrafficProfile>, name = 'other.pcap'): string =>
    writeCapture(name, DEFAULT_CLUSTER_SIZE, allowedConnections, { frames: FRAME_COUNT, flows: 10_000, ...traffic });

  const baselineCapture = generateCapture({}, 'small.pcap');
  await compareWithTcpdump('small frames, 10,000 flows, 1,000 policies', baselineCapture, FRAME_COUNT, 2.5);
  await compareWithTcpdump('the same, on one core', baselineCapture, FRAME_COUNT, 1.3, pinToOneCore);
  await compareWithTcpdump('1,000,000 flows', generateCapture({ flows: 1e6 }), FRAME_COUNT, 0.8);
  const churn = generateCapture({ frames: 6e6, flows: 2e6 });
  await compareWithTcpdump('churn, three frames a connection', churn, 6e6, 0.7);
  await compareWithNfpcapd('the same', churn, 6e6);
  await compareWithTcpdump(
    'full-size frames in trains',
    generateCapture({ frames: 2e6, sizes: [1514], burstLength: 16 }),
    2e6,
    2,
  );
  await compareWithNfpcapd('small frames, 10,000 flows', generateCapture({ frames: 6e6 }), 6e6);
  await compareWithBaseline('IPv6 only', generateCapture({ ipv6Percent: 100 }));
  execFileSync('editcap', ['-F', 'pcapng', baselineCapture, getTempPath('other.pcap')]);
  await compareWithBaseline('pcapng', getTempPath('other.pcap'));

  const prepareReplay = (policies: number): [CommandBuilder, string] => {
    const clusterSize = { ...DEFAULT_CLUSTER_SIZE, policies };
    const cluster = generateCluster(clusterSize);
    return [
      createReplayCommand(writeManifests(`${policies}.yaml`, cluster.objects)),
      writeCapture(`${policies}.pcap`, clusterSize, cluster.allowedConnections, { frames: 20e6, flows: 10_000 }),
    ];
  };
  // Load time for 10,000 policies, and its variance, exceed the replay time, so use the rate that replay reports.
  const createRateReader =
    ([buildCommand, capture]: [CommandBuilder, string]) =>
    (): number => {
      const [command, ...rest] = [...buildCommand(capture), '-o', 'json'];
      return JSON.parse(execFileSync(command!, rest, { encoding: 'utf8' })).framesPerSecond / 1e6;
    };
  const { many, few } = await measureMedians({
    many: createRateReader(prepareReplay(10_000)),
    few: createRateReader(prepareReplay(10)),
  });
  printComparison('10,000 policies', 'Mframes/s', many, '10 policies', few, { atLeast: 0.85 });

  const mixed = writeCapture('mixed.pcap', DEFAULT_CLUSTER_SIZE, allowedConnections, {
    frames: 4e6,
    flows: 10_000,
    sizes: MIXED_SIZES,
  });
  const [written, peer] = await measureRates(
    4e6,
    [createReplayCommand(manifests, '--forwarded', getTempPath('out')), mixed],
    [createTcpdumpCommand('-w', getTempPath('out'), 'not port 30000'), mixed],
  );
  printComparison('`--forwarded`, mixed sizes', 'Mframes/s', written, '`tcpdump -w`', peer, { atLeast: 1.5 });
}
