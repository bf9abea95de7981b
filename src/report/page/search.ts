import type { ReportRow, RowVerdict } from '../data.ts';
import { DECISION, DST, data, getRowVerdict, PORTS, REASON, SRC } from './model.ts';

/** A verdict keyword matches rows by verdict only, and never by policy name. */
const VERDICT_KEYWORDS: readonly (readonly [RegExp, readonly RowVerdict[]])[] = [
  [/^(drop(s|ped)?|den(y|ied)|blocked|refused)$/, ['dropped', 'lost']],
  [/^(allow(ed)?|forward(ed)?)$/, ['allowed', 'partly allowed', 'forwarded', 'gained']],
  [/^audit(ed)?$/, ['audited']],
  [/^partly$/, ['partly allowed']],
  [/^lost$/, ['lost']],
  [/^gained$/, ['gained']],
  [/^(unjudged|(un|not-)?evaluated)$/, ['not evaluated']],
];

const splitQuery = (query: string): string[] => query.toLowerCase().match(/\S+/g) ?? [];

/** Returns the rows that match every word of `query`. */
export function filterRows(rows: readonly ReportRow[], query: string): readonly ReportRow[] {
  return splitQuery(query.replace(/not evaluated/i, 'not-evaluated')).reduce(
    (matches, word) => matches.filter(createRowPredicate(word)),
    rows,
  );
}

/** Returns the peer names that contain every word of `query`, shortest first. */
export function findPeerNames(query: string): string[] {
  const words = splitQuery(query);
  const names = data.ends.map(([name]) => name);
  return names
    .filter((name) => words.length > 0 && words.every((word) => name.toLowerCase().includes(word)))
    .sort((a, b) => a.length - b.length);
}

function createRowPredicate(word: string): (row: ReportRow) => boolean {
  const verdicts = VERDICT_KEYWORDS.find(([pattern]) => pattern.test(word))?.[1];
  if (verdicts) return (row) => verdicts.includes(getRowVerdict(row));
  // Match `word` once per interned name and text, rather than once per row.
  const containsWord = (text: string): boolean => text.toLowerCase().includes(word);
  const peerMatches = data.ends.map(([name]) => containsWord(name));
  const textMatches = data.texts.map(containsWord);
  // Match only the policy name, because a statement's other words occur in nearly every row.
  const policyMatches = data.sides.map((statements) => statements.some(({ policy = '' }) => containsWord(policy)));
  const decisionMatches = data.decisions.map((explanations) =>
    explanations.some(({ sides }) => sides?.some((side) => policyMatches[side])),
  );
  const isName = peerMatches.includes(true);
  return (row) =>
    isName
      ? peerMatches[row[SRC]]! || peerMatches[row[DST]]! || textMatches[row[PORTS]]!
      : textMatches[row[PORTS]]! || !!textMatches[row[REASON] ?? -1] || decisionMatches[row[DECISION]]!;
}
