import { AH, IPV4_HEADER_BYTES, IPV6_HEADER_BYTES } from '../net/protocols.ts';
import * as Descriptor from './descriptor.ts';
import { hashHighWords } from './flow-key.ts';
import { type Frame, getSourceAddress } from './frame.ts';
import { FRAGMENT_SPLITS_HEADER, HEADERS_NOT_CAPTURED, MALFORMED_IP } from './reasons.ts';

// IPv4 (RFC 791) and IPv6 (RFC 8200). Checksums are not verified, because offloads leave them partial.

export const V4_TOTAL_LENGTH = 2;
export const V4_ID = 4;
/** Read as one word with the time to live and the protocol, which follow it. */
const V4_FRAGMENT = 6;
export const V4_TTL = 8;
export const V4_CHECKSUM = 10;
export const V4_SRC = 12;
const V4_DST = 16;
const V4_MORE_FRAGMENTS = 0x2000;
const V4_OFFSET = 0x1fff;
const END_OF_OPTIONS = 0;
export const NO_OPERATION = 1;
export const LOOSE_SOURCE_ROUTE = 131;
export const STRICT_SOURCE_ROUTE = 137;

/** Read as one word with the next header and the hop limit. */
export const V6_PAYLOAD_LENGTH = 4;
export const V6_NEXT_HEADER = 6;
export const V6_SRC = 8;
const V6_DST = 24;

const HOP_BY_HOP = 0;
export const ROUTING = 43;
const SEGMENTS_LEFT = 3;
const FRAGMENT = 44;
const DESTINATION_OPTIONS = 60;
export const MAX_DATAGRAM_BYTES = 65535;

/** Returns `malformed` if the frame on the wire ends before `requiredEnd`, or else HEADERS_NOT_CAPTURED. */
export function getTruncationReason(descriptor: number, requiredEnd: number, malformed: number): number {
  return requiredEnd > Descriptor.WIRE_END[descriptor]! ? malformed : HEADERS_NOT_CAPTURED;
}

export function decodeIpv4(data: DataView, descriptor: number, offset: number): number {
  if (((offset + IPV4_HEADER_BYTES) | 0) > Descriptor.END[descriptor]!)
    return getTruncationReason(descriptor, offset + IPV4_HEADER_BYTES, MALFORMED_IP);
  const wireEnd = Descriptor.WIRE_END[descriptor]!;
  const firstWord = data.getInt32(offset);
  const versionAndLength = firstWord >>> 24;
  const transport = (offset + ((versionAndLength & 15) << 2)) | 0;
  // Segmentation offload may leave the total length as 0.
  const packetEnd = (firstWord & 0xffff) === 0 ? wireEnd : (offset + (firstWord & 0xffff)) | 0;
  if (((versionAndLength - 0x45) | (0x4f - versionAndLength) | (packetEnd - transport) | (wireEnd - packetEnd)) < 0)
    return MALFORMED_IP;
  const fragmentWord = data.getInt32((offset + V4_FRAGMENT) | 0);
  const fragment = (fragmentWord >>> 16) & (V4_MORE_FRAGMENTS | V4_OFFSET);
  Descriptor.PROTOCOL_FAMILY[descriptor] = (4 << 8) | (fragmentWord & 255);
  Descriptor.SRC[descriptor] = data.getInt32((offset + V4_SRC) | 0);
  Descriptor.DST[descriptor] = data.getInt32((offset + V4_DST) | 0);
  Descriptor.NETWORK[descriptor] = offset;
  Descriptor.TRANSPORT[descriptor] = transport;
  Descriptor.PACKET_END[descriptor] = packetEnd;
  return (fragment | (versionAndLength ^ 0x45)) === 0 ? 0 : decodeFragmentAndOptions(data, descriptor, fragment);
}

function decodeFragmentAndOptions(data: DataView, descriptor: number, fragment: number): number {
  const position = ((fragment & V4_OFFSET) << 3) | (fragment & V4_MORE_FRAGMENTS ? 1 : 0);
  const id = data.getUint16(Descriptor.NETWORK[descriptor]! + V4_ID);
  return (
    (position === 0 ? 0 : recordFragment(descriptor, position, id, Descriptor.TRANSPORT[descriptor]!)) ||
    checkOptions(data, descriptor)
  );
}

