import { ACK, FIN, RST, SYN } from '../../net/protocols.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { hashFlowKey } from '../../packet/flow-key.ts';
import { INSPECTED, REPLY } from '../../packet/reasons.ts';
import type { HashIndex } from './hash-index.ts';
import * as Layout from './layout.ts';
import { ASSURED, CLOSED, TIMEOUTS, WINDOW_BITS } from './state.ts';

// The conntrack fast path. Each loop is short, so that the CPU can pipeline several descriptors. Each loop body is a
// separate function, because V8 does not constant-fold arrays inside a loop that it has inlined.

/**
 * For each descriptor, the candidate connection with its hash, or 0 if there is none. After key comparison, the match
 * (see layout.ts) or NEEDS_SLOW_PATH.
 */
const MATCHES = new Int32Array(Descriptor.COUNT);
/** The candidate's key differs, or its cached verdict does not apply to the packet. */
const NEEDS_SLOW_PATH = -1;
const HASHES = new Int32Array(Descriptor.COUNT + 1);

/** Finds each descriptor's candidate connection by hash only, in loops short enough to overlap cache misses. */
export function findCandidates(index: HashIndex, words: Int32Array, first: number, end: number): void {
  const { slots } = index;
  const mask = index.mask | 0;
  const from = first | 0;
  const to = end | 0;
  let fetched = 0;
  for (let descriptor = from; descriptor < to; descriptor = (descriptor + Descriptor.SIZE) | 0)
    fetched |= prefetchDescriptor(descriptor);
  for (let descriptor = from; descriptor < to; descriptor = (descriptor + Descriptor.SIZE) | 0) storeHash(descriptor);
  for (let descriptor = from; descriptor < to; descriptor = (descriptor + Descriptor.SIZE) | 0)
    prefetchSlot(slots, mask, descriptor);
  for (let descriptor = from; descriptor < to; descriptor = (descriptor + Descriptor.SIZE) | 0)
    lookUpByHash(index, mask, descriptor);
  for (let descriptor = from; descriptor < to; descriptor = (descriptor + Descriptor.SIZE) | 0)
    fetched |= words[getMatch(descriptor)]!;
  // Stores the result, so that the prefetching loads are not eliminated as dead code.
  HASHES[Descriptor.COUNT] = fetched;
}

/** True if no connection had the descriptor's hash at the last lookup. */
export function isUnmatched(descriptor: number): boolean {
  return getMatch(descriptor) === 0;
}

/** Returns the first descriptor that does not match its candidate or needs more than `refreshConnection`. */
export function matchEstablished(
  index: HashIndex,
  words: Int32Array,
  generation: number,
  from: number,
  end: number,
): number {
  const to = end | 0;
  const currentGeneration = generation | 0;
  let descriptor = from | 0;
  while (descriptor < to && tryMatchEstablished(index, words, currentGeneration, descriptor))
    descriptor = (descriptor + Descriptor.SIZE) | 0;
  return descriptor;
}

export function refreshMatches(words: Int32Array, from: number, end: number): void {
  for (let descriptor = from | 0, to = end | 0; descriptor < to; descriptor = (descriptor + Descriptor.SIZE) | 0)
    refreshConnection(words, getMatch(descriptor), descriptor);
}

/** Updates the connection's expiry, sequence numbers and frame count, and sets the descriptor's verdict. */
export function refreshConnection(words: Int32Array, match: number, descriptor: number): void {
  const connection = match & ~Layout.IS_REPLY;
  const replyMask = 0 - (match & Layout.IS_REPLY);
  const sequenceOffset =
    connection | (Layout.DIR_ORIGINAL | Layout.NEXT_SEQUENCE) | (replyMask & (Layout.DIR_ORIGINAL ^ Layout.DIR_REPLY));
  const status = words[connection | Layout.STATUS]!;
  const nextSequence = words[sequenceOffset]!;
  const sequenceDelta = (Descriptor.SEQUENCE_END[descriptor]! - nextSequence) | 0;
  words[sequenceOffset] = (nextSequence + (sequenceDelta & (((sequenceDelta >>> WINDOW_BITS) - 1) >> 31))) | 0;
  words[connection | Layout.LAST_ACK] = Descriptor.ACK_NUMBER[descriptor]! ^ replyMask;
  words[connection | Layout.EXPIRES] = (Descriptor.SECONDS[descriptor]! + TIMEOUTS[status & Layout.STATE_MASK]!) | 0;
  words[connection | Layout.FRAME_COUNT] = (words[connection | Layout.FRAME_COUNT]! + 1) | 0;
  Descriptor.VERDICT[descriptor] = ((status & Layout.VERDICT_MASK) >> Layout.VERDICT_SHIFT) | (replyMask & REPLY);
}

/**
 * Returns 0 if the descriptor's flow key equals the connection's, 1 if it is the reverse, or else -1. Two peers that
 * differ only in the high words of their IPv6 addresses match in reverse only if `assumesReply` is 1.
 */
