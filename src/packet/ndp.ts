import { type Address, isMulticastAddress, isSameAddress, isUnspecified, readIpv6Address } from '../net/address.ts';
import { ETHERNET_HEADER_BYTES, ETHERTYPE_IPV6, ICMPV6, IPV6_HEADER_BYTES } from '../net/protocols.ts';
import { toDataView } from './batch.ts';
import { computeChecksum, sumWords } from './checksum.ts';
import { getDestinationMac, isGroupMac, trimFrame, writeMac } from './ethernet.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from './frame.ts';
import {
  getNdpOptionsOffset,
  NEIGHBOR_ADVERTISEMENT,
  NEIGHBOR_SOLICITATION,
  REDIRECT_V6,
  ROUTER_ADVERTISEMENT,
  ROUTER_SOLICITATION,
} from './icmp.ts';
import { isLinkLocal, isMulticast } from './ip.ts';
import { ICMP_CHECKSUM, UDP_CHECKSUM } from './transport.ts';

// Neighbor Discovery Protocol messages (RFC 4861 4).

const FLAGS = 4;
const TARGET = 8;
const IS_ROUTER = 1 << 31;
const IS_SOLICITED = 1 << 30;
const IS_OVERRIDE = 1 << 29;

const SOURCE_LINK_ADDRESS = 1;
const TARGET_LINK_ADDRESS = 2;
const PREFIX = 3;
const PREFIX_OPTION_LENGTH = 32;
const IS_AUTONOMOUS = 0x40;
/** RFC 7527. */
const NONCE = 14;
/** On Ethernet, the length of every option that a host sends. */
const HOST_OPTION_LENGTH = 8;
/** Link address, prefix, MTU, interval, home agent, route, DNS server, flags, search list, captive portal, NAT64, encrypted DNS. */
const ROUTER_OPTIONS = [SOURCE_LINK_ADDRESS, PREFIX, 5, 7, 8, 24, 25, 26, 31, 37, 38, 144];

const LINK_MULTICAST = 0xff020000 | 0;
const ALL_NODES: Address = { family: 6, words: [LINK_MULTICAST, 0, 0, 1] };
const ALL_ROUTERS: Address = { family: 6, words: [LINK_MULTICAST, 0, 0, 2] };

export interface NdpMessage {
  readonly type: number;
  readonly source: Address;
  readonly destination: Address;
  /** The target address of a Neighbor Solicitation or Advertisement. */
  readonly target?: Address;
  /** A solicitation from the unspecified address: duplicate address detection (RFC 4862 5.4). */
  readonly isProbe: boolean;
  /** The MAC address from the link-layer address option. */
  readonly mac?: number;
  /** The options that are valid for `type`. */
  readonly options: readonly Buffer[];
}

/** Returns undefined if the message violates RFC 4861 6.1, 7.1 or 8.1, or is a host's with unexpected options. */
export function parseNdp(frame: Frame): NdpMessage | undefined {
  const { dstPort: type, transport } = frame;
  const source = getSourceAddress(frame);
  const hasTarget = type === NEIGHBOR_SOLICITATION || type === NEIGHBOR_ADVERTISEMENT;
  const target = hasTarget ? readIpv6Address(frame.data, transport + TARGET) : undefined;
  const isProbe = type === NEIGHBOR_SOLICITATION && isUnspecified(source);
  const expectedTypes = listOptionTypes(type, isUnspecified(source));
  const allOptions = readOptions(frame);
  const options = allOptions?.filter((option) => expectedTypes.includes(option[0]!));
  if (!allOptions || !options || (target && (isMulticastAddress(target) || isUnspecified(target)))) return undefined;
  const isFromRouter = type === ROUTER_ADVERTISEMENT || type === REDIRECT_V6;
  if (isFromRouter ? !isLinkLocal(frame.src0) : allOptions.length > options.length) return undefined;
  const hostOptions = options.filter(([option]) => option! <= TARGET_LINK_ADDRESS || option === NONCE);
  if (hostOptions.length > 1 || hostOptions.some(({ length }) => length !== HOST_OPTION_LENGTH)) return undefined;
  const mac = hostOptions[0] && !isProbe ? hostOptions[0].readUIntBE(2, 6) : undefined;
  const message = { type, source, destination: getDestinationAddress(frame), target, isProbe, mac, options };
  return hasValidDestination(frame, message) ? message : undefined;
}

/** The /64 SLAAC prefixes of a Router Advertisement, each keyed by its two words (RFC 4862 5.5.3). */
export function listSlaacPrefixes({ options }: NdpMessage): { prefix: string; validSeconds: number }[] {
  return options
    .filter((option) => option[0] === PREFIX && option.length === PREFIX_OPTION_LENGTH)
    .filter((option) => option[2] === 64 && option[3]! & IS_AUTONOMOUS)
    .map((option) => ({
      prefix: `${option.readInt32BE(16)},${option.readInt32BE(20)}`,
      validSeconds: option.readUInt32BE(4),
    }));
}

function listOptionTypes(type: number, isSourceUnspecified: boolean): readonly number[] {
  if (type === ROUTER_ADVERTISEMENT) return ROUTER_OPTIONS;
  if (type === NEIGHBOR_ADVERTISEMENT || type === REDIRECT_V6) return [TARGET_LINK_ADDRESS];
  return !isSourceUnspecified ? [SOURCE_LINK_ADDRESS] : type === NEIGHBOR_SOLICITATION ? [NONCE] : [];
}

function readOptions(frame: Frame): Buffer[] | undefined {
  const { data, packetEnd } = frame;
  const options: Buffer[] = [];
  for (let offset = getNdpOptionsOffset(frame); offset < packetEnd; offset += options.at(-1)!.length) {
    const length = offset + 2 <= packetEnd ? data.getUint8(offset + 1) * 8 : 0;
    if (length === 0 || offset + length > packetEnd) return undefined;
    options.push(frame.getBytes(offset, offset + length));
  }
  return options;
}

