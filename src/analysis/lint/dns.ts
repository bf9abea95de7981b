import { createWarning, type Diagnostic } from '../../manifests/diagnostic.ts';
import { UDP } from '../../net/protocols.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { ALLOW, EGRESS, toPortKey } from '../../policy/compiler/tables.ts';
import { getRuleset, lookUpOutcome } from '../../policy/evaluator/lookup.ts';
import { readClauses } from '../../policy/evaluator/trace.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { isWitnessEndpoint } from './witnesses.ts';

const DNS_KEY = toPortKey(UDP, 53);

function isDnsServer({ labels, ports }: Endpoint): boolean {
  return labels.get('k8s-app') === 'kube-dns' || ports.some(({ port }) => port === 53);
}

/** Reports egress-isolated pods that cannot reach a DNS server, and toFQDNs rules that have no DNS rule. */
export function lintDnsRules({ tables, selectorCache, orderedRules, cluster }: CompiledPolicy): Diagnostic[] {
  const entries = selectorCache.targets
    .slice(0, selectorCache.entryCount)
    .map((target, ipcacheIndex) => ({ ...target, ipcacheIndex }));
  const servers = entries.filter(({ endpoint, prefix }) => (endpoint ? isDnsServer(endpoint) : prefix.length === 0));
  const hasPods = cluster.endpoints.some((endpoint) => endpoint.kind === 'pod' && !isWitnessEndpoint(endpoint));
  const subjects = entries.filter(
    ({ endpoint }) =>
      endpoint?.kind === 'pod' && isWitnessEndpoint(endpoint) !== hasPods && !endpoint.entity && !isDnsServer(endpoint),
  );
  const findings = new Map<number, Diagnostic>();
  for (const [ruleset, { ipcacheIndex, endpoint }] of new Map(
    subjects.map((subject) => [getRuleset(tables, subject.ipcacheIndex, EGRESS), subject]),
  )) {
    const subjectName = hasPods ? endpoint!.workload.name : 'the pods that it selects';
    const clauses = readClauses(tables, ruleset).filter(({ ruleIndex }) => orderedRules[ruleIndex]!.policy.manifest);
    const addFinding = (clause: { ruleIndex: number } | undefined, code: string, message: string): void => {
      if (clause)
        findings.set(
          clause.ruleIndex,
          createWarning(
            orderedRules[clause.ruleIndex]!.policy.manifest!,
            orderedRules[clause.ruleIndex]!.rule.path,
            code,
            message,
          ),
        );
    };
    // An explicit 53/UDP rule counts as allowing DNS, even if its peer is not a known DNS server.
    const hasExplicitDnsRule =
      clauses.some(
        ({ ruleIndex, firstKey, lastKey }) =>
          firstKey === DNS_KEY && lastKey === DNS_KEY && tables.actionFlags[ruleIndex]! & ALLOW,
      ) && entries.some((server) => lookUpOutcome(tables, ipcacheIndex, EGRESS, server.ipcacheIndex, DNS_KEY) & ALLOW);
    if (
      !hasExplicitDnsRule &&
      !servers.some((server) => lookUpOutcome(tables, ipcacheIndex, EGRESS, server.ipcacheIndex, DNS_KEY) & ALLOW)
    ) {
      const isolatingClause = ['isolate', 'deny']
        .map((action) => clauses.find(({ ruleIndex }) => orderedRules[ruleIndex]!.rule.action === action))
        .find(Boolean);
      addFinding(
        isolatingClause,
        'no-dns',
        `egress is isolated and no rule allows DNS (53/UDP), so ${subjectName} cannot resolve names`,
      );
    }
    if (
      !clauses.some(
        ({ ruleIndex }) =>
          orderedRules[ruleIndex]!.rule.action === 'watch' || orderedRules[ruleIndex]!.rule.l7?.kind === 'dns',
      )
    ) {
      const fqdnClause = clauses.find(({ ruleIndex }) => orderedRules[ruleIndex]!.rule.domains);
      addFinding(
        fqdnClause,
        'no-dns-rule',
        `toFQDNs learns addresses only from lookups that pass a rules.dns entry, and ${subjectName} has none`,
      );
    }
  }
  return [...findings.values()];
}
