import { dump, type LoadOptions, loadAll, type State } from 'js-yaml';
import type { Excerpt, FieldPath, Origin } from '../diagnostic.ts';

// Maps field paths to source line numbers.

export interface LineTree {
  line: number;
  value?: unknown;
  children: LineTree[];
}

/** Reparses `yaml` and records the start line of each node. */
export function indexLines(yaml: string, options: LoadOptions): LineTree {
  const stack: LineTree[] = [{ line: 0, children: [] }];
  const onParseEvent = (event: string, state: State): void => {
    if (event === 'open') {
      stack.push({ line: 0, children: [] });
      return;
    }
    const node = stack.pop()!;
    const [first] = node.children;
    node.value = state.result;
    node.line = first?.line ?? state.line;
    // js-yaml first parses every node as a possible mapping key, which adds a redundant wrapper node.
    stack.at(-1)!.children.push(node.children.length === 1 && first!.value === node.value ? first! : node);
  };
  loadAll(yaml, null, { ...options, listener: onParseEvent });
  return stack[0]!;
}

/** Returns the node for the longest prefix of `path` that exists, and the line of its key. */
export function findNode(root: LineTree, path: FieldPath): { node: LineTree; line: number } {
  let [node, line] = [root, root.line];
  for (const segment of path) {
    const { children } = node;
    const isItem = typeof segment === 'number';
    const index = isItem ? segment : children.findIndex((key, i) => i % 2 === 0 && String(key.value) === segment);
    if (!children[index]) break;
    line = children[index].line;
    node = children[isItem ? index : index + 1] ?? children[index];
  }
  return { node, line };
}

export function countLines(text: string): number {
  let count = 0;
  for (let offset = text.indexOf('\n'); offset >= 0; offset = text.indexOf('\n', offset + 1)) count++;
  return count;
}

// YAML excerpts, used to display a rule.

/** A longer line probably contains one or more entire objects. */
const MAX_LINE_LENGTH = 300;

/** Returns the lines of the field at `path`. `startLine` is the file line number of `yaml`, if it has one. */
export function extractExcerpt(yaml: string, startLine: number | undefined, root: LineTree, path: FieldPath): Excerpt {
  const { node, line } = findNode(root, path);
  const getLastLine = (tree: LineTree): number =>
    tree.children.length > 0 ? getLastLine(tree.children.at(-1)!) : tree.line;
  const lines = yaml.split(/\r?\n/).slice(line, getLastLine(node) + 1);
  const isJson = /^(---)?\s*[[{]/.test(yaml);
  return isJson || lines.some(({ length }) => length > MAX_LINE_LENGTH)
    ? dumpExcerpt(node.value)
    : { firstLine: startLine === undefined ? 0 : startLine + line, lines };
}

/** Returns `origin` with excerpts generated from `json`, an object received from an API server. */
export function attachExcerpts(origin: Origin, json: string): Origin {
  const getField = (path: FieldPath): unknown =>
    path.reduce((parent, segment) => parent[segment] ?? parent, JSON.parse(json));
  return { ...origin, getExcerpt: (path) => dumpExcerpt(getField(path)) };
}

function dumpExcerpt(value: unknown): Excerpt {
  return { firstLine: 0, lines: dump(value, { noRefs: true }).trimEnd().split('\n') };
}