/** Flags source routes, which send the packet or its replies to hosts that policy has not evaluated. */
function checkOptions(data: DataView, descriptor: number): number {
  const [network, transport, end] = [
    Descriptor.NETWORK[descriptor]!,
    Descriptor.TRANSPORT[descriptor]!,
    Descriptor.END[descriptor]!,
  ];
  for (let offset = network + IPV4_HEADER_BYTES; offset < Math.min(transport, end);) {
    const option = data.getUint8(offset);
    if (option === END_OF_OPTIONS) break;
    if (option === LOOSE_SOURCE_ROUTE || option === STRICT_SOURCE_ROUTE)
      Descriptor.FLAGS[descriptor]! |= Descriptor.IS_SOURCE_ROUTED;
    const length = option === NO_OPERATION ? 1 : offset + 1 < end ? data.getUint8(offset + 1) : 2;
    if ((option !== NO_OPERATION && length < 2) || offset + length > transport) return MALFORMED_IP;
    offset += length;
  }
  return 0;
}

export function decodeIpv6(data: DataView, descriptor: number, offset: number): number {
  const transport = (offset + IPV6_HEADER_BYTES) | 0;
  if (transport > Descriptor.END[descriptor]!) return getTruncationReason(descriptor, transport, MALFORMED_IP);
  const wireEnd = Descriptor.WIRE_END[descriptor]!;
  const lengthWord = data.getInt32((offset + V6_PAYLOAD_LENGTH) | 0);
  const header = (lengthWord >>> 8) & 255;
  // Jumbograms and segmentation offload leave the length as 0.
  const packetEnd = lengthWord >>> 16 === 0 ? wireEnd : (transport + (lengthWord >>> 16)) | 0;
  if (data.getUint8(offset) >>> 4 !== 6 || packetEnd > wireEnd) return MALFORMED_IP;
  Descriptor.PROTOCOL_FAMILY[descriptor] = (6 << 8) | header;
  Descriptor.NETWORK[descriptor] = offset;
  Descriptor.TRANSPORT[descriptor] = transport;
  Descriptor.PACKET_END[descriptor] = packetEnd;
  readIpv6Addresses(data, descriptor, offset);
  return IS_EXTENSION_HEADER[header] === 1 ? decodeExtensions(data, descriptor, header, transport, packetEnd) : 0;
}

function readIpv6Addresses(data: DataView, descriptor: number, offset: number): void {
  const src0 = data.getInt32((offset + V6_SRC) | 0);
  const src1 = data.getInt32((offset + (V6_SRC + 4)) | 0);
  const src2 = data.getInt32((offset + (V6_SRC + 8)) | 0);
  const dst0 = data.getInt32((offset + V6_DST) | 0);
  const dst1 = data.getInt32((offset + (V6_DST + 4)) | 0);
  const dst2 = data.getInt32((offset + (V6_DST + 8)) | 0);
  Descriptor.SRC[descriptor] = data.getInt32((offset + (V6_SRC + 12)) | 0);
  Descriptor.DST[descriptor] = data.getInt32((offset + (V6_DST + 12)) | 0);
  Descriptor.SRC_0[descriptor] = src0;
  Descriptor.SRC_1[descriptor] = src1;
  Descriptor.SRC_2[descriptor] = src2;
  Descriptor.DST_0[descriptor] = dst0;
  Descriptor.DST_1[descriptor] = dst1;
  Descriptor.DST_2[descriptor] = dst2;
  Descriptor.HIGH_HASH[descriptor] = (hashHighWords(src0, src1, src2) + hashHighWords(dst0, dst1, dst2)) | 0;
}

const IS_EXTENSION_HEADER = Uint8Array.from({ length: 256 }, (_, header) =>
  Number([HOP_BY_HOP, ROUTING, FRAGMENT, AH, DESTINATION_OPTIONS].includes(header)),
);

