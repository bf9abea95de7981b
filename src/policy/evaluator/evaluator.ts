import { hasPorts } from '../../net/protocols.ts';
import * as Reason from '../../packet/reasons.ts';
import type { CompiledPolicy } from '../compiler/compile.ts';
import type { BackendEntry, ServiceMap } from '../compiler/service-map.ts';
import { ALLOW, AUDIT, FQDN_DEPENDENT, INSPECT, type PolicyTables, toPortKey } from '../compiler/tables.ts';
import {
  type BackendDecision,
  type BackendQuery,
  type Decision,
  evaluateBackend,
  getOutcomeReason,
} from './decision.ts';
import { DomainClassifier } from './domain-classifier.ts';
import { type L7Rules, L7RulesInterner } from './l7-rules.ts';
import {
  BOTH_UNKNOWN,
  getEndpointIndex,
  getEquivalenceClass,
  isEquivalenceApplicable,
  isSelf,
  isService,
  lookUpOutcomes,
} from './lookup.ts';
import { NO_NAMES } from './trace.ts';
import { VerdictCache } from './verdict-cache.ts';

const NEEDS_RULES = -1;
const NO_MATCH_CLASS = 1;
const MAX_CACHED_DECISIONS = 1 << 14;
/** The maximum number of source and destination pairs evaluated for one link-local packet. */
const MAX_LINK_LOCAL_PAIRS = 4096;

export interface EvaluatorOptions {
  readonly auditMode?: boolean;
  /** Deny connections between two addresses that belong to no known endpoint. */
  readonly deniesUnknown?: boolean;
  /** Set if addresses are observed before Service translation: for captures and queries, never for live ports. */
  readonly services?: ServiceMap;
}

/** Evaluates a new connection between two ipcache indexes: egress at the source, then ingress at the destination. */
export class PolicyEvaluator {
  readonly tables: PolicyTables;
  private readonly services: ServiceMap | undefined;
  private readonly auditBit: number;
  private readonly noEndpointVerdict: number;
  private verdictCache: VerdictCache | undefined = undefined;
  private fqdnClassifier: DomainClassifier | undefined = undefined;
  private readonly l7RulesInterner = new L7RulesInterner();
  private readonly decisionCache = new Map<number | string, Decision>();
  private readonly representatives = new Map<number, number>();
  private readonly representativeByClass = new Map<string, number>();

  /** Creates an evaluator for connections observed before Service translation (DNAT). */
  static createWithServices({ tables, services }: CompiledPolicy, auditMode = false): PolicyEvaluator {
    return new PolicyEvaluator(tables, { auditMode, services });
  }

  constructor(tables: PolicyTables, { auditMode, deniesUnknown, services }: EvaluatorOptions = {}) {
    this.tables = tables;
    this.services = services;
    this.auditBit = auditMode ? Reason.AUDITED : 0;
    this.noEndpointVerdict =
      Reason.NO_ENDPOINT | (deniesUnknown ? Reason.DEFAULT_DENY_EGRESS | this.auditBit : Reason.ALLOWED);
  }

  /** The fast path, which reads the policy map bitsets or the verdict cache. `names` are the FQDNs learned for `dst`. */
  getVerdict(src: number, dst: number, protocol: number, port: number, names = NO_NAMES): number {
    const verdict =
      this.services && isService(this.tables, dst) ? NEEDS_RULES : this.getBitsetVerdict(src, dst, protocol, port);
    if (verdict !== NEEDS_RULES) return verdict;
    const slot = this.findCacheSlot(src, dst, protocol, port, names);
    return this.verdictCache!.getVerdict(slot);
  }

  /** The L7 rules of a connection whose verdict is INSPECTED. Connections with equal rules share the array. */
  getL7Rules(src: number, dst: number, protocol: number, port: number, names = NO_NAMES): readonly L7Rules[] {
    const slot = this.findCacheSlot(src, dst, protocol, port, names);
    const { l7Rules } = this.verdictCache!;
    l7Rules[slot] ??= this.l7RulesInterner.intern(this.getEquivalentDecision(src, dst, protocol, port, names).l7Rules);
    return l7Rules[slot];
  }

  /** Like `getEquivalentDecision`, but allocates nothing for a repeated query. For callers that run per connection. */
  getCachedDecision(src: number, dst: number, protocol: number, port: number, names = NO_NAMES): Decision {
    const slot = this.findCacheSlot(src, dst, protocol, port, names);
    const { decisions } = this.verdictCache!;
    decisions[slot] ??= this.getEquivalentDecision(src, dst, protocol, port, names);
    return decisions[slot];
  }

