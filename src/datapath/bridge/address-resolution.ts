import { type Address, isUnspecified, toAddressKey, toIpv4Address } from '../../net/address.ts';
import { parseArp, sanitizeArp } from '../../packet/arp.ts';
import { countVlanTags, getSourceMac, getVlanId } from '../../packet/ethernet.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../../packet/frame.ts';
import { NEIGHBOR_ADVERTISEMENT, NEIGHBOR_SOLICITATION, REDIRECT_V6, ROUTER_ADVERTISEMENT } from '../../packet/icmp.ts';
import { isLinkLocal, isMulticast } from '../../packet/ip.ts';
import {
  buildAdvertisement,
  buildSolicitation,
  extractEui64Mac,
  type NdpMessage,
  parseNdp,
  sanitizeNdp,
} from '../../packet/ndp.ts';
import * as Reason from '../../packet/reasons.ts';
import { RateLimiter } from '../limits/rate-limit.ts';
import { ENDPOINT_PORTS, NO_PORT, selectOutputPort, UPLINK_PORTS } from './forwarding.ts';
import { NO_MAC, NO_OWNER } from './port-bindings.ts';
import { checkSource, isSourceAllowed } from './source-guard.ts';
import type { BridgeState } from './state.ts';

/** Two VLAN tags (QinQ). Additional tags could only be a covert channel. */
const MAX_VLAN_TAGS = 2;

/** Sends a firewall-generated frame to `outPort`: a port number, UPLINK_PORTS or ENDPOINT_PORTS. */
export type FrameSender = (outPort: number, bytes: Buffer) => void;

/** ARP and NDP are exempt from policy, so they must be unspoofed, on-link, rate-limited and free of extra data. */
export class AddressResolution {
  private readonly bridge: BridgeState;
  private readonly sendFrame: FrameSender;
  /** By endpoint port, the target of its last DAD probe for an address that it does not own. */
  private readonly dadTargetByPort = new Map<number, number | string>();
  private readonly dadRateLimit = new RateLimiter({ burst: 1, perSecond: 1 });

  constructor(bridge: BridgeState, sendFrame: FrameSender) {
    this.bridge = bridge;
    this.sendFrame = sendFrame;
  }

  /** Selects the output port and sanitizes `frame`. Returns a drop reason, or 0. */
  admit(frame: Frame): number {
    return frame.family === 0 ? this.admitArp(frame) : this.admitNdp(frame);
  }

  /**
   * A dropped frame may indicate that an endpoint has claimed a gateway's link-local address, or has configured a new
   * SLAAC address. In both cases the address is solicited on the uplink ports.
   */
  handleDrop(frame: Frame): void {
    const { linkLocals, ports } = this.bridge;
    if (frame.verdict === Reason.MISDIRECTED && ports.isEndpointPort(frame.port)) {
      this.sendDadProbe(frame, frame.outPort);
      this.sendDadProbe(frame, linkLocals.findOwnerPort(getDestinationAddress(frame)));
    } else if (frame.verdict === Reason.SPOOFED_SOURCE && !ports.isEndpointPort(frame.port))
      this.sendDadProbe(frame, linkLocals.findOwnerPort(getSourceAddress(frame)));
    else if (
      frame.verdict === Reason.SPOOFED_SOURCE &&
      frame.family === 6 &&
      this.bridge.slaac.claimAddress(frame, getSourceAddress(frame))
    )
      this.sendFrame(UPLINK_PORTS, buildSolicitation(ports.macs[frame.port]!, getSourceAddress(frame)));
  }

  removePort(port: number): void {
    this.dadTargetByPort.delete(port);
  }

