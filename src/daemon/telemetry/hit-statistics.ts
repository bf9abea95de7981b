import { ANY_PORT, type Hit } from '../../datapath/hit-counter.ts';
import { AUDITED, getDisposition, isIngressDrop, isL7Denial, isPolicyDrop } from '../../packet/reasons.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import { RuleCounter } from '../../policy/evaluator/rule-counter.ts';

export interface EndpointHits {
  readonly endpoint: string;
  readonly direction: 'ingress' | 'egress';
  readonly verdict: string;
  count: number;
}

/** Verdict counts per rule, policy and endpoint. A count persists across revisions while its name exists. */
export class HitStatistics {
  /** The hits that were discarded because one second had too many distinct keys. */
  uncounted = 0;
  readonly rules = new RuleCounter();
  readonly byEndpoint = new Map<string, EndpointHits>();
  private compiled!: CompiledPolicy;
  private evaluator!: PolicyEvaluator;
  private policyTotals = new Map<string, number>();

  /** Call after the worker has applied `compiled`. By then it has sent all hits for the previous tables. */
  setPolicy(compiled: CompiledPolicy): void {
    this.compiled = compiled;
    this.evaluator = new PolicyEvaluator(compiled.tables);
    this.rules.setPolicy(compiled, this.evaluator);
    const names = new Set(compiled.cluster.endpoints.map(({ name }) => name));
    for (const [key, { endpoint }] of this.byEndpoint) if (!names.has(endpoint)) this.byEndpoint.delete(key);
  }

  add(hit: Hit): void {
    const { client, server, port, verdict, frames } = hit;
    const disposition = getDisposition(verdict);
    if (port !== ANY_PORT) this.rules.add(hit);
    if (isL7Denial(verdict)) {
      const isIngress = hit.isIngress ?? !this.hasEgressL7Rules(hit);
      this.countEndpointHit(isIngress ? server : client, isIngress ? 'ingress' : 'egress', disposition, frames);
      return;
    }
    this.countEndpointHit(client, 'egress', isIngressDrop(verdict) ? 'forwarded' : disposition, frames);
    if (isIngressDrop(verdict) || !isPolicyDrop(verdict)) this.countEndpointHit(server, 'ingress', disposition, frames);
  }

  /** Returns the hits per policy ID. A Prometheus counter must not decrease, so none is less than in the last call. */
  updatePolicyTotals(): ReadonlyMap<string, number> {
    const previous = this.policyTotals;
    this.policyTotals = new Map(
      Array.from(this.rules.byPolicy, ([id, { connections }]) => [id, Math.max(connections, previous.get(id) ?? 0)]),
    );
    return this.policyTotals;
  }

  /** True if the client's policy has L7 rules that can produce the hit's verdict. */
  private hasEgressL7Rules({ client, server, protocol, port, names, verdict }: Hit): boolean {
    const { l7Rules } = this.evaluator.getEquivalentDecision(client, server, protocol, port, names);
    return l7Rules.some(({ rules, isIngress, isAudited }) => rules && !isIngress && (!isAudited || verdict & AUDITED));
  }

  private countEndpointHit(
    ipcacheIndex: number,
    direction: EndpointHits['direction'],
    verdict: string,
    count: number,
  ): void {
    const endpoint = this.compiled.selectorCache.targets[ipcacheIndex]!.endpoint?.name;
    if (endpoint === undefined) return;
    const key = `${endpoint} ${direction} ${verdict}`;
    this.byEndpoint.getOrInsert(key, { endpoint, direction, verdict, count: 0 }).count += count;
  }
}
