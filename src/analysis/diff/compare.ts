import { openTraffic } from '../../replay/replay.ts';
import type { CapturedVerdictChange, TrafficChanges } from '../../replay/verdict-changes.ts';
import { qualifyScope } from '../connectivity.ts';
import { Diff } from '../reachability/diff.ts';
import type { AnalysisScope } from '../reachability/peer-classes.ts';
import { Assumptions } from '../solver/assumptions.ts';
import { type DiffInputOptions, loadDiffClusters } from './inputs.ts';

export interface DiffOptions extends DiffInputOptions, AnalysisScope {
  readonly decap?: boolean;
  readonly signal?: AbortSignal;
}

export interface Difference {
  readonly src: string;
  readonly dst: string;
  readonly ports: string;
  readonly family?: string;
}

export interface DiffResult {
  readonly gained: readonly Difference[];
  readonly lost: readonly Difference[];
  /** The connections in `traffic` whose verdict changes. */
  readonly flips?: readonly CapturedVerdictChange[];
  readonly notes?: readonly string[];
}

/** Loads both versions of the manifests, and compares their connectivity and their verdicts on `options.traffic`. */
export async function compareVersions(
  options: DiffOptions,
): Promise<{ result: DiffResult; diff: Diff; trafficChanges?: TrafficChanges }> {
  const { traffic: paths = [], decap, signal, onWarning } = options;
  const clusters = await loadDiffClusters(options);
  signal?.throwIfAborted();
  const diff = Diff.compare(...clusters, qualifyScope(options));
  const traffic = paths.length > 0 ? await openTraffic(paths) : undefined;
  const trafficChanges = await traffic?.findChanges(clusters, { decap, signal }).finally(() => traffic.close());
  for (const warning of trafficChanges?.warnings ?? []) onWarning?.(`warning: ${warning}`);
  // Hypothetical pods cover every address and label, so an empty diff depends on no assumption.
  const assumptions =
    diff.changes.length > 0 ? clusters.flatMap((cluster) => new Assumptions(cluster).listNotes()) : [];
  const notes = [...new Set([...clusters.flatMap(({ omissions }) => omissions), ...assumptions])];
  const result = {
    gained: listDifferences(diff, 'gained'),
    lost: listDifferences(diff, 'lost'),
    flips: trafficChanges && [...trafficChanges.changes.keys()],
    notes: notes.length > 0 ? notes : undefined,
  };
  return { result, diff, trafficChanges };
}

function listDifferences({ changes, sets }: Diff, changeKind: 'gained' | 'lost'): Difference[] {
  return changes
    .filter((change) => change[changeKind] !== sets.none)
    .map(({ src, dst, family, [changeKind]: ports }) => ({
      src: src.name,
      dst: dst.name,
      ports: sets.format(ports),
      family: family && `IPv${family}`,
    }));
}
