import { basename } from 'node:path';
import { formatRuleReference } from '../../analysis/format.ts';
import { isFile } from '../../capture/inputs.ts';
import { sumCounts } from '../../flows/totals.ts';
import { isAllowed } from '../../packet/reasons.ts';
import type { Cluster } from '../../policy/cluster.ts';
import type { RuleUsage } from '../../replay/coverage.ts';
import { listOutputPaths } from '../../replay/outputs.ts';
import { openTraffic, type ReplayResult, replayTraffic } from '../../replay/replay.ts';
import type { ReplayOptions, TrafficSource } from '../../replay/traffic-source.ts';
import { buildReplayReport, TimelineCounter } from '../../report/replay-report.ts';
import { runInterruptible } from '../exit.ts';
import { checkOutputPaths, loadFromFlags } from '../manifests.ts';
import type { FrameFlags } from '../options.ts';
import { formatSources } from '../report-subject.ts';
import { formatConnectionGroups, formatTotals, formatTotalsNotes } from '../summary-text.ts';
import {
  EXIT_FAILURE,
  EXIT_INTERRUPTED,
  EXIT_SUCCESS,
  formatColumns,
  formatCount,
  formatNotes,
  formatPlural,
  logToStderr,
  printResult,
} from '../terminal.ts';

type Flags = FrameFlags & ReplayOptions & { readonly failOnDrop?: boolean; readonly html?: string };

const INTERRUPTED_MESSAGE = 'interrupted: the result covers the frames evaluated so far';

export async function runReplayCommand(paths: string[], flags: Flags): Promise<number> {
  const outputs = [...listOutputPaths(flags), ...(flags.html ? [flags.html] : [])];
  checkOutputPaths(outputs, flags, [], paths);
  // Open regular files early, so the reader thread starts while the manifests load. A pipe could block indefinitely.
  let traffic = paths.every(isFile) ? await openTraffic(paths) : undefined;
  try {
    const cluster = await loadFromFlags(flags, paths);
    traffic ??= await openTraffic(paths);
    return await runInterruptible((signal) => printReplay(cluster, traffic!, outputs, { ...flags, signal }));
  } finally {
    await traffic?.close();
  }
}

async function printReplay(
  cluster: Cluster,
  traffic: TrafficSource,
  outputs: readonly string[],
  flags: Flags,
): Promise<number> {
  const timeline = new TimelineCounter();
  const progressBar = process.stderr.isTTY ? (await import('../progress.ts')).createProgressBar() : undefined;
  const { result, compiled, dropped, selected } = await replayTraffic(
    traffic,
    { cluster },
    { ...flags, auditMode: flags.policyAuditMode, onProgress: progressBar?.update },
    flags.html ? { frameSink: timeline, selectVerdict: isAllowed } : {},
  )
    .finally(() => progressBar?.stop())
    .catch((error) => {
      // EPIPE exits silently, unless another output or the --fail-on-drop result would be incomplete.
      if (error.code !== 'EPIPE' || (outputs.length === 1 && !flags.failOnDrop)) throw error;
      throw new Error(
        `${error.path}: the pipe was closed, so the replay stopped early and its other results are incomplete`,
      );
    });
  const { unit } = traffic;
  const isInterrupted = flags.signal?.aborted;
  if (flags.html) {
    const inputs = traffic.inputs.map(({ path }) => basename(path)).join(', ');
    const report = buildReplayReport(compiled, {
      subject: [`A replay of ${inputs}, under ${formatSources(flags)}.`],
      notes: [
        ...(isInterrupted ? [INTERRUPTED_MESSAGE] : []),
        ...result.warnings,
        ...(result.notes ?? []),
        ...formatTotalsNotes(result, unit),
      ],
      timeline: timeline.buildTimeline(),
      totals: result,
      dropped,
      forwarded: selected,
      unit,
    });
    (await import('../../report/html.ts')).writeReport(flags.html, report);
  }
  for (const warning of result.warnings) logToStderr(`warning: ${warning}`);
  const stream = outputs.includes('-') ? process.stderr : process.stdout;
  printResult(flags.output, result, () => formatResult(result, unit, flags.top), stream);
  if (isInterrupted) {
    logToStderr(INTERRUPTED_MESSAGE);
    return EXIT_INTERRUPTED;
  }
  if (
    result.frames > 0 &&
    sumCounts(result.unjudged) + result.linkControl === result.frames &&
    result.linkControl < result.frames
  )
    throw new Error(`no frame could be evaluated: ${Object.keys(result.unjudged).join(', ')}`);
  return flags.failOnDrop && result.dropped > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

function formatResult(result: ReplayResult, unit: string, top = 10): string[] {
  const {
    responses,
    responsesRateLimited: rateLimitedCount,
    seconds,
    framesPerSecond,
    gigabitsPerSecond,
    differences,
  } = result;
  return [
    ...formatTotals(result, unit),
    ...formatNotes(result.notes ?? []),
    ...(responses + rateLimitedCount > 0
      ? [`${formatPlural(responses, 'deny response')}, and ${formatCount(rateLimitedCount)} withheld by the rate limit`]
      : []),
    `${seconds.toFixed(3)} s, ${formatCount(framesPerSecond)} ${unit}s/s, ${gigabitsPerSecond.toFixed(2)} Gbit/s`,
    ...formatConnectionGroups('Top dropped connections:', result.topDropped, unit),
    ...(differences?.length === 0 ? ['', 'No verdict differs from the recorded one.'] : []),
    ...formatConnectionGroups('Verdicts that differ from the recorded ones:', differences?.slice(0, top) ?? [], unit),
    ...(differences && differences.length > top
      ? [`  and ${formatCount(differences.length - top)} more, which --top or -o json lists`]
      : []),
    ...(result.coverage ? formatCoverage(result.coverage) : []),
  ];
}

function formatCoverage(ruleUsages: readonly RuleUsage[]): string[] {
  const used = ruleUsages.filter(({ frames }) => frames > 0);
  const unused = ruleUsages.filter(({ frames }) => frames === 0).map((usage) => `  ${formatRuleReference(usage)}`);
  const rows = used.map((usage) => [usage.frames, usage.connections, formatRuleReference(usage)]);
  return [
    ...['', `Rules used: ${used.length} of ${ruleUsages.length}`],
    ...(used.length > 0 ? formatColumns([['FRAMES', 'CONNECTIONS', 'RULE'], ...rows], '  ') : []),
    ...(unused.length > 0 ? ['', 'Rules that nothing used:', ...unused] : []),
  ];
}
