import type { Cluster } from '../../policy/cluster.ts';
import { type OrderedRule, orderRules } from '../../policy/compiler/rule-order.ts';
import { ALLOW, RULE_AUDITED, RULE_SKIPS_TIER, RULE_TERMINAL, RULE_TIER_SHIFT } from '../../policy/compiler/tables.ts';
import { evaluateMatchedRules } from '../../policy/evaluator/trace.ts';
import { getLabelValue, NAMESPACE_KEY, NAMESPACE_LABEL_PREFIX } from '../../policy/inventory/labels.ts';
import type { Direction } from '../../policy/rules/model.ts';
import { listL7Alternatives } from '../format.ts';
import {
  buildRuleMatches,
  type Constraint,
  getRuleSides,
  isSatisfied,
  type LabelConstraint,
  negateConstraint,
  type RuleMatch,
  type SolverConnection,
} from './constraints.ts';

/** The result of evaluating one direction's rules for a connection, without the compiled tables. */
export interface Evaluation {
  readonly direction: Direction;
  readonly isAllowed: boolean;
  /** The requests that L7 rules accept. Undefined if there is no L7 restriction. */
  readonly l7Alternatives?: readonly string[];
  /** The matches that affect the verdict: Pass rules, the deciding rule, and later L7 rules. */
  readonly active: readonly RuleMatch[];
  /** Infinity if no rule decided. */
  readonly decidingRuleIndex: number;
}

/** The matches whose subjects require one label key, indexed by the value that they require. */
interface LabelIndex {
  readonly label: LabelConstraint;
  readonly byValue: Map<string, RuleMatch[]>;
}

/** Evaluates the enforced rules of one manifest version against individual synthetic connections. */
export class RuleMatcher {
  readonly orderedRules: readonly OrderedRule[];
  /** By rule index. Empty for a rule that cannot affect a verdict. */
  readonly matches: readonly (readonly RuleMatch[])[];
  private readonly actionFlags: Int32Array;
  private readonly byLabel = { egress: new Map<string, LabelIndex>(), ingress: new Map<string, LabelIndex>() };
  private readonly unindexed: Record<Direction, RuleMatch[]> = { egress: [], ingress: [] };

  /** `version` is the index into a connection's `src` and `dst` that the rules are evaluated against. */
  constructor({ activePolicies }: Cluster, version: number) {
    this.orderedRules = orderRules(activePolicies);
    this.actionFlags = Int32Array.from(this.orderedRules, ({ actionFlags }) => actionFlags);
    this.matches = this.orderedRules.map((orderedRule, ruleIndex) =>
      orderedRule.actionFlags & (RULE_TERMINAL | RULE_SKIPS_TIER) && !(orderedRule.actionFlags & RULE_AUDITED)
        ? buildRuleMatches(orderedRule, ruleIndex, version)
        : [],
    );
    // FQDN rules are not indexed, because they match only after a DNS lookup has been observed.
    for (const match of this.matches.flat())
      if (!this.orderedRules[match.ruleIndex]!.rule.domains) this.indexMatch(match);
  }

  evaluate(connection: SolverConnection, direction: Direction): Evaluation {
    const matched = this.findCandidates(direction, ({ side, version, term }) => [
      getLabelValue(connection[side][version]!, term.source, term.key),
    ])
      .filter(({ constraints }) => constraints.every((constraint) => isSatisfied(constraint, connection)))
      .filter(({ ruleIndex }, i, matches) => ruleIndex !== matches[i - 1]?.ruleIndex);
    const { outcome, decidingRuleIndex } = evaluateMatchedRules(
      this.actionFlags,
      matched.map(({ ruleIndex }) => ruleIndex),
    );
    const decidingIndex = decidingRuleIndex < 0 ? Infinity : decidingRuleIndex;
    const isInspected = outcome & ALLOW && this.orderedRules[decidingRuleIndex]?.rule.l7;
    const passes = matched.filter(
      ({ ruleIndex }) => ruleIndex < decidingIndex && this.orderedRules[ruleIndex]!.actionFlags & RULE_SKIPS_TIER,
    );
    const deciding = matched.filter(
      ({ ruleIndex }) =>
        ruleIndex === decidingIndex ||
        (isInspected && ruleIndex > decidingIndex && this.orderedRules[ruleIndex]!.rule.l7),
    );
    return {
      direction,
      isAllowed: (outcome & ALLOW) !== 0,
      l7Alternatives: isInspected
        ? listL7Alternatives(deciding.flatMap(({ ruleIndex }) => this.orderedRules[ruleIndex]!.rule.l7 ?? []))
        : undefined,
      active: [...passes, ...deciding],
      decidingRuleIndex: decidingIndex,
    };
  }

