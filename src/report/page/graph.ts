import type { ReportRow, RowVerdict } from '../data.ts';
import { formatCount, formatPlural } from './dom.ts';
import { DST, data, getPeerGroup, getPeerName, getRowVerdict, KIND, PORTS, SRC } from './model.ts';
import type { ViewSelection } from './selection.ts';

// Builds the nodes and edges of the map.

/** Above this many peers, every namespace except the selected one is collapsed into one node. */
const MAX_EXPANDED_PEERS = 40;
const MAX_NODES = 400;
const MAX_EDGES = 1500;

export interface GraphNode {
  readonly id: string;
  readonly label: string;
  /** The view that a click on the node opens. */
  readonly selection: ViewSelection;
}

export interface GraphEdge {
  readonly id: string;
  readonly label: string;
  readonly src: GraphNode;
  readonly dst: GraphNode;
  readonly kind: RowVerdict;
}

export interface Graph {
  readonly nodes: readonly GraphNode[];
  readonly edges: readonly GraphEdge[];
  /** Notes on collapsed nodes and omitted edges. */
  readonly notes: readonly string[];
}

export function buildGraph(rows: readonly ReportRow[], { workload, namespace }: ViewSelection): Graph {
  const peerIndexes = new Set<number>();
  for (const row of rows) peerIndexes.add(row[SRC]).add(row[DST]);
  const groups = Map.groupBy(peerIndexes, getPeerGroup);
  const shouldCollapse = peerIndexes.size > MAX_EXPANDED_PEERS && groups.size > 2;
  const nodesByPeer = new Map<number, GraphNode>();
  for (const [group, members] of groups) {
    const groupNode = { id: `g${members[0]}`, label: `${group} (${members.length})`, selection: { namespace: group } };
    for (const peerIndex of members) {
      const peerNode = {
        id: `e${peerIndex}`,
        label: getPeerName(peerIndex),
        selection: { workload: getPeerName(peerIndex) },
      };
      nodesByPeer.set(
        peerIndex,
        shouldCollapse && group !== namespace && peerNode.label !== workload && members.length > 1
          ? groupNode
          : peerNode,
      );
    }
  }
  // If a workload is selected, each peer gets separate source and destination nodes, so that no edges cross.
  const sources = new Map<GraphNode, GraphNode>();
  const getSourceNode = (row: ReportRow): GraphNode => {
    const node = nodesByPeer.get(row[SRC])!;
    if (getPeerName(row[DST]) !== workload) return node;
    if (!sources.has(node)) sources.set(node, { ...node, id: `s${node.id}` });
    return sources.get(node)!;
  };
  const rowsByEdge = Map.groupBy(
    rows,
    (row) => `${getSourceNode(row).id} ${nodesByPeer.get(row[DST])!.id} ${row[KIND]}`,
  );
  const edgeGroups = [...rowsByEdge].sort(([, [a]], [, [b]]) => a![KIND] - b![KIND]);
  const candidates = edgeGroups.slice(0, MAX_EDGES).map(([id, edgeRows]): GraphEdge => {
    const [src, dst] = [getSourceNode(edgeRows[0]!), nodesByPeer.get(edgeRows[0]![DST])!];
    return { id, label: formatEdgeLabel(src, dst, edgeRows), src, dst, kind: getRowVerdict(edgeRows[0]!) };
  });
  const nodes = new Set<GraphNode>();
  const edges = candidates.filter(({ src, dst }) => {
    const isWithinLimit = nodes.size < MAX_NODES || (nodes.has(src) && nodes.has(dst));
    return isWithinLimit && nodes.add(src).add(dst);
  });
  const notes = [
    [...nodes].some(({ selection }) => selection.namespace) &&
      'A box with a thick border is a namespace; select it to open it.',
    edges.length < edgeGroups.length &&
      `It leaves out ${formatPlural(edgeGroups.length - edges.length, 'arrow')} of ${formatCount(edgeGroups.length)}; the tables have them all.`,
  ];
  return { nodes: [...nodes], edges, notes: notes.filter((note) => note !== false) };
}

function formatEdgeLabel(src: GraphNode, dst: GraphNode, rows: readonly ReportRow[]): string {
  if (src.selection.namespace || dst.selection.namespace) return formatPlural(rows.length, 'row');
  const ports = [...new Set(rows.map((row) => data.texts[row[PORTS]]!))];
  return ports.length > 4 ? `${ports.slice(0, 3).join(', ')} and ${ports.length - 3} more` : ports.join(', ');
}
