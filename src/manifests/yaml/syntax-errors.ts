import type { YAMLException } from 'js-yaml';
import type { Diagnostic } from '../diagnostic.ts';
import { countLines } from './lines.ts';

// Diagnostics for invalid YAML, with hints at the likely cause. `startLine` is the document's first line.

const TEMPLATE = /^(?:[^#'"\n]*[\s[,])?\{\{/m;

export function diagnoseParseError(file: string, startLine: number, yaml: string, error: YAMLException): Diagnostic {
  const isTemplate = TEMPLATE.test(yaml.split('\n')[error.mark.line] ?? '') || /^\s*\{\{/m.test(yaml);
  return isTemplate ? createTemplateError(file, startLine, yaml) : createSyntaxError(file, startLine, yaml, error);
}

/** `{{ .Values.x }}` is valid YAML: a mapping whose only key is another mapping. */
export function hasTemplate(value: unknown, visited = new Set<unknown>()): boolean {
  if (typeof value !== 'object' || value === null || visited.has(value)) return false;
  visited.add(value);
  return (
    '[object Object]' in value ||
    /^\{\{/.test(String((value as { metadata?: { name?: unknown } }).metadata?.name)) ||
    Object.values(value).some((child) => hasTemplate(child, visited))
  );
}

export function createTemplateError(file: string, startLine: number, yaml: string): Diagnostic {
  const line = startLine + countLines(yaml.slice(0, Math.max(0, yaml.search(TEMPLATE))));
  const message =
    'this is an unrendered Helm template; render it first: helm template CHART | tapwall ... -f -, or skip it with --exclude';
  return { severity: 'error', code: 'template', file, line, field: '', message };
}

function createSyntaxError(file: string, startLine: number, yaml: string, { reason, mark }: YAMLException): Diagnostic {
  const text = yaml.split('\n')[mark.line] ?? '';
  const causes: [boolean, string][] = [
    [/^ *\t/.test(text), 'YAML must be indented with spaces, and this line has a tab'],
    [
      /^(apiVersion|kind):/.test(text) && reason.startsWith('duplicated'),
      'is a "---" line missing between two objects?',
    ],
    [/(^ *|:)\u00a0/m.test(yaml), 'the document has a no-break space (U+00A0) instead of a space'],
    [/^```/m.test(yaml), 'the document contains a Markdown ``` fence'],
    [reason.startsWith('unknown tag'), 'use --exclude to skip non-manifest files'],
    [reason.startsWith('unidentified alias'), 'aliases across a "---" line require Kustomize; use -k'],
    [/\$\{\w+/.test(text), '--var NAME=VALUE substitutes Flux variables'],
  ];
  const hint = causes
    .filter(([applies]) => applies)
    .map(([, cause]) => ` (${cause})`)
    .join('');
  return { severity: 'error', code: 'syntax', file, line: startLine + mark.line, field: '', message: reason + hint };
}