  /** Returns one constraint set for each negation of a constraint of the `active` matches. */
  negateMatches({ active }: Evaluation): Constraint[][] {
    return active.flatMap(({ constraints }) => constraints.flatMap(negateConstraint).map((negation) => [negation]));
  }

  /**
   * Returns constraint sets that may make `evaluation` more permissive (if `shouldWiden`) or less. Every connection
   * with such a result satisfies at least one set, so a search over all sets is complete.
   */
  listRefinements(
    evaluation: Evaluation,
    shouldWiden: boolean,
    assumed: readonly Constraint[],
  ): (readonly Constraint[])[] {
    const fixedValues = new Map<string, readonly string[]>();
    for (const constraint of assumed)
      if (isEqualityConstraint(constraint))
        fixedValues.set(constraint.side + constraint.labelKey, constraint.term.values);
    const isCompatible = (constraint: Constraint): boolean =>
      !isEqualityConstraint(constraint) ||
      (fixedValues
        .get(constraint.side + constraint.labelKey)
        ?.some((value) => constraint.term.values.includes(value)) ??
        true);
    const getTier = (ruleIndex: number): number => this.orderedRules[ruleIndex]!.actionFlags >>> RULE_TIER_SHIFT;
    const canChangeVerdict = ({ ruleIndex, constraints }: RuleMatch): boolean => {
      const { actionFlags, rule } = this.orderedRules[ruleIndex]!;
      const isSkipped = evaluation.active.some(
        (pass) => pass.ruleIndex <= ruleIndex && getTier(pass.ruleIndex) === getTier(ruleIndex),
      );
      const hasRequiredAction =
        actionFlags & RULE_SKIPS_TIER || (shouldWiden ? actionFlags & ALLOW : !(actionFlags & ALLOW) || rule.l7);
      return (
        ruleIndex < evaluation.decidingRuleIndex && !isSkipped && !!hasRequiredAction && constraints.every(isCompatible)
      );
    };
    const earlierMatches = this.findCandidates(evaluation.direction, ({ side, labelKey }) =>
      fixedValues.get(side + labelKey),
    ).filter(canChangeVerdict);
    return [...this.negateMatches(evaluation), ...earlierMatches.map(({ constraints }) => constraints)];
  }

  /** Sorted by rule index. `getValues` returns the subject's possible values for a label, or undefined for any. */
  private findCandidates(
    direction: Direction,
    getValues: (label: LabelConstraint) => readonly (string | undefined)[] | undefined,
  ): RuleMatch[] {
    const lists = [...this.byLabel[direction].values()].flatMap(
      ({ label, byValue }) => getValues(label)?.map((value) => byValue.get(value!) ?? []) ?? [...byValue.values()],
    );
    return this.unindexed[direction].concat(...lists).sort((a, b) => a.ruleIndex - b.ruleIndex);
  }

  private indexMatch(match: RuleMatch): void {
    const orderedRule = this.orderedRules[match.ruleIndex]!;
    const { direction } = orderedRule.rule;
    const equalities = match.constraints
      .filter(isEqualityConstraint)
      .filter(({ side, term }) => side === getRuleSides(orderedRule)[0] && term.values.length === 1);
    const label = equalities.find(({ labelKey }) => labelKey !== NAMESPACE_KEY) ?? equalities[0];
    if (!label) return void this.unindexed[direction].push(match);
    const indexKey = `${label.term.source} ${label.term.key}`;
    const index = this.byLabel[direction].getOrInsert(indexKey, { label, byValue: new Map() });
    index.byValue.getOrInsert(label.term.values[0]!, []).push(match);
  }
}

/**
 * True if `constraint` fixes a label to a set of values in both manifest versions. Namespace labels may differ between
 * versions, so only the namespace name and the pod's labels qualify.
 */
function isEqualityConstraint(constraint: Constraint): constraint is LabelConstraint & { labelKey: string } {
  return (
    constraint.type === 'label' &&
    constraint.term.operator === 'In' &&
    !!constraint.labelKey &&
    !constraint.labelKey.startsWith(NAMESPACE_LABEL_PREFIX)
  );
}
