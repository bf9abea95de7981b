import { graphlib, layout } from '@dagrejs/dagre';
import type { Position } from 'cytoscape';
import type { Graph, GraphEdge, GraphNode } from './graph.ts';

// Computes the positions of the map's nodes and labels.

export const MAX_HEIGHT = 900;
const MAX_RING_NODES = 32;
const GAP = 34;

export interface Size {
  readonly width: number;
  readonly height: number;
}

type MeasureItem = (item: GraphNode | GraphEdge) => Size;

export interface Layout {
  /** The center of each node and of each edge label. */
  readonly positions: ReadonlyMap<GraphNode | GraphEdge, Position>;
  /** Returns the intermediate points of the route of `edge`, including its label's position. */
  getBendPoints?(edge: GraphEdge): Position[];
}

/** A dagre layout with space for edge labels: left to right, or top to bottom if that fits `pageWidth` better. */
export function computeLayeredLayout({ nodes, edges }: Graph, measureItem: MeasureItem, pageWidth: number): Layout {
  const layouts = ['LR', 'TB'].map((rankdir) => {
    const graph = new graphlib.Graph({ multigraph: true }).setGraph({
      rankdir,
      nodesep: GAP,
      ranksep: 80,
      edgesep: GAP,
    });
    for (const node of nodes) graph.setNode(node.id, { ...measureItem(node) });
    for (const edge of edges) graph.setEdge(edge.src.id, edge.dst.id, { ...measureItem(edge), labelpos: 'c' }, edge.id);
    layout(graph);
    const { width = 1, height = 1 } = graph.graph();
    return { graph, zoom: Math.min(1, pageWidth / width, MAX_HEIGHT / height) };
  });
  const { graph } = layouts.sort((a, b) => b.zoom - a.zoom)[0]!;
  const getPosition = (item: GraphNode | GraphEdge): Position => {
    const { x, y } = ('src' in item ? graph.edge(item.src.id, item.dst.id, item.id) : graph.node(item.id)) as Position;
    return { x, y };
  };
  return {
    positions: new Map([...nodes, ...edges].map((item) => [item, getPosition(item)])),
    getBendPoints: ({ src, dst, id }) => graph.edge(src.id, dst.id, id).points!.slice(1, -1),
  };
}

/** For a dense graph, sorted by label: a ring, where no edge crosses a node, or a grid above MAX_RING_NODES. */
export function computeSortedLayout({ nodes }: Graph, measureItem: MeasureItem, pageWidth: number): Layout {
  const sorted = nodes.toSorted((a, b) => a.label.localeCompare(b.label, 'en', { numeric: true }));
  const [width = 0, height = 0] = (['width', 'height'] as const).map(
    (dimension) => Math.max(...nodes.map((node) => measureItem(node)[dimension])) + GAP,
  );
  const columnCount = Math.max(4, Math.floor(pageWidth / width));
  const rowCount = Math.ceil(nodes.length / 2);
  const getGridPosition = (i: number): Position => ({
    x: (i % columnCount) * width,
    y: Math.floor(i / columnCount) * height,
  });
  const getRingPosition = (i: number): Position => {
    const row = i % rowCount;
    const offsetRatio = Math.sin((Math.PI * row) / Math.max(1, rowCount - 1));
    return {
      x: (i < rowCount ? -1 : 1) * (width * 0.7 + offsetRatio * Math.max(width, pageWidth / 2 - 1.4 * width)),
      y: row * height,
    };
  };
  return {
    positions: new Map(
      sorted.map((node, i) => [node, nodes.length > MAX_RING_NODES ? getGridPosition(i) : getRingPosition(i)]),
    ),
  };
}
