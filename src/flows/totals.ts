import {
  ADDRESS_RESOLUTION,
  AUDITED,
  getReasonName,
  INFERRED,
  isForwarded,
  isUnevaluated,
  LINK_CONTROL,
  NO_ENDPOINT,
  VERDICT_COUNT,
  VIA_SERVICE,
} from '../packet/reasons.ts';

export interface Totals {
  readonly frames: number;
  /** Includes audited frames. */
  readonly forwarded: number;
  readonly dropped: number;
  readonly audited: number;
  /** Frames that could not be evaluated, by reason. Each is also counted in `forwarded` or `dropped`. */
  readonly unjudged: Readonly<Record<string, number>>;
  /** ARP, NDP, IGMP and MLD frames, which are exempt from policy. */
  readonly linkControl: number;
  /** Frames between two addresses that belong to no known endpoint, which no policy applies to. */
  readonly unmatched: number;
  /** Frames of connections whose direction was inferred. */
  readonly inferred: number;
  /** Frames evaluated against a Service's backends. */
  readonly viaService: number;
  /** Dropped frames, by reason. */
  readonly reasons: Readonly<Record<string, number>>;
}

/** Allocates one counter for each verdict, in shared memory so that another thread can read them. */
export function createCounters(): Float64Array {
  return new Float64Array(new SharedArrayBuffer(VERDICT_COUNT * 8));
}

export function computeTotals(counters: Float64Array): Totals {
  const nonZeroCounts = [...counters.entries()].filter(([, count]) => count > 0).sort((a, b) => b[1] - a[1]);
  const countFrames = (predicate: (verdict: number) => unknown): number =>
    nonZeroCounts.reduce((total, [verdict, count]) => total + (predicate(verdict) ? count : 0), 0);
  const reasons: Record<string, number> = {};
  const unjudged: Record<string, number> = {};
  for (const [verdict, count] of nonZeroCounts) {
    const reason = getReasonName(verdict);
    if (!isForwarded(verdict)) reasons[reason] = (reasons[reason] ?? 0) + count;
    if (isUnevaluated(verdict) && !(verdict & AUDITED)) unjudged[reason] = (unjudged[reason] ?? 0) + count;
  }
  return {
    frames: countFrames(() => true),
    forwarded: countFrames(isForwarded),
    dropped: countFrames((verdict) => !isForwarded(verdict)),
    audited: countFrames((verdict) => verdict & AUDITED),
    unjudged,
    linkControl: countFrames((verdict) => verdict === ADDRESS_RESOLUTION || verdict === LINK_CONTROL),
    unmatched: countFrames((verdict) => verdict & NO_ENDPOINT),
    inferred: countFrames((verdict) => verdict & INFERRED),
    viaService: countFrames((verdict) => verdict & VIA_SERVICE),
    reasons,
  };
}

export function sumCounts(counts: Readonly<Record<string, number>>): number {
  return Object.values(counts).reduce((sum, count) => sum + count, 0);
}
