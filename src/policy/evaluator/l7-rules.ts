import { ALLOWED, AUDITED } from '../../packet/reasons.ts';
import { ALLOW, INGRESS, INSPECT, type PolicyTables, RULE_TERMINAL, RULE_TIER_SHIFT } from '../compiler/tables.ts';
import { isMatchAllPattern, matchesAnyDomain } from '../rules/domains.ts';
import type { L7 } from '../rules/model.ts';
import type { DirectionTrace, RuleTrace } from './trace.ts';

/** One direction's L7 constraint on a connection: each request must match at least one of `rules`. */
export interface L7Rules {
  readonly kind: L7['kind'];
  /** Absent if DNS is inspected for visibility only. */
  readonly rules?: readonly L7[];
  readonly isAudited: boolean;
  readonly isIngress: boolean;
}

export const NO_L7_RULES: readonly L7Rules[] = [];

const MAX_INTERNED_LISTS = 1 << 14;

/** Gives equal lists of rule sets one array, so that whatever is derived from them is built and cached once. */
export class L7RulesInterner {
  private readonly idByRule = new Map<L7, number>();
  private readonly idByJson = new Map<string, number>();
  private readonly listByKey = new Map<string, readonly L7Rules[]>();

  /** Also removes duplicates, since a Service's backends usually repeat one rule set. */
  intern(l7Rules: readonly L7Rules[]): readonly L7Rules[] {
    const ruleSetByKey = new Map(l7Rules.map((ruleSet) => [this.getKey(ruleSet), ruleSet]));
    if (this.listByKey.size >= MAX_INTERNED_LISTS) this.listByKey.clear();
    return this.listByKey.getOrInsert([...ruleSetByKey.keys()].join(';'), [...ruleSetByKey.values()]);
  }

  private getKey({ kind, rules, isAudited, isIngress }: L7Rules): string {
    const { idByRule, idByJson } = this;
    const ids = rules?.map((rule) =>
      idByRule.getOrInsertComputed(rule, () => idByJson.getOrInsert(JSON.stringify(rule), idByJson.size)),
    );
    return `${kind} ${isAudited} ${isIngress} ${ids}`;
  }
}

export function listL7Rules(tables: PolicyTables, { policyKey, enforced, withAudited }: DirectionTrace): L7Rules[] {
  const isIngress = policyKey.direction === INGRESS;
  const collectRules = ({ outcome, decidingRuleIndex, matched }: RuleTrace, isAudited: boolean): L7Rules[] => {
    if (!(outcome & ALLOW && outcome & INSPECT)) return [];
    const kind = tables.conditions.get(decidingRuleIndex)?.l7?.kind;
    if (!kind) return [{ kind: 'dns', isAudited, isIngress }];
    const rules = matched
      .filter(
        (ruleIndex) =>
          tables.actionFlags[ruleIndex]! >>> RULE_TIER_SHIFT ===
          tables.actionFlags[decidingRuleIndex]! >>> RULE_TIER_SHIFT,
      )
      .flatMap(
        (ruleIndex) => (tables.actionFlags[ruleIndex]! & RULE_TERMINAL && tables.conditions.get(ruleIndex)?.l7) || [],
      )
      .filter((rule) => rule.kind === kind);
    const allowsAnyName = rules.some((rule) => rule.kind === 'dns' && rule.names.some(isMatchAllPattern));
    return [{ kind, rules: allowsAnyName ? undefined : rules, isAudited, isIngress }];
  };
  return [
    ...collectRules(enforced, false),
    ...(withAudited.matched.length > enforced.matched.length ? collectRules(withAudited, true) : []),
  ];
}

/** Returns a request's verdict under all `l7Rules`. `getDenyReason` returns 0 if any of `rules` allows the request. */
export function evaluateL7Rules<Request>(
  l7Rules: readonly L7Rules[],
  getDenyReason: (rules: readonly L7[], request?: Request) => number,
  request?: Request,
): number {
  let verdict = ALLOWED;
  for (const { rules, isAudited } of l7Rules) {
    const reason = rules ? getDenyReason(rules, request) : 0;
    if (reason !== 0 && !isAudited) return reason;
    if (reason !== 0) verdict = reason | AUDITED;
  }
  return verdict;
}

export function evaluateDomainName(l7Rules: readonly L7Rules[], name: string | undefined, denyReason: number): number {
  const matchesName = (rule: L7): boolean =>
    name !== undefined && 'names' in rule && matchesAnyDomain(rule.names, name) && !rule.except?.includes(name);
  return evaluateL7Rules(l7Rules, (rules) => (rules.some(matchesName) ? 0 : denyReason));
}
