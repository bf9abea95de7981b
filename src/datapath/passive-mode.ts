import { ICMPV6, IGMP, TCP, UDP } from '../net/protocols.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { attachFqdns, type Frame, getDestinationAddress, getSourceAddress } from '../packet/frame.ts';
import { parseIgmpMld } from '../packet/igmp-mld.ts';
import * as Reason from '../packet/reasons.ts';
import { parseSourceRoute } from '../packet/source-route.ts';
import { decodeTunnel, mayBeEncrypted, mayBeTunnel, mayCarryTunnel, NOT_A_TUNNEL } from '../packet/tunnel.ts';
import { lookUpAddress } from '../policy/compiler/ipcache.ts';
import type { PolicyTables } from '../policy/compiler/tables.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { getEndpointIndex, getNodeIndex } from '../policy/evaluator/lookup.ts';
import { isLikelyReply, isMidConnection, mayBeReply } from './conntrack/direction-inference.ts';
import { getDstIpcacheIndex, getSrcIpcacheIndex } from './conntrack/ipcache.ts';
import { IS_REPLY } from './conntrack/layout.ts';
import type { Filter, FilterMode } from './filter.ts';
import { CaptureReassembler } from './l7/capture-reassembler.ts';

const MAX_TUNNEL_DEPTH = 4;

/**
 * The mode of unfiltered traffic: a capture, or `monitor`. Denied connections continue and stay tracked, the direction
 * of a mid-stream connection is inferred, and tunnels are decapsulated.
 */
export class PassiveMode implements FilterMode {
  readonly tracksDenied = true;
  /** A capture can lack the end of a connection, whose inspection would otherwise never be freed. */
  readonly evictsActiveStreams = true;
  readonly Reassembler = CaptureReassembler;
  /** Packets not tracked because the table was full, and tunnel packets of unknown hosts not decapsulated. */
  readonly skippedCounts = { untracked: 0, encapsulated: 0 };
  private readonly decapsulatesAll: boolean;

  /** Without `decapsulatesAll`, only tunnels between known nodes are decapsulated. */
  constructor(decapsulatesAll = false) {
    this.decapsulatesAll = decapsulatesAll;
  }

  getOwnerPort(): number {
    return 0;
  }

  isPayloadFinal(): boolean {
    return true;
  }

  /** A first datagram may be encapsulated, or a reply to a request that predates the capture. */
  isFastPathEligible(
    policy: PolicyEvaluator,
    descriptor: number,
    _src: number,
    _dst: number,
    verdict: number,
  ): boolean {
    const protocol = Descriptor.PROTOCOL_FAMILY[descriptor]! & 255;
    if (protocol !== UDP) return true;
    const srcPort = Descriptor.PORTS[descriptor]! >>> 16;
    const dstPort = Descriptor.PORTS[descriptor]! & 0xffff;
    return (
      !mayCarryTunnel(UDP, srcPort, dstPort) &&
      !mayBeEncrypted(UDP, dstPort) &&
      !mayBeReply({ protocol, srcPort, dstPort }, Reason.isForwarded(verdict), policy.tables.serverPorts)
    );
  }

  evaluateFrame(filter: Filter, frame: Frame): number {
    if (frame.verdict === 0) return this.evaluateDatagram(filter, frame, 0);
    return hasUnrelatedSourceRoute(frame, filter.policy.tables) ? Reason.NO_ENDPOINT : frame.verdict;
  }

  evaluateUnmatched(filter: Filter, frame: Frame, isInferred = isMidConnection(frame)): number {
    const { protocol } = frame;
    if ((protocol === IGMP || protocol === ICMPV6) && parseIgmpMld(frame)) return Reason.LINK_CONTROL;
    const statelessVerdict = filter.evaluateIcmpNonRequest(frame);
    if (statelessVerdict !== undefined) return statelessVerdict;
    const isReply = isInferred && isLikelyReply(frame, filter.policy.tables.serverPorts);
    const result = filter.evaluateConnection(frame, isReply, 0);
    attachFqdns(frame, result.names);
    const verdict = result.verdict | (isInferred ? Reason.INFERRED : 0);
    return (
      filter.createConnection(frame, isReply, verdict, result) ??
      this.evaluateUntracked(filter, frame, verdict, isReply)
    );
  }

