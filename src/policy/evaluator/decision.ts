import * as Reason from '../../packet/reasons.ts';
import type { CompiledPolicy } from '../compiler/compile.ts';
import type { BackendEntry } from '../compiler/service-map.ts';
import * as Tables from '../compiler/tables.ts';
import { ALLOW, RULE_SKIPS_TIER, RULE_TERMINAL } from '../compiler/tables.ts';
import type { Rule } from '../rules/model.ts';
import { type L7Rules, listL7Rules, NO_L7_RULES } from './l7-rules.ts';
import { getEndpointIndex, isSelf } from './lookup.ts';
import { type DirectionTrace, forEachClause, NO_NAMES, type RuleTrace, tracePolicy } from './trace.ts';

/** A connection's verdict with its rule traces. The source for explanations, flow logs and coverage. */
export interface Decision {
  readonly verdict: number;
  /** One for each Service backend, or a single one for a destination that is not a Service. */
  readonly paths: readonly BackendDecision[];
  /** The L7 rules that apply to the payload, for both directions and every backend. */
  readonly l7Rules: readonly L7Rules[];
}

export interface BackendDecision {
  readonly backend: BackendEntry;
  readonly verdict: number;
  /** Absent if no policy applies: the subject is not a known endpoint, or source and destination are the same. */
  readonly egress?: DirectionTrace;
  readonly ingress?: DirectionTrace;
  readonly l7Rules: readonly L7Rules[];
}

export interface BackendQuery {
  readonly src: number;
  readonly backend: BackendEntry;
  readonly protocol: number;
  readonly names: readonly string[];
  readonly isViaService: boolean;
}

/** Evaluates `query` from the rules, without the policy map bitsets. `auditBit` is AUDITED in audit mode, or 0. */
export function evaluateBackend(tables: Tables.PolicyTables, query: BackendQuery, auditBit: number): BackendDecision {
  const { src, backend, protocol, names, isViaService } = query;
  const key = Tables.toPortKey(protocol, backend.port);
  const isHairpin = isSelf(tables, src, backend.ipcacheIndex);
  const traceDirection = (subject: number, direction: number, peer: number): DirectionTrace | undefined => {
    if (getEndpointIndex(tables, subject) < 0 || (isHairpin && !isViaService)) return undefined;
    const trace = tracePolicy(
      tables,
      { subject, direction, peer, key },
      direction === Tables.EGRESS ? names : NO_NAMES,
    );
    return isHairpin ? restrictToAdminTiers(tables, trace) : trace;
  };
  const egress = traceDirection(src, Tables.EGRESS, backend.ipcacheIndex);
  const ingress = traceDirection(backend.ipcacheIndex, Tables.INGRESS, src);
  const [enforced, withAudited] = (['enforced', 'withAudited'] as const).map((view) =>
    getOutcomeReason(egress?.[view].outcome ?? Tables.ALLOW, ingress?.[view].outcome ?? Tables.ALLOW),
  ) as [number, number];
  if (enforced !== Reason.ALLOWED) {
    const isFqdnMissing = enforced === Reason.DEFAULT_DENY_EGRESS && names.length === 0 && hasFqdnRule(tables, egress!);
    const isMandatory = (tables.actionFlags[egress?.enforced.decidingRuleIndex ?? -1] ?? 0) & Tables.RULE_MANDATORY;
    const auditFlags = (isMandatory ? 0 : auditBit) | (withAudited === Reason.ALLOWED ? Reason.AUDIT_WOULD_ALLOW : 0);
    const verdict = (isFqdnMissing ? Reason.FQDN_NOT_CACHED : enforced) | auditFlags;
    return { backend, verdict, egress, ingress, l7Rules: NO_L7_RULES };
  }
  const traces = isHairpin ? [] : [egress, ingress].filter((trace) => trace !== undefined);
  const isInspected = traces.some((trace) => (trace.enforced.outcome | trace.withAudited.outcome) & Tables.INSPECT);
  const verdict =
    (isInspected ? Reason.INSPECTED : 0) |
    (withAudited === Reason.ALLOWED ? Reason.ALLOWED : withAudited | Reason.AUDITED);
  return { backend, verdict, egress, ingress, l7Rules: traces.flatMap((trace) => listL7Rules(tables, trace)) };
}

