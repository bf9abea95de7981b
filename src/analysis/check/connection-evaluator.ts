import { AUDITED, INSPECTED } from '../../packet/reasons.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import type { PeerAddress } from '../../policy/compiler/service-map.ts';
import { toPortKey } from '../../policy/compiler/tables.ts';
import type { BackendQuery } from '../../policy/evaluator/decision.ts';
import { type EvaluatorOptions, PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import { type L7Rules, NO_L7_RULES } from '../../policy/evaluator/l7-rules.ts';
import { isLocalNode, isSelf } from '../../policy/evaluator/lookup.ts';
import { NO_NAMES } from '../../policy/evaluator/trace.ts';
import type { SelectorTarget } from '../../policy/inventory/labels.ts';
import { Assumptions } from '../solver/assumptions.ts';
import { isHypothetical } from '../solver/hypothetical-endpoints.ts';
import { canLearnFqdn } from './dns-rules.ts';
import { evaluateL7Request, type Request } from './request.ts';

export interface Connection {
  readonly src: Pick<PeerAddress, 'ipcacheIndex'> & Partial<PeerAddress>;
  readonly dst: Connection['src'] & { readonly protocol: number; readonly port: number };
  /** True if `dst` is a backend that a Service or hostPort translated to. */
  readonly isViaService: boolean;
}

interface ConnectionContext {
  /** The DNS names of the destination. Each applies only if a DNS rule lets the source resolve it. */
  readonly domains: readonly string[];
  /** Names from a running daemon's FQDN cache, which apply unconditionally. */
  readonly cachedNames?: readonly string[];
  readonly request?: Request;
  /** The Host header and TLS server name, if `request` has none. */
  readonly defaultHost?: string;
}

export interface EvaluatedConnection {
  readonly verdict: number;
  readonly query: BackendQuery;
  /** The L7 rules that the request was evaluated against. */
  readonly l7Rules: readonly L7Rules[];
}

/** Shared between evaluators, because the library creates one for each query. */
const assumptionsCache = new WeakMap<CompiledPolicy, Assumptions>();

/** Evaluates a connection that has no frames (a query, or a logged flow) with the datapath's tables and evaluator. */
export class ConnectionEvaluator {
  readonly policy: PolicyEvaluator;
  readonly assumptions: Assumptions;
  private readonly compiled: CompiledPolicy;
  private readonly auditBit: number;

  constructor(compiled: CompiledPolicy, options: EvaluatorOptions) {
    this.compiled = compiled;
    this.policy = new PolicyEvaluator(compiled.tables, options);
    this.assumptions = assumptionsCache.getOrInsertComputed(compiled, () => new Assumptions(compiled.cluster));
    this.auditBit = options.auditMode ? AUDITED : 0;
  }

  /** Applies DNS rules to the destination's names, then L3/L4 rules, then L7 rules to `request`. */
  evaluateConnection(
    { src: { ipcacheIndex: src }, dst, isViaService }: Connection,
    { domains, cachedNames = NO_NAMES, request, defaultHost }: ConnectionContext,
  ): EvaluatedConnection {
    const { compiled, policy } = this;
    const { ipcacheIndex, protocol, port } = dst;
    const names = [...cachedNames, ...domains.filter((domain) => canLearnFqdn(compiled, src, domain))];
    const query = { src, backend: dst, protocol, names, isViaService };
    const verdict = isViaService
      ? policy.getBackendVerdict(query)
      : policy.getVerdict(src, ipcacheIndex, protocol, port, names);
    if (!(verdict & INSPECTED && request)) return { verdict: verdict & ~INSPECTED, query, l7Rules: NO_L7_RULES };
    const { l7Rules } = isViaService
      ? policy.getBackendDecision(query)
      : policy.getDecision(src, ipcacheIndex, protocol, port, names);
    const denial = evaluateL7Request(l7Rules, request, defaultHost);
    return { verdict: denial === 0 ? verdict & ~INSPECTED : denial | this.auditBit, query, l7Rules };
  }

  /** Returns one note for each assumption that can reverse the verdict. */
  listAssumptions(connection: Connection): string[] {
    return isSelf(this.compiled.tables, connection.src.ipcacheIndex, connection.dst.ipcacheIndex)
      ? []
      : this.assumptions.listConnectionNotes(...this.toSolverQuery(connection));
  }

  /** True if the destination is a hypothetical endpoint, whose port names are unknown. */
  hasUnknownPortNames({ dst }: Connection): boolean {
    const { endpoint } = this.compiled.selectorCache.targets[dst.ipcacheIndex]!;
    return isHypothetical(endpoint) && endpoint.ports.length === 0;
  }

  /** Returns the port name that would reverse the verdict, if the destination's port names are unknown. */
  findDecidingPortName(connection: Connection): string | undefined {
    if (!this.hasUnknownPortNames(connection)) return undefined;
    return this.assumptions.findDecidingPortName(...this.toSolverQuery(connection));
  }

  private toSolverQuery({ src, dst }: Connection): [src: SelectorTarget, dst: SelectorTarget, key: number] {
    const { selectorCache, tables } = this.compiled;
    const toTarget = ({ ipcacheIndex, address }: Connection['src'], peer: Connection['src']): SelectorTarget => {
      const target = selectorCache.targets[ipcacheIndex]!;
      return {
        ...target,
        prefix: address ?? target.prefix,
        isLocal: isLocalNode(tables, peer.ipcacheIndex, ipcacheIndex),
      };
    };
    return [toTarget(src, dst), toTarget(dst, src), toPortKey(dst.protocol, dst.port)];
  }
}