export function compareKey(words: Int32Array, connection: number, descriptor: number, assumesReply: number): number {
  const protocolFamily = Descriptor.PROTOCOL_FAMILY[descriptor]!;
  const ports = Descriptor.PORTS[descriptor]!;
  const src = Descriptor.SRC[descriptor]!;
  const dst = Descriptor.DST[descriptor]!;
  const originalSrc = words[connection]!;
  const originalDst = words[connection | Layout.DST]!;
  const originalPorts = words[connection | Layout.PORTS]!;
  const originalDiff = (originalSrc ^ src) | (originalDst ^ dst) | (originalPorts ^ ports) | assumesReply;
  const replyDiff = (originalSrc ^ dst) | (originalDst ^ src) | (originalPorts ^ ((ports << 16) | (ports >>> 16)));
  // Branchless, because a branch on the direction would be mispredicted half the time.
  const replyMask = (originalDiff | (0 - originalDiff)) >> 31;
  let difference = (replyDiff & replyMask) | (words[connection | Layout.PROTOCOL_FAMILY]! ^ protocolFamily);
  if (protocolFamily & Descriptor.IS_IPV6) {
    const sender = connection | Layout.DIR_ORIGINAL | (replyMask & (Layout.DIR_ORIGINAL ^ Layout.DIR_REPLY));
    difference |= compareHighWords(words, sender, descriptor);
  }
  return difference === 0 ? replyMask & 1 : -1;
}

/** Returns 0 if the first three words of the descriptor's IPv6 addresses match, in the direction at offset `sender`. */
export function compareHighWords(words: Int32Array, sender: number, descriptor: number): number {
  const receiver = sender ^ (Layout.DIR_ORIGINAL ^ Layout.DIR_REPLY);
  return (
    (words[sender]! ^ Descriptor.SRC_0[descriptor]!) |
    (words[sender | 1]! ^ Descriptor.SRC_1[descriptor]!) |
    (words[sender | 2]! ^ Descriptor.SRC_2[descriptor]!) |
    (words[receiver]! ^ Descriptor.DST_0[descriptor]!) |
    (words[receiver | 1]! ^ Descriptor.DST_1[descriptor]!) |
    (words[receiver | 2]! ^ Descriptor.DST_2[descriptor]!)
  );
}

function prefetchDescriptor(descriptor: number): number {
  return Descriptor.PROTOCOL_FAMILY[descriptor]!;
}

function storeHash(descriptor: number): void {
  HASHES[descriptor >> Descriptor.SHIFT] = hashFlowKey(descriptor);
}

function prefetchSlot(slots: Int32Array, mask: number, descriptor: number): void {
  const index = descriptor >> Descriptor.SHIFT;
  MATCHES[index] = slots[HASHES[index]! & mask]!;
}

function lookUpByHash(index: HashIndex, mask: number, descriptor: number): void {
  const hash = HASHES[descriptor >> Descriptor.SHIFT]!;
  const slotValue = MATCHES[descriptor >> Descriptor.SHIFT]!;
  const id = ((slotValue ^ hash) & ~mask) === 0 || slotValue === 0 ? slotValue & mask : probeIndex(index, descriptor);
  MATCHES[descriptor >> Descriptor.SHIFT] = id << Layout.SHIFT;
}

function tryMatchEstablished(index: HashIndex, words: Int32Array, generation: number, descriptor: number): boolean {
  // An earlier descriptor of the batch may have created the connection since the hash lookup.
  const connection = getMatch(descriptor) || probeIndex(index, descriptor) << Layout.SHIFT;
  if (connection === 0) return false;
  const isReply = compareKey(words, connection, descriptor, 0);
  const status = words[connection | Layout.STATUS]!;
  const flags = Descriptor.FLAGS[descriptor]!;
  const slowPathBits =
    Descriptor.VERDICT[descriptor]! |
    (flags & (Descriptor.IS_FRAGMENT | Descriptor.IS_FLOODED)) |
    ((status & Layout.GENERATION_MASK) ^ generation) |
    (((words[connection | Layout.EXPIRES]! - Descriptor.SECONDS[descriptor]!) | isReply) >> 31);
  MATCHES[descriptor >> Descriptor.SHIFT] = slowPathBits === 0 ? connection | isReply : NEEDS_SLOW_PATH;
  return (
    (slowPathBits |
      ((status & (ASSURED | CLOSED | (INSPECTED << Layout.VERDICT_SHIFT))) ^ ASSURED) |
      (flags & (SYN | FIN | RST))) ===
    0
  );
}

function probeIndex(index: HashIndex, descriptor: number): number {
  const hash = HASHES[descriptor >> Descriptor.SHIFT]!;
  return index.getId(index.probe(hash, hash)) | 0;
}

/** For a descriptor that `matchEstablished` returned: its match, or 0 if it has none or could start a connection. */
export function getCurrentMatch(descriptor: number): number {
  return (Descriptor.FLAGS[descriptor]! & (SYN | ACK)) === SYN ? 0 : Math.max(0, getMatch(descriptor));
}

/** Positive only if `matchEstablished` has confirmed the match, or has not reached `descriptor` yet. */
function getMatch(descriptor: number): number {
  return MATCHES[descriptor >> Descriptor.SHIFT]!;
}
