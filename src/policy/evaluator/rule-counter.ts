import { formatFieldPath } from '../../manifests/diagnostic.ts';
import type { CompiledPolicy } from '../compiler/compile.ts';
import type { Policy, Rule } from '../rules/model.ts';
import { type Decision, listUsedRules } from './decision.ts';
import type { PolicyEvaluator } from './evaluator.ts';

export interface HitCounts {
  /** Excludes a connection whose first L7 request was denied, which is added at its first packet and then subtracted. */
  connections: number;
  frames: number;
}

/** Traffic with the same policy inputs. `client` and `server` are ipcache indexes. */
export interface RuleHit extends HitCounts {
  readonly client: number;
  readonly server: number;
  readonly protocol: number;
  readonly port: number;
  readonly names: readonly string[];
}

/** Counts the traffic that each manifest rule and policy contributed to deciding, for coverage and for the daemon. */
export class RuleCounter {
  /** Keyed by policy ID, then by field path, so that counts persist across revisions. */
  readonly byPolicy = new Map<string, HitCounts & { readonly byField: Map<string, HitCounts> }>();
  private compiled!: CompiledPolicy;
  private evaluator!: PolicyEvaluator;
  private policyByRule: Map<Rule, Policy> | undefined;
  private readonly byDecision = new WeakMap<Decision, readonly HitCounts[]>();

  /** Call before `add`. Discards the counts of policies that `compiled` does not have. */
  setPolicy(compiled: CompiledPolicy, evaluator: PolicyEvaluator): void {
    this.compiled = compiled;
    this.evaluator = evaluator;
    this.policyByRule = undefined;
    const ids = new Set(compiled.cluster.policies.map(({ id }) => id));
    for (const id of this.byPolicy.keys()) if (!ids.has(id)) this.byPolicy.delete(id);
  }

  add({ client, server, protocol, port, names, connections, frames }: RuleHit): void {
    const decision = this.evaluator.getCachedDecision(client, server, protocol, port, names);
    for (const counts of this.byDecision.get(decision) ??
      this.byDecision.getOrInsert(decision, this.listCounts(decision))) {
      counts.connections += connections;
      counts.frames += frames;
    }
  }

  getRuleCounts(policyId: string, field: string): HitCounts {
    const { connections = 0, frames = 0 } = this.byPolicy.get(policyId)?.byField.get(field) ?? {};
    // Negative if a connection was subtracted that predates the rule, or the process.
    return { connections: Math.max(0, connections), frames };
  }

  /** Returns the counts of each rule that `decision` used, and of each of their policies. */
  private listCounts(decision: Decision): HitCounts[] {
    this.policyByRule ??= new Map(this.compiled.orderedRules.map(({ rule, policy }) => [rule, policy]));
    const counts = new Set<HitCounts>();
    for (const rule of listUsedRules(this.compiled, decision)) {
      const { id, manifest } = this.policyByRule.get(rule)!;
      if (!manifest || rule.action === 'isolate') continue;
      const policyCounts = this.byPolicy.getOrInsert(id, { connections: 0, frames: 0, byField: new Map() });
      counts
        .add(policyCounts)
        .add(policyCounts.byField.getOrInsert(formatFieldPath(rule.path), { connections: 0, frames: 0 }));
    }
    return [...counts];
  }
}
