import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import {
  getTempPath,
  measureMedians,
  printComparison,
  printHeading,
  TAPWALL_COMMAND,
  timeCommand,
} from '../measure.ts';
import { type CommandBuilder, NFPCAPD, TCPDUMP_COUNT } from '../replay.ts';
import type { PolicySet } from './manifests.ts';
import { type Workload, type WorkloadOptions, writeWorkload } from './workload.ts';

const FRAME_COUNT = Number(process.env.BENCH_FRAMES ?? 3e6);
const VARIANT_FRAME_COUNT = Math.ceil(FRAME_COUNT / 6);
/** The length of the prefix that the slow peers read. */
const PREFIX_FRAME_COUNT = Math.ceil(FRAME_COUNT / 10);

const NDPI_READER: CommandBuilder = (capture) => ['ndpiReader', '-q', '-i', capture];

const VARIANTS: Record<string, Omit<WorkloadOptions, 'frameCount'>> = {
  'IPv6 only': { isIpv6: true },
  'names that are all different': { hasUniqueNames: true },
  'chunked bodies': { httpEncoding: 'chunked' },
  'HTTP/2': { httpEncoding: 'http2' },
  '5,000 patterns': { patternCount: 5000 },
};

function buildCommand(subcommand: string, workload: Workload, policySet?: PolicySet): string[] {
  const policyOptions = policySet ? ['-f', workload.policyPaths[policySet]] : [];
  return [...TAPWALL_COMMAND, subcommand, workload.capturePath, '-f', workload.clusterPath, ...policyOptions];
}

/** Returns the rate that replay reports, in Mframes/s. Throws if the frame count or the drop count is wrong. */
function measureReplayRate(workload: Workload, policySet: PolicySet): number {
  const [command, ...args] = [...buildCommand('replay', workload, policySet), '-o', 'json'];
  const { frames, dropped, framesPerSecond } = JSON.parse(execFileSync(command!, args, { encoding: 'utf8' }));
  const expectedDropCount = workload.expectedDropCounts[policySet];
  if (frames !== workload.frameCount || dropped !== expectedDropCount)
    throw new Error(
      `${args.join(' ')}: dropped ${dropped} of ${frames} frames; expected ${expectedDropCount} of ${workload.frameCount}`,
    );
  return framesPerSecond / 1e6;
}

/** Returns a peer's rate in Mframes/s, after subtracting its time on `emptyWorkload`. */
function measurePeerRate(buildPeerCommand: CommandBuilder, workload: Workload, emptyWorkload: Workload): number {
  const startupSeconds = timeCommand(...buildPeerCommand(emptyWorkload.capturePath));
  return workload.frameCount / 1e6 / (timeCommand(...buildPeerCommand(workload.capturePath)) - startupSeconds);
}

async function comparePolicySets(workload: Workload, emptyWorkload: Workload): Promise<void> {
  const prefix = writeWorkload(getTempPath('traffic-prefix'), { frameCount: PREFIX_FRAME_COUNT });
  const rates = await measureMedians({
    l4: () => measureReplayRate(workload, 'l4'),
    fqdn: () => measureReplayRate(workload, 'fqdn'),
    l7: () => measureReplayRate(workload, 'l7'),
    tcpdump: () => measurePeerRate(TCPDUMP_COUNT, workload, emptyWorkload),
    nfpcapd: () => measurePeerRate(NFPCAPD, prefix, emptyWorkload),
    ndpiReader: () => measurePeerRate(NDPI_READER, prefix, emptyWorkload),
  });
  const printRows = (label: string, rate: number, atLeast: number, ndpiTarget = {}): void => {
    printComparison(label, 'Mframes/s', rate, '`tcpdump --count`', rates.tcpdump, { atLeast });
    printComparison('the same', 'Mframes/s', rate, '`nfpcapd -r`', rates.nfpcapd);
    printComparison('the same', 'Mframes/s', rate, '`ndpiReader -q`', rates.ndpiReader, ndpiTarget);
  };
  printRows('NetworkPolicy', rates.l4, 1);
  printRows('DNS rules and `toFQDNs`', rates.fqdn, 0.4);
  printRows('with HTTP rules and `serverNames` too', rates.l7, 0.2, { atLeast: 10 });
}

async function compareVariants(emptyWorkload: Workload): Promise<void> {
  for (const [label, options] of Object.entries(VARIANTS)) {
    const workload = writeWorkload(getTempPath('traffic-variant'), { frameCount: VARIANT_FRAME_COUNT, ...options });
    const { tapwall, tcpdump } = await measureMedians({
      tapwall: () => measureReplayRate(workload, 'l7'),
      tcpdump: () => measurePeerRate(TCPDUMP_COUNT, workload, emptyWorkload),
    });
    printComparison(`all rules, ${label}`, 'Mframes/s', tapwall, '`tcpdump --count`', tcpdump);
  }
}

async function compareCommands(workload: Workload): Promise<void> {
  const replayCommand = buildCommand('replay', workload, 'fqdn');
  const flowLogPath = getTempPath('flows.json');
  const baseOptions = ['--base', workload.clusterPath, '--base', workload.policyPaths.l4];
  const { replay, ...commandSeconds } = await measureMedians({
    replay: () => timeCommand(...replayCommand),
    '`learn --cilium`': () => timeCommand(...buildCommand('learn', workload), '--cilium'),
    '`diff`, from NetworkPolicy': () => timeCommand(...buildCommand('diff', workload, 'fqdn'), ...baseOptions),
    '`--coverage`': () => timeCommand(...replayCommand, '--coverage'),
    '`--flows`': () => {
      rmSync(flowLogPath, { force: true });
      return timeCommand(...replayCommand, '--flows', flowLogPath);
    },
  });
  for (const [label, seconds] of Object.entries(commandSeconds))
    printComparison(label, 's', seconds, '`replay`', replay, { atMost: 2 });
}

export async function benchTraffic(): Promise<void> {
  printHeading('Cluster traffic');
  const workload = writeWorkload(getTempPath('traffic'), { frameCount: FRAME_COUNT });
  const emptyWorkload = writeWorkload(getTempPath('traffic-empty'), { frameCount: 0 });
  await comparePolicySets(workload, emptyWorkload);
  await compareVariants(emptyWorkload);
  await compareCommands(workload);
}
