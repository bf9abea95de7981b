import { type Address, isSameAddress } from '../../net/address.ts';
import {
  DHCPV6_DECLINE,
  DHCPV6_RELEASE,
  DHCPV6_REPLY,
  type Dhcpv6Message,
  parseDhcpv6,
  sanitizeDhcpv6Request,
} from '../../packet/dhcpv6.ts';
import { hasVlanTag } from '../../packet/ethernet.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../../packet/frame.ts';
import { isLinkLocal } from '../../packet/ip.ts';
import { BAD_OFFLOAD, DHCP, RATE_LIMITED, SPOOFED_SOURCE } from '../../packet/reasons.ts';
import { isPayloadFinal } from '../../packet/virtio.ts';
import { BaseDhcpSnooper } from './dhcp-base.ts';
import { computeLeaseExpiry } from './leases.ts';
import { NO_OWNER } from './port-bindings.ts';

/** Exempts DHCPv6 exchanges between endpoints and servers on uplink ports from policy, and records the leases. */
export class Dhcpv6Snooper extends BaseDhcpSnooper {
  /** Returns the verdict if `frame` is part of a DHCPv6 exchange, or 0 if policy must evaluate it. */
  intercept(frame: Frame): number {
    const message = parseDhcpv6(frame);
    if (!message || hasVlanTag(frame) || message.isReply === this.bridge.ports.isEndpointPort(frame.port)) return 0;
    if (!isPayloadFinal(frame)) return BAD_OFFLOAD;
    return message.isReply ? this.admitReply(frame, message) : this.admitRequest(frame, message);
  }

  private admitRequest(frame: Frame, request: Dhcpv6Message): number {
    const { port } = frame;
    const isRelease = request.type === DHCPV6_RELEASE || request.type === DHCPV6_DECLINE;
    // The server would revoke the lease of the address's owner.
    if (isRelease && request.addresses.some(({ address }) => this.hasOwnerConflict(port, address)))
      return SPOOFED_SOURCE;
    if (!this.tryForwardRequest(frame, this.bridge.ports.macs[port]!, request.transactionId)) return RATE_LIMITED;
    if (isRelease) for (const { address } of request.addresses) this.removeLease(port, address);
    if (!this.isAllowedByPolicy(frame)) sanitizeDhcpv6Request(frame, request);
    return DHCP;
  }

  private admitReply(frame: Frame, reply: Dhcpv6Message): number {
    const { ports, linkLocals, neighbors, leases } = this.bridge;
    const port = linkLocals.findOwnerPort(getDestinationAddress(frame));
    if (port === NO_OWNER || !(isLinkLocal(frame.src0) || neighbors.find(getSourceAddress(frame)))) return 0;
    const verdict = this.forwardReply(frame, port, ports.macs[port]!, reply.transactionId);
    if (verdict !== DHCP || reply.type !== DHCPV6_REPLY) return verdict;
    for (const { address, validSeconds } of reply.addresses) {
      if (validSeconds === 0) this.removeLease(port, address);
      else if (!this.hasOwnerConflict(port, address) && !isLinkLocal(address.words[0]))
        leases.grant(port, { address, source: 'dhcpv6', expires: computeLeaseExpiry(frame.seconds, validSeconds) });
    }
    return leases.queueReplyIfPending(port, frame);
  }

  private hasOwnerConflict(port: number, address: Address): boolean {
    const { ports, leases, neighbors } = this.bridge;
    if (leases.findOwnerPort(address) !== NO_OWNER) return leases.findOwnerPort(address) !== port;
    return ports.isKnownEndpoint(address)
      ? !ports.canUseAddress(port, ports.lookup(address))
      : !!neighbors.find(address);
  }

  private removeLease(port: number, address: Address): void {
    this.bridge.leases.removeMatching(
      port,
      (lease) => lease.source === 'dhcpv6' && isSameAddress(lease.address, address),
    );
  }
}