  /** True if the next packet may need decapsulating, or may reverse the connection's direction. */
  needsRevalidation(filter: Filter, frame: Frame, match: number): boolean {
    return isDirectionAmbiguous(filter, frame, match) || mayCarryTunnel(frame.protocol, frame.srcPort, frame.dstPort);
  }

  /** `depth` is the number of enclosing tunnels. */
  private evaluateDatagram(filter: Filter, frame: Frame, depth: number): number {
    if (frame.fragment === 0) return this.evaluatePacket(filter, frame, depth);
    return filter.evaluateFragment(frame, () => this.evaluatePacket(filter, frame, depth));
  }

  private evaluatePacket(filter: Filter, frame: Frame, depth: number): number {
    const inner = depth < MAX_TUNNEL_DEPTH ? this.decapsulate(filter.policy, frame) : NOT_A_TUNNEL;
    if (inner !== NOT_A_TUNNEL) return inner || this.evaluateDatagram(filter, frame, depth + 1);
    const match = filter.connections.find(frame.descriptor);
    const connection = match & ~IS_REPLY;
    // The connection's first captured packet was a reply if this one is an allowed request.
    const isReversed =
      match !== connection &&
      isDirectionAmbiguous(filter, frame, match) &&
      Reason.isForwarded(filter.evaluateConnection(frame, false, connection).verdict);
    if (!isReversed) return filter.evaluateMatch(frame, match);
    filter.connections.remove(connection);
    return this.evaluateUnmatched(filter, frame, false);
  }

  /** Decodes the inner packet in place. */
  private decapsulate(policy: PolicyEvaluator, frame: Frame): number {
    const { protocol, srcPort, dstPort } = frame;
    const isEncrypted = mayBeEncrypted(protocol, dstPort) && mayBeEncrypted(protocol, srcPort);
    if (!isEncrypted && !mayBeTunnel(protocol, dstPort)) return NOT_A_TUNNEL;
    const { tables } = policy;
    const peers = [getSrcIpcacheIndex(tables, frame), getDstIpcacheIndex(tables, frame)] as const;
    const isBetweenNodes = peers.every((peer) => getNodeIndex(tables, peer) >= 0);
    if (isEncrypted && isBetweenNodes)
      return Reason.isForwarded(policy.getVerdict(...peers, protocol, dstPort)) ? Reason.ENCRYPTED : NOT_A_TUNNEL;
    if (!mayBeTunnel(protocol, dstPort)) return NOT_A_TUNNEL;
    if (this.decapsulatesAll || isBetweenNodes) return decodeTunnel(frame);
    const hasPod = peers.some((peer) => getEndpointIndex(tables, peer) >= 0 && getNodeIndex(tables, peer) < 0);
    if (!hasPod) this.skippedCounts.encapsulated++;
    return NOT_A_TUNNEL;
  }

  /** Evaluates a packet statelessly, because the connection table is full. */
  private evaluateUntracked(filter: Filter, frame: Frame, verdict: number, isReply: boolean): number {
    this.skippedCounts.untracked++;
    const isAllowedAsReply =
      !isReply &&
      !Reason.isForwarded(verdict) &&
      frame.protocol !== TCP &&
      Reason.isForwarded(filter.evaluateConnection(frame, true, 0).verdict);
    return verdict & Reason.INSPECTED || isAllowedAsReply
      ? Reason.FLOW_TABLE_FULL
      : verdict | (isReply ? Reason.REPLY : 0);
  }
}

/** True if the connection's first datagram may have been a reply. */
function isDirectionAmbiguous({ connections, policy }: Filter, frame: Frame, match: number): boolean {
  const { protocol, srcPort, dstPort } = frame;
  const connection = match & ~IS_REPLY;
  const isReply = match !== connection;
  const firstPacket = { protocol, srcPort: isReply ? dstPort : srcPort, dstPort: isReply ? srcPort : dstPort };
  return (
    !connections.hasSeenReply(connection) &&
    mayBeReply(firstPacket, Reason.isForwarded(connections.getVerdict(connection)), policy.tables.serverPorts)
  );
}

/** True if the frame has a source route that includes no known endpoint. */
function hasUnrelatedSourceRoute(frame: Frame, tables: PolicyTables): boolean {
  const hops = frame.verdict === Reason.SOURCE_ROUTE ? parseSourceRoute(frame) : undefined;
  return (
    !!hops &&
    [getSourceAddress(frame), getDestinationAddress(frame), ...hops].every(
      (address) => getEndpointIndex(tables, lookUpAddress(tables, address)) < 0,
    )
  );
}
