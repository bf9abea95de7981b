import { createDefaultDenyRule, createDnsVisibilityRule, DIRECTIONS, type Policy, type Rule } from './model.ts';
import { MANAGED_PODS, requireKey, type Selector } from './selector.ts';

export type EnforcementMode = 'default' | 'always' | 'never';

const DEFAULT_DENY_RULES = DIRECTIONS.map((direction) => createDefaultDenyRule(direction, []));

export function createBuiltinPolicy(id: string, selector: Selector, rules: Rule[]): Policy {
  return { id, tier: 'normal', priority: 0, audited: false, subject: { selector }, rules, labels: [] };
}

/** The implicit rules, expressed as policies so that the compiler needs no special cases. */
export function listBuiltinPolicies(mode: 'default' | 'always'): Policy[] {
  const fromHost: Rule = {
    path: [],
    direction: 'ingress',
    action: 'allow',
    peers: [{ selector: [requireKey('reserved', 'host')] }],
  };
  return [
    createBuiltinPolicy("the exemption for a pod's own node", MANAGED_PODS, [fromHost]),
    mode === 'always'
      ? createBuiltinPolicy('--enable-policy always', MANAGED_PODS, DEFAULT_DENY_RULES)
      : createBuiltinPolicy('the isolation of init endpoints', [requireKey('reserved', 'init')], DEFAULT_DENY_RULES),
  ];
}

/** Enables DNS inspection for every managed pod, without affecting any verdict. */
export function createDnsVisibilityPolicy(): Policy {
  return createBuiltinPolicy('the reading of lookups', MANAGED_PODS, [createDnsVisibilityRule([])]);
}
