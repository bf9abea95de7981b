import { getDstIpcacheIndex, getSrcIpcacheIndex } from '../datapath/conntrack/ipcache.ts';
import { type Address, formatAddress, toIpv4Address } from '../net/address.ts';
import { MAX_PORT } from '../net/port.ts';
import { ETHERTYPE_ARP, hasPorts, isIcmp } from '../net/protocols.ts';
import { ARP_LENGTH, parseArp } from '../packet/arp.ts';
import { IS_EVALUATED } from '../packet/descriptor.ts';
import { hasEthernetHeader, readMac } from '../packet/ethernet.ts';
import { formatEthertype, getLinkProtocol } from '../packet/ethertypes.ts';
import { getServerPort } from '../packet/flow-key.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../packet/frame.ts';
import type { L7Record } from '../packet/l7-metadata.ts';
import {
  AUDITED,
  isDatapathDrop,
  isDenial,
  isForwarded,
  MALFORMED_LINK,
  REASON_MASK,
  REPLY,
} from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import type { BackendDecision, Decision } from '../policy/evaluator/decision.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { type Explanation, explainDirection, type RuleReference } from '../policy/evaluator/explain.ts';
import { getEndpointIndex, getGlobalIdentity, isLocalNode } from '../policy/evaluator/lookup.ts';
import { type DirectionTrace, NO_NAMES } from '../policy/evaluator/trace.ts';
import type { Endpoint } from '../policy/inventory/endpoints.ts';
import type { Direction, Rule } from '../policy/rules/model.ts';

export class FlowPeer {
  readonly owner: AddressOwner;
  readonly ip: Address | undefined;
  readonly mac: number | undefined;
  readonly port: number;

  constructor(owner: AddressOwner, ip: Address | undefined, mac: number | undefined, port: number) {
    this.owner = owner;
    this.ip = ip;
    this.mac = mac;
    this.port = port;
  }

  get address(): string | undefined {
    return this.ip && formatAddress(this.ip);
  }
}

/** The endpoint and identity of an address. Flows with the same ipcache index share one instance. */
export interface AddressOwner {
  readonly endpoint?: Endpoint;
  /** 1-based; 0 for a world address. */
  readonly endpointId: number;
  /** Cilium's numeric security identity. Pod identities start at 256. */
  readonly identity: number;
  /** True for a node whose peer in the flow is one of its local pods (`reserved:host`). */
  readonly isHost?: boolean;
  readonly isApiServer?: boolean;
}

/** The policies that decided one direction. Flows that match the same rules share one instance. */
export interface Attribution {
  readonly direction: Direction;
  readonly isAllowed: boolean;
  readonly rules: readonly RuleReference[];
  /** The `log` values of `rules`. */
  readonly logs: readonly string[];
  /** Cilium's policy_match_type: whether the rule specifies peers, ports, both or neither. */
  readonly matchType: number;
  readonly hasL7Rules: boolean;
}

/** Connections with the same Decision share one instance, so a formatter can use it as a cache key. */
export interface Attributions {
  readonly egress?: Attribution;
  readonly ingress?: Attribution;
}

/** One flow log event. `src` and `dst` are in the packet's direction; `policies` are those of its connection. */
export interface Flow {
  readonly seconds: number;
  readonly nanoseconds: number;
  readonly verdict: number;
  readonly family: number;
  readonly protocol: number;
  readonly tcpFlags: number;
  readonly icmpCode: number;
  readonly src: FlowPeer;
  readonly dst: FlowPeer;
  readonly policies: Attributions;
  /** The FQDNs learned for the connection's destination. */
  readonly names: readonly string[];
  /** For a non-IP frame, a description of its protocol, such as "ARP request". */
  readonly nonIpSummary?: string;
  /** The name of the live port that received the frame. */
  readonly port?: string;
  /** The L7 request or response that this event describes. */
  readonly l7Record?: L7Record;
}

const NO_ATTRIBUTIONS: Attributions = {};
const MAX_CACHED_ATTRIBUTIONS = 1 << 14;
const HOST_IDENTITY = 1;
const WORLD_IDENTITY = 2;
const REMOTE_NODE_IDENTITY = 6;
const RESERVED_IDENTITIES = { unmanaged: 3, health: 4, init: 5, ingress: 8 };
const FIRST_POD_IDENTITY = 256;

