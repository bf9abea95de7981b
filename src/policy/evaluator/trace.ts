import * as Layout from '../compiler/layout.ts';
import * as Tables from '../compiler/tables.ts';
import { matchesAnyDomain } from '../rules/domains.ts';
import { getPeerIdentity, getRuleset } from './lookup.ts';

// Policy tracing: evaluates, for one peer and port, the clauses that the policy map bitsets were built from.

/** One direction of a connection. `subject` and `peer` are ipcache indexes; `key` is a port key. */
export interface PolicyKey {
  readonly subject: number;
  readonly direction: number;
  readonly peer: number;
  readonly key: number;
}

export interface RuleTrace {
  readonly outcome: number;
  /** The index of the first terminal rule that applied, or -1. */
  readonly decidingRuleIndex: number;
  /** The indexes of all matching rules in evaluation order, including those after the deciding rule. */
  readonly matched: readonly number[];
}

/** The FQDN list of a peer with no learned names. */
export const NO_NAMES: readonly string[] = [];

/** One direction's trace: with the enforced policies only, and with the audited policies included. */
export interface DirectionTrace {
  readonly policyKey: PolicyKey;
  readonly enforced: RuleTrace;
  readonly withAudited: RuleTrace;
}

export interface StoredClause {
  readonly ruleIndex: number;
  /** The offset of the peer identity bitset. */
  readonly peers: number;
  readonly firstKey: number;
  readonly lastKey: number;
}

/** `ruleset` is an offset returned by `getRuleset`. */
export function readClauses({ words }: Tables.PolicyTables, ruleset: number): StoredClause[] {
  const clauses: StoredClause[] = [];
  for (let i = 1; i <= words[ruleset]!; i++) {
    const group = words[ruleset + i]!;
    for (let offset = group + 1; offset <= group + words[group]!; offset += Layout.CLAUSE_WORDS) {
      clauses.push({
        ruleIndex: words[offset + Layout.CLAUSE_RULE_INDEX]!,
        peers: words[offset + Layout.CLAUSE_PEERS]!,
        firstKey: words[offset + Layout.CLAUSE_FIRST_KEY]!,
        lastKey: words[offset + Layout.CLAUSE_LAST_KEY]!,
      });
    }
  }
  return clauses;
}

export function listSubjectClauses(tables: Tables.PolicyTables, subject: number, direction: number): StoredClause[] {
  return readClauses(tables, getRuleset(tables, subject, direction));
}

/** `identity` is a value returned by `getPeerIdentity`. */
export function hasPeer({ words }: Tables.PolicyTables, clause: StoredClause, identity: number): boolean {
  return Layout.hasBit(words, clause.peers, identity);
}

/**
 * Returns the rule index of one of `candidates` if their union covers all peers of `clause`, -1 if it does not, and
 * undefined if `clause` has no peers.
 */
export function findPeerCover(
  { words }: Tables.PolicyTables,
  identityCount: number,
  clause: StoredClause,
  candidates: readonly StoredClause[],
): number | undefined {
  let coveringRuleIndex: number | undefined;
  for (let wordIndex = 0; wordIndex < Layout.countBitsetWords(identityCount); wordIndex++) {
    let remainingBits = words[clause.peers + wordIndex]!;
    for (let i = 0; remainingBits !== 0 && i < candidates.length; i++) {
      if (remainingBits & words[candidates[i]!.peers + wordIndex]!) coveringRuleIndex ??= candidates[i]!.ruleIndex;
      remainingBits &= ~words[candidates[i]!.peers + wordIndex]!;
    }
    if (remainingBits !== 0) return -1;
  }
  return coveringRuleIndex;
}

/** Returns the union of the peer identities of `clauses`. */
export function listPeerIdentities(
  { words }: Tables.PolicyTables,
  identityCount: number,
  clauses: readonly StoredClause[],
): number[] {
  const bitsets = [...new Set(clauses.map(({ peers }) => peers))];
  const identities: number[] = [];
  for (let wordIndex = 0; wordIndex < Layout.countBitsetWords(identityCount) && bitsets.length > 0; wordIndex++) {
    let remainingBits = 0;
    for (const bitset of bitsets) remainingBits |= words[bitset + wordIndex]!;
    for (; remainingBits !== 0; remainingBits &= remainingBits - 1)
      identities.push(wordIndex * 32 + 31 - Math.clz32(remainingBits & -remainingBits));
  }
  return identities;
}

export function forEachClause(
  tables: Tables.PolicyTables,
  { subject, direction, peer, key }: PolicyKey,
  visit: (ruleIndex: number, isPeerMatch: boolean, isPortMatch: boolean) => void,
): void {
  const identity = getPeerIdentity(tables, subject, peer);
  for (const clause of listSubjectClauses(tables, subject, direction))
    visit(clause.ruleIndex, hasPeer(tables, clause, identity), clause.firstKey <= key && key <= clause.lastKey);
}

/** `names` are the FQDNs learned for the peer. */
export function tracePolicy(
  tables: Tables.PolicyTables,
  policyKey: PolicyKey,
  names: readonly string[],
): DirectionTrace {
  const matchedSet = new Set<number>();
  const matchesFqdn = (ruleIndex: number): boolean =>
    names.some((name) => matchesAnyDomain(tables.conditions.get(ruleIndex)!.domains!, name));
  forEachClause(tables, policyKey, (ruleIndex, isPeerMatch, isPortMatch) => {
    if (
      isPeerMatch &&
      isPortMatch &&
      ((tables.actionFlags[ruleIndex]! & Tables.RULE_NEEDS_FQDN) === 0 || matchesFqdn(ruleIndex))
    )
      matchedSet.add(ruleIndex);
  });
  const matched = [...matchedSet].sort((a, b) => a - b);
  const withAudited = evaluateMatchedRules(tables.actionFlags, matched);
  const enforced = evaluateMatchedRules(
    tables.actionFlags,
    matched.filter((ruleIndex) => (tables.actionFlags[ruleIndex]! & Tables.RULE_AUDITED) === 0),
  );
  const audit = (enforced.outcome ^ withAudited.outcome) & Tables.ALLOW ? Tables.AUDIT : 0;
  return { policyKey, enforced: { ...enforced, outcome: enforced.outcome | audit }, withAudited };
}

/** Computes the outcome of the `matched` rule indexes, which must be in evaluation order. */
export function evaluateMatchedRules(ruleFlags: Int32Array, matched: readonly number[]): RuleTrace {
  let outcome = 0;
  let skippedTier = -1;
  let decidingRuleIndex = -1;
  for (const ruleIndex of matched) {
    const actionFlags = ruleFlags[ruleIndex]!;
    if (actionFlags >>> Tables.RULE_TIER_SHIFT === skippedTier) continue;
    if (actionFlags & Tables.RULE_SKIPS_TIER) skippedTier = actionFlags >>> Tables.RULE_TIER_SHIFT;
    outcome |= actionFlags & Tables.RULE_OUTCOME_MASK;
    if (actionFlags & Tables.RULE_TERMINAL) {
      decidingRuleIndex = ruleIndex;
      break;
    }
  }
  if (decidingRuleIndex < 0) outcome |= Tables.ALLOW;
  return { outcome: outcome & Tables.ALLOW ? outcome & ~Tables.UNENFORCEABLE : outcome, decidingRuleIndex, matched };
}
