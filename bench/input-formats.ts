import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { type TrafficProfile, writeCapture } from './capture.ts';
import { generateCluster, getPodIpv4, writeManifests } from './cluster.ts';
import { getTempPath, measureMedians, printComparison, printHeading, TAPWALL_COMMAND, timeCommand } from './measure.ts';
import {
  type CommandBuilder,
  createReplayCommand,
  createTcpdumpCommand,
  DEFAULT_CLUSTER_SIZE,
  measureRates,
  TCPDUMP_COUNT,
} from './replay.ts';
import { LARGE_CLUSTER_SIZE } from './scale.ts';

const FRAME_COUNT = 5e6;
const PARSER_SCRIPT = "require('pcap-parser').parse(process.argv[1]).on('packet', () => {})";

export async function benchInputFormats(): Promise<void> {
  printHeading('Other inputs');
  const { objects, allowedConnections } = generateCluster(DEFAULT_CLUSTER_SIZE, 7);
  const manifests = writeManifests('width.yaml', objects);
  const generateCapture = (traffic: Partial<TrafficProfile> = {}): string =>
    writeCapture('width.pcap', DEFAULT_CLUSTER_SIZE, allowedConnections, {
      frames: FRAME_COUNT,
      flows: 10_000,
      ...traffic,
    });
  const compareWithPeer = async (
    label: string,
    path: string,
    options: string[] = [],
    peer = '`tcpdump --count`',
    buildCommand: CommandBuilder = TCPDUMP_COUNT,
    frames = FRAME_COUNT,
  ): Promise<void> => {
    const [tapwallRate, peerRate] = await measureRates(
      frames,
      [createReplayCommand(manifests, ...options), path],
      [buildCommand, path],
    );
    printComparison(label, 'Mframes/s', tapwallRate, peer, peerRate);
  };

  await compareWithPeer('all denied', generateCapture({ deniedPercent: 100 }));
  const baselineCapture = generateCapture();
  await compareWithPeer(
    'reading a pcap in JavaScript',
    baselineCapture,
    [],
    'pcap-parser, which only reads',
    (path) => [process.execPath, '-e', PARSER_SCRIPT, path],
  );
  const pipeInput =
    (buildCommand: CommandBuilder): CommandBuilder =>
    (path) => ['sh', '-c', 'cat "$0" | "$@"', path, ...buildCommand('-')];
  const [tapwallRate, peerRate] = await measureRates(
    FRAME_COUNT,
    [pipeInput(createReplayCommand(manifests)), baselineCapture],
    [pipeInput(TCPDUMP_COUNT), baselineCapture],
  );
  printComparison('from a pipe', 'Mframes/s', tapwallRate, '`tcpdump --count`', peerRate);
  execFileSync('gzip', ['-1kf', baselineCapture]);
  await compareWithPeer('gzip', `${baselineCapture}.gz`, [], '`zcat` into `tcpdump --count`', (path) => [
    'sh',
    '-c',
    'zcat -f "$0" | tcpdump -Z root --count -r - port 53',
    path,
  ]);
  const shortCapture = generateCapture({ frames: 1e6 });
  await compareWithPeer(
    '`--verdicts`',
    shortCapture,
    ['--verdicts', '/dev/null'],
    '`tcpdump -nq`',
    createTcpdumpCommand('-nq'),
    1e6,
  );
  await compareWithPeer(
    '`--flows`, a tenth of the frames dropped',
    shortCapture,
    ['--flows', '/dev/null'],
    '`tcpdump -nq`',
    createTcpdumpCommand('-nq'),
    1e6,
  );

  const large = writeManifests('large.yaml', generateCluster(LARGE_CLUSTER_SIZE, 7).objects);
  const rows = Array.from(
    { length: 100_000 },
    (_, i) => `${getPodIpv4(i % 9973)}\t${getPodIpv4((i % 9973) + 1)}\tSCTP\t${i % 65536}\tdeny\n`,
  );
  writeFileSync(getTempPath('table.tsv'), `src\tdst\tproto\tport\tverdict\n${rows.join('')}`);
  const createTimer =
    (...args: string[]) =>
    (): number =>
      timeCommand(...TAPWALL_COMMAND, ...args, '-f', large);
  const seconds = await measureMedians(
    {
      check: createTimer('check', getPodIpv4(1), getPodIpv4(2), '80'),
      validate: createTimer('validate'),
      test: createTimer('test', getTempPath('table.tsv')),
    },
    3,
  );
  printComparison('`validate`, 10,000 pods', 's', seconds.validate, '`check`', seconds.check);
  printComparison('`test`, 100,000 rows', 's', seconds.test, '`check`', seconds.check);
}
