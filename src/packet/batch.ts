import * as Descriptor from './descriptor.ts';

// Descriptor memory has three regions. The thread that allocated it owns the local batch and the reserved descriptors,
// which all its replays share, so their contents do not survive an `await`. The ring is leased to one reader thread at
// a time (see capture/read-ahead.ts), which writes no descriptor outside it.

/** Large enough to amortize call overhead, small enough that a batch's descriptors fit in the L1 cache. */
export const BATCH_FRAMES = 256;
export const BATCH_WORDS = BATCH_FRAMES * Descriptor.SIZE;
/** The number of batches that the read-ahead thread may decode in advance. */
export const RING_BATCHES = Descriptor.COUNT / BATCH_FRAMES - 2;

/** The first descriptor of the local batch, which must be fully processed before it is refilled. */
export const LOCAL_BATCH = 0;
/** Stores the flow hash seed in descriptor memory, so that all threads that share it compute equal hashes. */
export const SEED_DESCRIPTOR = BATCH_WORDS;
const FIRST_RESERVED = SEED_DESCRIPTOR + Descriptor.SIZE;
export const RING_START = 2 * BATCH_WORDS;

let reservedCount = 0;

/** Reserves a descriptor outside any batch, as a module's scratch space for decoding. */
export function reserveDescriptor(): number {
  return FIRST_RESERVED + Descriptor.SIZE * reservedCount++;
}

/** The descriptors in [`first`, `end`) and their frame `data`. Both are overwritten by the next batch. */
export interface Batch {
  readonly data: DataView;
  readonly first: number;
  readonly end: number;
}

export interface BatchSink {
  /** True if it needs the L7 records of allowed requests, which are otherwise not built. */
  readonly readsL7Records?: boolean;
  onBatch(batch: Batch): void;
  /** Receives non-frame bytes that a copy of the capture needs, such as a file header or interface block. */
  onPreamble?(bytes: Uint8Array): void;
}

export function countFrames({ first, end }: Batch): number {
  return (end - first) / Descriptor.SIZE;
}

/** `start` and `end` bound the captured bytes. `length` is the original length on the wire. */
export function setFrameBounds(
  descriptor: number,
  recordStart: number,
  start: number,
  end: number,
  length: number,
): void {
  Descriptor.RECORD_START[descriptor] = recordStart;
  Descriptor.START[descriptor] = start;
  Descriptor.RECORD_END[descriptor] = Descriptor.END[descriptor] = end;
  Descriptor.WIRE_END[descriptor] = (start + length) | 0;
}

/** Sets the frame's timestamp and link type. */
export function setTimestamp(descriptor: number, linkType: number, seconds: number, nanoseconds: number): void {
  Descriptor.LINK_TYPE[descriptor] = linkType;
  Descriptor.SECONDS[descriptor] = seconds;
  Descriptor.NANOSECONDS[descriptor] = nanoseconds;
}

export function toDataView(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}
