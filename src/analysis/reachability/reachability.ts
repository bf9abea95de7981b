import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { ALLOW, EGRESS, FQDN_DEPENDENT, INGRESS, INSPECT } from '../../policy/compiler/tables.ts';
import { listL7Rules } from '../../policy/evaluator/l7-rules.ts';
import { getEndpointIndex, getPeerIdentity, getRuleset, lookUpOutcome } from '../../policy/evaluator/lookup.ts';
import { hasPeer, NO_NAMES, readClauses, type StoredClause, tracePolicy } from '../../policy/evaluator/trace.ts';
import { matchesAnyDomain } from '../../policy/rules/domains.ts';
import { canLearnFqdn } from '../check/dns-rules.ts';
import { listL7Alternatives } from '../format.ts';
import type { L7Constraint, PortSet, PortSets } from './port-set.ts';

/** The ipcache indexes of two addresses. `domain` is an FQDN that resolved to `dst`. */
export interface IpcachePair {
  readonly src: number;
  readonly dst: number;
  readonly family: number;
  readonly domain?: string;
}

/** State shared by all subjects that have the same ruleset. */
interface RulesetCache {
  readonly clauses: readonly StoredClause[];
  readonly starts: readonly number[];
  /** The distinct indexes of the rules that have FQDN patterns. */
  readonly fqdnRuleIndexes: readonly number[];
  /** For each domain, the indexes of the rules that match it, as text. */
  readonly fqdnKeys: Map<string, string>;
  /** Allocated only above MASK_BITS clauses, where scanning them for each pair is too slow. */
  readonly byIdentity?: (PortSet | undefined)[];
  /** Most identities match the same few clauses, or none. */
  readonly byMatches: Map<number | string, PortSet>;
}

/** The number of bits that fit in a V8 small integer (Smi). */
const MASK_BITS = 30;

/** Computes allowed port sets from the compiled tables, with one lookup per port class. */
export class Reachability {
  readonly compiled: CompiledPolicy;
  private readonly sets: PortSets;
  private readonly byRuleset = new Map<number, RulesetCache>();
  private readonly bySubject: (RulesetCache | undefined)[];

  constructor(compiled: CompiledPolicy, sets: PortSets) {
    this.compiled = compiled;
    this.sets = sets;
    this.bySubject = new Array(compiled.selectorCache.entryCount * 2);
  }

  /** The ports allowed from ipcache index `src` to `dst`. `domain` is an FQDN that resolved to `dst`. */
  getAllowedPorts(src: number, dst: number, family: number, domain?: string): PortSet {
    const { sets } = this;
    const ingress = this.getDirectionPorts(dst, INGRESS, src);
    if (ingress === sets.none) return ingress;
    const egress =
      domain && this.isDomainSelected(src, domain)
        ? this.getDomainPorts(src, dst, domain)
        : this.getDirectionPorts(src, EGRESS, dst);
    return sets.restrictToFamily(sets.intersect(egress, ingress), family);
  }

  hasFqdnRules(src: number): boolean {
    return this.getRulesetCache(src, EGRESS).fqdnRuleIndexes.length > 0;
  }

  /** False if `domain` cannot affect the ports that `src` may reach. */
  isDomainSelected(src: number, domain: string): boolean {
    return this.getFqdnKey(src, domain) !== '' && canLearnFqdn(this.compiled, src, domain);
  }

  getRulesetCache(subject: number, direction: number): RulesetCache {
    const index = subject * 2 + direction;
    this.bySubject[index] ??= this.byRuleset.getOrInsertComputed(
      getRuleset(this.compiled.tables, subject, direction),
      (ruleset) => this.createRulesetCache(ruleset),
    );
    return this.bySubject[index];
  }

  private createRulesetCache(ruleset: number): RulesetCache {
    const { tables, identityCount } = this.compiled;
    const clauses = readClauses(tables, ruleset);
    return {
      clauses,
      starts: [...new Set([0, ...clauses.flatMap(({ firstKey, lastKey }) => [firstKey, lastKey + 1])])],
      fqdnRuleIndexes: [...new Set(clauses.map(({ ruleIndex }) => ruleIndex))].filter(
        (ruleIndex) => tables.conditions.get(ruleIndex)?.domains,
      ),
      fqdnKeys: new Map(),
      byIdentity: clauses.length > MASK_BITS ? new Array(identityCount) : undefined,
      byMatches: new Map(),
    };
  }

  /** Returns a key that is equal for two peers that match the same clauses of `subject`. */
  computeMatchKey(subject: number, direction: number, peer: number): number | string {
    const { tables } = this.compiled;
    const identity = getPeerIdentity(tables, subject, peer);
    const { clauses } = this.getRulesetCache(subject, direction);
    let mask = 0;
    let overflow = '';
    for (let i = 0; i < clauses.length; i++) {
      if (!hasPeer(tables, clauses[i]!, identity)) continue;
      if (i < MASK_BITS) mask |= 1 << i;
      else overflow += ` ${i}`;
    }
    return overflow ? mask + overflow : mask;
  }

  private getFqdnKey(src: number, domain: string): string {
    const { conditions } = this.compiled.tables;
    const { fqdnRuleIndexes, fqdnKeys } = this.getRulesetCache(src, EGRESS);
    if (fqdnRuleIndexes.length === 0) return '';
    return fqdnKeys.getOrInsertComputed(domain, () =>
      fqdnRuleIndexes.filter((ruleIndex) => matchesAnyDomain(conditions.get(ruleIndex)!.domains!, domain)).join(),
    );
  }

  private getDomainPorts(src: number, dst: number, domain: string): PortSet {
    return this.getRulesetCache(src, EGRESS).byMatches.getOrInsertComputed(
      `${this.computeMatchKey(src, EGRESS, dst)}/${this.getFqdnKey(src, domain)}`,
      () => this.computePorts(src, EGRESS, dst, domain),
    );
  }

  private getDirectionPorts(subject: number, direction: number, peer: number): PortSet {
    const { tables } = this.compiled;
    if (getEndpointIndex(tables, subject) < 0) return this.sets.all;
    const { byIdentity, byMatches } = this.getRulesetCache(subject, direction);
    const identity = getPeerIdentity(tables, subject, peer);
    if (byIdentity?.[identity]) return byIdentity[identity];
    const matchKey = this.computeMatchKey(subject, direction, peer);
    let set = byMatches.get(matchKey);
    if (!set) {
      set = this.computePorts(subject, direction, peer);
      byMatches.set(matchKey, set);
    }
    if (byIdentity) byIdentity[identity] = set;
    return set;
  }

  private computePorts(subject: number, direction: number, peer: number, domain?: string): PortSet {
    const { tables } = this.compiled;
    const names = domain ? [domain] : NO_NAMES;
    return this.sets.create(this.getRulesetCache(subject, direction).starts, (key): L7Constraint => {
      const policyKey = { subject, direction, peer, key };
      const stored = lookUpOutcome(tables, subject, direction, peer, key);
      const outcome = stored & FQDN_DEPENDENT ? tracePolicy(tables, policyKey, names).enforced.outcome : stored;
      if (!(outcome & ALLOW)) return undefined;
      const rules =
        outcome & INSPECT
          ? listL7Rules(tables, tracePolicy(tables, policyKey, names)).find(({ isAudited }) => !isAudited)?.rules
          : undefined;
      return listL7Alternatives(rules ?? []).join(' or ');
    });
  }
}
