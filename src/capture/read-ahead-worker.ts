import { workerData } from 'node:worker_threads';
import { type Batch, RING_BATCHES } from '../packet/batch.ts';
import { decodeBatch } from '../packet/decode.ts';
import * as Descriptor from '../packet/descriptor.ts';
import * as Ring from './batch-ring.ts';
import { openByteSource } from './byte-source.ts';
import { READ_BYTES, type ReadWindow } from './capture-reader.ts';
import { readCaptures } from './merge.ts';

// The reader thread (producer). It decodes batches into the ring, and blocks when the ring or the window is full.

/** With fewer batches queued, the consumer is about to stall, so decoding is delegated to it. */
const MIN_QUEUED_BATCHES = 4;
/** Larger batches are not delegated: moving their headers to the consumer's cache costs more than decoding them. */
const MAX_DELEGATED_BYTES = 1 << 16;

const { inputs, control, progress, messagePort, window: memory }: Ring.ReaderWorkerData = workerData;
/** For each slot, the byte range of the window that its batch occupies. */
const starts = new Int32Array(RING_BATCHES);
const ends = new Int32Array(RING_BATCHES);
let produced = 0;
let consumed = 0;

function waitUntilConsumed(target: number): void {
  if (((consumed - target) | 0) >= 0) return;
  wakeConsumer();
  consumed = Ring.spinUntil(control, Ring.CONSUMED, target);
  if (((consumed - target) | 0) >= 0) return;
  // Wake-ups are expensive, so block until half of the queued batches are consumed.
  const wakeThreshold = (target + (((produced - target) | 0) >> 1)) | 0;
  Atomics.store(control, Ring.WAKE_AT_CONSUMED, wakeThreshold);
  for (consumed = Atomics.load(control, Ring.CONSUMED); ((consumed - wakeThreshold) | 0) < 0;) {
    Atomics.wait(control, Ring.CONSUMED, consumed);
    consumed = Atomics.load(control, Ring.CONSUMED);
  }
}

function wakeConsumer(): void {
  if (Atomics.exchange(control, Ring.IS_CONSUMER_WAITING, 0)) Atomics.notify(control, Ring.PRODUCED);
}

const window: ReadWindow = {
  bytes: Buffer.from(memory),
  wrapThreshold: 4 * READ_BYTES,
  claimBytes(from, to) {
    wakeConsumer();
    for (let count = produced; count !== consumed; count = (count - 1) | 0) {
      const slot = Ring.getSlotIndex(count - 1);
      if (starts[slot]! < to && ends[slot]! > from) return waitUntilConsumed(count);
    }
  },
  claimBatch() {
    waitUntilConsumed((produced + 1 - RING_BATCHES) | 0);
    return Ring.getFirstDescriptor(produced);
  },
};

function publishSlot(endDescriptor: number, from: number, to: number): void {
  const slot = Ring.getSlotIndex(produced);
  control[Ring.SLOT_ENDS + slot] = endDescriptor;
  starts[slot] = from;
  ends[slot] = to;
  produced = (produced + 1) | 0;
  Atomics.store(control, Ring.PRODUCED, produced);
}

function publishBatch(batch: Batch): void {
  const { first, end } = batch;
  const from = Descriptor.RECORD_START[first]!;
  const to = Descriptor.RECORD_END[end - Descriptor.SIZE]!;
  const isDelegated =
    to - from <= MAX_DELEGATED_BYTES && ((produced - Atomics.load(control, Ring.CONSUMED)) | 0) < MIN_QUEUED_BATCHES;
  if (!isDelegated) decodeBatch(batch);
  publishSlot(isDelegated ? end | Ring.UNDECODED : end, from, to);
}

function sendMessage(message: Ring.ReaderMessage): void {
  window.claimBatch();
  messagePort.postMessage(message);
  publishSlot(Ring.MESSAGE_SLOT, 0, 0);
  wakeConsumer();
}

readCaptures(inputs, (input, isProbe) => openByteSource(input, isProbe ? undefined : progress), window, {
  onBatch: publishBatch,
  onPreamble: (preamble) => sendMessage({ preamble }),
}).then(
  (end) => sendMessage({ end }),
  ({ message, errno, code, path }) => sendMessage({ error: { message, errno, code, path } }),
);
