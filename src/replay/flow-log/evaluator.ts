import { LRUCache } from 'lru-cache';
import { type Connection, ConnectionEvaluator } from '../../analysis/check/connection-evaluator.ts';
import type { ConnectionRecord } from '../../datapath/conntrack/record.ts';
import type { Address } from '../../net/address.ts';
import { containsPrefix, type Prefix, parseAddress } from '../../net/prefix.ts';
import { hasPorts, ICMP, ICMPV6, isIcmp } from '../../net/protocols.ts';
import { getIcmpRequestType } from '../../packet/icmp.ts';
import * as Reason from '../../packet/reasons.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { type CompiledPolicy, compilePolicy } from '../../policy/compiler/compile.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import type { L7Rules } from '../../policy/evaluator/l7-rules.ts';
import { getEndpointIndex } from '../../policy/evaluator/lookup.ts';
import type { FlowLog } from './flow-log.ts';
import { BY_ADDRESS } from './identities.ts';
import { addLoggedEndpoints } from './logged-endpoints.ts';
import type { LoggedFlow } from './logged-flow.ts';

const MAX_CACHE_ENTRIES = 1 << 16;
/** Destination unreachable, too big, time exceeded and parameter problem. */
const ICMP_ERRORS: Readonly<Record<number, readonly number[]>> = { [ICMP]: [3, 11, 12], [ICMPV6]: [1, 2, 3, 4] };
const NDP_TYPES = [133, 134, 135, 136];

interface FlowPeer {
  readonly address: Address;
  readonly ipcacheIndex: number;
}

export interface EvaluatedFlow {
  readonly verdict: number;
  /** Undefined if the flow has no connection to evaluate. */
  readonly record?: ConnectionRecord;
}

/** Evaluates the flows of a log, with the same tables and evaluator that are used for frames. */
export class FlowLogEvaluator {
  readonly compiled: CompiledPolicy;
  private readonly evaluator: ConnectionEvaluator;
  private readonly peersByIdentity: readonly (FlowPeer | undefined)[];
  private readonly hasNamedPorts: boolean;
  private readonly peersByAddress = new LRUCache<string, FlowPeer>({ max: MAX_CACHE_ENTRIES });
  private readonly portNameDependencies = new LRUCache<string, boolean>({ max: MAX_CACHE_ENTRIES });

  /** `transform` may modify the cluster before it is compiled. */
  constructor(
    log: FlowLog,
    baseCluster: Cluster,
    auditMode = false,
    transform = (cluster: Cluster): Cluster => cluster,
  ) {
    const { cluster, endpoints } = addLoggedEndpoints(baseCluster, log.identities);
    this.compiled = compilePolicy(transform(cluster));
    this.evaluator = new ConnectionEvaluator(this.compiled, { auditMode, services: this.compiled.services });
    this.peersByIdentity = endpoints.map((endpoint) => endpoint && this.lookUpPeer(endpoint.addresses[0]!));
    this.hasNamedPorts = this.compiled.orderedRules.some(({ rule }) => rule.ports?.some((port) => 'name' in port));
  }

  evaluate(flow: LoggedFlow): EvaluatedFlow {
    const { src, dst, srcAddress, dstAddress, protocol, srcPort, dstPort, role, recorded, request } = flow;
    if (role === 'translation') return { verdict: Reason.SERVICE_TRANSLATION };
    const isReply = role === 'reply';
    const [srcPeer, dstPeer] = [this.resolvePeer(src, srcAddress), this.resolvePeer(dst, dstAddress)];
    const [client, server] = isReply ? [dstPeer, srcPeer] : [srcPeer, dstPeer];
    const port = !isReply ? dstPort : isIcmp(protocol) ? getIcmpRequestType(protocol, dstPort) : srcPort;
    if (!client || !server || protocol < 0 || (hasPorts(protocol) && port === 0))
      return { verdict: Reason.FLOW_INCOMPLETE };
    if (protocol === ICMPV6 && NDP_TYPES.includes(port)) return { verdict: Reason.ADDRESS_RESOLUTION };
    // The log omits an ICMP error's invoking packet, so an error that the cluster forwarded is treated as related.
    if (recorded === 'forwarded' && ICMP_ERRORS[protocol]?.includes(port)) return { verdict: Reason.RELATED };
    const connection = {
      src: { ipcacheIndex: client.ipcacheIndex },
      dst: { ipcacheIndex: server.ipcacheIndex, protocol, port },
      isViaService: false,
    };
    if (this.dependsOnPortName(connection)) return { verdict: Reason.FLOW_INCOMPLETE };
    const { verdict, query, l7Rules } = this.evaluator.evaluateConnection(connection, {
      domains: flow.names,
      request: request ?? undefined,
    });
    if (Reason.isL7Denial(verdict) && !request?.headers && l7Rules.some(hasHeaderMatch))
      return { verdict: Reason.FLOW_INCOMPLETE };
    const record = {
      client: client.address,
      server: server.address,
      protocol,
      clientPort: isReply ? dstPort : srcPort,
      serverPort: port,
      names: query.names,
      verdict,
      hasSeenReply: true,
      connections: 1,
      frames: 1,
      request: request ?? undefined,
    };
    return { verdict: verdict | (isReply ? Reason.REPLY : 0), record };
  }

  /** True if the verdict depends on the server's name for the port, which flows rarely include. */
  private dependsOnPortName(connection: Connection): boolean {
    if (!this.hasNamedPorts || !this.evaluator.hasUnknownPortNames(connection)) return false;
    const { src, dst } = connection;
    const cacheKey = `${src.ipcacheIndex} ${dst.ipcacheIndex} ${dst.protocol} ${dst.port}`;
    if (!this.portNameDependencies.has(cacheKey))
      this.portNameDependencies.set(cacheKey, !!this.evaluator.findDecidingPortName(connection));
    return this.portNameDependencies.get(cacheKey)!;
  }

  private resolvePeer(identity: number, addressText: string): FlowPeer | undefined {
    if (identity >= 0) return this.peersByIdentity[identity];
    const key = identity + addressText;
    const address = this.peersByAddress.has(key) ? undefined : parseAddress(addressText);
    if (address) {
      const peer = this.lookUpPeer(address);
      // An address that the flow labels as world is evaluated as world, even if a pod owns it at another time.
      const isReassigned =
        identity !== BY_ADDRESS &&
        getEndpointIndex(this.compiled.tables, peer.ipcacheIndex) >= 0 &&
        this.compiled.selectorCache.targets[peer.ipcacheIndex]!.endpoint!.kind === 'pod';
      this.peersByAddress.set(
        key,
        isReassigned ? { ...peer, ipcacheIndex: this.findEnclosingCidr(peer.ipcacheIndex) } : peer,
      );
    }
    return this.peersByAddress.get(key);
  }

  private findEnclosingCidr(ipcacheIndex: number): number {
    const { targets } = this.compiled.selectorCache;
    return targets.findLastIndex(
      ({ prefix, endpoint }, index) =>
        index < ipcacheIndex && !endpoint && containsPrefix(prefix, targets[ipcacheIndex]!.prefix),
    );
  }

  private lookUpPeer(prefix: Prefix): FlowPeer {
    const address = { family: prefix.family, words: prefix.words };
    return { address, ipcacheIndex: lookUpAddress(this.compiled.tables, address) };
  }
}

function hasHeaderMatch({ rules = [] }: L7Rules): boolean {
  return rules.some((rule) => rule.kind === 'http' && rule.requests.some(({ headers }) => headers.length > 0));
}
