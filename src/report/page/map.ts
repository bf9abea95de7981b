import cytoscape, { type Core, type ElementDefinition, type StylesheetJson } from 'cytoscape';
import { createButton, createElement, createSection } from './dom.ts';
import type { Graph, GraphEdge, GraphNode } from './graph.ts';
import { computeLayeredLayout, computeSortedLayout, MAX_HEIGHT, type Size } from './layout.ts';
import { VERDICT_STYLES } from './model.ts';
import { formatSelectionLink, type ViewSelection } from './selection.ts';

/** Above this many edges, labels would obscure the graph. The limit is higher if a workload is selected. */
const MAX_LABELED_EDGES = 24;
const MAX_LABELED_WORKLOAD_EDGES = 100;
/** Text is illegible below this zoom, so a larger map is initially cropped to its center. */
const MIN_INITIAL_ZOOM = 0.8;
const MAX_OPAQUE_EDGES = 150;
const PADDING = 16;
const ZOOM_STEP = 1.4;
const FONT_SIZE = 15;
const LINE_HEIGHT = 1.15;
const MAX_LINE_WIDTH = 190;

const measureContext = Object.assign(document.createElement('canvas').getContext('2d')!, {
  font: `${FONT_SIZE}px sans-serif`,
});
let currentMap: Core | undefined;

/** Returns the map's section, and a draw function to call once the section is attached and has a width. */
export function prepareMap(graph: Graph, selection: ViewSelection): [HTMLElement, () => void] {
  currentMap?.destroy();
  const isLabeled = graph.edges.length <= (selection.workload ? MAX_LABELED_WORKLOAD_EDGES : MAX_LABELED_EDGES);
  const canvas = createElement('div', { id: 'map', role: 'img', 'aria-label': 'A map of the rows in the tables' });
  const notes = [
    'Select a workload to see who reaches it. Drag to pan.',
    ...graph.notes,
    ...(isLabeled ? [] : ['Ports are left off, because there are so many arrows.']),
  ];
  const note = createElement('p', { id: 'map-note', class: 'faint' }, notes.join(' '));
  const createZoomHandler = (factor: number) => (): void =>
    void currentMap!.zoom({
      level: currentMap!.zoom() * factor,
      renderedPosition: { x: currentMap!.width() / 2, y: currentMap!.height() / 2 },
    });
  const legend = [...new Set(graph.edges.map(({ kind }) => kind))].map((kind) =>
    createElement('span', { class: `key ${VERDICT_STYLES[kind].tone}` }, kind),
  );
  const controls = createElement(
    'p',
    { class: 'controls' },
    createButton('Zoom in', createZoomHandler(ZOOM_STEP)),
    createButton('Zoom out', createZoomHandler(1 / ZOOM_STEP)),
    createButton('Fit', () => currentMap!.fit(undefined, PADDING)),
    ...legend,
  );
  const drawMap = (): void => {
    const map = cytoscape({
      container: canvas,
      elements: buildElements(graph, isLabeled, selection, canvas.clientWidth - 2 * PADDING),
      style: buildStylesheet(),
      layout: { name: 'preset' },
      minZoom: 0.05,
      maxZoom: 3,
    });
    currentMap = map;
    map.on('tap', 'node[link]', ({ target }) => location.assign(target.data('link')));
    map.on(
      'mouseover',
      '.box',
      ({ target }) => isLabeled || map.edges().not(target.connectedEdges()).addClass('faded'),
    );
    map.on('mouseout', '.box', () => map.edges().removeClass('faded'));
    const { w, h } = map.elements().boundingBox();
    const fitZoom = Math.min(1, (canvas.clientWidth - 2 * PADDING) / w, (MAX_HEIGHT - 2 * PADDING) / h);
    const zoom = Math.max(fitZoom, MIN_INITIAL_ZOOM);
    canvas.style.height = `${Math.min(MAX_HEIGHT, h * zoom + 2 * PADDING)}px`;
    map
      .resize()
      .zoom(zoom)
      .center(fitZoom < zoom && selection.workload ? map.$('.chosen') : undefined);
    if (fitZoom < zoom) note.append(' Part of the map is out of view; Fit shows it all.');
  };
  return [createSection('Map', note, controls, canvas), drawMap];
}

