import type { ConnectivityChange, Diff } from '../analysis/reachability/diff.ts';
import type { TrafficChanges } from '../replay/verdict-changes.ts';
import { ReportBuilder } from './builder.ts';
import { ConnectionExplainer } from './connection-explanations.ts';
import type { ReportData, ReportHeader, RowExplanation } from './data.ts';
import { PairExplainer } from './pair-explanations.ts';
import { getReportPeers } from './replay-report.ts';

/** Above this many changes, the nearest-miss search is skipped because it would be too slow. */
const MAX_NEAREST_MISS_CHANGES = 10_000;
const VERSION_LABELS = ['Before', 'Now'];
const CHANGE_KINDS = ['lost', 'gained'] as const;

export function buildDiffReport(
  diff: Diff,
  trafficChanges: TrafficChanges | undefined,
  header: Pick<ReportHeader, 'subject' | 'notes'>,
): ReportData {
  const { changes, sets, reachabilities } = diff;
  const report = new ReportBuilder();
  const explainers = reachabilities.map(
    (reach) => new PairExplainer(reach, sets, report, changes.length <= MAX_NEAREST_MISS_CHANGES),
  );
  const explainChange = ({ paths }: ConnectivityChange, changeKind: 'gained' | 'lost'): RowExplanation[] =>
    paths
      .filter((path) => path[changeKind] !== sets.none)
      .flatMap((path, _, changedPaths) =>
        path.versions.map((pair, versionIndex) => {
          const title =
            changedPaths.length > 1
              ? `${VERSION_LABELS[versionIndex]}, for ${sets.format(path[changeKind])}`
              : VERSION_LABELS[versionIndex]!;
          return pair
            ? explainers[versionIndex]!.explainPair(title, pair, path[changeKind])
            : { title: `${title}: one of the ends does not exist.` };
        }),
      );
  // Sort changes between existing workloads before changes that involve hypothetical pods.
  const getSortRank = ({ src, dst }: ConnectivityChange): number =>
    Number(!!(src.isHypothetical || dst.isHypothetical));
  const ordered = changes.toSorted((a, b) => getSortRank(a) - getSortRank(b));
  const counts = CHANGE_KINDS.map((kind, table) => {
    const kindChanges = ordered.filter((change) => change[kind] !== sets.none);
    for (const change of kindChanges) {
      const { src, dst, family } = change;
      const ports = sets.format(change[kind]) + (family ? ` over IPv${family}` : '');
      report.addRow({ table, kind, src, dst, ports, cases: explainChange(change, kind) });
    }
    return kindChanges.length;
  });

  const connectionExplainers = trafficChanges?.compiled.map((compiled) => new ConnectionExplainer(compiled, report));
  for (const [{ proto, client, server, isNowAllowed, before, after, frames }, records] of trafficChanges?.changes ??
    []) {
    report.addRow({
      table: CHANGE_KINDS.length,
      kind: isNowAllowed ? 'gained' : 'lost',
      ...getReportPeers(trafficChanges!.compiled[1], records[1]),
      ports: `${records[1].serverPort}/${proto}`,
      cases: records.flatMap((record, versionIndex) =>
        connectionExplainers![versionIndex]!.explainConnection(record, VERSION_LABELS[versionIndex]),
      ),
      reason: `${client} to ${server}: was ${before}, now ${after}`,
      frames,
    });
  }
  const tables = [
    { title: 'Lost', ifEmpty: 'Nothing is lost.' },
    { title: 'Gained', ifEmpty: 'Nothing is gained.' },
    ...(trafficChanges
      ? [
          {
            title: 'Captured connections whose verdict changes',
            ifEmpty: 'No captured connection changes verdict.',
            counts: 'Frames',
          },
        ]
      : []),
  ];
  return report.build({
    ...header,
    title:
      changes.length > 0 || trafficChanges?.changes.size
        ? 'What does the change alter?'
        : 'No difference in connectivity',
    facts: [
      [counts[0]!, 'pair loses', 'pairs lose'],
      [counts[1]!, 'pair gains', 'pairs gain'],
      ...(trafficChanges
        ? [
            [
              trafficChanges.changes.size,
              'captured connection changes verdict',
              'captured connections change verdict',
            ] as const,
          ]
        : []),
    ],
    tables,
    tablesBeforeMap: tables.length,
  });
}
