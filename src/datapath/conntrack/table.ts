import type { Address } from '../../net/address.ts';
import { TCP } from '../../net/protocols.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { hashFlowKey } from '../../packet/flow-key.ts';
import { INSPECTED, REPLY } from '../../packet/reasons.ts';
import { hasExpired } from '../limits/expiry.ts';
import { Quota, type QuotaPorts } from '../limits/quota.ts';
import {
  compareHighWords,
  compareKey,
  findCandidates,
  getCurrentMatch,
  matchEstablished,
  refreshConnection,
  refreshMatches,
} from './fast-path.ts';
import { HashIndex } from './hash-index.ts';
import * as Layout from './layout.ts';
import type { ConnectionRecord } from './record.ts';
import { buildKeyDescriptor, readClientAddress, readConnectionRecord, readServerAddress } from './serialization.ts';
import {
  ASSURED,
  BOTH_FINS,
  CLOSED,
  IS_TCP,
  RECORDED,
  SEEN_REPLY,
  TCP_CLOSE_TIMEOUT_SECONDS,
  updateConnectionState,
} from './state.ts';

const EVICTION_SCAN_LIMIT = 128;
const SLICE_WORDS = 4096 * Layout.SIZE;
/** From this connection count, the table spans more pages than the TLB covers. */
const HUGE_PAGE_CONNECTIONS = 1 << 15;

export interface ConnectionTableOptions {
  readonly capacity: number;
  readonly ports: QuotaPorts;
  /** Advises the kernel to back a large array with huge pages. */
  readonly adviseHugePages?: (words: Int32Array) => void;
}

/**
 * The bounded conntrack table. Entries are allocated densely and the index grows with them, so memory and cache use
 * scale with `size`, not capacity. A port at its quota may evict only its own entries that are not ASSURED.
 */
export class ConnectionTable {
  size = 0;
  readonly capacity: number;
  /** Called before removal, while the entry is still readable. */
  onRemove: (connection: number) => void = () => {};
  private readonly words: Int32Array;
  private readonly index: HashIndex;
  private readonly owners: Uint16Array;
  private readonly quota: Quota;
  private readonly adviseHugePages: ConnectionTableOptions['adviseHugePages'];
  private generation = Layout.GENERATION_STEP;
  private lastAllocated = 0;
  private firstFree = 0;
  private gcCursor = 0;

  constructor({ capacity, ports, adviseHugePages }: ConnectionTableOptions) {
    this.words = new Int32Array(
      new ArrayBuffer(Descriptor.CACHE_LINE_OFFSET + (capacity + 1) * Layout.SIZE * 4),
      Descriptor.CACHE_LINE_OFFSET,
    );
    this.capacity = capacity;
    this.owners = new Uint16Array(capacity + 1);
    this.quota = new Quota(capacity, ports);
    this.adviseHugePages = adviseHugePages;
    this.index = new HashIndex(capacity, (length) => {
      const slots = new Int32Array(length);
      if (this.size >= HUGE_PAGE_CONNECTIONS) adviseHugePages?.(slots);
      return slots;
    });
  }

  /** Call before `trackBatch`. */
  prefetch(first: number, end: number): void {
    findCandidates(this.index, this.words, first, end);
  }

  /**
   * The fast path: gives each descriptor its connection's verdict, while that is current and final. Returns the first
   * descriptor that needs more, such as a SYN or a packet of an INSPECTED connection, and leaves it unmodified.
   */
  trackBatch(from: number, end: number): number {
    const { index, words, generation } = this;
    for (let start = from; ;) {
      const descriptor = matchEstablished(index, words, generation, start, end);
      if (descriptor > start) refreshMatches(words, start, descriptor);
      if (descriptor === end) return end;
      const match = getCurrentMatch(descriptor);
      if (match === 0 || this.getVerdict(match & ~Layout.IS_REPLY) & INSPECTED) return descriptor;
      Descriptor.VERDICT[descriptor] = this.updateConnection(match, descriptor);
      start = descriptor + Descriptor.SIZE;
    }
  }