  /** The slow path, which traces the rules. Same verdict as `getVerdict`; repeated queries share a cached object. */
  getDecision(src: number, dst: number, protocol: number, port: number, names = NO_NAMES): Decision {
    const key = toPortKey(protocol, port);
    const fitsNumericKey = names.length === 0 && (src | dst) >>> 17 === 0;
    const cacheKey = fitsNumericKey
      ? (src * 2 ** 17 + dst) * 2 ** 18 + key
      : `${src} ${dst} ${key} ${this.classifyFqdns(names)}`;
    const cached = this.decisionCache.get(cacheKey);
    if (cached) return cached;
    const backends = this.findBackends(dst, protocol, port);
    const paths = (backends ?? [{ ipcacheIndex: dst, port }]).map((backend) =>
      this.getBackendDecision({ src, backend, protocol, names, isViaService: !!backends }),
    );
    const verdict = backends
      ? this.getFrontendVerdict(
          dst,
          key,
          paths.map((path) => path.verdict),
        )
      : paths[0]!.verdict;
    const decision = { verdict, paths, l7Rules: paths.flatMap(({ l7Rules }) => l7Rules) };
    if (this.decisionCache.size >= MAX_CACHED_DECISIONS) this.decisionCache.clear();
    this.decisionCache.set(cacheKey, decision);
    return decision;
  }

  /**
   * Like `getDecision`, for a caller that needs only the rules. `src` and `dst` may be replaced by representatives of
   * their equivalence classes, so that all replicas of two workloads share one cached decision.
   */
  getEquivalentDecision(src: number, dst: number, protocol: number, port: number, names = NO_NAMES): Decision {
    const { tables } = this;
    const backends = this.findBackends(dst, protocol, port);
    const srcRepresentative = this.getRepresentative(src);
    const dstRepresentative = this.getRepresentative(dst);
    const canSubstitute = backends
      ? backends.every(
          ({ ipcacheIndex }) =>
            isEquivalenceApplicable(tables, src, ipcacheIndex) &&
            isEquivalenceApplicable(tables, srcRepresentative, ipcacheIndex),
        )
      : isEquivalenceApplicable(tables, src, dst) &&
        isEquivalenceApplicable(tables, srcRepresentative, dstRepresentative);
    return canSubstitute
      ? this.getDecision(srcRepresentative, dstRepresentative, protocol, port, names)
      : this.getDecision(src, dst, protocol, port, names);
  }

  /** For link-local peers, each of which may be several ipcache entries. All pairs must be allowed without L7 rules. */
  getLinkLocalVerdict(
    sources: readonly number[],
    destinations: readonly number[],
    protocol: number,
    port: number,
  ): number {
    const firstVerdict = this.getVerdict(sources[0]!, destinations[0]!, protocol, port);
    const pairCount = sources.length * destinations.length;
    if (pairCount === 1 || !Reason.isForwarded(firstVerdict)) return firstVerdict;
    const isPairAllowed = (src: number, dst: number): boolean => {
      const verdict = this.getVerdict(src, dst, protocol, port);
      return Reason.isForwarded(verdict) && !(verdict & Reason.INSPECTED);
    };
    const isAllowed =
      pairCount <= MAX_LINK_LOCAL_PAIRS && sources.every((src) => destinations.every((dst) => isPairAllowed(src, dst)));
    return isAllowed ? firstVerdict : Reason.UNKNOWN_LINK_LOCAL | this.auditBit;
  }

  /** Like `getVerdict`, for one Service backend. `getBackendDecision` is the counterpart of `getDecision`. */
  getBackendVerdict(query: BackendQuery): number {
    const { src, backend, protocol } = query;
    const verdict = isSelf(this.tables, src, backend.ipcacheIndex)
      ? NEEDS_RULES
      : this.getBitsetVerdict(src, backend.ipcacheIndex, protocol, backend.port);
    return verdict === NEEDS_RULES ? this.getBackendDecision(query).verdict : verdict;
  }

  getBackendDecision(query: BackendQuery): BackendDecision {
    const path = evaluateBackend(this.tables, query, this.auditBit);
    return this.hasNoEndpoint(query.src, query.backend.ipcacheIndex)
      ? { ...path, verdict: this.noEndpointVerdict }
      : path;
  }

  /** Any backend may be selected, so a Service is allowed only if all `verdicts` allow. */
  combineBackendVerdicts(verdicts: readonly number[]): number {
    if (verdicts.length === 0) return Reason.NO_BACKEND | Reason.VIA_SERVICE | this.auditBit;
    const denied = verdicts.filter((verdict) => (verdict & Reason.REASON_MASK) !== Reason.ALLOWED);
    const dropped = denied.filter((verdict) => !Reason.isForwarded(verdict));
    const mostSevere = dropped.length > 0 ? dropped : denied;
    const inspected =
      dropped.length === 0 && verdicts.some((verdict) => verdict & Reason.INSPECTED) ? Reason.INSPECTED : 0;
    if (denied.length === 0) return Reason.VIA_SERVICE | inspected;
    const reason =
      mostSevere.length === verdicts.length
        ? mostSevere[0]!
        : Reason.BACKENDS_DIFFER | (mostSevere[0]! & Reason.AUDITED);
    return Reason.VIA_SERVICE | inspected | reason;
  }

