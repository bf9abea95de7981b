import { type BatchSink, countFrames, LOCAL_BATCH, toDataView } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { type ByteSource, MAGIC_BYTES } from './byte-source.ts';
import { type CaptureFormat, MAX_RECORD_BYTES } from './capture-format.ts';
import { describeUnsupportedFormat } from './inputs.ts';
import { PcapParser } from './pcap.ts';
import { PcapngParser } from './pcapng.ts';
import { TimestampRepairer } from './timestamp-repair.ts';

/** Small enough that the bytes are still in the L2 cache when they are decoded. */
export const READ_BYTES = 1 << 18;
/** Fits the largest record. Pages that a capture does not need are never touched. */
export const WINDOW_BYTES = MAX_RECORD_BYTES + 3 * READ_BYTES;

/**
 * The offset at which reads resume after the window wraps. The kernel's copy is fastest when it is cache-line aligned
 * and half a page from the file's page alignment: twice as fast as at offset 0 on AMD processors.
 */
const WRAP_OFFSET = 2048 + Descriptor.CACHE_LINE_OFFSET;
const MAX_LOOKAHEAD_BYTES = 1 << 16;

export interface CaptureReadResult {
  readonly wireBytes: number;
  /** Set if the file is truncated. */
  readonly warning?: string;
}

/** The read buffer for a capture. Earlier batches may still reference parts of it. */
export interface ReadWindow {
  readonly bytes: Buffer;
  /** The offset past which reading wraps to the start of `bytes`. */
  readonly wrapThreshold: number;
  /** Blocks until the range [`from`, `to`) may be overwritten. */
  claimBytes(from: number, to: number): void;
  /** Blocks until a batch is free, and returns its first descriptor. Its contents do not survive an `await`. */
  readonly claimBatch: () => number;
}

/** Creates a single-threaded window, for a sink that does not retain a batch after it returns. */
export function createLocalWindow(claimBatch = (): number => LOCAL_BATCH): ReadWindow {
  return { bytes: Buffer.alloc(WINDOW_BYTES), wrapThreshold: 0, claimBytes: () => {}, claimBatch };
}

/** Streams a capture to `sink`, in batches that are not yet decoded, and closes `source`. */
export async function readCapture(source: ByteSource, window: ReadWindow, sink: BatchSink): Promise<CaptureReadResult> {
  const reader = new CaptureReader(source, window, sink);
  try {
    while (await reader.readChunk());
    return { wireBytes: reader.wireBytes, warning: reader.warning };
  } finally {
    source.close();
  }
}

/** Splits a capture's byte stream into batches of records. */
export class CaptureReader {
  warning: string | undefined;
  readonly source: ByteSource;
  private readonly window: ReadWindow;
  private readonly sink: BatchSink;
  private readonly data: DataView;
  private readonly timestamps = new TimestampRepairer();
  private format: CaptureFormat | undefined;
  private end = 0;
  /** The file offset that corresponds to the window's offset 0. */
  private fileOffset = 0;
  private frameCount = 0;

  constructor(source: ByteSource, window: ReadWindow, sink: BatchSink) {
    this.source = source;
    this.window = window;
    this.sink = sink;
    this.data = toDataView(window.bytes);
  }

  get wireBytes(): number {
    return this.format?.wireBytes ?? 0;
  }

  /** Reads and parses one chunk. Returns false at EOF. */
  async readChunk(): Promise<boolean> {
    const { source, window, format } = this;
    if (format && format.position > WRAP_OFFSET && this.end + READ_BYTES > window.wrapThreshold) {
      const start = Math.max(0, WRAP_OFFSET - (this.end - format.position));
      window.claimBytes(start, start + this.end - format.position);
      this.fileOffset += format.position - start;
      this.end = start + window.bytes.copy(window.bytes, start, format.position, this.end);
      format.position = start;
    }
    window.claimBytes(this.end, this.end + READ_BYTES);
    const count = await source.read(window.bytes, this.end, READ_BYTES);
    this.end += count;
    if (this.end >= MAGIC_BYTES) {
      this.format ??= PcapParser.fromMagic(this.data) ?? PcapngParser.fromMagic(this.data);
      if (!this.format)
        throw new Error(`${source.name}: ${describeUnsupportedFormat(window.bytes.subarray(0, this.end))}`);
    }
    if (this.format) this.parseRecords(this.format, count === 0);
    if (count > 0) return true;
    if (!this.format || this.fileOffset + this.format.position === 0)
      throw new Error(`${source.name}: ${this.end === 0 ? 'empty' : 'too short'}, not a pcap or pcapng capture`);
    if (this.end > this.format.position)
      this.warning = `${source.name}: cut off (truncated) in the middle of a record after frame ${this.frameCount}; the complete frames were read`;
    return false;
  }

  private parseRecords(format: CaptureFormat, isEof: boolean): void {
    const { data, sink, end } = this;
    for (let hasProgressed = true; hasProgressed;) {
      const first = this.window.claimBatch();
      const parsedEnd = format.readFrames(data, end, first);
      // A frame whose timestamp jumps is deferred until the next is read, unless that is missing or too far ahead.
      const isFinal =
        !!format.corruption ||
        (parsedEnd === first + Descriptor.SIZE && (isEof || end - format.position > MAX_LOOKAHEAD_BYTES));
      const batch = { data, first, end: this.timestamps.repair(first, parsedEnd, isFinal) };
      if (batch.end < parsedEnd) {
        format.position = Descriptor.RECORD_START[batch.end]!;
        format.wireBytes -= Descriptor.WIRE_END[batch.end]! - Descriptor.START[batch.end]!;
      }
      const metadata = parsedEnd > first || format.corruption ? undefined : format.readMetadata(data, end);
      this.frameCount += countFrames(batch);
      if (batch.end > first) sink.onBatch(batch);
      if (metadata?.length) sink.onPreamble?.(metadata);
      if (format.corruption)
        throw new Error(
          `${this.source.name}: corrupt at byte ${this.fileOffset + format.position}, after frame ${this.frameCount}: ${format.corruption}`,
        );
      hasProgressed = batch.end > first || !!metadata;
    }
  }
}
