import { WORLD_GROUP } from '../analysis/reachability/matrix.ts';
import type { ConnectionRecord } from '../datapath/conntrack/record.ts';
import type { FlowAggregate } from '../flows/flow-aggregator.ts';
import type { Totals } from '../flows/totals.ts';
import type { Batch, BatchSink } from '../packet/batch.ts';
import { forEachFrame } from '../packet/frame.ts';
import { getDisposition, isForwarded, isUnevaluated } from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { countOutcomes, describeGroup, formatGroupReason, groupRows, resolveNamedPeers } from '../replay/summary.ts';
import { ReportBuilder, type ReportPeer } from './builder.ts';
import { ConnectionExplainer } from './connection-explanations.ts';
import type { ReportData, ReportHeader, Timeline } from './data.ts';

export interface ReplayReportInput extends Pick<ReportHeader, 'subject' | 'notes' | 'timeline'> {
  readonly totals: Totals;
  readonly dropped: readonly FlowAggregate[];
  readonly forwarded: readonly FlowAggregate[];
  /** The counted unit: 'frame' for a capture, or 'flow' for a flow log. */
  readonly unit: string;
}

export function getReportPeers(compiled: CompiledPolicy, record: ConnectionRecord): Record<'src' | 'dst', ReportPeer> {
  const [src, dst] = resolveNamedPeers(compiled, record).map(({ name, namespace = WORLD_GROUP }) => ({
    name,
    group: namespace || 'nodes',
  }));
  return { src: src!, dst: dst! };
}

/** Uses the same functions as the terminal summary, so that the rows and counts match. */
export function buildReplayReport(
  compiled: CompiledPolicy,
  { totals, dropped, forwarded, unit, ...header }: ReplayReportInput,
): ReportData {
  const report = new ReportBuilder();
  const explainer = new ConnectionExplainer(compiled, report);
  for (const [table, rows] of [dropped, forwarded].entries()) {
    for (const row of groupRows(compiled, rows)) {
      const group = describeGroup(compiled, row);
      report.addRow({
        table,
        kind: isUnevaluated(row.verdict) && !isForwarded(row.verdict) ? 'not evaluated' : getDisposition(row.verdict),
        ...getReportPeers(compiled, row),
        ports: `${group.port}/${group.proto}`,
        cases: explainer.explainConnection(row),
        reason: formatGroupReason(group),
        frames: group.frames,
      });
    }
  }
  const outcomes = countOutcomes(totals);
  const counts = unit === 'frame' ? 'Frames' : 'Flows';
  const optionalCounts = [
    [totals.audited, 'audited'],
    [outcomes.unevaluated, 'could not be evaluated'],
  ] as const;
  return report.build({
    ...header,
    title: 'What was dropped, and why?',
    facts: [
      [totals.frames, unit, `${unit}s`],
      [outcomes.forwarded, 'forwarded'],
      [outcomes.dropped, 'dropped'],
      ...optionalCounts.filter(([count]) => count > 0),
      [totals.unmatched, 'matched no known endpoint'],
    ],
    reasons: [...outcomes.reasons, ...Object.entries(totals.unjudged)],
    tables: [
      { title: 'Dropped connections', ifEmpty: 'No connection was dropped.', counts },
      { title: 'Forwarded connections', ifEmpty: 'No connection was forwarded.', counts },
    ],
    tablesBeforeMap: 1,
  });
}

const BUCKET_COUNT = 120;

/** A histogram of verdicts over time in constant memory: adjacent buckets merge when a timestamp is out of range. */
export class TimelineCounter implements BatchSink {
  private startSeconds = -1;
  private stepSeconds = 1 / 1024;
  private readonly counts = [new Float64Array(BUCKET_COUNT), new Float64Array(BUCKET_COUNT)];

  onBatch(batch: Batch): void {
    forEachFrame(batch, ({ seconds, nanoseconds, verdict }) => {
      const timeSeconds = (seconds >>> 0) + nanoseconds / 1e9;
      if (this.startSeconds < 0) this.startSeconds = timeSeconds;
      while (timeSeconds - this.startSeconds >= this.stepSeconds * BUCKET_COUNT) this.mergeBuckets();
      this.counts[isForwarded(verdict) ? 0 : 1]![
        Math.max(0, Math.floor((timeSeconds - this.startSeconds) / this.stepSeconds))
      ]!++;
    });
  }

  buildTimeline(): Timeline | undefined {
    const usedBucketCount = Math.max(...this.counts.map((counts) => counts.findLastIndex(Boolean))) + 1;
    const [forwarded = [], dropped = []] = this.counts.map((counts) => [...counts.subarray(0, usedBucketCount)]);
    return usedBucketCount > 0 ? { start: this.startSeconds, step: this.stepSeconds, forwarded, dropped } : undefined;
  }

  private mergeBuckets(): void {
    this.stepSeconds *= 2;
    for (const counts of this.counts)
      for (let i = 0; i < BUCKET_COUNT; i++) counts[i] = (counts[2 * i] ?? 0) + (counts[2 * i + 1] ?? 0);
  }
}
