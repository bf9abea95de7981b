import { type Address, isSameAddress, readIpv6Address } from '../net/address.ts';
import { IPV6_HEADER_BYTES, UDP, UDP_HEADER_BYTES } from '../net/protocols.ts';
import { toDataView } from './batch.ts';
import { trimFrame, writeMac } from './ethernet.ts';
import { type Frame, getDestinationAddress } from './frame.ts';
import { isLinkLocal } from './ip.ts';
import { finalizeIpv6, toMulticastMac } from './ndp.ts';

// DHCPv6 (RFC 8415).

export const DHCPV6_CLIENT_PORT = 546;
export const DHCPV6_SERVER_PORT = 547;
const ALL_SERVERS: Address = { family: 6, words: [0xff020000 | 0, 0, 0, 0x10002] };

const ADVERTISE = 2;
export const DHCPV6_REPLY = 7;
export const DHCPV6_RELEASE = 8;
export const DHCPV6_DECLINE = 9;
/** Solicit, Request, Confirm, Renew, Rebind, Release, Decline and Information-request. */
const CLIENT_TYPES = [1, 3, 4, 5, 6, DHCPV6_RELEASE, DHCPV6_DECLINE, 11];

const HEADER_BYTES = 4;
const CLIENT_ID = 1;
const SERVER_ID = 2;
const ASSOCIATION = 3;
const ADDRESS = 5;
const OPTION_REQUEST = 6;
const ELAPSED_TIME = 8;
const RAPID_COMMIT = 14;
/** The fixed fields of IA_NA (IAID, T1, T2) and of IA Address (address, two lifetimes). */
const ASSOCIATION_LENGTH = 12;
const ADDRESS_LENGTH = 24;
/** The options required to obtain a lease, with their maximum lengths. 18 bytes fit every DUID but DUID-EN. */
const REQUIRED_OPTIONS = new Map([
  [CLIENT_ID, 18],
  [SERVER_ID, 18],
  [ELAPSED_TIME, 2],
  [RAPID_COMMIT, 0],
]);
/** DNS servers and search list, time servers, refresh times, and boot file. */
const COMMON_OPTIONS = [23, 24, 31, 32, 56, 59, 82, 83];

type Option = readonly [code: number, value: Buffer];

export interface Dhcpv6Message {
  readonly isReply: boolean;
  readonly type: number;
  readonly transactionId: number;
  readonly addresses: readonly { readonly address: Address; readonly validSeconds: number }[];
  readonly options: readonly Option[];
}

/** Accepts only an unrelayed client message to ALL_SERVERS, or a server message to a link-local address. */
export function parseDhcpv6(frame: Frame): Dhcpv6Message | undefined {
  const { family, protocol, dstPort, transport, packetEnd } = frame;
  const isReply = dstPort === DHCPV6_CLIENT_PORT;
  if (family !== 6 || protocol !== UDP || (!isReply && dstPort !== DHCPV6_SERVER_PORT)) return undefined;
  const offset = transport + UDP_HEADER_BYTES;
  if (transport !== frame.network + IPV6_HEADER_BYTES || offset + HEADER_BYTES > packetEnd) return undefined;
  const type = frame.data.getUint8(offset);
  const isValidlyAddressed = isReply
    ? (type === ADVERTISE || type === DHCPV6_REPLY) && isLinkLocal(frame.dst0)
    : CLIENT_TYPES.includes(type) &&
      isLinkLocal(frame.src0) &&
      frame.srcPort === DHCPV6_CLIENT_PORT &&
      isSameAddress(getDestinationAddress(frame), ALL_SERVERS);
  const options = isValidlyAddressed ? readOptions(frame.getBytes(offset + HEADER_BYTES, packetEnd)) : undefined;
  if (!options) return undefined;
  const addresses = listAssociations(options)
    .flatMap(listAddressOptions)
    .map((value) => ({ address: readIpv6Address(toDataView(value), 0), validSeconds: value.readUInt32BE(20) }));
  return { isReply, type, transactionId: frame.data.getInt32(offset) & 0xffffff, addresses, options };
}

/** Rewrites a request with only the options required to grant one address. */
export function sanitizeDhcpv6Request(frame: Frame, { options }: Dhcpv6Message): void {
  const { data, network, transport } = frame;
  const findOption = (code: number): Buffer | undefined => options.find(([optionCode]) => optionCode === code)?.[1];
  const retained = [...REQUIRED_OPTIONS].flatMap(([code, maxLength]) => {
    const value = findOption(code);
    return value && value.length <= maxLength ? encodeOption(code, value) : [];
  });
  const [association] = listAssociations(options);
  if (association) {
    const address = listAddressOptions(association)
      .slice(0, 1)
      .map((value) => encodeOption(ADDRESS, value.subarray(0, 16), Buffer.alloc(8)));
    retained.push(encodeOption(ASSOCIATION, association.subarray(0, 4), Buffer.alloc(8), ...address));
  }
  const requestOption = findOption(OPTION_REQUEST) ?? Buffer.alloc(0);
  const codes = Array.from({ length: requestOption.length >> 1 }, (_, i) => requestOption.readUInt16BE(i * 2));
  const requested = COMMON_OPTIONS.filter((code) => codes.includes(code));
  if (requested.length > 0) retained.push(encodeOption(OPTION_REQUEST, ...requested.map((code) => Buffer.of(0, code))));
  const [bytes, offset] = [Buffer.concat(retained), transport + UDP_HEADER_BYTES + HEADER_BYTES];
  const end = offset + bytes.length;
  frame.getBytes(offset, end).set(bytes);
  data.setUint8(network + 7, 1);
  data.setUint16(transport + 4, end - transport);
  writeMac(data, frame.start, toMulticastMac(ALL_SERVERS));
  finalizeIpv6(data, network, transport, end, UDP);
  trimFrame(frame, end);
}

function readOptions(bytes: Buffer): Option[] | undefined {
  const options: Option[] = [];
  for (let offset = 0; offset < bytes.length; offset += HEADER_BYTES + options.at(-1)![1].length) {
    if (offset + HEADER_BYTES > bytes.length || offset + HEADER_BYTES + bytes.readUInt16BE(offset + 2) > bytes.length)
      return undefined;
    options.push([
      bytes.readUInt16BE(offset),
      bytes.subarray(offset + HEADER_BYTES, offset + HEADER_BYTES + bytes.readUInt16BE(offset + 2)),
    ]);
  }
  return options;
}

function encodeOption(code: number, ...parts: Buffer[]): Buffer {
  const option = Buffer.concat([Buffer.alloc(HEADER_BYTES), ...parts]);
  option.writeUInt32BE(code * 0x10000 + option.length - HEADER_BYTES);
  return option;
}

function listAssociations(options: readonly Option[]): Buffer[] {
  return options.flatMap(([code, value]) => (code === ASSOCIATION && value.length >= ASSOCIATION_LENGTH ? value : []));
}

function listAddressOptions(association: Buffer): Buffer[] {
  const options = readOptions(association.subarray(ASSOCIATION_LENGTH)) ?? [];
  return options.flatMap(([code, value]) => (code === ADDRESS && value.length >= ADDRESS_LENGTH ? value : []));
}
