import {
  ACK,
  ICMP,
  ICMP_HEADER_BYTES,
  ICMPV6,
  SCTP,
  SCTP_HEADER_BYTES,
  TCP,
  TCP_HEADER_BYTES,
  UDP,
  UDP_HEADER_BYTES,
} from '../net/protocols.ts';
import * as Descriptor from './descriptor.ts';
import { setIcmpFlowKey } from './flow-key.ts';
import type { Frame } from './frame.ts';
import { isNdp } from './icmp.ts';
import {
  ADDRESS_RESOLUTION,
  FRAGMENT_SPLITS_HEADER,
  HEADERS_NOT_CAPTURED,
  MALFORMED_TRANSPORT,
  SOURCE_ROUTE,
} from './reasons.ts';

export const TCP_SEQUENCE = 4;
export const TCP_ACK_NUMBER = 8;
export const TCP_DATA_OFFSET = 12;
export const TCP_FLAGS = 13;
export const TCP_WINDOW = 14;
export const TCP_CHECKSUM = 16;
export const UDP_LENGTH = 4;
export const UDP_CHECKSUM = 6;
export const SCTP_CHECKSUM = 8;
export const ICMP_CHECKSUM = 2;

/** Reads the ports of TCP (RFC 9293), UDP (RFC 768) and SCTP (RFC 9260), or an ICMP type and identifier. */
export function decodeTransport(data: DataView, descriptor: number): number {
  // Well-formed TCP and UDP share one path, because mixed traffic would mispredict a branch between them. `tcpMask` is
  // all ones for TCP and 0 for UDP. Each has a 16-bit word that holds a length, and TCP's also holds the flags. For
  // UDP, SEQUENCE_END and ACK_NUMBER get unused values.
  const protocol = Descriptor.PROTOCOL_FAMILY[descriptor]! & 255;
  const offset = Descriptor.TRANSPORT[descriptor]!;
  const tcpMask = ((protocol ^ TCP) - 1) >> 31;
  const minLength = UDP_HEADER_BYTES + (tcpMask & (TCP_HEADER_BYTES - UDP_HEADER_BYTES));
  if (
    (((protocol ^ UDP) & ~tcpMask) | Descriptor.FLAGS[descriptor]!) !== 0 ||
    ((offset + minLength) | 0) > Descriptor.END[descriptor]!
  )
    return decodeSlowPath(data, descriptor);
  const word = data.getUint16((offset + UDP_LENGTH + (tcpMask & (TCP_DATA_OFFSET - UDP_LENGTH))) | 0);
  const declaredLength = (word >>> (tcpMask & 12)) << (tcpMask & 2);
  const remaining = (Descriptor.PACKET_END[descriptor]! - offset - declaredLength) | 0;
  if (((declaredLength - minLength) | remaining) < 0) return decodeSlowPath(data, descriptor);
  Descriptor.PORTS[descriptor] = data.getInt32(offset);
  Descriptor.FLAGS[descriptor] = word & tcpMask & 255;
  Descriptor.SEQUENCE_END[descriptor] = (data.getInt32((offset + TCP_SEQUENCE) | 0) + remaining) | 0;
  Descriptor.ACK_NUMBER[descriptor] = data.getInt32((offset + (tcpMask & TCP_ACK_NUMBER)) | 0);
  return 0;
}

function decodeSlowPath(data: DataView, descriptor: number): number {
  const flags = Descriptor.FLAGS[descriptor]!;
  const offset = Descriptor.TRANSPORT[descriptor]!;
  const hasHeader = !(flags & Descriptor.IS_FRAGMENT) || Descriptor.FRAGMENT[descriptor] === 1;
  const reason = hasHeader
    ? decodeAnyHeader(
        data,
        descriptor,
        Descriptor.PROTOCOL_FAMILY[descriptor]! & 255,
        offset,
        Descriptor.PACKET_END[descriptor]! - offset,
      )
    : 0;
  return reason || (flags & Descriptor.IS_SOURCE_ROUTED ? SOURCE_ROUTE : 0);
}

