import { RST, TCP, UDP } from '../net/protocols.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { attachFqdns, type Frame, getDestinationAddress, getSourceAddress } from '../packet/frame.ts';
import { isAddressedToSource } from '../packet/invoking-packet.ts';
import { isLinkLocal } from '../packet/ip.ts';
import * as Reason from '../packet/reasons.ts';
import { isPayloadFinal } from '../packet/virtio.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import type { BridgeState } from './bridge/state.ts';
import { isKnownServerPort, isMidConnection } from './conntrack/direction-inference.ts';
import type { Filter, FilterMode } from './filter.ts';
import { TcpReassembler } from './l7/tcp-reassembler.ts';

/** The mode of live ports: a packet with no state is evaluated in its own direction, and tracked only if allowed. */
export class EnforcingMode implements FilterMode {
  readonly tracksDenied = false;
  readonly evictsActiveStreams = false;
  readonly Reassembler = TcpReassembler;
  readonly isPayloadFinal = isPayloadFinal;
  private readonly bridge: BridgeState;

  constructor(bridge: BridgeState) {
    this.bridge = bridge;
  }

  getOwnerPort(descriptor: number): number {
    return Descriptor.PORT[descriptor]!;
  }

  isFastPathEligible(policy: PolicyEvaluator, descriptor: number, src: number, dst: number, verdict: number): boolean {
    const srcPort = Descriptor.PORTS[descriptor]! >>> 16;
    const mayBeInspectedReply =
      (Descriptor.PROTOCOL_FAMILY[descriptor]! & 255) === UDP &&
      isKnownServerPort(UDP, srcPort, policy.tables.serverPorts) &&
      policy.getVerdict(dst, src, UDP, srcPort) !== Reason.ALLOWED;
    const hasLinkLocal =
      Descriptor.PROTOCOL_FAMILY[descriptor]! & Descriptor.IS_IPV6 &&
      (isLinkLocal(Descriptor.SRC_0[descriptor]!) || isLinkLocal(Descriptor.DST_0[descriptor]!));
    return !hasLinkLocal && !mayBeInspectedReply && Reason.isForwarded(verdict);
  }

  evaluateFrame(filter: Filter, frame: Frame): number {
    if (frame.verdict !== 0) return frame.verdict;
    if (frame.fragment === 0) return evaluatePacket(filter, frame);
    return filter.evaluateFragment(frame, () => evaluatePacket(filter, frame));
  }

  evaluateUnmatched(filter: Filter, frame: Frame): number {
    const statelessVerdict = filter.evaluateIcmpNonRequest(frame);
    if (statelessVerdict !== undefined) return statelessVerdict;
    const result = filter.evaluateConnection(frame, false, 0);
    const { verdict } = result;
    attachFqdns(frame, result.names);
    if (!Reason.isForwarded(verdict) || frame.tcpFlags & RST) return verdict & ~Reason.INSPECTED;
    if (!(verdict & Reason.INSPECTED) && mayBeInspectedReply(filter, frame)) return verdict;
    return filter.createConnection(frame, false, verdict, result) ?? Reason.FLOW_TABLE_FULL;
  }

  needsRevalidation(): boolean {
    return false;
  }

  resolveLinkLocalPeers(frame: Frame): (readonly number[])[] {
    const { linkLocals } = this.bridge;
    return [getSourceAddress(frame), getDestinationAddress(frame)].map((address) => linkLocals.resolveAddress(address));
  }

  /** An endpoint is not a router, so it may report errors only for packets addressed to it. */
  mayReportError(error: Frame, invoking: Frame): boolean {
    return !this.bridge.ports.isEndpointPort(error.port) || isAddressedToSource(invoking, error);
  }
}

/** The bridge evaluates a flooded frame for each recipient. */
function evaluatePacket(filter: Filter, frame: Frame): number {
  if (frame.hasFlag(Descriptor.IS_FLOODED)) return Reason.ALLOWED;
  return filter.evaluateMatch(frame, filter.connections.find(frame.descriptor));
}

/**
 * True if an untracked packet may be a reply on an inspected connection whose entry was lost to a restart or timeout.
 * Tracking it as a new connection would let the client's requests pass as uninspected replies.
 */
function mayBeInspectedReply(filter: Filter, frame: Frame): boolean {
  const { conditions, serverPorts } = filter.policy.tables;
  const { protocol } = frame;
  if (conditions.size === 0) return false;
  const isFromServerPort =
    (protocol === TCP || protocol === UDP) && isKnownServerPort(protocol, frame.srcPort, serverPorts);
  if (protocol === UDP ? !isFromServerPort : !isMidConnection(frame)) return false;
  const { verdict } = filter.evaluateConnection(frame, true, 0);
  const isFqdnMissing =
    protocol === TCP && isFromServerPort && (verdict & Reason.REASON_MASK) === Reason.FQDN_NOT_CACHED;
  return isFqdnMissing || (verdict & Reason.INSPECTED) !== 0;
}
