import type { Cluster } from '../../policy/cluster.ts';
import type { TableRow } from '../check/table-rows.ts';
import { TableTest } from '../check/test-table.ts';
import { UNNAMED } from '../solver/endpoint-spec.ts';
import type { Matrix, MatrixScope } from './matrix.ts';
import type { PortSet, PortSets } from './port-set.ts';
import { formatPortRows } from './port-set-format.ts';

const MAX_ROWS = 1_000_000;

/** Builds a `tableTest` table that lists the allowed connections and denies the rest, so any change in `scope` fails it. */
export function buildBaselineTable(cluster: Cluster, matrix: Matrix, scope: MatrixScope = {}): TableRow[] {
  const rows: TableRow[] = [];
  const addRows = (src: string, dst: string, sets: PortSets, ports: PortSet, isLiteral: boolean): void => {
    for (const [proto, port, verdict] of formatPortRows(sets, ports, isLiteral))
      rows.push({ line: 0, src: toExactReference(src), dst: toExactReference(dst), proto, port, verdict });
    if (rows.length > MAX_ROWS)
      throw new Error(`the table exceeds the limit of ${MAX_ROWS} rows; narrow it with --in-namespace or --workload`);
  };
  for (const { src, dst, ports, partialPorts } of matrix.links()) {
    // Omit links with a pod's local node, which wildcard rows do not cover either.
    const isLocalNode = [src, dst].some(({ reference }) => reference.includes('reserved:host'));
    if (partialPorts === matrix.sets.none && !isLocalNode)
      addRows(src.reference, dst.reference, matrix.sets, ports, dst.group === 'nodes');
  }
  const denyRows = buildDenyRows(scope);
  // Partially allowed pairs are listed by address, as counterexamples to the deny rows.
  const tableTest = new TableTest(cluster, [...rows, ...denyRows], scope);
  for (const row of rows) tableTest.markCovered(row);
  const seen = new Set<string>();
  for (const { src, dst, ports } of denyRows.flatMap((row) => [...tableTest.findCounterexamples(row, true)])) {
    const key = `${src.baselineReference} ${dst.baselineReference} ${ports.id}`;
    if (!seen.has(key)) addRows(src.baselineReference, dst.baselineReference, tableTest.sets, ports, true);
    seen.add(key);
  }
  return [...rows, ...denyRows];
}

/** Appends `,_` to a label reference, so that it matches only a pod with exactly those labels. */
function toExactReference(reference: string): string {
  return /^[^:]*=[^:@]*$/.test(reference) ? `${reference},${UNNAMED}` : reference;
}

function buildDenyRows({ from = ['*'], to = ['*'], inNamespace = [], workload = [] }: MatrixScope): TableRow[] {
  const selected = [...inNamespace.map((name) => (name === 'nodes' ? 'node/*' : `${name}/*`)), ...workload];
  if (selected.length > 0 && [...from, ...to].some((peer) => peer !== '*'))
    throw new Error('for a table, --from and --to cannot be combined with --in-namespace or --workload');
  const pairs =
    selected.length > 0
      ? selected.flatMap((peer) => [
          [peer, '*'],
          ['*', peer],
        ])
      : from.flatMap((src) => to.map((dst) => [src, dst]));
  return pairs.map(([src, dst]) => ({ line: 0, src: src!, dst: dst!, proto: '*', port: '*', verdict: 'deny' }));
}
