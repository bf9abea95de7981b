import * as Protocol from '../net/protocols.ts';
import { decodeArp } from './arp.ts';
import type { Batch, BatchSink } from './batch.ts';
import * as Descriptor from './descriptor.ts';
import { decodeIpv4, decodeIpv6, getTruncationReason } from './ip.ts';
import {
  HEADERS_NOT_CAPTURED,
  MALFORMED_IP,
  MALFORMED_LINK,
  UNSUPPORTED_ETHERTYPE,
  UNSUPPORTED_LINK,
} from './reasons.ts';
import { decodeTransport } from './transport.ts';

// A decoder fills in a descriptor, and returns 0 for an IP packet that needs policy evaluation, or else the frame's
// final reason code. It never reads past the descriptor's END.
//
// On the per-frame path, `| 0` marks an argument or a sum as a 32-bit integer, which V8 would otherwise check at each
// use.

const MAX_VLAN_TAGS = 8;
/** The size of both the record header and each attribute header. */
const NFLOG_HEADER_BYTES = 4;
const NFLOG_PAYLOAD = 9;
const NFLOG_ARP = 3;

/** Decodes every descriptor of a batch. Stateless, so it can run on any thread. */
export function decodeBatch({ data, first, end }: Batch): void {
  for (let descriptor = first | 0, last = end | 0; descriptor < last; descriptor = (descriptor + Descriptor.SIZE) | 0) {
    const start = Descriptor.START[descriptor]!;
    const offset = (start + Protocol.ETHERNET_HEADER_BYTES) | 0;
    const linkType = Descriptor.LINK_TYPE[descriptor]!;
    const type =
      linkType === Protocol.LINK_ETHERNET && offset <= Descriptor.END[descriptor]!
        ? data.getUint16((start + 12) | 0)
        : 0;
    Descriptor.LINK_START[descriptor] = start;
    Descriptor.PROTOCOL_FAMILY[descriptor] =
      Descriptor.PORTS[descriptor] =
      Descriptor.FLAGS[descriptor] =
      Descriptor.HIGH_HASH[descriptor] =
        0;
    let reason: number;
    if (type === Protocol.ETHERTYPE_IPV4) reason = decodeIpv4(data, descriptor, offset);
    else if (type === Protocol.ETHERTYPE_IPV6) reason = decodeIpv6(data, descriptor, offset);
    else reason = decodeLink(data, descriptor, start, linkType);
    Descriptor.VERDICT[descriptor] = (reason === 0 ? decodeTransport(data, descriptor) : reason) | 0;
  }
}

/** Returns a sink that decodes each batch and then passes it to `sink`. */
export function createDecodingSink(sink: BatchSink): BatchSink {
  return {
    onBatch(batch) {
      decodeBatch(batch);
      sink.onBatch(batch);
    },
    onPreamble: (bytes) => sink.onPreamble?.(bytes),
  };
}

/** Decodes an encapsulated or standalone packet at `offset`. The descriptor's bounds must already be set. */
export function decodeInner(data: DataView, descriptor: number, offset: number, linkType: number): number {
  Descriptor.PROTOCOL_FAMILY[descriptor] =
    Descriptor.PORTS[descriptor] =
    Descriptor.FLAGS[descriptor] =
    Descriptor.HIGH_HASH[descriptor] =
      0;
  return decodeLink(data, descriptor, offset, linkType) || decodeTransport(data, descriptor);
}

function decodeLink(data: DataView, descriptor: number, start: number, linkType: number): number {
  Descriptor.LINK_START[descriptor] = linkType === Protocol.LINK_ETHERNET ? start : -1;
  switch (linkType) {
    case Protocol.LINK_ETHERNET:
      return decodeByEthertype(data, descriptor, start + 12, start + Protocol.ETHERNET_HEADER_BYTES);
    case Protocol.LINK_COOKED:
      return decodeByEthertype(data, descriptor, start + 14, start + 16);
    case Protocol.LINK_COOKED_V2:
      return decodeByEthertype(data, descriptor, start, start + 20);
    case Protocol.LINK_NFLOG:
      return decodeNflog(data, descriptor, start);
    case Protocol.LINK_NULL:
    case Protocol.LINK_LOOP:
      // The address family's value and byte order vary by system, so use the IP version field instead.
      return decodeIp(data, descriptor, start + 4);
    case Protocol.LINK_RAW:
    case Protocol.LINK_IPV4:
    case Protocol.LINK_IPV6:
    // Legacy DLT_RAW values of Linux and OpenBSD.
    case 12:
    case 14:
      return decodeIp(data, descriptor, start);
    default:
      return UNSUPPORTED_LINK;
  }
}

