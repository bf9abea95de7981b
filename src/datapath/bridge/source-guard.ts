import { type Address, isUnspecified } from '../../net/address.ts';
import { ICMP, ICMPV6, UDP } from '../../net/protocols.ts';
import { DHCP_CLIENT_PORT, parseDhcp } from '../../packet/dhcp.ts';
import { DHCPV6_CLIENT_PORT } from '../../packet/dhcpv6.ts';
import { getSourceMac, hasVlanTag } from '../../packet/ethernet.ts';
import { type Frame, getSourceAddress } from '../../packet/frame.ts';
import { NEIGHBOR_SOLICITATION, REDIRECT_V6, ROUTER_ADVERTISEMENT, ROUTER_SOLICITATION } from '../../packet/icmp.ts';
import { parseIgmpMld } from '../../packet/igmp-mld.ts';
import { isLinkLocal, isMulticast } from '../../packet/ip.ts';
import * as Reason from '../../packet/reasons.ts';
import { hasSafeOffload } from '../../packet/virtio.ts';
import { getSrcIpcacheIndex } from '../conntrack/ipcache.ts';
import type { BridgeState } from './state.ts';

const REDIRECT_V4 = 5;
const ROUTER_ADVERTISEMENT_V4 = 9;
const MLD_REPORT_TYPES = [131, 143];

/** Validates the source MAC and IP address (SAVI, RFC 7039), which policy relies on. Returns a drop reason, or 0. */
export function checkSource(bridge: BridgeState, frame: Frame): number {
  const { ports } = bridge;
  const { port } = frame;
  const { role } = ports.bindings[port]!;
  if (role === 'unbound' || role === 'unused') return Reason.ENDPOINT_GONE;
  if (!hasSafeOffload(frame)) return Reason.BAD_OFFLOAD;
  if (!bridge.fdb.admitSourceMac(port, getSourceMac(frame))) return Reason.SPOOFED_MAC;
  if (frame.family === 0) return 0;
  const ipcacheIndex = getSrcIpcacheIndex(ports.tables, frame);
  const isAllowed = isLinkLocal(frame.src0)
    ? isSourceAllowed(bridge, frame, getSourceAddress(frame))
    : ports.canUseAddress(port, ipcacheIndex);
  if (!isAllowed && !isAddressAcquisition(frame) && !isRebinding(bridge, frame))
    return ports.isForeignNode(port, ipcacheIndex) ? Reason.SPOOFED_NODE_ADDRESS : Reason.SPOOFED_SOURCE;
  if (frame.fragment > 1) return 0;
  // Hosts accept some messages that the decoder does not classify as NDP, such as one after an extension header.
  const isNonstandardNdp =
    frame.protocol === ICMPV6 &&
    frame.dstPort >= ROUTER_SOLICITATION &&
    frame.dstPort <= REDIRECT_V6 &&
    frame.verdict !== Reason.ADDRESS_RESOLUTION;
  return (ports.isEndpointPort(port) ? checkRogueServer(frame) : 0) || (isNonstandardNdp ? Reason.SPOOFED_NDP : 0);
}

export function isSourceAllowed({ ports, linkLocals }: BridgeState, frame: Frame, address: Address): boolean {
  return linkLocals.isManaged(address)
    ? linkLocals.admitSource(frame, address)
    : ports.canUseAddress(frame.port, ports.lookup(address));
}

/** True for the DHCP, IGMP, MLD and NDP messages that a host sends from the unspecified address during setup. */
function isAddressAcquisition(frame: Frame): boolean {
  if (!isUnspecified(getSourceAddress(frame)) || !isMulticast(frame)) return false;
  if (frame.protocol !== ICMPV6) return !!(parseDhcp(frame) ?? parseIgmpMld(frame));
  return (
    frame.dstPort === NEIGHBOR_SOLICITATION ||
    frame.dstPort === ROUTER_SOLICITATION ||
    MLD_REPORT_TYPES.includes(frame.dstPort)
  );
}

/** True if an endpoint is rebinding (RFC 2131 4.4.5) an unused address, whose lease the firewall has not seen. */
function isRebinding({ ports, neighbors }: BridgeState, frame: Frame): boolean {
  if (!ports.isEndpointPort(frame.port) || frame.dst3 !== -1 || hasVlanTag(frame)) return false;
  const request = parseDhcp(frame);
  return (
    !!request?.isDirectRequest &&
    request.clientAddress === frame.src3 &&
    !ports.isKnownEndpoint(getSourceAddress(frame)) &&
    !neighbors.find(getSourceAddress(frame))
  );
}

/** RA guard and DHCP guard. Only the destination port is checked, because clients ignore an offer's source port. */
function checkRogueServer({ protocol, dstPort: type, family }: Frame): number {
  if (protocol === UDP) return type === (family === 4 ? DHCP_CLIENT_PORT : DHCPV6_CLIENT_PORT) ? Reason.ROGUE_DHCP : 0;
  if (protocol === ICMPV6) return type === ROUTER_ADVERTISEMENT || type === REDIRECT_V6 ? Reason.ROGUE_ROUTER : 0;
  return protocol === ICMP && (type === REDIRECT_V4 || type === ROUTER_ADVERTISEMENT_V4) ? Reason.ROGUE_ROUTER : 0;
}
