import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { ALLOW, EGRESS } from '../../policy/compiler/tables.ts';
import { getPeerIdentity, lookUpOutcome } from '../../policy/evaluator/lookup.ts';
import { hasPeer, listSubjectClauses } from '../../policy/evaluator/trace.ts';
import { matchesAnyDomain } from '../../policy/rules/domains.ts';
import type { Rule } from '../../policy/rules/model.ts';

const dnsRuleCache = new WeakMap<CompiledPolicy, Map<number, Rule[]>>();

/** True if a DNS rule of `subject` lets a lookup of `domain` populate the FQDN cache. */
export function canLearnFqdn(compiled: CompiledPolicy, subject: number, domain: string): boolean {
  const rules = dnsRuleCache
    .getOrInsertComputed(compiled, () => new Map())
    .getOrInsertComputed(subject, () => listEffectiveDnsRules(compiled, subject));
  return rules.some(({ l7 }) => l7?.kind !== 'dns' || matchesAnyDomain(l7.names, domain));
}

/** The subject's DNS rules that reach a server. If the manifests have no DNS server, one is assumed to exist. */
function listEffectiveDnsRules(
  { tables, orderedRules, selectorCache, cluster }: CompiledPolicy,
  subject: number,
): Rule[] {
  const hasServer = cluster.endpoints.some(
    ({ namespace, ports }) => namespace === 'kube-system' || ports.some(({ port }) => port === 53),
  );
  return listSubjectClauses(tables, subject, EGRESS).flatMap((clause) => {
    const { ruleIndex, firstKey } = clause;
    const { rule } = orderedRules[ruleIndex]!;
    if (rule.action !== 'watch' && rule.l7?.kind !== 'dns') return [];
    let selectsServer = false;
    for (let server = 0; server < selectorCache.entryCount; server++) {
      if (!hasPeer(tables, clause, getPeerIdentity(tables, subject, server))) continue;
      if (lookUpOutcome(tables, subject, EGRESS, server, firstKey) & ALLOW) return rule;
      selectsServer = true;
    }
    return selectsServer || hasServer ? [] : rule;
  });
}