  private admitArp(frame: Frame): number {
    const { bridge } = this;
    const arp = countVlanTags(frame) <= MAX_VLAN_TAGS ? parseArp(frame) : undefined;
    const claims = arp?.sender ? [toIpv4Address(arp.sender)] : [];
    this.reclaimAddresses(frame, claims);
    const sourceReason = checkSource(bridge, frame);
    if (sourceReason !== 0 || !arp) return sourceReason || Reason.INVALID_ARP;
    const ownerPort = bridge.linkLocals.findOwnerPort(toIpv4Address(arp.target));
    // A host that is probing an address abandons it if another host probes the same address (RFC 5227).
    const isConflictingProbe = arp.sender === 0 && ownerPort !== NO_OWNER && ownerPort !== frame.port;
    if (isConflictingProbe || !this.hasValidClaims(frame, claims, arp.senderMac)) return Reason.SPOOFED_ARP;
    const dropReason = this.forwardMessage(frame, claims, ownerPort);
    if (dropReason === 0) sanitizeArp(frame, arp);
    return dropReason;
  }

  private admitNdp(frame: Frame): number {
    const { bridge } = this;
    const message = countVlanTags(frame) <= MAX_VLAN_TAGS ? parseNdp(frame) : undefined;
    const claims = message ? listClaimedAddresses(message) : [];
    this.reclaimAddresses(frame, claims);
    const sourceReason = checkSource(bridge, frame);
    if (sourceReason !== 0 || !message) return sourceReason || Reason.INVALID_NDP;
    const { type, target, isProbe, mac } = message;
    const isEndpointPort = bridge.ports.isEndpointPort(frame.port);
    if (isProbe && isEndpointPort) return this.admitDadProbe(frame, message);
    // A router's redirect contains the next hop's MAC, which may be an endpoint's.
    if (!this.hasValidClaims(frame, claims, type === REDIRECT_V6 ? undefined : mac)) return Reason.SPOOFED_NDP;
    if (!this.isOnLink(frame, message.destination)) return Reason.INVALID_NDP;
    const dropReason = this.forwardMessage(
      frame,
      claims,
      type === NEIGHBOR_SOLICITATION ? bridge.linkLocals.findOwnerPort(target!) : NO_OWNER,
    );
    if (dropReason !== 0) return dropReason;
    if (type === ROUTER_ADVERTISEMENT) bridge.slaac.handleRouterAdvertisement(frame, message);
    const isProvisional = claims.some((address) => bridge.linkLocals.isProvisional(address));
    if (isProvisional) this.sendDadProbe(frame, frame.port);
    sanitizeNdp(frame, message, !isProvisional);
    return 0;
  }

  /**
   * A DAD probe makes other hosts abandon the same tentative address, so only a probe for the sender's address is
   * forwarded. For other targets the firewall is a DAD proxy (RFC 6957), and solicits on the uplinks if necessary.
   */
  private admitDadProbe(frame: Frame, message: NdpMessage): number {
    const { ports, linkLocals, neighbors } = this.bridge;
    const { port } = frame;
    const target = message.target!;
    const dropReason = this.forwardMessage(frame, [], NO_OWNER);
    if (dropReason !== 0) return dropReason;
    isSourceAllowed(this.bridge, frame, target);
    this.bridge.slaac.claimAddress(frame, target);
    const ownerPort = linkLocals.findOwnerPort(target);
    const isOwner =
      ownerPort === port
        ? !linkLocals.isProvisional(target)
        : ownerPort === NO_OWNER && extractEui64Mac(target) === ports.macs[port];
    if (isOwner) {
      sanitizeNdp(frame, message, false);
      return 0;
    }
    const ownerMac =
      ownerPort === NO_OWNER ? neighbors.find(target)?.mac : ownerPort === port ? undefined : ports.macs[ownerPort];
    if (ownerMac !== undefined) {
      if (ownerMac !== NO_MAC) this.sendFrame(port, buildAdvertisement(ownerMac, target));
      return Reason.SPOOFED_NDP;
    }
    this.dadTargetByPort.set(port, toAddressKey(target));
    this.sendFrame(UPLINK_PORTS, buildSolicitation(ports.macs[port]!, target));
    frame.outPort = NO_PORT;
    return 0;
  }

