import { compareText } from '../../manifests/compare.ts';
import type { Policy, Rule, Tier } from '../rules/model.ts';
import {
  ALLOW,
  DENY_RULE,
  FQDN_DEPENDENT,
  INSPECT,
  RULE_AUDITED,
  RULE_MANDATORY,
  RULE_NEEDS_FQDN,
  RULE_SKIPS_TIER,
  RULE_TERMINAL,
  RULE_TIER_SHIFT,
  UNENFORCEABLE,
} from './tables.ts';

/** A rule at its position in the evaluation order. The first matching terminal rule determines the verdict. */
export interface OrderedRule {
  readonly policy: Policy;
  readonly rule: Rule;
  readonly actionFlags: number;
}

const TIERS: readonly Tier[] = ['admin', 'normal', 'baseline', 'fallback'];

/** Rules in the normal tier are unordered, so their precedence is determined by their role. */
const PRECEDENCE = [
  'deny',
  'unenforceableDeny',
  'dnsVisibility',
  'allow',
  'inspect',
  'failClosed',
  'unresolvedAllow',
  'defaultDeny',
] as const;
type Role = (typeof PRECEDENCE)[number] | 'pass';

const ROLE_FLAGS: Record<Role, number> = {
  deny: RULE_TERMINAL | DENY_RULE,
  unenforceableDeny: RULE_TERMINAL | UNENFORCEABLE,
  dnsVisibility: INSPECT,
  allow: RULE_TERMINAL | ALLOW,
  inspect: RULE_TERMINAL | ALLOW | INSPECT,
  failClosed: RULE_TERMINAL | UNENFORCEABLE,
  // Not terminal: an allow rule with unknown peers only marks a later default deny as unenforceable.
  unresolvedAllow: UNENFORCEABLE,
  defaultDeny: RULE_TERMINAL,
  pass: RULE_SKIPS_TIER,
};

function listRoles({ action, l7, unenforceable }: Rule): Role[] {
  if (unenforceable)
    return [
      action !== 'allow' ? 'unenforceableDeny' : unenforceable.part === 'peers' ? 'unresolvedAllow' : 'failClosed',
    ];
  // An L3/L4 allow overrides a DNS rule's restriction, but responses must still be inspected to learn FQDNs.
  if (l7) return l7.kind === 'dns' ? ['dnsVisibility', 'inspect'] : ['inspect'];
  return [action === 'isolate' ? 'defaultDeny' : action === 'watch' ? 'dnsVisibility' : action];
}

export function orderRules(policies: readonly Policy[]): OrderedRule[] {
  const filterByTier = (tier: Tier): Policy[] => policies.filter((policy) => policy.tier === tier);
  // The API leaves the order of equal priorities undefined. Sorting by name makes it independent of file order.
  const comparePriority = (a: Policy, b: Policy): number =>
    a.priority - b.priority || compareText(a.manifest!.name, b.manifest!.name) || compareText(a.id, b.id);
  const expandRules = (policy: Policy): (OrderedRule & { role: Role })[] =>
    policy.rules.flatMap((rule) =>
      listRoles(rule).map((role): OrderedRule & { role: Role } => {
        // FQDN_DEPENDENT forces evaluation through `tracePolicy`, the only path that checks RULE_MANDATORY.
        const mandatory = policy.isMandatory ? RULE_MANDATORY | FQDN_DEPENDENT : 0;
        const flags = (rule.domains ? RULE_NEEDS_FQDN : 0) | (policy.audited ? RULE_AUDITED : 0) | mandatory;
        return {
          policy,
          rule,
          role,
          actionFlags: ROLE_FLAGS[role] | flags | (TIERS.indexOf(policy.tier) << RULE_TIER_SHIFT),
        };
      }),
    );
  const [admin, normal, baseline, fallback] = TIERS.map((tier) =>
    (tier === 'normal' ? filterByTier(tier) : filterByTier(tier).sort(comparePriority)).flatMap(expandRules),
  );
  const isDnsVisibility = ({ rule }: OrderedRule): boolean => rule.action === 'watch';
  return [
    // These tiers' domain names need DNS inspection whichever rule allows the query, so visibility rules go first.
    ...[...admin!, ...baseline!].filter(isDnsVisibility).map(
      (orderedRule): OrderedRule => ({
        ...orderedRule,
        actionFlags: orderedRule.actionFlags & ((1 << RULE_TIER_SHIFT) - 1),
      }),
    ),
    ...admin!.filter((orderedRule) => !isDnsVisibility(orderedRule)),
    ...PRECEDENCE.flatMap((role) => normal!.filter((orderedRule) => orderedRule.role === role)),
    ...[...baseline!, ...fallback!].filter((orderedRule) => !isDnsVisibility(orderedRule)),
  ];
}