  /** Returns the match for the descriptor's flow key, or 0. */
  find(descriptor: number): number {
    const { words, index } = this;
    const hash = hashFlowKey(descriptor);
    for (let slot = index.probe(hash, hash); ; slot = index.probe(hash, slot + 1)) {
      const connection = index.getId(slot) << Layout.SHIFT;
      if (connection === 0) return 0;
      const keyMatch = compareKey(words, connection, descriptor, 0);
      const isReply = keyMatch < 0 ? compareKey(words, connection, descriptor, 1) : keyMatch;
      if (isReply < 0) continue;
      if (!this.isExpired(connection, Descriptor.SECONDS[descriptor]!)) return connection | isReply;
      this.remove(connection);
      return 0;
    }
  }

  /** Updates the connection for a packet, and returns the packet's verdict. */
  updateConnection(match: number, descriptor: number): number {
    const { words } = this;
    const connection = match & ~Layout.IS_REPLY;
    if (updateConnectionState(words, match, descriptor)) refreshConnection(words, match, descriptor);
    else words[connection | Layout.FRAME_COUNT]!++;
    return this.getVerdict(connection) | (match === connection ? 0 : REPLY);
  }

  /** Excludes a packet whose verdict differs from the connection's from the frame count. */
  decrementFrameCount(connection: number): void {
    this.words[connection | Layout.FRAME_COUNT]!--;
  }

  /** True if `port` can add a connection without evicting one. */
  hasCapacity(port: number): boolean {
    return this.quota.hasCapacity(port, 1);
  }

  /** Call after `find` misses, and before `updateConnection`. Returns the match, or 0 if `port` has no capacity. */
  insert(descriptor: number, isReply: boolean, port: number): number {
    const { words } = this;
    const nowSeconds = Descriptor.SECONDS[descriptor]!;
    this.collectExpired(nowSeconds, 2);
    if (!this.hasCapacity(port) && !this.evict(port, nowSeconds)) return 0;
    if (this.size === this.quota.capacity) this.evictOverShare();
    const connection = this.allocateEntry();
    const protocolFamily = Descriptor.PROTOCOL_FAMILY[descriptor]!;
    const ports = Descriptor.PORTS[descriptor]!;
    const sender = connection | (isReply ? Layout.DIR_REPLY : Layout.DIR_ORIGINAL);
    const receiver = connection | (isReply ? Layout.DIR_ORIGINAL : Layout.DIR_REPLY);
    words[connection | (isReply ? Layout.DST : Layout.SRC)] = Descriptor.SRC[descriptor]!;
    words[connection | (isReply ? Layout.SRC : Layout.DST)] = Descriptor.DST[descriptor]!;
    words[connection | Layout.PORTS] = isReply ? (ports << 16) | (ports >>> 16) : ports;
    words[connection | Layout.PROTOCOL_FAMILY] = protocolFamily;
    words[connection | Layout.STATUS] = (protocolFamily & 255) === TCP ? IS_TCP : 0;
    words[connection | Layout.EXPIRES] = nowSeconds;
    words[connection | Layout.FRAME_COUNT] = words[connection | Layout.LAST_ACK] = 0;
    words[sender | Layout.NEXT_SEQUENCE] = Descriptor.SEQUENCE_END[descriptor]!;
    words[receiver | Layout.NEXT_SEQUENCE] = Descriptor.ACK_NUMBER[descriptor]!;
    if (protocolFamily & Descriptor.IS_IPV6) storeHighWords(words, sender, receiver, descriptor);
    this.owners[connection >> Layout.SHIFT] = port;
    this.quota.charge(port, 1);
    this.index.add(hashFlowKey(descriptor), connection >> Layout.SHIFT);
    this.size++;
    return isReply ? connection | Layout.IS_REPLY : connection;
  }

  remove(connection: number): void {
    const { words } = this;
    this.onRemove(connection);
    this.index.delete(connection >> Layout.SHIFT);
    words[connection | Layout.PROTOCOL_FAMILY] = 0;
    words[connection | Layout.PORTS] = this.firstFree;
    this.firstFree = connection;
    this.quota.charge(this.getOwnerPort(connection), -1);
    this.size--;
  }

  getVerdict(connection: number): number {
    return (this.words[connection | Layout.STATUS]! & Layout.VERDICT_MASK) >> Layout.VERDICT_SHIFT;
  }

  setVerdict(connection: number, verdict: number): void {
    const state = this.words[connection | Layout.STATUS]! & Layout.STATE_MASK;
    this.words[connection | Layout.STATUS] = state | (verdict << Layout.VERDICT_SHIFT) | this.generation;
  }

