import { ICMP, ICMPV6, IPV6_HEADER_BYTES } from '../net/protocols.ts';
import type { Frame } from './frame.ts';

// Classifies ICMP (RFC 792) and ICMPv6 (RFC 4443) messages. `frame.dstPort` is the type.

export const ROUTER_SOLICITATION = 133;
export const ROUTER_ADVERTISEMENT = 134;
export const NEIGHBOR_SOLICITATION = 135;
export const NEIGHBOR_ADVERTISEMENT = 136;
export const REDIRECT_V6 = 137;
const HOP_LIMIT = 7;

/** The length of each NDP message without its options, indexed by type - 133. */
const NDP_LENGTHS = [8, 16, 24, 24, 40];

export function getNdpOptionsOffset(frame: Frame): number {
  return frame.transport + NDP_LENGTHS[frame.dstPort - ROUTER_SOLICITATION]!;
}

/** RFC 4861 6.1 and 7.1, RFC 6980. Other packets with these types are subject to policy. */
export function isNdp(data: DataView, network: number, transport: number, length: number): boolean {
  const type = data.getUint8(transport);
  return (
    type >= ROUTER_SOLICITATION &&
    type <= REDIRECT_V6 &&
    transport === network + IPV6_HEADER_BYTES &&
    data.getUint8(network + HOP_LIMIT) === 255 &&
    data.getUint8(transport + 1) === 0 &&
    NDP_LENGTHS[type - ROUTER_SOLICITATION]! <= length
  );
}

/** True for an ICMP error that contains an undeliverable invoking packet. */
export function isDeliveryError({ protocol, dstPort: type }: Frame): boolean {
  return protocol === ICMP ? type === 3 || type === 11 || type === 12 : protocol === ICMPV6 && type >= 1 && type <= 4;
}

/** Returns the request type for an echo, timestamp or extended echo request or reply, or else -1. */
export function getIcmpRequestType(protocol: number, type: number): number {
  if (protocol === ICMPV6) return type === 128 || type === 129 ? 128 : type === 160 || type === 161 ? 160 : -1;
  return type === 8 || type === 0 ? 8 : type === 13 || type === 14 ? 13 : type === 42 || type === 43 ? 42 : -1;
}

/** False for an error or redirect (RFC 1812 4.3.2.7, RFC 4443 2.4), and for any non-query ICMPv4 type. */
export function canTriggerIcmpError(frame: Frame): boolean {
  if (frame.protocol === ICMP) return getIcmpRequestType(ICMP, frame.dstPort) >= 0;
  return frame.protocol !== ICMPV6 || (frame.dstPort >= 128 && frame.dstPort !== REDIRECT_V6);
}
