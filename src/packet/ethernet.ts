import { ETHERNET_HEADER_BYTES, ETHERTYPE_OLD_QINQ, ETHERTYPE_QINQ, ETHERTYPE_VLAN } from '../net/protocols.ts';
import * as Descriptor from './descriptor.ts';
import type { Frame } from './frame.ts';

// A MAC address is a 48-bit number.

export const BROADCAST_MAC = 2 ** 48 - 1;
export const VLAN_TAG_TYPES: readonly number[] = [ETHERTYPE_VLAN, ETHERTYPE_QINQ, ETHERTYPE_OLD_QINQ];
/** Shorter payloads are padded to this length. */
const MIN_PAYLOAD_BYTES = 46;

export function readMac({ data }: Frame, offset: number): number {
  return data.getUint16(offset) * 2 ** 32 + data.getUint32(offset + 2);
}

export function getDestinationMac(frame: Frame): number {
  return readMac(frame, frame.start);
}

export function getSourceMac(frame: Frame): number {
  return readMac(frame, frame.start + 6);
}

export function isGroupMac(mac: number): boolean {
  return ((mac / 2 ** 40) & 1) === 1;
}

export function parseMac(text: string): number | undefined {
  return /^[\da-f]{2}([:-][\da-f]{2}){5}$/i.test(text) ? Number.parseInt(text.replace(/[:-]/g, ''), 16) : undefined;
}

const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, '0'));

export function formatMac(mac: number): string {
  const [high, low] = [(mac / 2 ** 24) | 0, mac % 2 ** 24];
  return `${HEX[high >> 16]}:${HEX[(high >> 8) & 255]}:${HEX[high & 255]}:${HEX[low >> 16]}:${HEX[(low >> 8) & 255]}:${HEX[low & 255]}`;
}

export function writeMac(data: DataView, offset: number, mac: number): void {
  data.setUint16(offset, mac / 2 ** 32);
  data.setUint32(offset + 2, mac % 2 ** 32);
}

export function hasVlanTag({ start, network }: Frame): boolean {
  return network > start + ETHERNET_HEADER_BYTES;
}

export function countVlanTags({ start, network }: Frame): number {
  return (network - start - ETHERNET_HEADER_BYTES) / 4;
}

/** Returns the outermost VLAN ID, or 0. Priority-only tags (VLAN ID 0) are skipped. */
export function getVlanId({ data, start, network }: Frame): number {
  for (let offset = start + ETHERNET_HEADER_BYTES; offset < network; offset += 4)
    if (data.getUint16(offset) & 0xfff) return data.getUint16(offset) & 0xfff;
  return 0;
}

/** Returns the EtherType after any VLAN tags. A value up to 1500 is an 802.3 length. */
export function getEthertype({ data, linkStart, end }: Frame): number {
  let offset = linkStart + ETHERNET_HEADER_BYTES - 2;
  while (offset + 6 <= end && VLAN_TAG_TYPES.includes(data.getUint16(offset))) offset += 4;
  return data.getUint16(offset);
}

/** Truncates a live frame to `packetEnd` plus zero padding, and clears its virtio-net offload requests. */
export function trimFrame(frame: Frame, packetEnd: number): void {
  const end = Math.min(frame.end, Math.max(packetEnd, frame.network + MIN_PAYLOAD_BYTES));
  frame.getBytes(packetEnd, end).fill(0);
  frame.getBytes(frame.recordStart, frame.start).fill(0);
  frame.set(Descriptor.PACKET_END, packetEnd);
  for (const field of [Descriptor.RECORD_END, Descriptor.WIRE_END, Descriptor.END]) frame.set(field, end);
}

/** True if the frame has a fully captured Ethernet header. */
export function hasEthernetHeader({ linkStart, start, end }: Frame): boolean {
  return linkStart >= start && linkStart + ETHERNET_HEADER_BYTES <= end;
}
