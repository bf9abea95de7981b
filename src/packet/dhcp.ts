import { IPV4_HEADER_BYTES, UDP, UDP_HEADER_BYTES } from '../net/protocols.ts';
import { toDataView } from './batch.ts';
import { computeChecksum, sumWords } from './checksum.ts';
import * as Descriptor from './descriptor.ts';
import { BROADCAST_MAC, getDestinationMac, isGroupMac, readMac, trimFrame, writeMac } from './ethernet.ts';
import type { Frame } from './frame.ts';
import { UDP_CHECKSUM } from './transport.ts';

// DHCP (RFC 2131, RFC 2132).

export const DHCP_SERVER_PORT = 67;
export const DHCP_CLIENT_PORT = 68;

const DISCOVER = 1;
export const DHCP_REQUEST = 3;
export const DHCP_DECLINE = 4;
export const DHCP_ACK = 5;
export const DHCP_NAK = 6;
export const DHCP_RELEASE = 7;
const INFORM = 8;
const CLIENT_TYPES = [DISCOVER, DHCP_REQUEST, DHCP_DECLINE, DHCP_RELEASE, INFORM];

const TRANSACTION_ID = 4;
const SECONDS = 8;
const FLAGS = 10;
const CLIENT_ADDRESS = 12;
const YOUR_ADDRESS = 16;
const RELAY_ADDRESS = 24;
const CLIENT_MAC = 28;
const COOKIE = 236;
const OPTIONS = 240;
/** The BOOTP message length, which some relays still require. */
const MIN_MESSAGE_BYTES = 300;
/** op = BOOTREQUEST, htype = Ethernet, hlen = 6, hops = 0. */
const DIRECT_REQUEST = 0x01010600;
const BROADCAST_FLAG = 0x8000;
const MAGIC_COOKIE = 0x63825363;

const OPTION_PAD = 0;
const OPTION_REQUESTED_ADDRESS = 50;
const OPTION_LEASE_TIME = 51;
const OPTION_OVERLOAD = 52;
const OPTION_MESSAGE_TYPE = 53;
const OPTION_SERVER = 54;
const OPTION_PARAMETERS = 55;
const OPTION_MAX_SIZE = 57;
const OPTION_CLIENT_ID = 61;
const OPTION_RAPID_COMMIT = 80;
const OPTION_END = 255;
/** The options required to obtain a lease, mapped to their lengths. */
const REQUIRED_OPTIONS = new Map([
  [OPTION_MESSAGE_TYPE, 1],
  [OPTION_REQUESTED_ADDRESS, 4],
  [OPTION_SERVER, 4],
  [OPTION_MAX_SIZE, 2],
  [OPTION_RAPID_COMMIT, 0],
]);
/** Commonly requested parameters. Classless routes precede the router option, as RFC 3442 requires. */
const COMMON_PARAMETERS = [
  1, 2, 121, 3, 6, 12, 15, 17, 26, 28, 33, 42, 43, 44, 51, 54, 58, 59, 66, 67, 108, 114, 119, 249,
];

export interface DhcpMessage {
  readonly isReply: boolean;
  readonly type: number;
  readonly transactionId: number;
  readonly clientMac: number;
  /** The ciaddr field, or 0. */
  readonly clientAddress: number;
  /** The yiaddr field of a reply or the Requested IP Address option of a request, or 0. */
  readonly address: number;
  /** The Server Identifier option, or 0. */
  readonly server: number;
  readonly leaseSeconds: number;
  /** True for a client message that has an End option and has not been relayed. */
  readonly isDirectRequest: boolean;
  /** Each buffer includes the option's code and length bytes. */
  readonly options: readonly Buffer[];
}

/** Returns undefined unless `frame` is a valid request from port 68 to 67, or reply from port 67 to 68. */
export function parseDhcp(frame: Frame): DhcpMessage | undefined {
  const { data, packetEnd, srcPort, dstPort } = frame;
  const isReply = srcPort === DHCP_SERVER_PORT && dstPort === DHCP_CLIENT_PORT;
  if (!isReply && (srcPort !== DHCP_CLIENT_PORT || dstPort !== DHCP_SERVER_PORT)) return undefined;
  const offset = frame.transport + UDP_HEADER_BYTES;
  if (frame.family !== 4 || frame.protocol !== UDP || frame.fragment !== 0 || offset + OPTIONS > packetEnd)
    return undefined;
  if (data.getUint8(offset) !== (isReply ? 2 : 1) || data.getInt32(offset + COOKIE) !== MAGIC_COOKIE) return undefined;
  const options: Buffer[] = [];
  let optionOffset = offset + OPTIONS;
  while (optionOffset < packetEnd && data.getUint8(optionOffset) !== OPTION_END) {
    const length =
      data.getUint8(optionOffset) === OPTION_PAD
        ? 1
        : optionOffset + 2 <= packetEnd
          ? 2 + data.getUint8(optionOffset + 1)
          : 2;
    if (optionOffset + length > packetEnd) return undefined;
    if (length > 1) options.push(frame.getBytes(optionOffset, optionOffset + length));
    optionOffset += length;
  }
  const readIntOption = (code: number, length: number): number =>
    findOption(options, code, length)?.readIntBE(2, length) ?? 0;
  const type = readIntOption(OPTION_MESSAGE_TYPE, 1);
  if (type === 0) return undefined;
  const isDirect = data.getInt32(offset) === DIRECT_REQUEST && data.getInt32(offset + RELAY_ADDRESS) === 0;
  return {
    isReply,
    type,
    transactionId: data.getInt32(offset + TRANSACTION_ID),
    clientMac: readMac(frame, offset + CLIENT_MAC),
    clientAddress: data.getInt32(offset + CLIENT_ADDRESS),
    address: isReply ? data.getInt32(offset + YOUR_ADDRESS) : readIntOption(OPTION_REQUESTED_ADDRESS, 4),
    server: readIntOption(OPTION_SERVER, 4),
    leaseSeconds: readIntOption(OPTION_LEASE_TIME, 4) >>> 0,
    isDirectRequest: isDirect && optionOffset < packetEnd && CLIENT_TYPES.includes(type),
    options,
  };
}

