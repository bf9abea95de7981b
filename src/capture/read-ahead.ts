import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from 'node:worker_threads';
import type { BatchSink } from '../packet/batch.ts';
import { decodeBatch } from '../packet/decode.ts';
import * as Descriptor from '../packet/descriptor.ts';
import * as Ring from './batch-ring.ts';
import type { InputHandle } from './byte-source.ts';
import { type CaptureReadResult, WINDOW_BYTES } from './capture-reader.ts';
import { isYieldDue, yieldToEventLoop } from './event-loop.ts';

/** The number of batches between calls to `isYieldDue`, which reads the clock. */
const BATCHES_PER_DRAIN = 32;
const WAIT_TIMEOUT_MILLISECONDS = 50;

/** The holder of the lease on the ring, which is one region of this thread's descriptor memory. */
let ringOwner: ReadAhead | undefined;

/** The consumer's handle to the worker thread that reads and decodes a capture. */
export class ReadAhead {
  private readonly control = new Int32Array(new SharedArrayBuffer(Ring.CONTROL_WORDS * 4));
  private readonly data = new DataView(new SharedArrayBuffer(WINDOW_BYTES));
  private readonly messagePort: MessagePort;
  private readonly worker: Worker;
  /** `Atomics.waitAsync` does not keep the process alive, and the worker may exit before its last message is read. */
  private readonly keepAlive: NodeJS.Timeout;
  private failure: Error | undefined;

  /** Leases the ring until `stop`. Returns undefined if it is already leased. */
  static start(inputs: readonly InputHandle[], progress: Float64Array): ReadAhead | undefined {
    if (ringOwner) return undefined;
    ringOwner = new ReadAhead(inputs, progress);
    return ringOwner;
  }

  private constructor(inputs: readonly InputHandle[], progress: Float64Array) {
    const { port1, port2: messagePort } = new MessageChannel();
    const { control, data } = this;
    const workerData: Ring.ReaderWorkerData = {
      inputs,
      descriptorMemory: Descriptor.MEMORY,
      window: data.buffer,
      control,
      progress,
      messagePort,
    };
    const recordFailure = (cause: string): void => {
      this.failure ??= new Error(`${inputs[0]!.path}: the reader thread ${cause}, so the result would be incomplete`);
    };
    this.messagePort = port1;
    this.worker = new Worker(new URL('./read-ahead-worker.cjs', import.meta.url), {
      workerData,
      transferList: [messagePort],
      execArgv: [],
      // A pipe's fd is opened on this thread and closed by the worker.
      trackUnmanagedFds: inputs.every(({ pipe }) => !pipe),
    })
      .on('error', ({ message }) => recordFailure(`failed (${message})`))
      .on('exit', () => recordFailure('exited unexpectedly'));
    this.keepAlive = setInterval(() => {}, 2 ** 30);
  }

  async read(sink: BatchSink, signal: AbortSignal | undefined): Promise<CaptureReadResult> {
    const { control } = this;
    for (;;) {
      const message = this.drainRing(sink);
      if (message && 'end' in message) return message.end;
      if (message && 'error' in message) throw Object.assign(new Error(), message.error);
      if (message) sink.onPreamble?.(message.preamble);
      else await this.waitForBatch(control[Ring.CONSUMED]!);
      if (isYieldDue()) await yieldToEventLoop();
      signal?.throwIfAborted();
    }
  }

  /** Releases the lease once the worker has exited, and so can no longer write to the ring. */
  async stop(): Promise<void> {
    await this.worker.terminate();
    clearInterval(this.keepAlive);
    this.messagePort.close();
    if (ringOwner === this) ringOwner = undefined;
  }

  /** Passes batches to `sink` until a message arrives, the ring is empty, or BATCHES_PER_DRAIN is reached. */
  private drainRing(sink: BatchSink): Ring.ReaderMessage | undefined {
    const { control, data } = this;
    let consumed = control[Ring.CONSUMED]!;
    let produced = consumed;
    for (let i = 0; i < BATCHES_PER_DRAIN; i++) {
      if (consumed === produced) produced = Ring.spinUntil(control, Ring.PRODUCED, (consumed + 1) | 0);
      if (consumed === produced) break;
      const end = control[Ring.SLOT_ENDS + Ring.getSlotIndex(consumed)]!;
      if (end !== Ring.MESSAGE_SLOT) {
        const batch = { data, first: Ring.getFirstDescriptor(consumed), end: end & ~Ring.UNDECODED };
        if (end & Ring.UNDECODED) decodeBatch(batch);
        sink.onBatch(batch);
      }
      consumed = (consumed + 1) | 0;
      Atomics.store(control, Ring.CONSUMED, consumed);
      if (consumed === Atomics.load(control, Ring.WAKE_AT_CONSUMED)) Atomics.notify(control, Ring.CONSUMED);
      if (end === Ring.MESSAGE_SLOT) return receiveMessageOnPort(this.messagePort)!.message;
    }
    return undefined;
  }

  private async waitForBatch(consumed: number): Promise<void> {
    const { control } = this;
    if (Atomics.load(control, Ring.PRODUCED) !== consumed) return;
    if (this.failure) throw this.failure;
    Atomics.store(control, Ring.IS_CONSUMER_WAITING, 1);
    await Atomics.waitAsync(control, Ring.PRODUCED, consumed, WAIT_TIMEOUT_MILLISECONDS).value;
  }
}