export function getNumericIdentity({ tables, selectorCache }: CompiledPolicy, ipcacheIndex: number): number {
  const { endpoint } = selectorCache.targets[ipcacheIndex]!;
  if (endpoint?.kind !== 'pod') return endpoint ? REMOTE_NODE_IDENTITY : WORLD_IDENTITY;
  return endpoint.entity
    ? RESERVED_IDENTITIES[endpoint.entity]
    : FIRST_POD_IDENTITY + getGlobalIdentity(tables, ipcacheIndex);
}

/** Converts evaluated frames to flows, adding their endpoints and deciding policies. */
export class FlowBuilder {
  private readonly compiled: CompiledPolicy;
  private readonly evaluator: PolicyEvaluator;
  private readonly owners: (AddressOwner | undefined)[];
  private readonly attributions = new WeakMap<Decision, Attributions>();
  private readonly attributionByKey = new Map<string, Attribution>();

  constructor(compiled: CompiledPolicy, evaluator: PolicyEvaluator) {
    this.compiled = compiled;
    this.evaluator = evaluator;
    this.owners = new Array(compiled.selectorCache.entryCount * 2);
  }

  /**
   * Returns one flow, or one for each L7 record in `frame`. A live firewall passes the ipcache indexes `src` and `dst`,
   * because it identifies a sender by its port; by default they are looked up by address.
   */
  buildFlows(
    frame: Frame,
    src = frame.family === 0 ? 0 : getSrcIpcacheIndex(this.compiled.tables, frame),
    dst = getDstIpcacheIndex(this.compiled.tables, frame),
    port?: string,
  ): Flow[] {
    const { seconds, nanoseconds, verdict, family, protocol, tcpFlags, linkStart } = frame;
    const hasMacs = hasEthernetHeader(frame);
    const isIp = family !== 0;
    const isReply = (verdict & REPLY) !== 0;
    const { l7Metadata } = frame;
    const names = l7Metadata?.names ?? NO_NAMES;
    const ethertype = !isIp && hasMacs ? getLinkProtocol(frame) : undefined;
    const isArp =
      ethertype === ETHERTYPE_ARP &&
      (verdict & REASON_MASK) !== MALFORMED_LINK &&
      frame.network + ARP_LENGTH <= frame.end;
    const arp = isArp ? parseArp(frame) : undefined;
    const srcAddress = isIp ? getSourceAddress(frame) : arp && toIpv4Address(arp.sender);
    const dstAddress = isIp ? getDestinationAddress(frame) : arp && toIpv4Address(arp.target);
    const srcMac = hasMacs ? readMac(frame, linkStart + 6) : undefined;
    const dstMac = hasMacs ? readMac(frame, linkStart) : undefined;
    const records = l7Metadata?.records;
    const flow: Flow = {
      port,
      nonIpSummary: arp
        ? `ARP ${arp.isReply ? 'reply' : 'request'}`
        : ethertype === undefined
          ? undefined
          : formatEthertype(ethertype),
      names,
      seconds,
      nanoseconds,
      verdict: records?.length ? records[0]!.verdict | (verdict & REPLY) : verdict,
      l7Record: records?.[0],
      family,
      protocol,
      tcpFlags,
      icmpCode:
        isIp && isIcmp(protocol) && frame.fragment <= 1 && frame.transport + 2 <= frame.end
          ? frame.data.getUint8(frame.transport + 1)
          : 0,
      src: new FlowPeer(this.getOwner(src, dst), srcAddress, srcMac, frame.srcPort),
      dst: new FlowPeer(this.getOwner(isIp ? dst : 0, src), dstAddress, dstMac, frame.dstPort),
      policies:
        isIp && !isDatapathDrop(verdict)
          ? this.getAttributions(
              this.evaluator.getCachedDecision(
                isReply ? dst : src,
                isReply ? src : dst,
                protocol,
                getServerPort(frame, isReply),
                names,
              ),
            )
          : NO_ATTRIBUTIONS,
    };
    return records && records.length > 1
      ? records.map((l7Record): Flow => ({ ...flow, l7Record, verdict: l7Record.verdict | (verdict & REPLY) }))
      : [flow];
  }

