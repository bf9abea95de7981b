import { type LoadOptions, loadAll, YAMLException } from 'js-yaml';
import { type Diagnostic, type Origin, remapOrigin } from '../diagnostic.ts';
import { isMapping } from '../schemas/schema.ts';
import type { SourceFile } from '../sources/sources.ts';
import { splitLargeList } from './large-lists.ts';
import { computeExpandedSize, MAX_DEPTH, MAX_EXPANDED_VALUES, MAX_OBJECT_VALUES } from './limits.ts';
import { countLines, extractExcerpt, findNode, indexLines, type LineTree } from './lines.ts';
import { KUBECTL_SCHEMA } from './scalars.ts';
import { createTemplateError, diagnoseParseError, hasTemplate } from './syntax-errors.ts';

/** One YAML or JSON document, or one object from an API server, not yet validated. */
export interface ParsedDocument {
  readonly value: unknown;
  readonly origin: Origin;
}

// Like kubectl, split at `---` lines and between concatenated JSON objects, so each document is parsed independently.
const DOCUMENT_BOUNDARY = /^(?=---(?:\s|$))|^(?=\{(?!\{))(?<=(?:^\}|^\{".*\})\s+)/gm;
const ANCHOR = /&[^&\s]/;

/** Yields one document at a time, to bound the memory used for a large file. */
export function* parseDocuments(
  { file, text, isRendered }: SourceFile,
  diagnostics: Diagnostic[],
): Generator<ParsedDocument> {
  let expandedCount = 0;
  for (const { yaml, startLine, list } of splitChunks(text)) {
    const values = parseChunk(file, startLine, yaml, diagnostics);
    if (ANCHOR.test(yaml)) expandedCount += computeExpandedSize(values);
    if (expandedCount > MAX_EXPANDED_VALUES) {
      const message = `aliases expand this file past the limit of ${MAX_EXPANDED_VALUES} values or ${MAX_DEPTH} levels`;
      diagnostics.push({ severity: 'error', code: 'invalid', file, line: startLine, field: '', message });
      return;
    }
    for (const [index, value] of values.entries()) {
      const origin = createOrigin(file, isRendered ? undefined : startLine, yaml, index);
      if (yaml.includes('{{') && hasTemplate(value)) diagnostics.push(createTemplateError(file, startLine, yaml));
      else if (list) yield { value: { ...list, items: value }, origin: remapOrigin(origin, ['items'], []) };
      else if (value !== null && value !== undefined) yield { value, origin };
    }
  }
}

/** Yields independently parsable chunks of `text`. If `list` is set, the chunk contains a batch of its items. */
function* splitChunks(text: string): Generator<{ yaml: string; startLine: number; list?: object }> {
  let startLine = 1;
  // Concatenated files may each start with a byte-order mark.
  for (const chunk of text.replace(/^\ufeff/gm, '').split(DOCUMENT_BOUNDARY)) {
    // A %YAML directive applies to the next document and has no effect in kubectl, so remove it.
    const yaml = chunk.includes('%YAML') ? chunk.replace(/^%YAML .*/m, '') : chunk;
    const largeList = splitLargeList(yaml);
    const [list] = largeList ? parseChunk('', 0, largeList.envelope, []) : [];
    if (!largeList || !isMapping(list) || !String(list.kind).endsWith('List')) yield { yaml, startLine };
    else {
      let line = startLine + countLines(yaml.slice(0, largeList.offsets[0]));
      for (const [i, end] of largeList.offsets.slice(1).entries()) {
        const batch = yaml.slice(largeList.offsets[i], end);
        yield { yaml: largeList.wrapBatch(batch), startLine: line, list };
        line += countLines(batch);
      }
    }
    startLine += countLines(chunk);
  }
}

function parseChunk(file: string, startLine: number, yaml: string, diagnostics: Diagnostic[]): unknown[] {
  try {
    return loadAll(yaml, null, getLoadOptions(yaml));
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    diagnostics.push(diagnoseParseError(file, startLine, yaml, error));
    return [];
  }
}

/** `startLine` is undefined for generated text, whose line numbers do not apply to `file`. */
function createOrigin(file: string, startLine: number | undefined, yaml: string, index: number): Origin {
  let lines: LineTree | undefined;
  const getLineTree = (): LineTree => (lines ??= indexLines(yaml, getLoadOptions(yaml)).children[index]!);
  return {
    file,
    getLine: (path) => (startLine === undefined ? 0 : startLine + findNode(getLineTree(), path).line),
    getExcerpt: (path) => extractExcerpt(yaml, startLine, getLineTree(), path),
  };
}

/**
 * Helm charts often have duplicate keys, of which kubectl uses the last. They are accepted only in a single non-policy
 * object: in a policy, or in two objects with no `---` between them, rules would be lost.
 */
function getLoadOptions(yaml: string): LoadOptions & { maxTotalMergeKeys: number } {
  const rootKeys = yaml.match(/^(kind: *["']?\w+|metadata:|spec:)/gm) ?? [];
  const kinds = rootKeys.filter((key) => key.startsWith('kind'));
  const isSingleNonPolicy =
    kinds.length === 1 && !/Policy|List|Group/.test(kinds[0]!) && new Set(rootKeys).size === rootKeys.length;
  return { schema: KUBECTL_SCHEMA, json: isSingleNonPolicy, maxTotalMergeKeys: MAX_OBJECT_VALUES };
}