  private hasValidClaims(frame: Frame, claims: readonly Address[], mac: number | undefined): boolean {
    const { ports, fdb } = this.bridge;
    return (
      (mac === undefined || fdb.findEndpointPort(mac) === (ports.isEndpointPort(frame.port) ? frame.port : NO_OWNER)) &&
      claims.every((address) => isSourceAllowed(this.bridge, frame, address))
    );
  }

  /** A router would forward a message with an off-link `destination`. */
  private isOnLink(frame: Frame, destination: Address): boolean {
    const { linkLocals, neighbors } = this.bridge;
    return (
      isMulticast(frame) ||
      isLinkLocal(frame.dst0) ||
      linkLocals.findOwnerPort(destination) !== NO_OWNER ||
      neighbors.find(destination)?.vlan === getVlanId(frame)
    );
  }

  /** Forwards and rate-limits a message, and learns `claims`. `targetPort` is the solicited port, or NO_OWNER. */
  private forwardMessage(frame: Frame, claims: readonly Address[], targetPort: number): number {
    const { bridge } = this;
    const isEndpointPort = bridge.ports.isEndpointPort(frame.port);
    const dropReason = selectOutputPort(frame, bridge);
    if (dropReason !== 0) return dropReason;
    if (!bridge.checkRateLimit(frame, isEndpointPort || targetPort === NO_OWNER ? frame.outPort : targetPort))
      return Reason.RATE_LIMITED;
    for (const address of isEndpointPort ? [] : claims) bridge.neighbors.learn(frame, address);
    return 0;
  }

  /** Transfers a MAC or link-local address to a host on an uplink if an endpoint owns it only by first use. */
  private reclaimAddresses(frame: Frame, claims: readonly Address[]): void {
    const { bridge } = this;
    const { ports, linkLocals } = bridge;
    const isAllowed = (address: Address): boolean => ports.canUseAddress(frame.port, ports.lookup(address));
    if (ports.isEndpointPort(frame.port) || claims.length === 0 || !claims.every(isAllowed)) return;
    const mac = getSourceMac(frame);
    const conflictingPort = bridge.fdb.findEndpointPort(mac);
    if (conflictingPort !== NO_OWNER && ports.getConfiguredMac(conflictingPort) !== NO_MAC) return;
    if (conflictingPort !== NO_OWNER) bridge.resetPort(conflictingPort);
    for (const address of claims) {
      const isConflict = linkLocals.isProvisional(address);
      if (isConflict) linkLocals.revoke(address);
      const probeEntries = [...this.dadTargetByPort].filter(
        ([port, key]) => key === toAddressKey(address) && this.dadTargetByPort.delete(port),
      );
      // Other endpoints may have cached the wrong MAC.
      for (const outPort of isConflict ? [ENDPOINT_PORTS] : probeEntries.map(([port]) => port))
        this.sendFrame(outPort, buildAdvertisement(mac, address));
    }
  }

  /** Solicits the provisional addresses of `port` on the uplinks, so that an idle gateway can reclaim its address. */
  private sendDadProbe(trigger: Frame, port: number): void {
    const addresses = port < 0 ? [] : this.bridge.linkLocals.listProvisional(port);
    for (const [i, address] of addresses.entries()) {
      if (this.dadRateLimit.tryAcquire((port << 8) | i, trigger))
        this.sendFrame(UPLINK_PORTS, buildSolicitation(this.bridge.ports.macs[port]!, address));
    }
  }
}

/** Returns the addresses that an NDP message claims for its sender. */
function listClaimedAddresses({ type, source, target, isProbe }: NdpMessage): Address[] {
  const claims = isUnspecified(source) ? [] : [source];
  return isProbe || type === NEIGHBOR_ADVERTISEMENT ? [...claims, target!] : claims;
}
