import type { ConnectionRecord, RecordSink } from '../datapath/conntrack/record.ts';
import { isL7Denial, isPolicyVerdict } from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { lookUpAddress } from '../policy/compiler/ipcache.ts';
import { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { getRuleReference, type RuleReference } from '../policy/evaluator/explain.ts';
import { type HitCounts, RuleCounter } from '../policy/evaluator/rule-counter.ts';

export type RuleUsage = RuleReference & HitCounts;

/** Adds connection records to a RuleCounter. Keeps no per-connection state. */
export class RuleCoverage implements RecordSink {
  private readonly compiled: CompiledPolicy;
  private readonly counter = new RuleCounter();

  constructor(compiled: CompiledPolicy) {
    this.compiled = compiled;
    this.counter.setPolicy(compiled, PolicyEvaluator.createWithServices(compiled));
  }

  /** Every manifest rule, sorted by descending frame count. */
  get usages(): RuleUsage[] {
    // All ordered rules that are compiled from one manifest rule share its path.
    const byPath = new Map(
      this.compiled.orderedRules
        .filter(({ policy, rule }) => policy.manifest && rule.action !== 'isolate' && rule.action !== 'watch')
        .map((orderedRule) => [orderedRule.rule.path, getRuleReference(orderedRule)]),
    );
    return [...byPath.values()]
      .map((rule) => ({ ...rule, ...this.counter.getRuleCounts(rule.policy, rule.field!) }))
      .sort((a, b) => b.frames - a.frames);
  }

  accepts(verdict: number): boolean {
    return isPolicyVerdict(verdict);
  }

  add(record: ConnectionRecord): void {
    const { tables } = this.compiled;
    const { client, server, protocol, serverPort, names, verdict, connections, frames, request } = record;
    // An L7 request belongs to a connection that is counted by its own record.
    const opened = isL7Denial(verdict) || request ? 0 : connections;
    this.counter.add({
      client: lookUpAddress(tables, client),
      server: lookUpAddress(tables, server),
      protocol,
      port: serverPort,
      names,
      connections: opened - (record.isFirstRequestDenied ? 1 : 0),
      frames,
    });
  }
}