function hasValidDestination(frame: Frame, { type, destination, target, isProbe }: NdpMessage): boolean {
  if (!isMulticast(frame)) return !isProbe && (type !== NEIGHBOR_SOLICITATION || isSameAddress(destination, target!));
  if (type === NEIGHBOR_SOLICITATION) return isSameAddress(destination, getSolicitedNodeGroup(target!));
  if (type === ROUTER_SOLICITATION) return isSameAddress(destination, ALL_ROUTERS);
  const isSolicited = type === NEIGHBOR_ADVERTISEMENT && frame.data.getInt32(frame.transport + FLAGS) & IS_SOLICITED;
  return type !== REDIRECT_V6 && !isSolicited && isSameAddress(destination, ALL_NODES);
}

/** Clears every unconstrained field. Unless `canOverride`, also clears an advertisement's Override flag. */
export function sanitizeNdp(frame: Frame, { type, destination, options }: NdpMessage, canOverride: boolean): void {
  const { data, network, transport } = frame;
  const optionBytes = Buffer.concat(options);
  const end = getNdpOptionsOffset(frame) + optionBytes.length;
  frame.getBytes(end - optionBytes.length, end).set(optionBytes);
  const flags = type === NEIGHBOR_ADVERTISEMENT ? IS_ROUTER | IS_SOLICITED | (canOverride ? IS_OVERRIDE : 0) : 0;
  if (type !== ROUTER_ADVERTISEMENT) data.setInt32(transport + FLAGS, data.getInt32(transport + FLAGS) & flags);
  if (isGroupMac(getDestinationMac(frame))) writeMac(data, frame.start, toMulticastMac(destination));
  finalizeIpv6(data, network, transport, end);
  trimFrame(frame, end);
}

/** Not a DAD probe, because a probe would make a host abandon `target` if it is still tentative. */
export function buildSolicitation(mac: number, target: Address): Buffer {
  return buildMessage(NEIGHBOR_SOLICITATION, 0, mac, toLinkLocalAddress(mac), getSolicitedNodeGroup(target), target);
}

/** An unsolicited advertisement to all nodes. Sets the Router flag, since clearing it removes a default route. */
export function buildAdvertisement(mac: number, target: Address): Buffer {
  return buildMessage(NEIGHBOR_ADVERTISEMENT, IS_ROUTER | IS_OVERRIDE, mac, target, ALL_NODES, target);
}

function buildMessage(type: number, flags: number, mac: number, src: Address, dst: Address, target: Address): Buffer {
  const option = type === NEIGHBOR_SOLICITATION ? SOURCE_LINK_ADDRESS : TARGET_LINK_ADDRESS;
  const hopLimitAndNext = (ICMPV6 << 8) | 255;
  const words = [0, hopLimitAndNext, ...src.words, ...dst.words, type << 24, flags, ...target.words, 0, 0];
  const bytes = Buffer.alloc(ETHERNET_HEADER_BYTES + words.length * 4);
  const data = toDataView(bytes);
  writeMac(data, 0, toMulticastMac(dst));
  writeMac(data, 6, mac);
  data.setUint16(12, ETHERTYPE_IPV6);
  for (const [i, word] of words.entries()) data.setInt32(ETHERNET_HEADER_BYTES + i * 4, word);
  data.setUint16(bytes.length - HOST_OPTION_LENGTH, (option << 8) | 1);
  writeMac(data, bytes.length - 6, mac);
  finalizeIpv6(data, ETHERNET_HEADER_BYTES, ETHERNET_HEADER_BYTES + IPV6_HEADER_BYTES, bytes.length);
  return bytes;
}

/** Sets the version, payload length and ICMPv6 or UDP checksum, and clears the traffic class and flow label. */
export function finalizeIpv6(data: DataView, network: number, transport: number, end: number, protocol = ICMPV6): void {
  const offset = transport + (protocol === ICMPV6 ? ICMP_CHECKSUM : UDP_CHECKSUM);
  data.setInt32(network, 6 << 28);
  data.setUint16(network + 4, end - network - IPV6_HEADER_BYTES);
  data.setUint16(offset, 0);
  const pseudoHeader = sumWords(data, network + 8, network + IPV6_HEADER_BYTES) + protocol + end - transport;
  data.setUint16(offset, computeChecksum(data, transport, end, pseudoHeader) || 0xffff);
}

function getSolicitedNodeGroup({ words }: Address): Address {
  return { family: 6, words: [LINK_MULTICAST, 0, 1, words[3] | 0xff000000] };
}

/** RFC 2464 7. A unicast `address` maps to its solicited-node group. */
export function toMulticastMac(address: Address): number {
  const { words } = isMulticastAddress(address) ? address : getSolicitedNodeGroup(address);
  return 0x3333 * 2 ** 32 + (words[3] >>> 0);
}

function toLinkLocalAddress(mac: number): Address {
  const vendor = Math.floor(mac / 2 ** 24) ^ 0x020000;
  return { family: 6, words: [0xfe800000 | 0, 0, (vendor << 8) | 0xff, 0xfe000000 | (mac % 2 ** 24)] };
}

/** The MAC address that an interface identifier was derived from (RFC 4291, appendix A), or -1. */
export function extractEui64Mac({ words: [, , word2, word3] }: Address): number {
  if ((word2 & 255) !== 0xff || word3 >>> 24 !== 0xfe) return -1;
  return ((word2 >>> 8) ^ 0x020000) * 2 ** 24 + (word3 & 0xffffff);
}
