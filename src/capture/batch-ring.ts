import type { MessagePort } from 'node:worker_threads';
import { BATCH_WORDS, RING_BATCHES, RING_START } from '../packet/batch.ts';
import type { InputHandle } from './byte-source.ts';
import type { CaptureReadResult } from './capture-reader.ts';

// Shared memory between the reader thread (producer) and the filter thread (consumer): a ring of batches.

// Word offsets in `control`, a cache line apart. The batch counters wrap at 32 bits.
export const PRODUCED = 0;
export const CONSUMED = 16;
export const IS_CONSUMER_WAITING = 32;
/** The CONSUMED value at which the consumer must wake the blocked producer. */
export const WAKE_AT_CONSUMED = 48;
/** One word per slot: the batch's end descriptor, optionally ORed with UNDECODED, or MESSAGE_SLOT. */
export const SLOT_ENDS = 64;
export const CONTROL_WORDS = SLOT_ENDS + RING_BATCHES;
/** Marks a slot as a placeholder for the next message on the port, to keep messages and batches in order. */
export const MESSAGE_SLOT = -1;
/** Flag: the consumer must decode the batch. Descriptor offsets are multiples of 16, so bit 0 is unused. */
export const UNDECODED = 1;
/** The spin time is about equal to a thread's wake-up latency. */
const MAX_SPINS = 4000;

export type ReaderMessage =
  | { readonly preamble: Uint8Array }
  | { readonly end: CaptureReadResult }
  | { readonly error: Pick<NodeJS.ErrnoException, 'message' | 'errno' | 'code' | 'path'> };

export interface ReaderWorkerData {
  readonly inputs: readonly InputHandle[];
  readonly descriptorMemory: ArrayBufferLike;
  readonly window: SharedArrayBuffer;
  readonly control: Int32Array;
  readonly progress: Float64Array;
  readonly messagePort: MessagePort;
}

export function getSlotIndex(batchNumber: number): number {
  return batchNumber & (RING_BATCHES - 1);
}

export function getFirstDescriptor(batchNumber: number): number {
  return RING_START + getSlotIndex(batchNumber) * BATCH_WORDS;
}

/** Spins until `control[offset]` reaches `target`, for at most MAX_SPINS reads. Returns the last value read. */
export function spinUntil(control: Int32Array, offset: number, target: number): number {
  let count = Atomics.load(control, offset);
  for (let spin = 0; spin < MAX_SPINS && ((count - target) | 0) < 0; spin++) count = Atomics.load(control, offset);
  return count;
}
