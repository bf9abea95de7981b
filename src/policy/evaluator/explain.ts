import { getSourceLocation, type SourceLocation } from '../../manifests/diagnostic.ts';
import type { CompiledPolicy } from '../compiler/compile.ts';
import type { OrderedRule } from '../compiler/rule-order.ts';
import { ALLOW, AUDIT, UNENFORCEABLE } from '../compiler/tables.ts';
import type { L7, Rule } from '../rules/model.ts';
import type { DirectionTrace } from './trace.ts';

/** Identifies a rule for the user. A built-in policy has no source location. */
export interface RuleReference extends Partial<SourceLocation> {
  readonly policy: string;
  readonly action: Rule['action'];
  readonly name?: string;
  readonly description?: string;
  readonly log?: string;
  readonly labels: readonly string[];
  readonly domains?: readonly string[];
  readonly l7?: L7;
  readonly unenforceable?: string;
}

export interface Explanation {
  readonly verdict: 'allow' | 'deny';
  /** Absent if no terminal rule matched, or if the deciding rule is a default deny. */
  readonly decidedBy?: RuleReference;
  /** For a default deny, the policies that impose it. */
  readonly isolatedBy: readonly RuleReference[];
  /** Non-terminal rules that matched before the deciding rule: a Pass, or an unenforceable rule. */
  readonly passedOver: readonly RuleReference[];
  readonly nearestMiss?: RuleReference & { readonly why: string };
  /** The audited rule that would reverse the verdict. */
  readonly audit?: RuleReference;
}

/** Cached because resolving a rule's line number is slow. */
const referenceCache = new WeakMap<OrderedRule, RuleReference>();

export function getRuleReference(orderedRule: OrderedRule): RuleReference {
  return referenceCache.getOrInsertComputed(orderedRule, buildRuleReference);
}

function buildRuleReference({ policy, rule }: OrderedRule): RuleReference {
  const { action, name, domains, l7, unenforceable } = rule;
  const location = policy.manifest && getSourceLocation(policy.manifest.origin, rule.path);
  const { id, description, log, labels } = policy;
  return {
    policy: id,
    ...location,
    action,
    name,
    description,
    log,
    labels,
    domains,
    l7,
    unenforceable: unenforceable?.reason,
  };
}

export function explainDirection(compiled: CompiledPolicy, { enforced, withAudited }: DirectionTrace): Explanation {
  const getRules = (ruleIndexes: readonly number[]): OrderedRule[] =>
    ruleIndexes.map((ruleIndex) => compiled.orderedRules[ruleIndex]!);
  const decidingRule = compiled.orderedRules[enforced.decidingRuleIndex];
  const isDefaultDeny = decidingRule?.rule.action === 'isolate';
  const precedingRules = getRules(
    enforced.matched.filter((ruleIndex) => !decidingRule || ruleIndex < enforced.decidingRuleIndex),
  );
  const auditedRules = getRules(
    [withAudited.decidingRuleIndex, ...withAudited.matched].filter((ruleIndex) => ruleIndex >= 0),
  ).filter(({ policy }) => policy.audited);
  return {
    verdict: enforced.outcome & ALLOW ? 'allow' : 'deny',
    decidedBy: decidingRule && !isDefaultDeny ? getRuleReference(decidingRule) : undefined,
    isolatedBy: isDefaultDeny
      ? getRules(enforced.matched)
          .filter(({ rule }) => rule.action === 'isolate')
          .map(getRuleReference)
      : [],
    passedOver: precedingRules
      .filter(({ rule, actionFlags }) => rule.action === 'pass' || actionFlags & enforced.outcome & UNENFORCEABLE)
      .map(getRuleReference),
    audit: enforced.outcome & AUDIT ? getRuleReference(auditedRules[0]!) : undefined,
  };
}
