import {
  ETHERNET_IN_IP,
  FIN,
  GRE,
  GRE_HEADER_BYTES,
  IPIP,
  IPV4_HEADER_BYTES,
  IPV6_HEADER_BYTES,
  IPV6_IN_IP,
  LINK_RAW,
  PSH,
  TCP,
  TCP_HEADER_BYTES,
  UDP,
  UDP_HEADER_BYTES,
} from '../net/protocols.ts';
import { reserveDescriptor, setFrameBounds } from './batch.ts';
import { computeChecksum, sumWords } from './checksum.ts';
import { decodeInner } from './decode.ts';
import { trimFrame } from './ethernet.ts';
import { Frame } from './frame.ts';
import { MAX_DATAGRAM_BYTES, V4_CHECKSUM, V4_ID, V4_SRC, V4_TOTAL_LENGTH, V6_PAYLOAD_LENGTH, V6_SRC } from './ip.ts';
import { getPayloadOffset, TCP_CHECKSUM, TCP_FLAGS, TCP_SEQUENCE, UDP_CHECKSUM, UDP_LENGTH } from './transport.ts';
import { type Gso, isTunnelGso, parseGso, VIRTIO_HEADER_BYTES } from './virtio.ts';

// Software GSO, for a VM that does not accept the offload and for TCP or UDP inside a tunnel. It changes no address or
// port that policy evaluation read.

/** These two limits bound the cost of one frame. 64 KiB at the default TCP MSS of 536 bytes is 123 segments. */
export const MAX_SEGMENTS = 256;
const MAX_HEADER_BYTES = 512;

const GRE_HAS_CHECKSUM = 0x8000;
const GRE_HAS_KEY = 0x2000;
const GRE_CHECKSUM = 4;
const CWR = 0x80;

const INNER_DESCRIPTOR = reserveDescriptor();

/**
 * Writes complete segments to `out` from `offset`, each after a zeroed virtio-net header, and calls `emit` for each.
 * Returns the segment count, or 0 if the frame does not match its virtio-net header or exceeds the limits.
 */
export function segmentFrame(
  frame: Frame,
  out: DataView,
  offset: number,
  emit: (index: number, offset: number, length: number) => void,
): number {
  const gso = parseGso(frame);
  const isComplete = gso.protocol === frame.protocol && frame.fragment === 0 && frame.packetEnd === frame.end;
  const inner = isTunnelGso(frame) ? findInnerPacket(frame, gso) : isComplete && frame;
  if (!inner) return 0;
  const payload = getPayloadOffset(inner);
  const headerLength = payload - frame.start;
  const count = Math.max(1, Math.ceil((frame.end - payload) / gso.size));
  if (gso.size === 0 || count > MAX_SEGMENTS || headerLength > MAX_HEADER_BYTES) return 0;
  if (Math.min(payload + gso.size, frame.end) - frame.network > MAX_DATAGRAM_BYTES) return 0;

  const bytes = new Uint8Array(out.buffer, out.byteOffset, out.byteLength);
  const template = frame.getBytes(frame.start, payload);
  for (let i = 0, record = offset; i < count; i++) {
    const from = payload + i * gso.size;
    const data = frame.getBytes(from, Math.min(from + gso.size, frame.end));
    const start = record + VIRTIO_HEADER_BYTES;
    const end = start + headerLength + data.length;
    bytes.fill(0, record, start).set(template, start);
    bytes.set(data, start + headerLength);
    const shift = start - frame.start;
    if (inner.protocol === TCP) updateTcpHeader(out, inner.transport + shift, i * gso.size, i === count - 1);
    const transportSum = finalizeTransport(out, inner, shift, end);
    finalizeIp(out, inner, shift, end, i);
    if (inner !== frame) {
      finalizeTunnel(out, frame, inner, shift, end, transportSum);
      finalizeIp(out, frame, shift, end, i);
    }
    emit(i, record, end - record);
    record = end;
  }
  return count;
}

/** Removes the payload of a live TCP segment, and updates its lengths and checksums. */
export function removePayload(frame: Frame): void {
  const end = getPayloadOffset(frame);
  finalizeTransport(frame.data, frame, 0, end);
  finalizeIp(frame.data, frame, 0, end, 0);
  trimFrame(frame, end);
}

/**
 * A UDP tunnel may use any port and header format, so this searches backward from the GSO `transport` offset for an IP
 * header that has that transport offset and whose packet ends at `frame.end`.
 */