  /** True if the connection's verdict was set after the last invalidation. */
  isCurrent(connection: number): boolean {
    return (this.words[connection | Layout.STATUS]! & Layout.GENERATION_MASK) === this.generation;
  }

  invalidate(connection: number): void {
    this.words[connection | Layout.STATUS]! &= ~Layout.GENERATION_MASK;
  }

  invalidateAll(): void {
    if (this.generation === Layout.GENERATION_MASK) this.forEachConnection((connection) => this.invalidate(connection));
    this.generation = (this.generation % Layout.GENERATION_MASK) + Layout.GENERATION_STEP;
  }

  getOwnerPort(connection: number): number {
    return this.owners[connection >> Layout.SHIFT]!;
  }

  /** The connection's `hashFlowKey` value. */
  getHash(connection: number): number {
    return this.index.hashes[connection >> Layout.SHIFT]!;
  }

  /** True if the descriptor's addresses are those of the connection's original direction, or with `isReply` its reply. */
  hasAddresses(connection: number, descriptor: number, isReply: boolean): boolean {
    const { words } = this;
    const isIpv6 = Descriptor.PROTOCOL_FAMILY[descriptor]! & Descriptor.IS_IPV6;
    return (
      (words[connection | Layout.PROTOCOL_FAMILY]! & Descriptor.IS_IPV6) === isIpv6 &&
      words[connection | (isReply ? Layout.DST : Layout.SRC)] === Descriptor.SRC[descriptor] &&
      words[connection | (isReply ? Layout.SRC : Layout.DST)] === Descriptor.DST[descriptor] &&
      (!isIpv6 ||
        compareHighWords(words, connection | (isReply ? Layout.DIR_REPLY : Layout.DIR_ORIGINAL), descriptor) === 0)
    );
  }

  getServerSequence(connection: number): number {
    return this.words[connection | Layout.DIR_REPLY | Layout.NEXT_SEQUENCE]!;
  }

  hasSeenReply(connection: number): boolean {
    return (this.words[connection | Layout.STATUS]! & SEEN_REPLY) !== 0;
  }

  isOpen(connection: number, nowSeconds: number): boolean {
    return !this.isClosed(connection) && !this.isExpired(connection, nowSeconds);
  }

  isClosed(connection: number): boolean {
    return (this.words[connection | Layout.STATUS]! & CLOSED) !== 0;
  }

  hasBothFins(connection: number): boolean {
    return (this.words[connection | Layout.STATUS]! & BOTH_FINS) === BOTH_FINS;
  }

  /** Marks a connection that the firewall terminated as CLOSED. */
  close(connection: number, nowSeconds: number): void {
    if (!this.isClosed(connection)) this.words[connection | Layout.EXPIRES] = nowSeconds + TCP_CLOSE_TIMEOUT_SECONDS;
    this.words[connection | Layout.STATUS]! |= CLOSED;
  }

  buildRecord(connection: number, names: readonly string[]): ConnectionRecord {
    return readConnectionRecord(this.words, connection, names);
  }

  /** Yields the connections in slices, grouped by owner port. The table may change between slices. */
  *iterateSlices(nowSeconds: number): Generator<Map<number, number[]>> {
    for (let from = Layout.SIZE; from <= this.lastAllocated; from += SLICE_WORDS) {
      const slice = new Map<number, number[]>();
      for (
        let connection = from;
        connection < from + SLICE_WORDS && connection <= this.lastAllocated;
        connection += Layout.SIZE
      ) {
        if (this.words[connection | Layout.PROTOCOL_FAMILY] === 0 || this.isExpired(connection, nowSeconds)) continue;
        slice.getOrInsert(this.getOwnerPort(connection), []).push(connection);
      }
      yield slice;
    }
  }

  serialize(connections: readonly number[]): Int32Array {
    const serialized = new Int32Array(connections.length * Layout.SIZE);
    for (let i = 0; i < serialized.length; i++)
      serialized[i] = this.words[connections[i >> Layout.SHIFT]! | (i & (Layout.SIZE - 1))]!;
    return serialized;
  }