function hasFqdnRule(tables: Tables.PolicyTables, { policyKey }: DirectionTrace): boolean {
  let hasMatch = false;
  forEachClause(tables, policyKey, (ruleIndex, hasPeer, hasPort) => {
    hasMatch ||=
      hasPeer &&
      hasPort &&
      (tables.actionFlags[ruleIndex]! & (Tables.RULE_NEEDS_FQDN | Tables.RULE_AUDITED)) === Tables.RULE_NEEDS_FQDN;
  });
  return hasMatch;
}

/** Hairpin traffic (a pod reaching itself through a Service) is subject only to the admin and baseline tiers. */
function restrictToAdminTiers({ actionFlags }: Tables.PolicyTables, trace: DirectionTrace): DirectionTrace | undefined {
  const { decidingRuleIndex, outcome } = trace.enforced;
  const isAdminVerdict =
    decidingRuleIndex >= 0 &&
    actionFlags[decidingRuleIndex]! >>> Tables.RULE_TIER_SHIFT !== Tables.NORMAL_TIER &&
    outcome & (Tables.ALLOW | Tables.DENY_RULE);
  const enforced = { ...trace.enforced, outcome: outcome & ~Tables.AUDIT };
  return isAdminVerdict ? { policyKey: trace.policyKey, enforced, withAudited: enforced } : undefined;
}

/** Returns the reason code for the `egress` and `ingress` outcomes. Each ingress code is the egress code plus 1. */
export function getOutcomeReason(egress: number, ingress: number): number {
  if (egress & ingress & Tables.ALLOW) return Reason.ALLOWED;
  const direction = egress & Tables.ALLOW ? Tables.INGRESS : Tables.EGRESS;
  const outcome = egress & Tables.ALLOW ? ingress : egress;
  if (outcome & Tables.DENY_RULE) return Reason.DENY_RULE_EGRESS + direction;
  return (outcome & Tables.UNENFORCEABLE ? Reason.UNENFORCEABLE_EGRESS : Reason.DEFAULT_DENY_EGRESS) + direction;
}

/** Returns the source rules that contributed to a decision. Ingress rules are excluded if egress denied. */
export function listUsedRules({ orderedRules }: CompiledPolicy, { paths }: Decision): Set<Rule> {
  /** In the unordered normal tier, every matching rule with the deciding rule's action also counts as used. */
  const listUsedIndexes = ({ matched, decidingRuleIndex }: RuleTrace): number[] =>
    matched.filter((ruleIndex) => {
      const { actionFlags, policy, rule } = orderedRules[ruleIndex]!;
      const hasSameAction =
        policy.tier === 'normal' &&
        orderedRules[decidingRuleIndex]?.policy.tier === 'normal' &&
        actionFlags & RULE_TERMINAL &&
        rule.action === orderedRules[decidingRuleIndex]!.rule.action;
      return (
        ruleIndex === decidingRuleIndex ||
        hasSameAction ||
        (actionFlags & RULE_SKIPS_TIER && (decidingRuleIndex < 0 || ruleIndex < decidingRuleIndex))
      );
    });
  const traces = paths.flatMap(({ egress, ingress }) =>
    egress && !(egress.enforced.outcome & ALLOW) ? [egress] : [egress, ingress].flatMap((trace) => trace ?? []),
  );
  const usedIndexes = traces.flatMap(({ enforced, withAudited }) => [
    ...listUsedIndexes(enforced),
    ...listUsedIndexes(withAudited),
  ]);
  return new Set(usedIndexes.map((ruleIndex) => orderedRules[ruleIndex]!.rule));
}
