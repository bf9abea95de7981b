import type { PolicyStatement, ReportRow } from '../data.ts';
import { createElement } from './dom.ts';
import { DECISION, DST, data, getPeerName, SRC } from './model.ts';

const OUTCOME_STYLES = {
  allows: ['good', '✓ '],
  denies: ['bad', '✕ '],
  isolates: ['faint', ''],
  note: ['', ''],
} as const;

/** Draws the egress and ingress decisions of `row`, with the YAML of their rules. */
export function drawDecision(row: ReportRow): HTMLElement[] {
  const headings = [`Egress from ${getPeerName(row[SRC])}`, `Ingress to ${getPeerName(row[DST])}`];
  return data.decisions[row[DECISION]]!.map(({ title, sides = [] }) =>
    createElement(
      'div',
      { class: 'case' },
      title && createElement('p', { class: 'title' }, title),
      ...sides.map((side, i) =>
        createElement(
          'div',
          { class: 'side' },
          createElement('h3', {}, headings[i]!),
          ...data.sides[side]!.flatMap(drawStatement),
        ),
      ),
    ),
  );
}

function drawStatement({ outcome, text, excerpt = -1 }: PolicyStatement): HTMLElement[] {
  const [tone, glyph] = OUTCOME_STYLES[outcome];
  const sentence = createElement('p', { class: tone }, glyph + text);
  if (excerpt < 0) return [sentence];
  const { firstLine, lines } = data.excerpts[excerpt]!;
  const width = String(firstLine + lines.length).length;
  const formatLineNumber = (i: number): string => (firstLine > 0 ? `${String(firstLine + i).padStart(width)}  ` : '');
  const yaml = createElement(
    'pre',
    {},
    ...lines.map((line, i) =>
      createElement('span', { class: 'line' }, createElement('span', { class: 'number' }, formatLineNumber(i)), line),
    ),
  );
  // The excerpt of a default deny is a whole policy, so it is collapsed initially.
  return outcome === 'isolates'
    ? [createElement('details', {}, createElement('summary', { class: tone }, text), yaml)]
    : [sentence, yaml];
}
