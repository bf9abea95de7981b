import * as Protocol from '../net/protocols.ts';
import { toDataView } from './batch.ts';
import { computeChecksum, sumWords } from './checksum.ts';
import type { Frame } from './frame.ts';
import {
  getAckNumber,
  getPayloadOffset,
  getSequenceNumber,
  ICMP_CHECKSUM,
  TCP_ACK_NUMBER,
  TCP_CHECKSUM,
  TCP_DATA_OFFSET,
  TCP_FLAGS,
  TCP_SEQUENCE,
  TCP_WINDOW,
  UDP_CHECKSUM,
  UDP_LENGTH,
} from './transport.ts';

// Builds the Ethernet frames that the firewall injects on behalf of a host, each from a received template frame.

/** `reply` swaps the template frame's source and destination; `original` keeps them. */
export type InjectDirection = 'original' | 'reply';

const HOP_LIMIT = 64;
/** RFC 1812 4.3.2.3 and RFC 4443 2.4: include as much of the invoking packet as fits the minimum MTU. */
const MAX_INVOKING_BYTES = {
  4: 576 - Protocol.IPV4_HEADER_BYTES - Protocol.ICMP_HEADER_BYTES,
  6: 1280 - Protocol.IPV6_HEADER_BYTES - Protocol.ICMP_HEADER_BYTES,
};

/** Destination Unreachable, administratively prohibited: IPv4 type 3 code 13, IPv6 type 1 code 1. */
export function buildUnreachable(denied: Frame): Buffer {
  const isIpv4 = denied.family === 4;
  const invokingEnd = Math.min(denied.end, denied.packetEnd, denied.network + MAX_INVOKING_BYTES[isIpv4 ? 4 : 6]);
  const header = Buffer.from([isIpv4 ? 3 : 1, isIpv4 ? 13 : 1, 0, 0, 0, 0, 0, 0]);
  return buildFrame(
    denied,
    'reply',
    isIpv4 ? Protocol.ICMP : Protocol.ICMPV6,
    header,
    ICMP_CHECKSUM,
    denied.getBytes(denied.network, invokingEnd),
  );
}

/** The reset that a closed port would send (RFC 9293 3.10.7.1). */
export function buildReset(denied: Frame): Buffer {
  const { tcpFlags } = denied;
  if (tcpFlags & Protocol.ACK) return buildSegment(denied, 'reply', Protocol.RST, getAckNumber(denied), 0);
  const length =
    denied.packetEnd - getPayloadOffset(denied) + (tcpFlags & Protocol.SYN ? 1 : 0) + (tcpFlags & Protocol.FIN);
  return buildSegment(denied, 'reply', Protocol.RST | Protocol.ACK, 0, getSequenceNumber(denied) + length);
}

export function buildSegment(
  template: Frame,
  direction: InjectDirection,
  flags: number,
  sequence: number,
  ackNumber: number,
  payload?: Uint8Array,
): Buffer {
  const header = createTransportHeader(template, direction, Protocol.TCP_HEADER_BYTES);
  header.writeInt32BE(sequence | 0, TCP_SEQUENCE);
  header.writeInt32BE(ackNumber | 0, TCP_ACK_NUMBER);
  header[TCP_DATA_OFFSET] = (Protocol.TCP_HEADER_BYTES / 4) << 4;
  header[TCP_FLAGS] = flags;
  if (!(flags & Protocol.RST))
    header.writeUInt16BE(
      direction === 'reply' ? 0xffff : template.data.getUint16(template.transport + TCP_WINDOW),
      TCP_WINDOW,
    );
  return buildFrame(template, direction, Protocol.TCP, header, TCP_CHECKSUM, payload ?? Buffer.alloc(0));
}

export function buildDatagram(template: Frame, direction: InjectDirection, payload: Uint8Array): Buffer {
  const header = createTransportHeader(template, direction, Protocol.UDP_HEADER_BYTES);
  header.writeUInt16BE(Protocol.UDP_HEADER_BYTES + payload.length, UDP_LENGTH);
  return buildFrame(template, direction, Protocol.UDP, header, UDP_CHECKSUM, payload);
}

function createTransportHeader({ srcPort, dstPort }: Frame, direction: InjectDirection, length: number): Buffer {
  const header = Buffer.alloc(length);
  header.writeUInt16BE(direction === 'reply' ? dstPort : srcPort, 0);
  header.writeUInt16BE(direction === 'reply' ? srcPort : dstPort, 2);
  return header;
}

function buildFrame(
  template: Frame,
  direction: InjectDirection,
  protocol: number,
  header: Buffer,
  checksumOffset: number,
  payload: Uint8Array,
): Buffer {
  const link = buildLinkHeader(template, direction);
  const length = header.length + payload.length;
  const ip = buildIpHeader(template, direction, protocol, length);
  const frame = Buffer.concat([link, ip, header, payload]);
  const view = toDataView(frame);
  const transport = link.length + ip.length;
  const addresses = sumWords(view, transport - (template.family === 4 ? 8 : 32), transport);
  const pseudoHeader = protocol === Protocol.ICMP ? 0 : addresses + protocol + length;
  const sum = computeChecksum(view, transport, frame.length, pseudoHeader);
  view.setUint16(transport + checksumOffset, sum === 0 && protocol === Protocol.UDP ? 0xffff : sum);
  return frame;
}

/** Copies the template's header and VLAN tags. If it has no Ethernet header, the MAC addresses are zero. */
function buildLinkHeader(template: Frame, direction: InjectDirection): Buffer {
  const { linkStart } = template;
  if (linkStart < template.start) {
    const header = Buffer.alloc(Protocol.ETHERNET_HEADER_BYTES);
    header.writeUInt16BE(template.family === 4 ? Protocol.ETHERTYPE_IPV4 : Protocol.ETHERTYPE_IPV6, 12);
    return header;
  }
  return Buffer.concat([
    copyAddressPair(template, linkStart, 6, direction),
    template.getBytes(linkStart + 12, template.network),
  ]);
}

function buildIpHeader(template: Frame, direction: InjectDirection, protocol: number, length: number): Buffer {
  if (template.family === 6) {
    const fixed = Buffer.from([0x60, 0, 0, 0, length >>> 8, length, protocol, HOP_LIMIT]);
    return Buffer.concat([fixed, copyAddressPair(template, template.network + 8, 16, direction)]);
  }
  const total = Protocol.IPV4_HEADER_BYTES + length;
  const fixed = Buffer.from([0x45, 0, total >>> 8, total, 0, 0, 0x40, 0, HOP_LIMIT, protocol, 0, 0]);
  const header = Buffer.concat([fixed, copyAddressPair(template, template.network + 12, 4, direction)]);
  header.writeUInt16BE(computeChecksum(toDataView(header), 0, Protocol.IPV4_HEADER_BYTES), 10);
  return header;
}

/** Copies two adjacent addresses of `size` bytes at `offset`, swapped if `direction` is `reply`. */
function copyAddressPair(template: Frame, offset: number, size: number, direction: InjectDirection): Buffer {
  const addresses = [template.getBytes(offset, offset + size), template.getBytes(offset + size, offset + 2 * size)];
  return Buffer.concat(direction === 'reply' ? addresses.reverse() : addresses);
}