/** Edge labels and bend points are also nodes, which makes Cytoscape follow the computed route. */
function buildElements(
  graph: Graph,
  isLabeled: boolean,
  { workload }: ViewSelection,
  width: number,
): ElementDefinition[] {
  const measureLabel = (item: GraphNode | GraphEdge): Size =>
    wrapLabel('kind' in item ? `${VERDICT_STYLES[item.kind].glyph} ${item.label}` : item.label);
  const { positions, getBendPoints } = (isLabeled ? computeLayeredLayout : computeSortedLayout)(
    graph,
    measureLabel,
    width,
  );
  const nodes = graph.nodes.map((node) => ({
    data: { id: node.id, ...measureLabel(node), link: formatSelectionLink(node.selection) },
    position: positions.get(node),
    classes: ['box', node.selection.namespace ? 'folded' : node.selection.workload === workload ? 'chosen' : ''],
  }));
  const edges = graph.edges.flatMap((edge): ElementDefinition[] => {
    const { tone } = VERDICT_STYLES[edge.kind];
    const label = positions.get(edge);
    const bends = getBendPoints?.(edge) ?? [];
    const distances = bends.map(({ x, y }) => Math.hypot(x - label!.x, y - label!.y));
    const waypoints = bends.map((position, i) =>
      i === distances.indexOf(Math.min(...distances))
        ? { data: { id: `${edge.id} ${i}`, ...measureLabel(edge) }, position: label, classes: [tone] }
        : { data: { id: `${edge.id} ${i}`, label: '', width: 1, height: 1 }, position, classes: ['bend'] },
    );
    const ids = [edge.src.id, ...waypoints.map(({ data }) => data.id), edge.dst.id];
    const segments = ids.slice(1).map((target, i) => ({
      data: { source: ids[i], target },
      classes: [tone, i === waypoints.length ? 'pointed' : '', graph.edges.length > MAX_OPAQUE_EDGES ? 'pale' : ''],
    }));
    return [...waypoints, ...segments];
  });
  return [...nodes, ...edges];
}

/** Wraps `text` at spaces and slashes, so that it is not clipped, and returns it with its size. */
function wrapLabel(text: string): { label: string; width: number; height: number } {
  const measureWidth = (line: string): number => measureContext.measureText(line).width;
  const lines = [''];
  for (const word of text.split(/(?<=[ /])/)) {
    if (lines.at(-1) && measureWidth(lines.at(-1) + word) > MAX_LINE_WIDTH) lines.push('');
    lines[lines.length - 1] += word;
  }
  return {
    label: lines.join('\n'),
    width: Math.max(...lines.map(measureWidth)),
    height: lines.length * FONT_SIZE * LINE_HEIGHT,
  };
}

function buildStylesheet(): StylesheetJson {
  const getColor = (name: string): string => getComputedStyle(document.body).getPropertyValue(`--${name}`);
  const lineStyles = { good: 'solid', bad: 'dashed', odd: 'dotted' } as const;
  return [
    {
      selector: 'node',
      style: {
        label: 'data(label)',
        shape: 'round-rectangle',
        width: 'data(width)',
        height: 'data(height)',
        color: getColor('text'),
        'font-family': 'sans-serif',
        'font-size': FONT_SIZE,
        'line-height': LINE_HEIGHT,
        'text-valign': 'center',
        'text-wrap': 'wrap',
        'background-color': getColor('card'),
        padding: '3px',
      },
    },
    {
      selector: '.box',
      style: {
        padding: '8px',
        'background-color': getColor('page'),
        'border-width': 1,
        'border-color': getColor('faint'),
      },
    },
    { selector: '.folded', style: { 'border-width': 3 } },
    { selector: '.chosen', style: { 'background-color': getColor('text'), color: getColor('card') } },
    { selector: 'edge', style: { width: 1.5, 'curve-style': 'straight' } },
    // If two edges overlap, the solid one is drawn below the other.
    { selector: 'edge.bad, edge.odd', style: { 'z-index': 1 } },
    { selector: '.bend', style: { padding: '0px', 'background-opacity': 0 } },
    { selector: '.pale', style: { opacity: 0.35 } },
    {
      selector: ':loop',
      style: {
        'curve-style': 'bezier',
        'loop-direction': '0deg',
        'loop-sweep': '40deg',
        'control-point-step-size': 44,
      },
    },
    { selector: '.faded', style: { opacity: 0.04 } },
    { selector: '.pointed', style: { 'target-arrow-shape': 'triangle' } },
    ...Object.entries(lineStyles).map(([tone, lineStyle]) => ({
      selector: `.${tone}`,
      style: {
        color: getColor(tone),
        'line-color': getColor(tone),
        'target-arrow-color': getColor(tone),
        'line-style': lineStyle,
      },
    })),
  ];
}
