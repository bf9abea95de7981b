import type { Address } from '../net/address.ts';
import { ETHERNET_HEADER_BYTES, ETHERTYPE_ARP } from '../net/protocols.ts';
import { toDataView } from './batch.ts';
import * as Descriptor from './descriptor.ts';
import { BROADCAST_MAC, getDestinationMac, isGroupMac, readMac, trimFrame, writeMac } from './ethernet.ts';
import type { Frame } from './frame.ts';
import { ADDRESS_RESOLUTION, MALFORMED_LINK } from './reasons.ts';

// ARP for IPv4 over Ethernet (RFC 826), at `frame.network`.

const FORMAT = 2;
const OPERATION = 6;
const SENDER_MAC = 8;
const SENDER_ADDRESS = 14;
const TARGET_MAC = 18;
const TARGET_ADDRESS = 24;
export const ARP_LENGTH = 28;
/** Ethernet and IEEE 802, which hosts treat as equivalent. */
const HARDWARE_TYPES = [1, 6];
/** Protocol IPv4, then address lengths 6 and 4. */
const IPV4_OVER_ETHERNET = 0x08000604;
const REQUEST = 1;
const REPLY = 2;

export function decodeArp(data: DataView, descriptor: number, offset: number): number {
  Descriptor.NETWORK[descriptor] = offset;
  if (offset + ARP_LENGTH > Descriptor.WIRE_END[descriptor]!) return MALFORMED_LINK;
  if (offset + SENDER_MAC > Descriptor.END[descriptor]!) return ADDRESS_RESOLUTION;
  const operation = data.getUint16(offset + OPERATION);
  const isValid =
    data.getInt32(offset + FORMAT) === IPV4_OVER_ETHERNET && (operation === REQUEST || operation === REPLY);
  return isValid ? ADDRESS_RESOLUTION : MALFORMED_LINK;
}

export interface ArpMessage {
  readonly isReply: boolean;
  readonly senderMac: number;
  /** 0 in an address conflict detection probe (RFC 5227). */
  readonly sender: number;
  readonly target: number;
}

/** Returns undefined unless the hardware type is in HARDWARE_TYPES. */
export function parseArp(frame: Frame): ArpMessage | undefined {
  const { data, network } = frame;
  if (!HARDWARE_TYPES.includes(data.getUint16(network))) return undefined;
  return {
    isReply: data.getUint16(network + OPERATION) === REPLY,
    senderMac: readMac(frame, network + SENDER_MAC),
    sender: data.getInt32(network + SENDER_ADDRESS),
    target: data.getInt32(network + TARGET_ADDRESS),
  };
}

export function buildArpRequest(mac: number, sender: Address, target: Address): Buffer {
  const bytes = Buffer.alloc(ETHERNET_HEADER_BYTES + ARP_LENGTH);
  const [header, message] = [toDataView(bytes), toDataView(bytes.subarray(ETHERNET_HEADER_BYTES))];
  writeMac(header, 0, BROADCAST_MAC);
  writeMac(header, 6, mac);
  header.setUint16(12, ETHERTYPE_ARP);
  message.setUint16(0, HARDWARE_TYPES[0]!);
  message.setInt32(FORMAT, IPV4_OVER_ETHERNET);
  message.setUint16(OPERATION, REQUEST);
  writeMac(message, SENDER_MAC, mac);
  message.setInt32(SENDER_ADDRESS, sender.words[3]);
  message.setInt32(TARGET_ADDRESS, target.words[3]);
  return bytes;
}

/** Clears covert channels: the trailer, the choice of multicast MAC, and an unrelated target MAC. */
export function sanitizeArp(frame: Frame, { senderMac }: ArpMessage): void {
  const { data, network } = frame;
  if (isGroupMac(getDestinationMac(frame))) writeMac(data, frame.start, BROADCAST_MAC);
  if (![senderMac, getDestinationMac(frame)].includes(readMac(frame, network + TARGET_MAC)))
    writeMac(data, network + TARGET_MAC, 0);
  trimFrame(frame, network + ARP_LENGTH);
}
