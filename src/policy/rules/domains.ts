// Matching for Cilium's `matchPattern` wildcards. Patterns and names are lowercase, with no trailing dot.

export function isMatchAllPattern(pattern: string): boolean {
  return /^\*+$/.test(pattern);
}

/** `*` matches within one label; a leading `**.` matches one or more whole labels. */
export function matchesDomain(pattern: string, name: string): boolean {
  const lastWildcardIndex = pattern.lastIndexOf('*');
  if (lastWildcardIndex < 0) return pattern === name;
  // Each name is tested against every pattern; this suffix check rejects most without splitting either string.
  if (!name.endsWith(pattern.slice(lastWildcardIndex + 1))) return false;
  if (isMatchAllPattern(pattern)) return true;
  const [patternLabels, labels] = [pattern.split('.'), name.split('.')];
  const extraLabelCount = labels.length - patternLabels.length;
  if (extraLabelCount < 0 || (extraLabelCount > 0 && !/^\*\*+$/.test(patternLabels[0]!)) || !/^[-\w.]+$/.test(name))
    return false;
  return patternLabels.every((patternLabel, i) => matchesLabel(patternLabel, labels[extraLabelCount + i]!));
}

/** Matches each literal segment at its first occurrence, so no pattern causes backtracking. */
function matchesLabel(pattern: string, label: string): boolean {
  const [head, ...literals] = pattern.split('*') as [string, ...string[]];
  const tail = literals.pop();
  if (tail === undefined) return pattern === label;
  let offset = label.startsWith(head) ? head.length : -1;
  for (const literal of literals) {
    const matchOffset = offset < 0 ? -1 : label.indexOf(literal, offset);
    offset = matchOffset < 0 ? -1 : matchOffset + literal.length;
  }
  return offset >= 0 && offset + tail.length <= label.length && label.endsWith(tail);
}

export function matchesAnyDomain(patterns: readonly string[], name: string): boolean {
  return patterns.some((pattern) => matchesDomain(pattern, name));
}

/** True if `name` is a valid `matchName` value. */
export function isLiteralDomain(name: string): boolean {
  return /^[-\w]+(\.[-\w]+)*$/.test(name);
}