/**
 * The packet is one attribute in a list, which is in the capturing host's byte order. No attribute type exceeds 255, so
 * the position of the type's zero byte determines that order.
 */
function decodeNflog(data: DataView, descriptor: number, start: number): number {
  let offset = start + NFLOG_HEADER_BYTES;
  while (offset + NFLOG_HEADER_BYTES <= Descriptor.END[descriptor]!) {
    const isLittleEndian = (data.getUint8(offset + 3) & 0x3f) === 0;
    const length = data.getUint16(offset, isLittleEndian);
    if ((data.getUint16(offset + 2, isLittleEndian) & 255) === NFLOG_PAYLOAD) {
      const isArp = data.getUint8(start) === NFLOG_ARP;
      return isArp
        ? decodeArp(data, descriptor, offset + NFLOG_HEADER_BYTES)
        : decodeNflogPayload(data, descriptor, offset + NFLOG_HEADER_BYTES);
    }
    if (length < NFLOG_HEADER_BYTES) return MALFORMED_LINK;
    offset += (length + 3) & ~3;
  }
  return HEADERS_NOT_CAPTURED;
}

/** An NFLOG rule may truncate packets without recording their length, so WIRE_END comes from the IP header. */
function decodeNflogPayload(data: DataView, descriptor: number, offset: number): number {
  const isIpv6 = offset + 6 <= Descriptor.END[descriptor]! && data.getUint8(offset) >>> 4 === 6;
  const length =
    offset + 6 > Descriptor.END[descriptor]!
      ? 0
      : isIpv6
        ? Protocol.IPV6_HEADER_BYTES + data.getUint16(offset + 4)
        : data.getUint16(offset + 2);
  Descriptor.WIRE_END[descriptor] = Math.max(Descriptor.WIRE_END[descriptor]!, offset + length);
  return decodeIp(data, descriptor, offset);
}

function decodeIp(data: DataView, descriptor: number, offset: number): number {
  if (offset >= Descriptor.END[descriptor]!) return getTruncationReason(descriptor, offset + 1, MALFORMED_IP);
  return data.getUint8(offset) >>> 4 === 6
    ? decodeIpv6(data, descriptor, offset)
    : decodeIpv4(data, descriptor, offset);
}

function decodeByEthertype(data: DataView, descriptor: number, typeOffset: number, payload: number): number {
  if (payload > Descriptor.END[descriptor]!) return getTruncationReason(descriptor, payload, MALFORMED_LINK);
  const type = data.getUint16(typeOffset);
  if (type === Protocol.ETHERTYPE_IPV4) return decodeIpv4(data, descriptor, payload);
  return type === Protocol.ETHERTYPE_IPV6
    ? decodeIpv6(data, descriptor, payload)
    : decodeNonIp(data, descriptor, type, payload);
}

function decodeNonIp(data: DataView, descriptor: number, type: number, offset: number): number {
  if (type === Protocol.ETHERTYPE_ARP) return decodeArp(data, descriptor, offset);
  if (type !== Protocol.ETHERTYPE_VLAN && type !== Protocol.ETHERTYPE_QINQ && type !== Protocol.ETHERTYPE_OLD_QINQ)
    return UNSUPPORTED_ETHERTYPE;
  const tagsStart =
    Math.max(Descriptor.LINK_START[descriptor]!, Descriptor.START[descriptor]!) + Protocol.ETHERNET_HEADER_BYTES;
  return offset - tagsStart >= MAX_VLAN_TAGS * 4
    ? MALFORMED_LINK
    : decodeByEthertype(data, descriptor, offset + 2, offset + 4);
}