function decodeExtensions(
  data: DataView,
  descriptor: number,
  firstHeader: number,
  from: number,
  packetEnd: number,
): number {
  let [next, transport, position] = [firstHeader, from, 0];
  while (IS_EXTENSION_HEADER[next] === 1) {
    const [header, offset] = [next, transport];
    // RFC 7112: a first fragment must contain the entire header chain.
    const overrunReason = position === 0 ? MALFORMED_IP : FRAGMENT_SPLITS_HEADER;
    if (offset + 8 > packetEnd) return overrunReason;
    if (offset + 8 > Descriptor.END[descriptor]!) return HEADERS_NOT_CAPTURED;
    const units = data.getUint8(offset + 1);
    next = data.getUint8(offset);
    transport += header === FRAGMENT ? 8 : header === AH ? (units + 2) * 4 : (units + 1) * 8;
    Descriptor.PROTOCOL_FAMILY[descriptor] = (6 << 8) | next;
    Descriptor.TRANSPORT[descriptor] = transport;
    Descriptor.ICMP_FIELDS[descriptor] = 0;
    if (transport > packetEnd) return overrunReason;
    if (header === ROUTING && data.getUint8(offset + SEGMENTS_LEFT) !== 0)
      Descriptor.FLAGS[descriptor]! |= Descriptor.IS_SOURCE_ROUTED;
    if (header !== FRAGMENT) continue;
    if (position !== 0) return MALFORMED_IP;
    // RFC 6946: an atomic fragment (offset 0, M flag clear) is a complete packet.
    position = data.getUint16(offset + 2) & 0xfff9;
    const reason = position === 0 ? 0 : recordFragment(descriptor, position, data.getInt32(offset + 4), transport);
    if (reason !== 0 || position > 1) return reason;
  }
  return 0;
}

function recordFragment(descriptor: number, position: number, id: number, dataStart: number): number {
  Descriptor.FLAGS[descriptor]! |= Descriptor.IS_FRAGMENT;
  Descriptor.FRAGMENT[descriptor] = position;
  Descriptor.FRAGMENT_ID[descriptor] = id;
  Descriptor.FRAGMENT_DATA[descriptor] = dataStart;
  Descriptor.ICMP_FIELDS[descriptor] = 0;
  const length = Descriptor.PACKET_END[descriptor]! - dataStart;
  if (length === 0) return position === 1 ? FRAGMENT_SPLITS_HEADER : MALFORMED_IP;
  // Receivers trim a non-final fragment to a multiple of 8 bytes, which could truncate an evaluated header.
  if (position & 1 && length % 8 !== 0) return position === 1 && length < 24 ? FRAGMENT_SPLITS_HEADER : MALFORMED_IP;
  return (position & ~1) + length > MAX_DATAGRAM_BYTES ? MALFORMED_IP : 0;
}

export function isMulticast({ family, dst0, dst3 }: Frame): boolean {
  return family === 4 ? dst3 >>> 28 === 0xe || dst3 === -1 : dst0 >>> 24 === 0xff;
}

/** True if routers never forward the destination group, which implies that the source is on-link. */
export function isLinkScopeMulticast({ family, dst0, dst3 }: Frame): boolean {
  return family === 4 ? dst3 >>> 8 === 0xe00000 || dst3 === -1 : dst0 >>> 16 === 0xff02;
}

/** True if the source address identifies a single host (RFC 1812 4.3.2.7, RFC 4443 2.4). */
export function hasUnicastSource(frame: Frame): boolean {
  const [src0, src1, src2, src3] = getSourceAddress(frame).words;
  if (frame.family === 6) return src0 >>> 24 !== 0xff && (src0 | src1 | src2 | (src3 & ~1)) !== 0;
  const firstOctet = src3 >>> 24;
  return firstOctet !== 0 && firstOctet !== 127 && firstOctet < 224;
}

/** True if `word0`, an address's first word, is in fe80::/10. For IPv4, `word0` is 0. */
export function isLinkLocal(word0: number): boolean {
  return word0 >>> 22 === 0x3fa;
}