function findInnerPacket(frame: Frame, { protocol, transport }: Gso): Frame | undefined {
  const { data, start, end } = frame;
  if (frame.family === 0 || frame.fragment !== 0 || frame.packetEnd !== end) return undefined;
  const headerLength = getTunnelHeaderLength(frame);
  if (headerLength < 0 || transport > start + MAX_HEADER_BYTES) return undefined;
  const inner = new Frame(data, INNER_DESCRIPTOR);
  // END is set just after the transport header, which bounds extension header parsing at each offset.
  setFrameBounds(INNER_DESCRIPTOR, start, start, Math.min(end, transport + TCP_HEADER_BYTES), end - start);
  for (let offset = transport - IPV4_HEADER_BYTES; offset >= frame.transport + headerLength; offset -= 4) {
    const isComplete =
      decodeInner(data, INNER_DESCRIPTOR, offset, LINK_RAW) === 0 && inner.fragment === 0 && inner.packetEnd === end;
    if (isComplete && inner.protocol === protocol && inner.transport === transport) return inner;
  }
  return undefined;
}

/**
 * The minimum length of the headers between the outer IP header and the inner one, or -1 if the frame is not a tunnel
 * that can be segmented.
 */
function getTunnelHeaderLength({ data, protocol, transport, end }: Frame): number {
  if (protocol === UDP) return UDP_HEADER_BYTES;
  if (protocol === IPIP || protocol === IPV6_IN_IP || protocol === ETHERNET_IN_IP) return 0;
  if (protocol !== GRE || transport + GRE_HEADER_BYTES > end) return -1;
  const flags = data.getUint16(transport);
  // Segments cannot share a sequence number (RFC 2890), and other GRE versions have a length field.
  if (flags & ~(GRE_HAS_CHECKSUM | GRE_HAS_KEY)) return -1;
  return GRE_HEADER_BYTES + (flags & GRE_HAS_CHECKSUM ? 4 : 0) + (flags & GRE_HAS_KEY ? 4 : 0);
}

function updateTcpHeader(out: DataView, offset: number, sentBytes: number, isLast: boolean): void {
  out.setUint32(offset + TCP_SEQUENCE, out.getUint32(offset + TCP_SEQUENCE) + sentBytes);
  out.setUint8(
    offset + TCP_FLAGS,
    out.getUint8(offset + TCP_FLAGS) & ~((sentBytes > 0 ? CWR : 0) | (isLast ? 0 : FIN | PSH)),
  );
}

/** Returns the sum of the final header and payload, so that an outer checksum need not reread them. */
function finalizeTransport(out: DataView, inner: Frame, shift: number, end: number): number {
  const offset = inner.transport + shift;
  const field = offset + (inner.protocol === TCP ? TCP_CHECKSUM : UDP_CHECKSUM);
  if (inner.protocol === UDP) out.setUint16(offset + UDP_LENGTH, end - offset);
  const pseudoHeader = sumAddresses(out, inner, shift) + inner.protocol + (end - offset);
  out.setUint16(field, 0);
  const sum = sumWords(out, offset, end);
  const value = computeChecksum(out, end, end, sum + pseudoHeader) || (inner.protocol === UDP ? 0xffff : 0);
  out.setUint16(field, value);
  return sum + value;
}

function finalizeTunnel(
  out: DataView,
  frame: Frame,
  inner: Frame,
  shift: number,
  end: number,
  transportSum: number,
): void {
  const offset = frame.transport + shift;
  const transport = inner.transport + shift;
  // At an odd offset, the sum's bytes are swapped (RFC 1071 2.B).
  const innerSum = (transport - offset) & 1 ? transportSum * 256 : transportSum;
  if (frame.protocol === GRE && out.getUint16(offset) & GRE_HAS_CHECKSUM) {
    out.setUint16(offset + GRE_CHECKSUM, 0);
    out.setUint16(offset + GRE_CHECKSUM, computeChecksum(out, offset, transport, innerSum));
  }
  if (frame.protocol !== UDP) return;
  out.setUint16(offset + UDP_LENGTH, end - offset);
  if (out.getUint16(offset + UDP_CHECKSUM) === 0) return;
  const addresses = sumAddresses(out, frame, shift);
  out.setUint16(offset + UDP_CHECKSUM, 0);
  out.setUint16(
    offset + UDP_CHECKSUM,
    computeChecksum(out, offset, transport, innerSum + addresses + UDP + (end - offset)) || 0xffff,
  );
}

function sumAddresses(out: DataView, { family, network }: Frame, shift: number): number {
  const offset = network + shift;
  return family === 4
    ? sumWords(out, offset + V4_SRC, offset + IPV4_HEADER_BYTES)
    : sumWords(out, offset + V6_SRC, offset + IPV6_HEADER_BYTES);
}

function finalizeIp(
  out: DataView,
  { family, network, transport }: Frame,
  shift: number,
  end: number,
  index: number,
): void {
  const offset = network + shift;
  if (family === 6) {
    out.setUint16(offset + V6_PAYLOAD_LENGTH, end - offset - IPV6_HEADER_BYTES);
    return;
  }
  out.setUint16(offset + V4_TOTAL_LENGTH, end - offset);
  out.setUint16(offset + V4_ID, out.getUint16(offset + V4_ID) + index);
  out.setUint16(offset + V4_CHECKSUM, 0);
  out.setUint16(offset + V4_CHECKSUM, computeChecksum(out, offset, transport + shift));
}
