import { GuestError, type GuestMemory } from './guest-memory.ts';

// The device side of a split virtqueue (virtio 1.2, 2.7). The guest may modify it at any time, so each field is read
// once into a variable and validated there.
//
// The two indexes are accessed with Atomics. On arm64 that orders them with the ring entries and buffers, and on every
// CPU it orders the index store before the load of the notification suppression field.

export const MAX_QUEUE_SIZE = 32768;
/** Bounds the work per frame. A 64 KiB frame needs 19 iovecs in pages, and 44 in mergeable buffers. */
export const MAX_IOVECS = 256;

const HAS_NEXT = 1;
export const IS_WRITABLE = 2;
const IS_INDIRECT = 4;
const DESCRIPTOR_BYTES = 16;
const FLAGS = 0;
const INDEX = 1;
const ENTRIES = 2;
const SUPPRESSED = 1;

/** The current frame's scatter-gather list: (guest address, length) pairs. */
export const IOVECS = new Float64Array(MAX_IOVECS * 2);
const INDIRECT_TABLE = new Int32Array(MAX_IOVECS * 4);

export interface RingAddresses {
  readonly descriptors: number;
  readonly available: number;
  readonly used: number;
}

export class Virtqueue {
  /** The next index in both the available and the used ring, since buffers are used in order. */
  nextIndex: number;
  /** The number of pairs in IOVECS. */
  iovecCount = 0;
  readonly memory: GuestMemory;
  private publishedIndex: number;
  private readonly mask: number;
  private readonly hasEventIndex: boolean;
  private readonly descriptors: Int32Array;
  private readonly available: Uint16Array;
  private readonly used: Uint16Array;
  private readonly usedEntries: Int32Array;

  constructor(memory: GuestMemory, size: number, addresses: RingAddresses, hasEventIndex: boolean) {
    const eventBytes = hasEventIndex ? 2 : 0;
    const used = memory.viewRing(addresses.used, 4 + 8 * size + eventBytes, 4);
    this.memory = memory;
    this.mask = size - 1;
    this.hasEventIndex = hasEventIndex;
    this.descriptors = new Int32Array(
      memory.viewRing(addresses.descriptors, DESCRIPTOR_BYTES * size, DESCRIPTOR_BYTES),
    );
    this.available = new Uint16Array(memory.viewRing(addresses.available, 4 + 2 * size + eventBytes, 2));
    this.used = new Uint16Array(used);
    this.usedEntries = new Int32Array(used, 4, 2 * size);
    // Resume from the used index, which the front end cannot supply after a crash.
    this.nextIndex = this.publishedIndex = Atomics.load(this.used, INDEX);
  }

  countAvailable(): number {
    const availableCount = (Atomics.load(this.available, INDEX) - this.nextIndex) & 0xffff;
    if (availableCount > this.mask + 1)
      throw new GuestError(`${availableCount} available buffers exceed the queue size ${this.mask + 1}`);
    return availableCount;
  }

  /**
   * Appends the descriptor chain at `nextIndex + lookahead` to IOVECS, records it in the used ring with at most
   * `maxWritten` bytes written, and returns its size. `access` is IS_WRITABLE or 0.
   */
  readChain(lookahead: number, access: number, maxWritten: number): number {
    const slot = (this.nextIndex + lookahead) & this.mask;
    const head = this.available[ENTRIES + slot]!;
    let table = this.descriptors;
    let limit = this.mask + 1;
    let index = head;
    let size = 0;
    for (;;) {
      if (index >= limit) throw new GuestError(`the descriptor table (size ${limit}) does not have index ${index}`);
      const base = index << 2;
      const address = (table[base]! >>> 0) + (table[base | 1]! >>> 0) * 2 ** 32;
      const length = table[base | 2]!;
      const flagsAndNext = table[base | 3]!;
      if (length >>> 30 !== 0)
        throw new GuestError(`descriptor length is ${length >>> 0}; expected less than a gigabyte`);
      if (flagsAndNext & IS_INDIRECT) {
        if (table === INDIRECT_TABLE || flagsAndNext & HAS_NEXT)
          throw new GuestError('an indirect descriptor is nested or chained');
        limit = this.readIndirectTable(address, length);
        table = INDIRECT_TABLE;
        index = 0;
        continue;
      }
      if ((flagsAndNext & IS_WRITABLE) !== access)
        throw new GuestError('a descriptor has the wrong direction for its ring');
      if (this.iovecCount === MAX_IOVECS)
        throw new GuestError(`a descriptor chain loops, or a frame exceeds ${MAX_IOVECS} descriptors`);
      const iovec = this.iovecCount++ << 1;
      IOVECS[iovec] = address;
      IOVECS[iovec | 1] = length;
      size = Math.min(size + length, 1 << 29) | 0;
      if (!(flagsAndNext & HAS_NEXT)) break;
      index = flagsAndNext >>> 16;
    }
    this.usedEntries[slot << 1] = head;
    this.usedEntries[(slot << 1) | 1] = Math.min(size, maxWritten);
    return size;
  }

  consume(bufferCount: number): void {
    this.nextIndex = (this.nextIndex + bufferCount) & 0xffff;
  }

  /** Advances the used index; call after the copies. Returns true if the guest requested a notification. */
  publish(): boolean {
    const { nextIndex, publishedIndex } = this;
    if (nextIndex === publishedIndex || this.memory.hasFaulted) return false;
    this.publishedIndex = nextIndex;
    Atomics.store(this.used, INDEX, nextIndex);
    if (!this.hasEventIndex) return !(Atomics.load(this.available, FLAGS) & SUPPRESSED);
    const event = Atomics.load(this.available, ENTRIES + this.mask + 1);
    return ((nextIndex - event - 1) & 0xffff) < ((nextIndex - publishedIndex) & 0xffff);
  }

  /** Enables or suppresses guest kicks. Check the available ring again after enabling them. */
  setKicksEnabled(isEnabled: boolean): void {
    if (this.hasEventIndex)
      Atomics.store(this.used, this.used.length - 1, isEnabled ? this.nextIndex : this.nextIndex - 1);
    else Atomics.store(this.used, FLAGS, isEnabled ? 0 : SUPPRESSED);
  }

  private readIndirectTable(address: number, length: number): number {
    if (length === 0 || length % DESCRIPTOR_BYTES !== 0 || length > INDIRECT_TABLE.byteLength)
      throw new GuestError(`indirect table length is ${length}; expected 1 to ${MAX_IOVECS} whole descriptors`);
    this.memory.read(address, new Uint8Array(INDIRECT_TABLE.buffer, 0, length));
    return length / DESCRIPTOR_BYTES;
  }
}
