import {
  createWarning,
  type Diagnostic,
  formatFieldPath,
  formatLocation,
  getSourceLocation,
} from '../../manifests/diagnostic.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import type { OrderedRule } from '../../policy/compiler/rule-order.ts';
import * as Tables from '../../policy/compiler/tables.ts';
import { listRulesets } from '../../policy/evaluator/lookup.ts';
import { findPeerCover, readClauses, type StoredClause } from '../../policy/evaluator/trace.ts';

/** Reports rules that match some traffic but can be deleted without changing any verdict. */
export function findShadowedRules({ tables, orderedRules, identityCount }: CompiledPolicy): Diagnostic[] {
  const contexts = new Map<number, StoredClause[][]>();
  for (const ruleset of listRulesets(tables)) {
    const clauses = readClauses(tables, ruleset);
    for (const ruleIndex of new Set(clauses.map((clause) => clause.ruleIndex)))
      contexts.getOrInsert(ruleIndex, []).push(clauses);
  }

  const shadowed = new Map<number, number>();
  /** True if `otherIndex` decides before `ruleIndex`, or has the same action in the unordered (normal) tier. */
  const canShadow = (otherIndex: number, ruleIndex: number): boolean => {
    const [otherRule, orderedRule] = [orderedRules[otherIndex]!, orderedRules[ruleIndex]!];
    if (
      otherIndex === ruleIndex ||
      shadowed.has(otherIndex) ||
      !otherRule.policy.manifest ||
      otherRule.actionFlags & (Tables.RULE_AUDITED | Tables.RULE_NEEDS_FQDN)
    )
      return false;
    if (otherRule.actionFlags & Tables.RULE_SKIPS_TIER)
      return otherIndex < ruleIndex && otherRule.policy.tier === orderedRule.policy.tier;
    if (orderedRule.policy.tier === 'normal' && otherRule.actionFlags === orderedRule.actionFlags)
      return !otherRule.rule.l7;
    return otherIndex < ruleIndex && (otherRule.actionFlags & Tables.RULE_TERMINAL) !== 0;
  };

  /**
   * If other clauses fully cover `clause`, the rule index of one of them; otherwise -1, or undefined if it is empty.
   */
  const findCoveringRule = (clause: StoredClause, context: readonly StoredClause[]): number | undefined => {
    const isInPassedTier = (otherClause: StoredClause): boolean =>
      orderedRules[otherClause.ruleIndex]!.policy.tier !== orderedRules[clause.ruleIndex]!.policy.tier &&
      context.some(
        ({ ruleIndex }) =>
          ruleIndex < otherClause.ruleIndex && orderedRules[ruleIndex]!.actionFlags & Tables.RULE_SKIPS_TIER,
      );
    const coveringClauses = context.filter(
      (otherClause) =>
        otherClause.firstKey <= clause.firstKey &&
        clause.lastKey <= otherClause.lastKey &&
        canShadow(otherClause.ruleIndex, clause.ruleIndex) &&
        !isInPassedTier(otherClause),
    );
    return findPeerCover(tables, identityCount, clause, coveringClauses);
  };

  // Iterate in reverse, so that the later of two equal rules is reported.
  for (let ruleIndex = orderedRules.length - 1; ruleIndex >= 0; ruleIndex--) {
    if (!isShadowCandidate(orderedRules[ruleIndex]!)) continue;
    let coveringIndex: number | undefined;
    const isEffective = (contexts.get(ruleIndex) ?? []).some((context) =>
      context.some((clause) => {
        if (clause.ruleIndex === ruleIndex) coveringIndex = findCoveringRule(clause, context) ?? coveringIndex;
        return coveringIndex === -1;
      }),
    );
    if (!isEffective && coveringIndex !== undefined) shadowed.set(ruleIndex, coveringIndex);
  }

  // One manifest rule can compile to several ordered rules. It is shadowed only if all of them are.
  const effectivePaths = new Set(
    orderedRules
      .filter((orderedRule, i) => isShadowCandidate(orderedRule) && !shadowed.has(i))
      .map(({ rule }) => rule.path),
  );
  const reports = new Map(
    [...shadowed]
      .filter(([ruleIndex]) => !effectivePaths.has(orderedRules[ruleIndex]!.rule.path))
      .map((pair) => [orderedRules[pair[0]]!.rule.path, pair]),
  );
  return [...reports.values()].map(([ruleIndex, coveringIndex]) => {
    const [{ policy, rule }, coveringRule] = [orderedRules[ruleIndex]!, orderedRules[coveringIndex]!];
    const location = `${coveringRule.policy.id}, ${formatFieldPath(coveringRule.rule.path)} (${formatLocation(getSourceLocation(coveringRule.policy.manifest!.origin, coveringRule.rule.path))})`;
    return createWarning(
      policy.manifest!,
      rule.path,
      'shadowed',
      `this rule never makes a difference: it is shadowed by ${location}`,
    );
  });
}

/** DNS rules are never reported, because they populate the FQDN cache. */
function isShadowCandidate({ policy, rule }: OrderedRule): boolean {
  return (
    !!policy.manifest &&
    rule.action !== 'isolate' &&
    rule.action !== 'watch' &&
    !rule.unenforceable &&
    rule.l7?.kind !== 'dns'
  );
}
