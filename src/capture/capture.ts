import { availableParallelism } from 'node:os';
import type { BatchSink } from '../packet/batch.ts';
import { createDecodingSink } from '../packet/decode.ts';
import { type ByteSource, openByteSource } from './byte-source.ts';
import { type CaptureReadResult, createLocalWindow } from './capture-reader.ts';
import { isYieldDue, yieldToEventLoop } from './event-loop.ts';
import type { OpenedInput } from './inputs.ts';
import { readCaptures, type SourceOpener } from './merge.ts';
import { ReadAhead } from './read-ahead.ts';

/** For smaller inputs, thread start-up costs more than read-ahead saves. */
const READ_AHEAD_BYTES = 4 << 20;

/** One or more capture files, merged. Large inputs are read and decoded on a worker thread. */
export class Capture {
  readonly inputs: readonly OpenedInput[];
  /** The total size in bytes before decompression, or 0 if any input is a pipe. */
  readonly size: number;
  private readonly progress = new Float64Array(new SharedArrayBuffer(8));
  private readonly isLarge: boolean;
  private readAhead: ReadAhead | undefined;

  /** Starts the reader thread immediately, so that its start-up overlaps with policy compilation. */
  constructor(inputs: readonly OpenedInput[]) {
    this.inputs = inputs;
    this.size = inputs.every(({ size }) => size > 0) ? inputs.reduce((sum, { size }) => sum + size, 0) : 0;
    this.isLarge = this.size === 0 || this.size >= READ_AHEAD_BYTES;
    this.readAhead = this.startThread();
  }

  /** Bytes read before decompression, summed over all passes. */
  get bytesRead(): number {
    return this.progress[0]!;
  }

  /** Reads the capture once. If `signal` aborts, `wireBytes` is estimated from the file bytes read. */
  async read(sink: BatchSink, signal?: AbortSignal): Promise<CaptureReadResult> {
    const initialBytesRead = this.readAhead ? 0 : this.bytesRead;
    const thread = this.readAhead ?? this.startThread();
    this.readAhead = undefined;
    try {
      return await (thread ? thread.read(sink, signal) : this.readOnMainThread(sink, signal));
    } catch (error) {
      if (signal?.aborted) return { wireBytes: this.bytesRead - initialBytesRead };
      throw error;
    } finally {
      await thread?.stop();
    }
  }

  /** Stops the reader thread if `read` was never called. */
  async close(): Promise<void> {
    const thread = this.readAhead;
    this.readAhead = undefined;
    await thread?.stop();
  }

  private startThread(): ReadAhead | undefined {
    return this.isLarge && availableParallelism() > 1 ? ReadAhead.start(this.inputs, this.progress) : undefined;
  }

  private readOnMainThread(sink: BatchSink, signal: AbortSignal | undefined): Promise<CaptureReadResult> {
    const openSource: SourceOpener = async (input, isProbe) => {
      const source = await openByteSource(input, isProbe ? undefined : this.progress);
      const read: ByteSource['read'] = async (buffer, offset, length) => {
        if (isYieldDue()) await yieldToEventLoop();
        signal?.throwIfAborted();
        return rejectOnAbort(source.read(buffer, offset, length), signal);
      };
      return { ...source, read };
    };
    return readCaptures(this.inputs, openSource, createLocalWindow(), createDecodingSink(sink));
  }
}

/** Interrupts a pending read, so that the reader unwinds and emits no batch after the abort. */
function rejectOnAbort(read: number | Promise<number>, signal: AbortSignal | undefined): Promise<number> {
  const { promise, reject } = Promise.withResolvers<never>();
  signal?.addEventListener('abort', reject);
  return Promise.race([read, promise]).finally(() => signal?.removeEventListener('abort', reject));
}