function findOption(options: readonly Buffer[], code: number, length?: number): Buffer | undefined {
  return options.find((option) => option[0] === code && (length === undefined || option[1] === length));
}

/**
 * Rewrites a direct request, from `source`, with only the fields required to grant a lease. `keepsOptions` retains the
 * other options, except a client identifier that is not the MAC, which could match another client's lease.
 */
export function sanitizeDhcpRequest(frame: Frame, request: DhcpMessage, source: number, keepsOptions: boolean): void {
  const { data, network } = frame;
  const originalOffset = frame.transport + UDP_HEADER_BYTES;
  const options = Buffer.concat([...filterOptions(request, keepsOptions), Buffer.of(OPTION_END)]);
  const length = Math.max(OPTIONS + options.length, Math.min(MIN_MESSAGE_BYTES, frame.packetEnd - originalOffset));
  const offset = IPV4_HEADER_BYTES + UDP_HEADER_BYTES;
  const packet = Buffer.alloc(offset + length);
  const view = toDataView(packet);
  const ports = (DHCP_CLIENT_PORT << 16) | DHCP_SERVER_PORT;
  const headers = [0x45000000 | packet.length, 0, (64 << 24) | (UDP << 16), source, frame.dst3, ports];
  for (const [i, word] of [...headers, (UDP_HEADER_BYTES + length) << 16, DIRECT_REQUEST].entries())
    view.setInt32(i * 4, word);
  view.setInt32(offset + TRANSACTION_ID, request.transactionId);
  // A failover server responds only once the secs field reaches a threshold.
  view.setUint16(offset + SECONDS, Math.min(255, data.getUint16(originalOffset + SECONDS)));
  view.setUint16(offset + FLAGS, data.getUint16(originalOffset + FLAGS) & BROADCAST_FLAG);
  view.setInt32(offset + CLIENT_ADDRESS, request.clientAddress);
  writeMac(view, offset + CLIENT_MAC, request.clientMac);
  view.setInt32(offset + COOKIE, MAGIC_COOKIE);
  packet.set(options, offset + OPTIONS);
  view.setUint16(10, computeChecksum(view, 0, IPV4_HEADER_BYTES));
  const pseudoHeader = sumWords(view, 12, IPV4_HEADER_BYTES) + UDP + UDP_HEADER_BYTES + length;
  view.setUint16(
    IPV4_HEADER_BYTES + UDP_CHECKSUM,
    computeChecksum(view, IPV4_HEADER_BYTES, packet.length, pseudoHeader) || 0xffff,
  );
  frame.getBytes(network, network + packet.length).set(packet);
  frame.set(Descriptor.TRANSPORT, network + IPV4_HEADER_BYTES);
  if (frame.dst3 === -1 || isGroupMac(getDestinationMac(frame))) writeMac(data, frame.start, BROADCAST_MAC);
  trimFrame(frame, network + packet.length);
}

function filterOptions({ options, clientMac }: DhcpMessage, keepsOptions: boolean): Buffer[] {
  const id = findOption(options, OPTION_CLIENT_ID, 7);
  const macId = id?.[2] === 1 && id.readUIntBE(3, 6) === clientMac ? [id] : [];
  if (keepsOptions)
    return [...options.filter(([code]) => code !== OPTION_CLIENT_ID && code !== OPTION_OVERLOAD), ...macId];
  const required = [...REQUIRED_OPTIONS].flatMap(([code, length]) => findOption(options, code, length) ?? []);
  const requested = COMMON_PARAMETERS.filter((code) => findOption(options, OPTION_PARAMETERS)?.includes(code, 2));
  return [
    ...required,
    ...macId,
    ...(requested.length > 0 ? [Buffer.of(OPTION_PARAMETERS, requested.length, ...requested)] : []),
  ];
}