  private getOwner(ipcacheIndex: number, peerIndex: number): AddressOwner {
    const { compiled } = this;
    const isHost = isLocalNode(compiled.tables, peerIndex, ipcacheIndex);
    const cacheIndex = ipcacheIndex * 2 + Number(isHost);
    this.owners[cacheIndex] ??= {
      endpoint: compiled.selectorCache.targets[ipcacheIndex]!.endpoint,
      endpointId: getEndpointIndex(compiled.tables, ipcacheIndex) + 1,
      identity: isHost ? HOST_IDENTITY : getNumericIdentity(compiled, ipcacheIndex),
      isHost,
      isApiServer: compiled.selectorCache.targets[ipcacheIndex]!.isApiServer,
    };
    return this.owners[cacheIndex];
  }

  /** For a Service, reports the policies of a denying backend, if there is one. */
  private getAttributions(decision: Decision): Attributions {
    const cached = this.attributions.get(decision);
    if (cached) return cached;
    const { paths } = decision;
    const path =
      paths.find(({ verdict }) => !isForwarded(verdict)) ?? paths.find(({ verdict }) => isDenial(verdict)) ?? paths[0];
    const attributions = {
      egress: path?.egress && this.getAttribution(path, 'egress', path.egress),
      ingress: path?.ingress && this.getAttribution(path, 'ingress', path.ingress),
    };
    this.attributions.set(decision, attributions);
    return attributions;
  }

  private getAttribution(path: BackendDecision, direction: Direction, trace: DirectionTrace): Attribution {
    const { compiled, attributionByKey } = this;
    const { enforced, withAudited } = trace;
    const hasL7Rules = path.l7Rules.some(({ rules, isIngress }) => rules && isIngress === (direction === 'ingress'));
    const key = `${direction} ${withAudited.matched} ${enforced.outcome} ${path.verdict & AUDITED} ${hasL7Rules}`;
    if (attributionByKey.size >= MAX_CACHED_ATTRIBUTIONS) attributionByKey.clear();
    return attributionByKey.getOrInsertComputed(key, () => {
      const { isAllowed, rules } = toAttribution(explainDirection(compiled, trace), path.verdict);
      const matchType = getMatchType(compiled.orderedRules[enforced.decidingRuleIndex]?.rule);
      return { direction, isAllowed, rules, logs: rules.flatMap(({ log }) => log ?? []), matchType, hasL7Rules };
    });
  }
}

function toAttribution(
  { verdict, decidedBy, isolatedBy, audit }: Explanation,
  pathVerdict: number,
): Pick<Attribution, 'isAllowed' | 'rules'> {
  if (audit && verdict === 'allow' && pathVerdict & AUDITED) return { isAllowed: false, rules: [audit] };
  return { isAllowed: verdict === 'allow', rules: decidedBy ? [decidedBy] : isolatedBy };
}

const MATCH_TYPES = { none: 0, l3: 1, l3AndL4: 2, l4: 3, all: 4, l3AndProtocol: 5, protocol: 6 };

function getMatchType(rule: Rule | undefined): number {
  if (!rule || rule.action === 'isolate') return rule ? MATCH_TYPES.none : MATCH_TYPES.all;
  const matchesAnyPeer = rule.peers.some(({ selector, block }) => selector.length === 0 && !block);
  if (!rule.ports) return matchesAnyPeer ? MATCH_TYPES.all : MATCH_TYPES.l3;
  const isWholeProtocol = rule.ports.every(
    (port) =>
      'first' in port &&
      port.first === 0 &&
      (port.last === MAX_PORT || !(hasPorts(port.protocol) || isIcmp(port.protocol))),
  );
  if (isWholeProtocol) return matchesAnyPeer ? MATCH_TYPES.protocol : MATCH_TYPES.l3AndProtocol;
  return matchesAnyPeer ? MATCH_TYPES.l4 : MATCH_TYPES.l3AndL4;
}

/** True for the first packet of an allowed connection, for a packet with L7 records, and for every dropped packet. */
export function shouldLogFrame(frame: Frame): boolean {
  return frame.hasFlag(IS_EVALUATED) || !isForwarded(frame.verdict) || !!frame.l7Metadata?.records.length;
}
