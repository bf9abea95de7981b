import { toIpv4Address } from '../../net/address.ts';
import {
  DHCP_ACK,
  DHCP_DECLINE,
  DHCP_NAK,
  DHCP_RELEASE,
  DHCP_REQUEST,
  type DhcpMessage,
  parseDhcp,
  sanitizeDhcpRequest,
} from '../../packet/dhcp.ts';
import { getSourceMac, hasVlanTag } from '../../packet/ethernet.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../../packet/frame.ts';
import { BAD_OFFLOAD, DHCP, INVALID_DHCP, RATE_LIMITED, SPOOFED_MAC, SPOOFED_SOURCE } from '../../packet/reasons.ts';
import { isPayloadFinal } from '../../packet/virtio.ts';
import { BaseDhcpSnooper } from './dhcp-base.ts';
import { computeLeaseExpiry, type Lease } from './leases.ts';
import { UNKNOWN_PORT } from './mac-table.ts';

/** Exempts DHCP exchanges with servers on uplink ports from policy, and records the leases of endpoint ports. */
export class DhcpSnooper extends BaseDhcpSnooper {
  /** Returns the verdict if `frame` is part of a DHCP exchange, or 0 if policy must evaluate it. */
  intercept(frame: Frame): number {
    const message = parseDhcp(frame);
    if (!message) return 0;
    if (!isPayloadFinal(frame)) return BAD_OFFLOAD;
    if (message.isReply) return this.admitReply(frame, message);
    return this.bridge.ports.isEndpointPort(frame.port)
      ? this.admitEndpointRequest(frame, message)
      : this.admitUplinkRequest(frame, message);
  }

  private admitEndpointRequest(frame: Frame, request: DhcpMessage): number {
    const { ports, fdb } = this.bridge;
    const { port } = frame;
    const { type, clientAddress, address } = request;
    if (fdb.findEndpointPort(request.clientMac) !== port) return SPOOFED_MAC;
    const lease = this.findLease(port);
    // A unicast request is exempt from policy only if its destination is the server that granted the lease.
    if (hasVlanTag(frame) || (frame.dst3 !== -1 && frame.dst3 !== lease?.server)) return 0;
    if (!request.isDirectRequest) return INVALID_DHCP;
    // A server would reply to these addresses or revoke their leases, so the endpoint must own them.
    const isOwnedByPort = (ipv4: number): boolean => ports.canUseAddress(port, ports.lookup(toIpv4Address(ipv4)));
    const isRebinding =
      type === DHCP_REQUEST && frame.dst3 === -1 && !ports.isKnownEndpoint(toIpv4Address(clientAddress));
    if (
      (clientAddress !== 0 && !isOwnedByPort(clientAddress) && !isRebinding) ||
      (type === DHCP_DECLINE && !isOwnedByPort(address))
    )
      return SPOOFED_SOURCE;
    const verdict = this.forwardRequest(frame, request, isOwnedByPort(frame.src3) ? frame.src3 : 0);
    if (verdict === DHCP && (type === DHCP_RELEASE || type === DHCP_DECLINE)) this.removeLease(port);
    return verdict;
  }

  /** On an uplink port, only a broadcast sent directly by the client is exempt from policy. */
  private admitUplinkRequest(frame: Frame, request: DhcpMessage): number {
    const isFromClient = request.isDirectRequest && request.clientMac === getSourceMac(frame);
    return isFromClient && frame.dst3 === -1 ? this.forwardRequest(frame, request, frame.src3) : 0;
  }

  private forwardRequest(frame: Frame, request: DhcpMessage, source: number): number {
    if (!this.tryForwardRequest(frame, request.clientMac, request.transactionId)) return RATE_LIMITED;
    const isAllowed = this.isAllowedByPolicy(frame);
    if (!isAllowed || this.bridge.ports.isEndpointPort(frame.port))
      sanitizeDhcpRequest(frame, request, source, isAllowed);
    return DHCP;
  }

  private admitReply(frame: Frame, reply: DhcpMessage): number {
    const { ports, fdb } = this.bridge;
    const port = fdb.findPort(reply.clientMac);
    if (port === UNKNOWN_PORT) return 0;
    if ((hasVlanTag(frame) && ports.isEndpointPort(port)) || this.isFromOffLink(frame, port)) return 0;
    const verdict = this.forwardReply(frame, port, reply.clientMac, reply.transactionId);
    if (verdict !== DHCP || !ports.isEndpointPort(port)) return verdict;
    if (reply.type === DHCP_NAK) this.removeLease(port);
    if (reply.type !== DHCP_ACK || reply.address === 0) return DHCP;
    this.transactionsByMac.delete(port, reply.clientMac);
    this.bridge.leases.grant(port, {
      address: toIpv4Address(reply.address),
      source: 'dhcp',
      expires: computeLeaseExpiry(frame.seconds, reply.leaseSeconds || Number.POSITIVE_INFINITY),
      server: reply.server || frame.src3,
      sender: frame.src3,
    });
    return this.bridge.leases.queueReplyIfPending(port, frame);
  }

  /** True if the reply was routed from another link, in which case its server identifier cannot be trusted. */
  private isFromOffLink(frame: Frame, port: number): boolean {
    const { neighbors, ports } = this.bridge;
    const lease = this.findLease(port);
    if (frame.src3 === lease?.server || frame.src3 === lease?.sender || neighbors.find(getSourceAddress(frame)))
      return false;
    const isRoutable =
      ports.isKnownEndpoint(getDestinationAddress(frame)) || neighbors.find(getDestinationAddress(frame));
    const hasOtherAddress = [...neighbors.findByMac(getSourceMac(frame))].some(({ address }) => address.family === 4);
    return !!isRoutable && hasOtherAddress;
  }

  private findLease(port: number): Lease | undefined {
    return this.bridge.leases.listByPort(port).find(isDhcpLease);
  }

  private removeLease(port: number): void {
    this.bridge.leases.removeMatching(port, isDhcpLease);
  }
}

const isDhcpLease = ({ source }: Lease): boolean => source === 'dhcp';
