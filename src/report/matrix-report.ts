import type { Matrix, MatrixLink } from '../analysis/reachability/matrix.ts';
import { formatLinkPorts } from '../analysis/reachability/matrix-formats.ts';
import { dedupeByKey } from '../analysis/reachability/peer-classes.ts';
import type { IpcachePair } from '../analysis/reachability/reachability.ts';
import { ReportBuilder } from './builder.ts';
import type { ReportData, ReportHeader, RowExplanation } from './data.ts';
import { PairExplainer } from './pair-explanations.ts';

export function buildMatrixReport(matrix: Matrix, header: Pick<ReportHeader, 'subject' | 'notes'>): ReportData {
  const { sets, reachability } = matrix;
  const { cluster, selectorCache } = reachability.compiled;
  const report = new ReportBuilder();
  const explainer = new PairExplainer(reachability, sets, report, false);
  const getAllowedPorts = ({ src, dst, family, domain }: IpcachePair) =>
    reachability.getAllowedPorts(src, dst, family, domain);
  const formatPeerName = (ipcacheIndex: number): string => {
    const { endpoint, prefix } = selectorCache.targets[ipcacheIndex]!;
    return endpoint ? `${endpoint.name} (${prefix.text})` : 'outside';
  };
  /** Returns one explanation per distinct port set among the link's address pairs. */
  const explainLink = (link: MatrixLink): RowExplanation[] => {
    const pairs = dedupeByKey(matrix.listPairs(link), (pair) => String(getAllowedPorts(pair).id));
    return pairs.map((pair) =>
      pairs.length === 1
        ? explainer.explainPair('', pair, getAllowedPorts(pair))
        : explainer.explainPair(
            `${formatPeerName(pair.src)} to ${formatPeerName(pair.dst)}: ${sets.format(getAllowedPorts(pair)) || 'nothing'} allowed`,
            pair,
            sets.union(link.ports, link.partialPorts),
          ),
    );
  };
  const workloads = matrix.workloads;
  for (const workload of workloads) report.addPeer(workload);
  let linkCount = 0;
  for (const link of matrix.links()) {
    const kind = link.partialPorts === sets.none ? 'allowed' : 'partly allowed';
    report.addRow({
      table: 0,
      kind,
      src: link.src,
      dst: link.dst,
      ports: formatLinkPorts(matrix, link),
      cases: explainLink(link),
    });
    linkCount++;
  }
  return report.build({
    ...header,
    title: 'Who reaches whom?',
    facts: [
      [workloads.length, 'workload', 'workloads'],
      [cluster.policies.length, 'policy', 'policies'],
      [linkCount, 'open pair', 'open pairs'],
    ],
    tables: [{ title: 'Open pairs', ifEmpty: 'Nothing reaches anything.' }],
    tablesBeforeMap: 0,
  });
}