  /** Inserts a serialized `entry`, without its verdict. Returns the connection, or 0 if expired or over quota. */
  restore(entry: Int32Array, port: number, nowSeconds: number): number {
    if (hasExpired(entry[Layout.EXPIRES]!, nowSeconds)) return 0;
    const descriptor = buildKeyDescriptor(entry, nowSeconds);
    const existing = this.find(descriptor);
    if (existing !== 0) this.remove(existing & ~Layout.IS_REPLY);
    const connection = this.insert(descriptor, false, port);
    if (connection === 0) return 0;
    this.words.set(entry, connection);
    this.words[connection | Layout.STATUS]! &= Layout.STATE_MASK;
    return connection;
  }

  /** Removes the connections that `port` owns, or whose client or server satisfies `matchesAddress`. */
  removeMatching(matchesAddress: (address: Address) => boolean, port = -1): void {
    const { words } = this;
    this.forEachConnection((connection) => {
      if (
        this.getOwnerPort(connection) === port ||
        matchesAddress(readClientAddress(words, connection)) ||
        matchesAddress(readServerAddress(words, connection))
      )
        this.remove(connection);
    });
  }

  /** Returns the connection's frame count, and resets it to 0. */
  takeFrameCount(connection: number): number {
    const frameCount = this.words[connection | Layout.FRAME_COUNT]! >>> 0;
    this.words[connection | Layout.FRAME_COUNT] = 0;
    this.words[connection | Layout.STATUS]! |= RECORDED;
    return frameCount;
  }

  forEachConnection(visit: (connection: number) => void): void {
    for (let connection = Layout.SIZE; connection <= this.lastAllocated; connection += Layout.SIZE)
      if (this.words[connection | Layout.PROTOCOL_FAMILY] !== 0) visit(connection);
  }

  /** Removes the expired connections among the next `count` entries at `gcCursor`. */
  collectExpired(nowSeconds: number, count: number): void {
    for (let i = Math.min(count, this.lastAllocated >> Layout.SHIFT); i > 0; i--) {
      const connection = this.advanceGcCursor();
      if (this.isExpired(connection, nowSeconds)) this.remove(connection);
    }
  }

  private allocateEntry(): number {
    const free = this.firstFree;
    if (free !== 0) {
      this.firstFree = this.words[free | Layout.PORTS]!;
      return free;
    }
    this.lastAllocated += Layout.SIZE;
    if (this.lastAllocated === HUGE_PAGE_CONNECTIONS << Layout.SHIFT) this.adviseHugePages?.(this.words);
    return this.lastAllocated;
  }

  private evict(port: number, nowSeconds: number): boolean {
    for (let i = Math.min(EVICTION_SCAN_LIMIT, this.lastAllocated >> Layout.SHIFT); i > 0; i--) {
      const connection = this.advanceGcCursor();
      const isOwnedByPort =
        this.words[connection | Layout.PROTOCOL_FAMILY] !== 0 && this.getOwnerPort(connection) === port;
      const isAssured = (this.words[connection | Layout.STATUS]! & (ASSURED | CLOSED)) === ASSURED;
      if (!this.isExpired(connection, nowSeconds) && (!isOwnedByPort || isAssured)) continue;
      this.remove(connection);
      if (this.hasCapacity(port)) return true;
    }
    return false;
  }

  /** Evicts a connection of a port that is over its share, so that a port added to a full table gets its share. */
  private evictOverShare(): void {
    let connection = this.advanceGcCursor();
    while (!this.quota.isOverShare(this.getOwnerPort(connection))) connection = this.advanceGcCursor();
    this.remove(connection);
  }

  private advanceGcCursor(): number {
    this.gcCursor = this.gcCursor >= this.lastAllocated ? Layout.SIZE : this.gcCursor + Layout.SIZE;
    return this.gcCursor;
  }

  private isExpired(connection: number, nowSeconds: number): boolean {
    return (
      hasExpired(this.words[connection | Layout.EXPIRES]!, nowSeconds) &&
      this.words[connection | Layout.PROTOCOL_FAMILY] !== 0
    );
  }
}

function storeHighWords(words: Int32Array, sender: number, receiver: number, descriptor: number): void {
  words[sender] = Descriptor.SRC_0[descriptor]!;
  words[sender | 1] = Descriptor.SRC_1[descriptor]!;
  words[sender | 2] = Descriptor.SRC_2[descriptor]!;
  words[receiver] = Descriptor.DST_0[descriptor]!;
  words[receiver | 1] = Descriptor.DST_1[descriptor]!;
  words[receiver | 2] = Descriptor.DST_2[descriptor]!;
}
