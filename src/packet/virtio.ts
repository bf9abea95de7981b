import { isIcmp, SCTP, TCP, UDP } from '../net/protocols.ts';
import { computeChecksum, computeCrc32c } from './checksum.ts';
import * as Descriptor from './descriptor.ts';
import type { Frame } from './frame.ts';
import { ICMP_CHECKSUM, SCTP_CHECKSUM, TCP_CHECKSUM, UDP_CHECKSUM } from './transport.ts';

// The virtio-net header (virtio 1.2, 5.1.6) that precedes each frame on a live port, at `frame.recordStart`.

export const VIRTIO_HEADER_BYTES = 10;
/** A 64 KiB packet with its link headers. */
export const MAX_FRAME_BYTES = 65536 + 256;
const FLAGS = 0;
const GSO_TYPE = 1;
const HEADER_LENGTH = 2;
const GSO_SIZE = 4;
const CHECKSUM_START = 6;
const CHECKSUM_OFFSET = 8;
const NEEDS_CHECKSUM = 1;
const GSO_TCPV4 = 1;
const GSO_TCPV6 = 4;
const GSO_UDP_L4 = 5;
const GSO_ECN = 0x80;

// The offloads that a frame may need, as a mask.
export const CHECKSUM_OFFLOAD = NEEDS_CHECKSUM;
export const TSO4 = 2;
export const TSO6 = 4;
export const TSO_ECN = 8;
const OTHER_GSO = 16;

export function readOffloads(data: DataView, record: number): number {
  const type = data.getUint8(record + GSO_TYPE);
  const checksumFlag = data.getUint8(record + FLAGS) & NEEDS_CHECKSUM;
  if (type === 0) return checksumFlag;
  const baseType = type & ~GSO_ECN;
  return (
    checksumFlag |
    (baseType === GSO_TCPV4 ? TSO4 : baseType === GSO_TCPV6 ? TSO6 : OTHER_GSO) |
    (type & GSO_ECN ? TSO_ECN : 0)
  );
}

/** True if an unfragmented TCP or UDP packet requests only outer checksum and segmentation, which is safe. */
export function hasFastPathOffload(data: DataView, descriptor: number): boolean {
  const offset = Descriptor.RECORD_START[descriptor]!;
  if ((data.getUint16(offset, true) & ~0xfe) === 0) return true;
  return (
    (data.getUint8(offset + FLAGS) & NEEDS_CHECKSUM) !== 0 &&
    Descriptor.PACKET_END[descriptor] === Descriptor.END[descriptor] &&
    Descriptor.START[descriptor]! + data.getUint16(offset + CHECKSUM_START, true) ===
      Descriptor.TRANSPORT[descriptor] &&
    data.getUint16(offset + CHECKSUM_OFFSET, true) ===
      ((Descriptor.PROTOCOL_FAMILY[descriptor]! & 255) === TCP ? TCP_CHECKSUM : UDP_CHECKSUM)
  );
}

/** Completes a partial checksum. Returns false if the checksum field is outside the packet. */
export function completeChecksum(frame: Frame): boolean {
  const { data, recordStart: offset, packetEnd } = frame;
  const start = frame.start + data.getUint16(offset + CHECKSUM_START, true);
  const field = start + data.getUint16(offset + CHECKSUM_OFFSET, true);
  const isSctp = frame.protocol === SCTP;
  if (field + (isSctp ? 4 : 2) > packetEnd) return false;
  if (isSctp) {
    data.setUint32(field, 0);
    data.setUint32(field, computeCrc32c(frame.getBytes(start, packetEnd)), true);
  } else data.setUint16(field, computeChecksum(data, start, packetEnd) || 0xffff);
  frame.getBytes(offset, frame.start).fill(0);
  return true;
}

