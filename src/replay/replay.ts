import { openInput } from '../capture/inputs.ts';
import { checkOutputs } from '../capture/output-file.ts';
import { joinRecordSinks } from '../datapath/conntrack/record.ts';
import { RejectResponder } from '../datapath/reject-responder.ts';
import { type FlowAggregate, FlowAggregator } from '../flows/flow-aggregator.ts';
import { computeTotals, createCounters, type Totals } from '../flows/totals.ts';
import type { BatchSink } from '../packet/batch.ts';
import { isDenial } from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import type { Endpoint } from '../policy/inventory/endpoints.ts';
import { CaptureSource } from './capture-source.ts';
import { RuleCoverage, type RuleUsage } from './coverage.ts';
import { FlowLogSource } from './flow-log/flow-log-source.ts';
import { listOutputPaths, ReplayOutputs } from './outputs.ts';
import { type ConnectionGroup, groupConnections } from './summary.ts';
import type { ReplayOptions, ReplayPolicy, RunSummary, TrafficSource } from './traffic-source.ts';

export interface ReplayResult extends Totals, Omit<RunSummary, 'startTime'> {
  readonly responses: number;
  readonly responsesRateLimited: number;
  readonly seconds: number;
  readonly framesPerSecond: number;
  readonly gigabitsPerSecond: number;
  /** The dropped and audited connections with the most frames. */
  readonly topDropped: readonly ConnectionGroup[];
  readonly coverage?: readonly RuleUsage[];
  /** The objects that were omitted from the manifests. */
  readonly notes?: readonly string[];
}

/** The data that a caller needs in addition to the result. */
interface ReplayConsumers {
  /** Receives the frames of a capture. */
  readonly frameSink?: BatchSink;
  /** Selects the verdicts of the connections in `Replay.selected`. */
  readonly selectVerdict?: (verdict: number) => boolean;
}

export interface Replay {
  readonly result: ReplayResult;
  readonly compiled: CompiledPolicy;
  readonly dropped: readonly FlowAggregate[];
  readonly selected: readonly FlowAggregate[];
}

/** Opens `paths` as captures or flow logs, detected by content. Duplicate paths are read once. */
export async function openTraffic(paths: readonly string[]): Promise<TrafficSource> {
  const opened = [];
  for (const path of new Set(paths)) opened.push(await openInput(path));
  // Rotation leaves the newest file empty until its first record.
  const inputs = opened.some(({ isEmpty }) => !isEmpty) ? opened.filter(({ isEmpty }) => !isEmpty) : opened.slice(0, 1);
  const [log, capture] = [true, false].map((isLog) => inputs.find((input) => input.isFlowLog === isLog));
  if (log && capture)
    throw new Error(`${log.path} is a flow log and ${capture.path} is not; expected only captures or only flow logs`);
  return log ? new FlowLogSource(inputs) : new CaptureSource(inputs);
}

/** Evaluates every frame or flow of `traffic`. */
export async function replayTraffic(
  traffic: TrafficSource,
  policy: ReplayPolicy,
  options: ReplayOptions,
  { frameSink, selectVerdict }: ReplayConsumers = {},
): Promise<Replay> {
  const { manifests, omissions } = policy.cluster;
  checkOutputs(listOutputPaths(options), [
    ...traffic.inputs.map(({ path }) => path),
    ...new Set(manifests.map(({ origin }) => origin.file)),
  ]);
  const { compiled, run } = await traffic.prepareReplay(policy, options);
  const dropped = new FlowAggregator(compiled, isDenial);
  const selected = selectVerdict && new FlowAggregator(compiled, selectVerdict);
  const coverage = options.coverage ? new RuleCoverage(compiled) : undefined;
  const records = joinRecordSinks([dropped, selected, coverage].filter((sink) => sink !== undefined));
  const counters = createCounters();
  const responder = new RejectResponder({
    egress: options.policyDenyResponse ?? 'none',
    ingress: options.ingressDenyResponse ?? 'none',
  });
  const outputs = new ReplayOutputs(compiled, options, responder);
  if (frameSink) outputs.sinks.push(frameSink);
  let summary: RunSummary | undefined;
  try {
    summary = await run({ outputs, records, counters });
  } finally {
    // If the input was not a valid capture, existing output files are left intact.
    outputs.close(!summary && computeTotals(counters).frames === 0);
  }
  const { startTime, bytes, endTime, differences } = summary;
  const seconds = (performance.now() - startTime) / 1000;
  const totals = computeTotals(counters);
  const warnings = new Set([
    ...summary.warnings,
    ...dropped.warnings,
    ...listLateEndpointWarnings(compiled, endTime),
    ...(selected?.warnings ?? []),
  ]);
  const result = {
    ...totals,
    bytes,
    responses: outputs.responseCount,
    responsesRateLimited: responder.rateLimitedCount,
    seconds,
    framesPerSecond: totals.frames / seconds,
    gigabitsPerSecond: (bytes * 8) / 1e9 / seconds,
    topDropped: groupConnections(compiled, dropped.aggregates, options.top ?? 10),
    endTime,
    differences,
    warnings: [...warnings],
    coverage: coverage?.usages,
    notes: omissions.length > 0 ? omissions : undefined,
  };
  return { result, compiled, dropped: dropped.aggregates, selected: selected?.aggregates ?? [] };
}

/** True if the endpoint was created after `endTime`, so its address belonged to another pod during the capture. */
export function isCreatedAfter({ createdAt }: Endpoint, endTime = 0): boolean {
  return endTime > 0 && createdAt !== undefined && createdAt > endTime + 1;
}

function listLateEndpointWarnings({ cluster }: CompiledPolicy, endTime?: number): string[] {
  const [first, ...remaining] = cluster.endpoints.filter((endpoint) => isCreatedAfter(endpoint, endTime));
  const subject = `${first?.name}${remaining.length > 0 ? ` and ${remaining.length} more` : ''}`;
  return first
    ? [`${subject} started after the capture ended, so any traffic at those addresses was another pod's`]
    : [];
}