  private findCacheSlot(src: number, dst: number, protocol: number, port: number, names: readonly string[]): number {
    const fqdnClass = this.classifyFqdns(names);
    if (fqdnClass === NO_MATCH_CLASS) {
      // Names that match no rule affect only a drop reason, so an allowed connection needs no slot of its own.
      const slot = this.findCacheSlot(src, dst, protocol, port, NO_NAMES);
      if ((this.verdictCache!.getVerdict(slot) & Reason.REASON_MASK) === Reason.ALLOWED) return slot;
    }
    this.verdictCache ??= new VerdictCache();
    const key = toPortKey(protocol, port);
    const slot = this.verdictCache.find(src, dst, key, fqdnClass);
    if (slot >= 0) return slot;
    return this.verdictCache.insert(src, dst, key, fqdnClass, this.computeVerdict(src, dst, protocol, port, names));
  }

  /** Names of one class match the same rules. Having no names differs from having none that match, in the drop reason. */
  classifyFqdns(names: readonly string[]): number {
    if (names.length === 0) return 0;
    this.fqdnClassifier ??= new DomainClassifier(this.tables.conditions.values().map(({ domains }) => domains ?? []));
    return this.fqdnClassifier.classifySet(names) + NO_MATCH_CLASS;
  }

  private computeVerdict(src: number, dst: number, protocol: number, port: number, names: readonly string[]): number {
    const backends = this.findBackends(dst, protocol, port);
    if (!backends) {
      const verdict = this.getBitsetVerdict(src, dst, protocol, port);
      return verdict === NEEDS_RULES ? this.getEquivalentDecision(src, dst, protocol, port, names).verdict : verdict;
    }
    return this.getFrontendVerdict(
      dst,
      toPortKey(protocol, port),
      backends.map((backend) => this.getBackendVerdict({ src, backend, protocol, names, isViaService: true })),
    );
  }

  private getFrontendVerdict(dst: number, key: number, verdicts: readonly number[]): number {
    const isUnknown =
      verdicts.length === 0 && this.services!.get(dst)!.ports.get(key)?.port.service?.hasUnknownBackends;
    return isUnknown
      ? Reason.BACKENDS_UNKNOWN | Reason.VIA_SERVICE | this.auditBit
      : this.combineBackendVerdicts(verdicts);
  }

  /** Returns the first queried member of the equivalence class of `ipcacheIndex`. */
  private getRepresentative(ipcacheIndex: number): number {
    const { tables, representatives } = this;
    if (getEndpointIndex(tables, ipcacheIndex) < 0 || isService(tables, ipcacheIndex)) return ipcacheIndex;
    return representatives.getOrInsertComputed(ipcacheIndex, () =>
      this.representativeByClass.getOrInsert(getEquivalenceClass(tables, ipcacheIndex), ipcacheIndex),
    );
  }

  private findBackends(dst: number, protocol: number, port: number): readonly BackendEntry[] | undefined {
    if (!isService(this.tables, dst) || !this.services || !hasPorts(protocol)) return undefined;
    const { frontend, ports } = this.services.get(dst)!;
    return ports.get(toPortKey(protocol, port))?.backends ?? (frontend.clusterIpService && []);
  }

  private hasNoEndpoint(src: number, dst: number): boolean {
    return (getEndpointIndex(this.tables, src) & getEndpointIndex(this.tables, dst)) < 0;
  }

  /** Returns NEEDS_RULES if the verdict depends on FQDNs or on an audited policy. */
  private getBitsetVerdict(src: number, dst: number, protocol: number, port: number): number {
    const outcomes = lookUpOutcomes(this.tables, src, dst, toPortKey(protocol, port));
    if (outcomes < 0) return outcomes === BOTH_UNKNOWN ? this.noEndpointVerdict : Reason.ALLOWED;
    const egress = outcomes & 255;
    const ingress = outcomes >> 8;
    // Allow versus deny is unpredictable, so an unflagged allow and a default deny are computed without a branch.
    if ((egress | ingress) <= ALLOW)
      return ((Reason.DEFAULT_DENY_EGRESS + egress) | this.auditBit) & ((egress & ingress) - 1);
    if ((egress | ingress) & (FQDN_DEPENDENT | AUDIT)) return NEEDS_RULES;
    const reason = getOutcomeReason(egress, ingress);
    return reason !== Reason.ALLOWED
      ? reason | this.auditBit
      : (egress | ingress) & INSPECT
        ? Reason.INSPECTED
        : Reason.ALLOWED;
  }
}