/** True if the sender's offloads, which run after policy evaluation, cannot change the evaluated fields. */
export function hasSafeOffload(frame: Frame): boolean {
  const { data, recordStart: offset } = frame;
  const isSegmented = data.getUint8(offset + GSO_TYPE) !== 0;
  const needsChecksum = (data.getUint8(offset + FLAGS) & NEEDS_CHECKSUM) !== 0;
  if (!isSegmented && !needsChecksum) return true;
  if (frame.family === 0 || frame.fragment !== 0) return false;
  // Segmentation sets each IP length from the frame's, so padding would become payload.
  if (isSegmented && frame.packetEnd !== frame.end) return false;
  return !needsChecksum || hasValidChecksumOffset(frame);
}

/**
 * True if csum_start and csum_offset address a checksum field. At any other offset, the sum could overwrite a port, an
 * address, or the invoking packet of an ICMP error.
 */
function hasValidChecksumOffset(frame: Frame): boolean {
  const { data, recordStart: offset, protocol, transport } = frame;
  const start = frame.start + data.getUint16(offset + CHECKSUM_START, true);
  const field = start + data.getUint16(offset + CHECKSUM_OFFSET, true) - transport;
  if (protocol === TCP) return start === transport && field === TCP_CHECKSUM;
  if (protocol === SCTP) return start === transport && field === SCTP_CHECKSUM;
  if (isIcmp(protocol)) return start === transport && field === ICMP_CHECKSUM;
  // For a tunnel, the checksum field is in the inner packet.
  return start >= transport && (protocol !== UDP || field >= UDP_CHECKSUM);
}

/** True if offloads will deliver the payload unchanged, as one datagram or as consecutive TCP segments. */
export function isPayloadFinal({ data, recordStart: offset, start, protocol, transport }: Frame): boolean {
  if (protocol === TCP) return true;
  const field = start + data.getUint16(offset + CHECKSUM_START, true) + data.getUint16(offset + CHECKSUM_OFFSET, true);
  return (
    data.getUint8(offset + GSO_TYPE) === 0 &&
    (!(data.getUint8(offset + FLAGS) & NEEDS_CHECKSUM) || field === transport + UDP_CHECKSUM)
  );
}

/** The segmentation offload parameters of a virtio-net header. */
export interface Gso {
  /** TCP, UDP, or -1 for an unknown GSO type. */
  readonly protocol: number;
  /** The offset of the `protocol` header. */
  readonly transport: number;
  /** The payload length of each segment except the last. */
  readonly size: number;
}

/** True if GSO applies to an encapsulated packet, which the virtio-net header cannot express to the kernel. */
export function isTunnelGso({ data, recordStart: offset, start, transport }: Frame): boolean {
  return (
    data.getUint8(offset + GSO_TYPE) !== 0 &&
    (data.getUint8(offset + FLAGS) & NEEDS_CHECKSUM) !== 0 &&
    start + data.getUint16(offset + CHECKSUM_START, true) !== transport
  );
}

export function parseGso({ data, recordStart: offset, start }: Frame): Gso {
  const type = data.getUint8(offset + GSO_TYPE) & ~GSO_ECN;
  return {
    protocol: type === GSO_TCPV4 || type === GSO_TCPV6 ? TCP : type === GSO_UDP_L4 ? UDP : -1,
    transport: start + data.getUint16(offset + CHECKSUM_START, true),
    size: data.getUint16(offset + GSO_SIZE, true),
  };
}

/** Reinserts the VLAN `tag` that the kernel stripped, moving the record's start back by 4 bytes. */
export function restoreVlanTag(frame: Frame, tag: number): void {
  const { data } = frame;
  const offset = frame.recordStart - 4;
  new Uint8Array(data.buffer, data.byteOffset).copyWithin(offset, frame.recordStart, frame.start + 12);
  frame.set(Descriptor.RECORD_START, offset);
  frame.set(Descriptor.START, frame.start - 4);
  data.setInt32(frame.start + 12, tag);
  if (data.getUint8(offset + FLAGS) & NEEDS_CHECKSUM)
    data.setUint16(offset + CHECKSUM_START, data.getUint16(offset + CHECKSUM_START, true) + 4, true);
  if (data.getUint8(offset + GSO_TYPE) !== 0)
    data.setUint16(offset + HEADER_LENGTH, data.getUint16(offset + HEADER_LENGTH, true) + 4, true);
}
