import { distance } from 'fastest-levenshtein';

/** Returns the candidate closest to `word` within `maxEdits` edits, ignoring case and full-width forms. */
export function findClosestMatch(word: string, candidates: Iterable<string>, maxEdits: number): string | undefined {
  const normalized = word.normalize('NFKC').toLowerCase();
  let best: string | undefined;
  let bestEdits = maxEdits + 1;
  for (const candidate of candidates) {
    if (Math.abs(candidate.length - normalized.length) > bestEdits) continue;
    const edits = distance(normalized, candidate.toLowerCase());
    // On a tie, prefer the candidate of equal length, because a transposition counts as two edits.
    const isBetterTie =
      best !== undefined &&
      edits === bestEdits &&
      candidate.length === normalized.length &&
      best.length !== normalized.length;
    if (edits < bestEdits || isBetterTie) [best, bestEdits] = [candidate, edits];
  }
  return best;
}

/** Returns the message suffix `; did you mean "x"?`, or an empty string if no candidate is close to `word`. */
export function formatSuggestion(word: string, candidates: Iterable<string>): string {
  const match = findClosestMatch(word, candidates, Math.max(2, word.length / 3));
  return match === undefined ? '' : `; did you mean "${match}"?`;
}
