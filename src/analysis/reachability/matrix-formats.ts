import { stringify } from 'csv-stringify/sync';
import { escapeControlCharacters, toEscapedJson } from '../../flows/escape.ts';
import type { TableRow } from '../check/table-rows.ts';
import type { LinkPeer, Matrix, MatrixLink } from './matrix.ts';
import { listPortRuns, type PortSet } from './port-set.ts';

// Output is generated incrementally, because a cluster with few policies has a link for almost every pair.

export function formatLinkPorts({ sets }: Matrix, { ports, partialPorts }: MatrixLink): string {
  if (partialPorts === sets.none) return sets.format(ports);
  return [sets.format(ports), `for only some of their addresses: ${sets.format(partialPorts)}`]
    .filter(Boolean)
    .join('; ');
}

export function* toJson(matrix: Matrix, notes: readonly string[]): Generator<string> {
  const { sets } = matrix;
  const formatJson = (value: unknown): string => toEscapedJson(value, 2).replaceAll('\n', '\n    ');
  const details = new Map<PortSet, Map<PortSet, string>>();
  let separator = '';
  yield '{\n  "connections": [';
  for (const { src, dst, ports, partialPorts } of matrix.links()) {
    const detail = details
      .getOrInsertComputed(ports, () => new Map())
      .getOrInsertComputed(partialPorts, () => {
        const partlyAllowed = partialPorts === sets.none ? undefined : listPortRuns(partialPorts);
        return formatJson({ ports: sets.format(ports), allowed: listPortRuns(ports), partlyAllowed }).slice(1);
      });
    yield `${separator}\n    {\n      "src": ${toEscapedJson(src.name)},\n      "dst": ${toEscapedJson(dst.name)},${detail}`;
    separator = ',';
  }
  yield `${separator && '\n  '}]${notes.length > 0 ? `,\n  "notes": ${toEscapedJson(notes)}` : ''}\n}\n`;
}

export function* toCsv(matrix: Matrix): Generator<string> {
  const fieldCache = new Map<string, string>();
  const escapeField = (text: string): string =>
    stringify([[escapeControlCharacters(text)]], { escape_formulas: true, eof: false });
  const formatField = (text: string): string => fieldCache.getOrInsertComputed(text, escapeField);
  yield 'src,dst,ports\n';
  for (const link of matrix.links())
    yield `${formatField(link.src.name)},${formatField(link.dst.name)},${formatField(formatLinkPorts(matrix, link))}\n`;
}

export function toTsv(rows: readonly TableRow[]): string {
  const columns = ['src', 'dst', 'proto', 'port', 'verdict'];
  return stringify([...rows], { header: true, columns, delimiter: '\t', escape_formulas: true });
}

/** Groups the graph nodes and gives each a generated ID, so that names appear only in labels. */
function buildGraphNodes(matrix: Matrix): { getId(peer: LinkPeer): string; groups: [string, LinkPeer[]][] } {
  const peers = new Map<string, LinkPeer>();
  for (const { src, dst } of matrix.links()) peers.set(src.name, src).set(dst.name, dst);
  const ids = new Map([...peers.keys()].map((name, i) => [name, `n${i}`]));
  return { getId: ({ name }) => ids.get(name)!, groups: [...Map.groupBy(peers.values(), ({ group }) => group)] };
}

export function* toDot(matrix: Matrix): Generator<string> {
  const quoteLabel = (text: string): string =>
    `"${escapeControlCharacters(text).replace(/["\\]/g, '\\$&').replaceAll('&', '&amp;')}"`;
  const { getId, groups } = buildGraphNodes(matrix);
  yield 'digraph connectivity {\n  rankdir=LR\n  node [shape=box, style=rounded]\n';
  for (const [i, [group, peers]] of groups.entries()) {
    yield `  subgraph cluster_${i} {\n    label=${quoteLabel(group)}\n`;
    for (const peer of peers) yield `    ${getId(peer)} [label=${quoteLabel(peer.name)}]\n`;
    yield '  }\n';
  }
  for (const link of matrix.links())
    yield `  ${getId(link.src)} -> ${getId(link.dst)} [label=${quoteLabel(formatLinkPorts(matrix, link))}]\n`;
  yield '}\n';
}

export function* toMermaid(matrix: Matrix): Generator<string> {
  const quoteLabel = (text: string): string =>
    `"${escapeControlCharacters(text).replace(/[^-a-z\d ./,:]/giu, (character) => `#${character.codePointAt(0)};`)}"`;
  const { getId, groups } = buildGraphNodes(matrix);
  yield 'flowchart LR\n';
  for (const [i, [group, peers]] of groups.entries()) {
    yield `  subgraph g${i}[${quoteLabel(group)}]\n`;
    for (const peer of peers) yield `    ${getId(peer)}[${quoteLabel(peer.name)}]\n`;
    yield '  end\n';
  }
  for (const link of matrix.links())
    yield `  ${getId(link.src)} -->|${quoteLabel(formatLinkPorts(matrix, link))}| ${getId(link.dst)}\n`;
}