function decodeAnyHeader(data: DataView, descriptor: number, protocol: number, offset: number, length: number): number {
  const capturedLength = Descriptor.END[descriptor]! - offset;
  const isFragment = (Descriptor.FLAGS[descriptor]! & Descriptor.IS_FRAGMENT) !== 0;
  const truncationReason = isFragment ? FRAGMENT_SPLITS_HEADER : MALFORMED_TRANSPORT;
  Descriptor.SEQUENCE_END[descriptor] = Descriptor.ACK_NUMBER[descriptor] = 0;
  if (protocol === ICMP || protocol === ICMPV6) {
    if (protocol !== (Descriptor.PROTOCOL_FAMILY[descriptor]! & Descriptor.IS_IPV6 ? ICMPV6 : ICMP))
      return MALFORMED_TRANSPORT;
    if (length < ICMP_HEADER_BYTES) return truncationReason;
    if (capturedLength < 6) return HEADERS_NOT_CAPTURED;
    setIcmpFlowKey(descriptor, protocol, data.getUint8(offset), data.getUint16(offset + 4));
    return protocol === ICMPV6 && isNdp(data, Descriptor.NETWORK[descriptor]!, offset, length) ? ADDRESS_RESOLUTION : 0;
  }
  if (protocol !== TCP && protocol !== UDP && protocol !== SCTP) return 0;
  if (length < (protocol === TCP ? TCP_HEADER_BYTES : protocol === UDP ? UDP_HEADER_BYTES : SCTP_HEADER_BYTES))
    return truncationReason;
  if (capturedLength < 4) return HEADERS_NOT_CAPTURED;
  Descriptor.PORTS[descriptor] = data.getInt32(offset);
  if (protocol === TCP) {
    // If the flags were not captured, treat the segment as mid-connection (ACK).
    Descriptor.FLAGS[descriptor]! |= capturedLength > TCP_FLAGS ? data.getUint8(offset + TCP_FLAGS) : ACK;
    const headerLength =
      capturedLength > TCP_FLAGS ? (data.getUint8(offset + TCP_DATA_OFFSET) >>> 4) * 4 : TCP_HEADER_BYTES;
    if (capturedLength >= TCP_DATA_OFFSET) {
      Descriptor.SEQUENCE_END[descriptor] = data.getInt32(offset + TCP_SEQUENCE) + length - headerLength;
      Descriptor.ACK_NUMBER[descriptor] = data.getInt32(offset + TCP_ACK_NUMBER);
    }
    return headerLength < TCP_HEADER_BYTES ? MALFORMED_TRANSPORT : headerLength > length ? truncationReason : 0;
  }
  if (protocol === SCTP || capturedLength < UDP_HEADER_BYTES) return 0;
  // The length field is 0 in a jumbogram, and covers the whole datagram in a first fragment.
  const declaredLength = data.getUint16(offset + UDP_LENGTH);
  return (declaredLength > 0 && declaredLength < UDP_HEADER_BYTES) || (declaredLength > length && !isFragment)
    ? MALFORMED_TRANSPORT
    : 0;
}

/** Returns the offset of the TCP or UDP payload. The header must have been captured. */
export function getPayloadOffset({ data, protocol, transport }: Frame): number {
  return transport + (protocol === TCP ? (data.getUint8(transport + TCP_DATA_OFFSET) >>> 4) * 4 : UDP_HEADER_BYTES);
}

/** A TCP segment's sequence number, as a signed 32-bit integer. The header must have been captured. */
export function getSequenceNumber({ data, transport }: Frame): number {
  return data.getInt32(transport + TCP_SEQUENCE);
}

export function getAckNumber({ data, transport }: Frame): number {
  return data.getInt32(transport + TCP_ACK_NUMBER);
}
