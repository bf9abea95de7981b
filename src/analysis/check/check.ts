import { getQualifiedName } from '../../manifests/schemas/kinds.ts';
import { formatProtocol } from '../../net/protocols.ts';
import { AUDITED, describeVerdict, isForwarded } from '../../packet/reasons.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { type CompiledPolicy, compilePolicy } from '../../policy/compiler/compile.ts';
import type { PeerAddress } from '../../policy/compiler/service-map.ts';
import type { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import type { Explanation } from '../../policy/evaluator/explain.ts';
import { explainWithNearestMiss } from '../../policy/evaluator/nearest-miss.ts';
import type { L7 } from '../../policy/rules/model.ts';
import { describeEndpointSpec } from '../solver/endpoint-spec.ts';
import { addHypotheticalEndpoints, isHypothetical } from '../solver/hypothetical-endpoints.ts';
import { type AddressPair, type DestinationTranslation, expandQuery } from './address-pairs.ts';
import { ConnectionEvaluator, type EvaluatedConnection } from './connection-evaluator.ts';
import { parseHypotheticalPeers, type ResolvedPeer, resolvePeer } from './peer-resolver.ts';
import { parsePortQuery } from './port-query.ts';
import type { Request } from './request.ts';

export interface CheckOptions {
  /** The namespace of unqualified names. Defaults to `default`. */
  readonly namespace?: string;
  readonly auditMode?: boolean;
  /** Runtime state, available only from a running daemon. */
  readonly live?: {
    readonly deniesUnknown: boolean;
    /** Returns the FQDNs that resolved to `server` and are valid for `client`. */
    getFqdns(evaluator: PolicyEvaluator, client: PeerAddress, server: PeerAddress): readonly string[];
  };
}

/** The result for one address pair of a query. */
export interface Path {
  readonly family: 'IPv4' | 'IPv6';
  readonly src: PathPeer;
  readonly dst: PathPeer;
  readonly proto: string;
  readonly port: number;
  readonly verdict: 'allow' | 'deny';
  readonly reason: string;
  /** L7 rules. Every request must match at least one rule of each list. */
  readonly conditions: readonly (readonly L7[])[];
  /** Absent if that peer is not an endpoint, and for traffic from an endpoint to itself. */
  readonly egress?: Explanation;
  readonly ingress?: Explanation;
}

export interface PathPeer {
  readonly name?: string;
  readonly address: string;
  readonly isInvented: boolean;
}

export interface CheckResult {
  /** `allow` only if every path is allowed. */
  readonly verdict: 'allow' | 'deny';
  readonly reason: string;
  readonly audited: boolean;
  readonly notes: readonly string[];
  /** One path for each distinct decision, denied paths first. */
  readonly paths: readonly Path[];
}

type EvaluatedPair = AddressPair & EvaluatedConnection;

export interface ConnectionQuery extends Request {
  /** If true, the port is not translated, even if a NodePort or hostPort has the same number. */
  readonly isLiteral?: boolean;
}

/** All address pairs of a query. */
interface EvaluatedQuery {
  readonly pairs: readonly EvaluatedPair[];
  readonly to: ResolvedPeer;
  readonly via?: DestinationTranslation;
}

const MAX_EXPLAINED_PATHS = 64;

/** Evaluates single-connection queries with the same tables and evaluator as the datapath. */
export class Checker {
  readonly compiled: CompiledPolicy;
  readonly evaluator: ConnectionEvaluator;
  private readonly namespace: string;
  private readonly live: CheckOptions['live'];
  private readonly peerCache = new Map<string, ResolvedPeer>();

  /** Creates a Checker for one query, recompiling if `src` or `dst` is a hypothetical endpoint. */
  static fromQuery(
    source: CompiledPolicy | Cluster,
    [src, dst, port]: readonly [string, string, string],
    options: CheckOptions = {},
  ): Checker {
    const cluster = 'tables' in source ? source.cluster : source;
    const { namespace = 'default' } = options;
    const specs = [
      ...parseHypotheticalPeers(cluster, [src], namespace),
      ...parseHypotheticalPeers(cluster, [dst], namespace, port),
    ];
    return new Checker(
      'tables' in source && specs.length === 0 ? source : compilePolicy(addHypotheticalEndpoints(cluster, specs)),
      options,
    );
  }

  constructor(compiled: CompiledPolicy, { namespace = 'default', auditMode = false, live }: CheckOptions = {}) {
    this.live = live;
    this.compiled = compiled;
    this.evaluator = new ConnectionEvaluator(compiled, { auditMode, deniesUnknown: live?.deniesUnknown });
    this.namespace = namespace;
  }

  /** Computes only the verdict, which is much faster than `check`. */
  isAllowed(src: string, dst: string, port: string, request: ConnectionQuery = {}): boolean {
    return isForwarded(this.combineVerdicts(this.evaluateQuery(src, dst, port, request)));
  }

  listAssumptions(src: string, dst: string, port: string): string[] {
    return this.evaluator.assumptions.hasAny
      ? this.listPairAssumptions(this.evaluateQuery(src, dst, port, {}).pairs)
      : [];
  }

  check(src: string, dst: string, port: string, request: ConnectionQuery = {}): CheckResult {
    const evaluated = this.evaluateQuery(src, dst, port, request);
    const { pairs, to, via } = evaluated;
    const verdict = this.combineVerdicts(evaluated);
    const denied = pairs.filter((pair) => !isForwarded(pair.verdict));
    const allowed = pairs.filter((pair) => isForwarded(pair.verdict));
    const paths = new Map<string, Path>();
    for (const pair of [...denied.slice(0, MAX_EXPLAINED_PATHS), ...allowed.slice(0, MAX_EXPLAINED_PATHS)]) {
      const path = this.describePath(pair);
      const key = JSON.stringify([path.family, path.port, path.egress, path.ingress]);
      paths.getOrInsert(key, path);
    }
    const notes = [
      ...this.compiled.cluster.omissions,
      ...(to.notes ?? []),
      ...(via ? listTranslationNotes(via, !to.service) : []),
      ...this.listPairAssumptions(pairs),
    ];
    if (to.domain && denied.some(({ query }) => query.names.length === 0)) {
      notes.push(
        `no DNS rule that reaches a server lets ${src} resolve ${to.domain}, so its addresses are never learned and no rule can allow it by name`,
      );
    }
    if (denied.length > 0 && allowed.length > 0) notes.push(describeDifference(allowed, denied));
    return {
      verdict: isForwarded(verdict) ? 'allow' : 'deny',
      reason: describeVerdict(verdict),
      audited: (verdict & AUDITED) !== 0,
      notes,
      paths: [...paths.values()],
    };
  }

  private listPairAssumptions(pairs: readonly EvaluatedPair[]): string[] {
    const pair = pairs.find(({ verdict }) => !isForwarded(verdict)) ?? pairs[0];
    return pair ? this.evaluator.listAssumptions(pair) : [];
  }

  private resolveCachedPeer(text: string, port = ''): ResolvedPeer {
    const key = /^[a-z]/i.test(port) ? `${text} ${port}` : text;
    return this.peerCache.getOrInsertComputed(key, () => resolvePeer(this.compiled, text, this.namespace, port));
  }

  private combineVerdicts({ pairs, via }: EvaluatedQuery): number {
    const verdicts = pairs.map(({ verdict }) => verdict);
    return via
      ? this.evaluator.policy.combineBackendVerdicts(verdicts)
      : (verdicts.find((verdict) => !isForwarded(verdict)) ??
          verdicts.find((verdict) => verdict & AUDITED) ??
          verdicts[0]!);
  }

  /** Throws if the manifests do not determine the verdict. */
  private evaluateQuery(srcText: string, dstText: string, portText: string, request: ConnectionQuery): EvaluatedQuery {
    const [from, to] = [this.resolveCachedPeer(srcText), this.resolveCachedPeer(dstText, portText)];
    const query = { from, to, srcText, dstText, port: parsePortQuery(portText), isLiteral: request.isLiteral };
    const { pairs: expanded, via } = expandQuery(this.compiled, query);
    const pairs = expanded.map((pair) => this.evaluatePair(pair, to, request));
    if (!request.isLiteral) this.assertDeterminate(pairs, from.isAmbiguous || to.isAmbiguous);
    return { pairs, to, via };
  }

  private assertDeterminate(pairs: readonly EvaluatedPair[], isAmbiguous = false): void {
    if (isAmbiguous && new Set(pairs.map(({ verdict }) => isForwarded(verdict))).size > 1)
      throw new Error(
        'indeterminate verdict: it depends on whether the API server runs on a node; add the EndpointSlice of Service default/kubernetes',
      );
    const [pair] = pairs;
    const name = pair && this.evaluator.findDecidingPortName(pair);
    if (name)
      throw new Error(
        `indeterminate verdict: it depends on whether the destination pod names port ${pair.dst.port} "${name}"; add its workload, or query the port ${name}`,
      );
  }

  private evaluatePair(pair: AddressPair, { domain }: ResolvedPeer, request: Request): EvaluatedPair {
    const context = domain
      ? { request, domains: [domain], defaultHost: domain }
      : { request, domains: [], cachedNames: this.live?.getFqdns(this.evaluator.policy, pair.src, pair.dst) };
    return { ...pair, ...this.evaluator.evaluateConnection(pair, context) };
  }

  private describePath({ src, dst, verdict, query }: EvaluatedPair): Path {
    const { egress, ingress, l7Rules } = this.evaluator.policy.getBackendDecision(query);
    const toPathPeer = ({ endpoint, address }: PeerAddress): PathPeer => ({
      name: isHypothetical(endpoint) ? describeEndpointSpec(endpoint.spec) : endpoint?.name,
      address: address.text,
      isInvented: endpoint?.hasSyntheticAddress ?? false,
    });
    return {
      family: `IPv${src.address.family}`,
      src: toPathPeer(src),
      dst: toPathPeer(dst),
      proto: formatProtocol(dst.protocol),
      port: dst.port,
      verdict: isForwarded(verdict) ? 'allow' : 'deny',
      reason: describeVerdict(verdict),
      conditions: l7Rules.flatMap(({ rules }) => (rules ? [rules] : [])),
      egress: egress && explainWithNearestMiss(this.compiled, egress),
      ingress: ingress && explainWithNearestMiss(this.compiled, ingress),
    };
  }
}

function listTranslationNotes({ service }: DestinationTranslation, isExternal: boolean): string[] {
  if (!service) return ['evaluated for the pod that has this hostPort, and its container port'];
  const { externalTrafficPolicy, loadBalancerSourceRanges } = service.manifest.body.spec;
  return [
    `evaluated for the backends of Service ${getQualifiedName(service.manifest)} and their target port`,
    isExternal &&
      externalTrafficPolicy !== 'Local' &&
      "its externalTrafficPolicy is Cluster, so a proxy may give a backend a node's address as the source",
    isExternal &&
      loadBalancerSourceRanges.length > 0 &&
      `its load balancer admits only ${loadBalancerSourceRanges.join(', ')}, regardless of policy`,
  ].filter((note) => typeof note === 'string');
}

function describeDifference(allowed: readonly EvaluatedPair[], denied: readonly EvaluatedPair[]): string {
  const formatters: ((pair: EvaluatedPair) => string)[] = [
    ({ src }) => `over IPv${src.address.family}`,
    ({ dst }) => `to ${dst.endpoint?.name ?? dst.address.text}`,
    ({ src }) => `from ${src.endpoint?.name ?? src.address.text}`,
  ];
  const listDistinct = (pairs: readonly EvaluatedPair[], formatter: (pair: EvaluatedPair) => string): string[] => [
    ...new Set(pairs.map(formatter)),
  ];
  const formatCombined = (pair: EvaluatedPair): string =>
    formatters
      .map((formatter) => formatter(pair))
      .reverse()
      .join(' ');
  const distinguishing =
    formatters.find(
      (formatter) => !listDistinct(allowed, formatter).some((text) => listDistinct(denied, formatter).includes(text)),
    ) ?? formatCombined;
  return `the verdicts differ: allowed ${listDistinct(allowed, distinguishing).join(', ')}; denied ${listDistinct(denied, distinguishing).join(', ')}`;
}
