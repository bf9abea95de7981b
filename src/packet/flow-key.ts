import { isIcmp } from '../net/protocols.ts';
import { SEED_DESCRIPTOR } from './batch.ts';
import * as Descriptor from './descriptor.ts';
import type { Frame } from './frame.ts';
import { getIcmpRequestType } from './icmp.ts';

// A flow key is a descriptor's addresses, PORTS and PROTOCOL_FAMILY. Its hash is symmetric in the two directions, and
// is seeded to prevent hash flooding.

Descriptor.HIGH_HASH[SEED_DESCRIPTOR] ||= generateSeed();
const SEED = Descriptor.HIGH_HASH[SEED_DESCRIPTOR]!;

/** Returns a random odd 32-bit integer. */
export function generateSeed(): number {
  return crypto.getRandomValues(new Int32Array(1))[0]! | 1;
}

export function hashFlowKey(descriptor: number): number {
  const ports = Descriptor.PORTS[descriptor]!;
  const srcHash = ((Descriptor.SRC[descriptor]! ^ SEED) + Math.imul(ports >>> 16, SEED)) | 0;
  const dstHash = ((Descriptor.DST[descriptor]! ^ SEED) + Math.imul(ports & 0xffff, SEED)) | 0;
  // Addition and multiplication are commutative, so both directions get the same hash.
  const product =
    (Math.imul(srcHash, dstHash) + Descriptor.HIGH_HASH[descriptor]!) ^ Descriptor.PROTOCOL_FAMILY[descriptor]!;
  return mixHash(product ^ (product >>> 16) ^ (srcHash + dstHash));
}

/** A symmetric hash of the two addresses. */
export function hashAddressPair(descriptor: number): number {
  const srcHash = mixHash(Math.imul(Descriptor.SRC[descriptor]! ^ SEED, SEED));
  const dstHash = mixHash(Math.imul(Descriptor.DST[descriptor]! ^ SEED, SEED));
  return mixHash((srcHash + dstHash) ^ Descriptor.HIGH_HASH[descriptor]!);
}

export function hashHighWords(first: number, middle: number, last: number): number {
  const sum = (Math.imul(first ^ SEED, (middle + SEED) | 0) + Math.imul(last ^ (last >>> 16), SEED) + middle) | 0;
  return Math.imul(sum ^ (sum >>> 16), SEED);
}

export function mixHash(word: number): number {
  const product = Math.imul(word | 0, 0x9e3779b1);
  return product ^ (product >>> 15);
}

/** Uses the request type as the server port, so only a reply can match in reverse. Non-query types have no key. */
export function setIcmpFlowKey(descriptor: number, protocol: number, type: number, identifier: number): void {
  const requestType = getIcmpRequestType(protocol, type);
  Descriptor.ICMP_FIELDS[descriptor] = (identifier << 16) | type;
  Descriptor.PROTOCOL_FAMILY[descriptor]! |= identifier << 16;
  Descriptor.PORTS[descriptor] = requestType < 0 ? 0 : type === requestType ? requestType : requestType << 16;
}

/** Returns the destination port, or ICMP type, of the connection's original direction. */
export function getServerPort(frame: Frame, isReply: boolean): number {
  if (!isReply) return frame.dstPort;
  return isIcmp(frame.protocol) ? getIcmpRequestType(frame.protocol, frame.dstPort) : frame.srcPort;
}
