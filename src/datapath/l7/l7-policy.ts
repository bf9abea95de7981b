import { L7_DNS_DENIED, L7_SERVER_NAME_DENIED } from '../../packet/reasons.ts';
import type { PolicyTables } from '../../policy/compiler/tables.ts';
import { DomainClassifier } from '../../policy/evaluator/domain-classifier.ts';
import { evaluateDomainName, type L7Rules } from '../../policy/evaluator/l7-rules.ts';

const MAX_CACHED_CLASSES = 1 << 12;

/** Returns a classifier over the name patterns of all DNS and TLS rules. */
export function createL7NameClassifier({ conditions }: PolicyTables): DomainClassifier {
  return new DomainClassifier(
    conditions.values().flatMap(({ l7 }) => (l7 && l7.kind !== 'http' ? [l7.names, l7.except ?? []] : [])),
  );
}

/** A connection's L7 rules, prepared for one protocol parser. All connections with the same rules share one. */
export class L7Policy {
  readonly kind: L7Rules['kind'];
  readonly l7Rules: readonly L7Rules[];
  /** True if frames may be dropped or injected. If false, frames are only parsed, until the first error. */
  readonly isEnforced: boolean;
  /** True if an enforced rule is for another protocol, which a connection cannot satisfy as well. */
  readonly hasConflict: boolean;
  /** Cached FQDNs allow connections, so an audited policy must not add any. */
  readonly canCacheFqdns: boolean;
  readonly allowsAnyName: boolean;
  private readonly classifier: DomainClassifier;
  private readonly verdictByClass = new Map<number, number>();

  /** By default, `kind` is that of the first entry of `l7Rules` that can deny, or else of the first entry. */
  constructor(l7Rules: readonly L7Rules[], auditMode: boolean, classifier: DomainClassifier, kind?: L7Rules['kind']) {
    const enforced = l7Rules.filter(({ rules, isAudited }) => rules && !isAudited);
    this.kind = kind ?? (enforced[0] ?? l7Rules[0]!).kind;
    this.isEnforced = enforced.length > 0 && !auditMode;
    this.hasConflict = enforced.some((ruleSet) => ruleSet.kind !== this.kind);
    this.canCacheFqdns = l7Rules.some((ruleSet) => ruleSet.kind === 'dns' && !ruleSet.isAudited);
    this.l7Rules = l7Rules
      .map((ruleSet) => ({ ...ruleSet, isAudited: ruleSet.isAudited || auditMode }))
      .filter((ruleSet) => ruleSet.kind === this.kind || !ruleSet.isAudited);
    this.allowsAnyName = this.l7Rules.every(({ rules }) => !rules);
    this.classifier = classifier;
  }

  /** Returns the verdict for a DNS query or a TLS server name. */
  evaluateName(name: string): number {
    const { classifier, verdictByClass } = this;
    const nameClass = classifier.classify(name);
    const cached = verdictByClass.get(nameClass);
    if (cached !== undefined) return cached;
    const verdict = evaluateDomainName(this.l7Rules, name, this.kind === 'dns' ? L7_DNS_DENIED : L7_SERVER_NAME_DENIED);
    if (verdictByClass.size >= MAX_CACHED_CLASSES) verdictByClass.clear();
    verdictByClass.set(nameClass, verdict);
    return verdict;
  }
}
