import { canLearnFqdn } from '../analysis/check/dns-rules.ts';
import { getL7Constraint, type PortSet, type PortSets } from '../analysis/reachability/port-set.ts';
import type { IpcachePair, Reachability } from '../analysis/reachability/reachability.ts';
import { EGRESS, ICMP_KEYS, ICMPV6_KEYS, INGRESS } from '../policy/compiler/tables.ts';
import { getEndpointIndex } from '../policy/evaluator/lookup.ts';
import { NO_NAMES, tracePolicy } from '../policy/evaluator/trace.ts';
import type { ReportBuilder } from './builder.ts';
import type { PolicyStatement, RowExplanation } from './data.ts';
import { NO_POLICY_STATEMENTS, RuleExplainer } from './rule-explainer.ts';

const ICMP_TYPE_COUNT = 256;

/** Explains a set of ports between two addresses, for a matrix or a diff. */
export class PairExplainer {
  private readonly reach: Reachability;
  private readonly sets: PortSets;
  private readonly report: ReportBuilder;
  private readonly explainer: RuleExplainer;
  private readonly hasNearestMiss: boolean;
  private readonly cache = new Map<object, Map<string, number>>();

  /** A nearest miss depends on the peer's labels, so `hasNearestMiss` prevents sharing results between pairs. */
  constructor(reach: Reachability, sets: PortSets, report: ReportBuilder, hasNearestMiss: boolean) {
    this.reach = reach;
    this.sets = sets;
    this.report = report;
    this.explainer = new RuleExplainer(reach.compiled, report);
    this.hasNearestMiss = hasNearestMiss;
  }

  explainPair(title: string, pair: IpcachePair, ports: PortSet): RowExplanation {
    return { title, sides: [this.explainDirection(pair, EGRESS, ports), this.explainDirection(pair, INGRESS, ports)] };
  }

  private explainDirection({ src, dst, family, domain }: IpcachePair, direction: number, ports: PortSet): number {
    const { reach, report, sets, hasNearestMiss } = this;
    const { compiled } = reach;
    const [subject, peer] = direction === EGRESS ? [src, dst] : [dst, src];
    if (getEndpointIndex(compiled.tables, subject) < 0) return report.sides.intern(NO_POLICY_STATEMENTS, '');
    const names = direction === EGRESS && domain && canLearnFqdn(compiled, src, domain) ? [domain] : NO_NAMES;
    const rules = reach.getRulesetCache(subject, direction);
    const cacheKey = `${hasNearestMiss ? `${subject} ${peer}` : reach.computeMatchKey(subject, direction, peer)} ${family} ${ports.id} ${names}`;
    const computeStatements = (): number => {
      // Skip the keys of the other IP family's ICMP, which begin at `icmpStart`.
      const icmpStart = family === 4 ? ICMPV6_KEYS : ICMP_KEYS;
      const starts = [...rules.starts, ...ports.starts, icmpStart, icmpStart + ICMP_TYPE_COUNT];
      const groups = new Map<string, readonly PolicyStatement[]>();
      const byKey = sets.create(starts, (key) => {
        if (getL7Constraint(ports, key) === undefined || (key >= icmpStart && key < icmpStart + ICMP_TYPE_COUNT))
          return undefined;
        const statements = this.explainer.buildStatements(
          tracePolicy(compiled.tables, { subject, direction, peer, key }, names),
          {
            hasNearestMiss,
          },
        );
        const text = JSON.stringify(statements);
        groups.set(text, statements);
        return String([...groups.keys()].indexOf(text));
      });
      const merged = [...groups.values()].flatMap(([first, ...rest], i) => {
        const groupPorts = sets.create(byKey.starts, (key) =>
          getL7Constraint(byKey, key) === String(i) ? '' : undefined,
        );
        return [groups.size > 1 ? { ...first!, text: `${sets.format(groupPorts)}: ${first!.text}` } : first!, ...rest];
      });
      return report.sides.intern(merged);
    };
    return this.cache.getOrInsertComputed(rules, () => new Map()).getOrInsertComputed(cacheKey, computeStatements);
  }
}
