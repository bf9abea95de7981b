import { BATCH_WORDS, type Batch, type BatchSink, setFrameBounds, setTimestamp, toDataView } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import type { ByteSource, InputHandle } from './byte-source.ts';
import * as Reader from './capture-reader.ts';
import { FILE_HEADER_BYTES } from './pcap.ts';
import * as Pcapng from './pcapng.ts';
import { isTimestampOutlier } from './timestamp-repair.ts';

/** `isProbe` is set if only the first records will be read, which does not count as progress. */
export type SourceOpener = (input: InputHandle, isProbe?: boolean) => Promise<ByteSource>;

interface WindowPool {
  readonly free: Reader.ReadWindow[];
  /** Cursors parse into the output window's batch, which this thread owns, so the writer is flushed before a refill. */
  readonly claimBatch: () => number;
}

/** The descriptor fields that a cursor saves for each record, and their indexes. */
const SAVED_FIELDS = [
  Descriptor.SECONDS,
  Descriptor.NANOSECONDS,
  Descriptor.LINK_TYPE,
  Descriptor.RECORD_START,
  Descriptor.START,
  Descriptor.END,
  Descriptor.WIRE_END,
];
const [SECONDS, NANOSECONDS, LINK_TYPE, RECORD_START, START, END, WIRE_END] = [0, 1, 2, 3, 4, 5, 6];

/** Reads one capture, or merges several by timestamp, and passes undecoded batches to `sink`. */
export async function readCaptures(
  inputs: readonly InputHandle[],
  openSource: SourceOpener,
  window: Reader.ReadWindow,
  sink: BatchSink,
): Promise<Reader.CaptureReadResult> {
  if (inputs.length === 1) return Reader.readCapture(await openSource(inputs[0]!), window, sink);
  const pool: WindowPool = { free: [], claimBatch: window.claimBatch };
  const cursors = inputs.map((input) => new MergeCursor(input, openSource, pool));
  try {
    const queue: MergeCursor[] = [];
    for (const cursor of cursors) if (await cursor.probe()) queue.push(cursor);
    const { header } = cursors[0]!;
    const isPcap = header?.length === FILE_HEADER_BYTES && cursors.every((cursor) => cursor.header?.equals(header));
    sink.onPreamble?.(isPcap ? header : Pcapng.buildSection());
    const writer = new MergeWriter(window, sink, isPcap);
    for (queue.sort(compareTimestamps); queue.length > 0;) {
      mergeBufferedRecords(queue, writer);
      writer.flush();
      if (await queue[0]!.refill()) restoreOrder(queue);
      else queue.shift();
    }
    writer.finish();
    const warning = cursors.flatMap((cursor) => cursor.warning ?? []).join('\n') || undefined;
    return { wireBytes: writer.wireBytes, warning };
  } finally {
    for (const cursor of cursors) cursor.close();
  }
}

/** Writes records in timestamp order until the first cursor of `queue` needs a refill. */
function mergeBufferedRecords(queue: MergeCursor[], writer: MergeWriter): void {
  for (let cursor = queue[0]!; cursor.hasRecord; cursor = queue[0]!) {
    writer.append(cursor);
    if (cursor.advance()) restoreOrder(queue);
  }
}

/** Sorts `queue` after its first cursor has moved. That cursor stays first on a tie. */
function restoreOrder(queue: MergeCursor[]): void {
  const cursor = queue[0]!;
  if (queue.length === 1 || compareTimestamps(cursor, queue[1]!) <= 0) return;
  let index = 1;
  for (; index < queue.length && compareTimestamps(queue[index]!, cursor) <= 0; index++)
    queue[index - 1] = queue[index]!;
  queue[index - 1] = cursor;
}

function compareTimestamps(a: MergeCursor, b: MergeCursor): number {
  return (a.seconds >>> 0) - (b.seconds >>> 0) || a.nanoseconds - b.nanoseconds;
}

/** One file's read position in the merge. The file is open only from its first merged record until EOF. */
class MergeCursor implements BatchSink {
  header: Buffer | undefined;
  warning: string | undefined;
  seconds = 0;
  nanoseconds = 0;
  window: Reader.ReadWindow | undefined;
  /** The SAVED_FIELDS of each record in `window`. Those in [`offset`, `end`) are not yet merged. */
  private words: number[] = [];
  private offset = 0;
  private end = 0;
  private readonly input: InputHandle;
  private readonly openSource: SourceOpener;
  private readonly pool: WindowPool;
  private reader: Reader.CaptureReader | undefined;

  constructor(input: InputHandle, openSource: SourceOpener, pool: WindowPool) {
    this.input = input;
    this.openSource = openSource;
    this.pool = pool;
  }

  get hasRecord(): boolean {
    return this.offset < this.end;
  }

  getField(index: number): number {
    return this.words[this.offset + index]!;
  }

  /** Reads the header and the first timestamp. Returns false if the file has no records. */
  async probe(): Promise<boolean> {
    const canReopen = !this.input.pipe && this.input.path !== '-';
    const hasRecord = await this.refill(canReopen);
    if (canReopen) this.close();
    return hasRecord;
  }

  /** Reads more records, overwriting the previous ones. Returns false at EOF. */
  async refill(isProbe = false): Promise<boolean> {
    this.window ??= this.pool.free.pop() ?? Reader.createLocalWindow(this.pool.claimBatch);
    this.reader ??= new Reader.CaptureReader(await this.openSource(this.input, isProbe), this.window, this);
    this.offset = this.end = 0;
    while (!this.hasRecord && (await this.reader.readChunk()));
    this.warning = this.reader.warning;
    if (!this.hasRecord) this.close();
    return this.advance(0);
  }

  /** Moves forward by `recordCount` records. Returns false if a refill is needed. */
  advance(recordCount = 1): boolean {
    this.offset += recordCount * SAVED_FIELDS.length;
    if (!this.hasRecord) return false;
    this.seconds = this.getField(SECONDS);
    this.nanoseconds = this.getField(NANOSECONDS);
    return true;
  }

  onPreamble(bytes: Uint8Array): void {
    this.header ??= Buffer.from(bytes);
  }

  onBatch({ first, end }: Batch): void {
    for (let descriptor = first; descriptor < end; descriptor += Descriptor.SIZE)
      for (const field of SAVED_FIELDS) this.words[this.end++] = field[descriptor]!;
  }

  close(): void {
    this.reader?.source.close();
    if (this.window) this.pool.free.push(this.window);
    this.reader = this.window = undefined;
    this.offset = this.end = 0;
    this.words = [];
  }
}

/** Copies merged records to `window` and emits their descriptors. Unless `isPcap`, they become pcapng blocks. */
class MergeWriter {
  wireBytes = 0;
  private readonly window: Reader.ReadWindow;
  private readonly data: DataView;
  private readonly sink: BatchSink;
  private readonly isPcap: boolean;
  /** Indexed by pcapng interface ID. */
  private readonly linkTypes: number[] = [];
  /** The claimed bytes of `window` that are still free. */
  private offset = 0;
  private claimedEnd = 0;
  /** The descriptors of the current batch. */
  private first = 0;
  private end = 0;
  /** The last record. Its descriptor is deferred, because timestamp repair needs the next timestamp. */
  private readonly last = { recordStart: -1, start: 0, end: 0, length: 0, linkType: 0, seconds: 0, nanoseconds: 0 };
  private previousSeconds: number | undefined;
  /** A deferred copy to `window`, so that contiguous records need one call. */
  private readonly run = { bytes: undefined as Buffer | undefined, start: 0, end: 0, target: 0 };

  constructor(window: Reader.ReadWindow, sink: BatchSink, isPcap: boolean) {
    this.window = window;
    this.data = toDataView(window.bytes);
    this.sink = sink;
    this.isPcap = isPcap;
  }

  append(cursor: MergeCursor): void {
    const { last, isPcap } = this;
    this.emitDescriptor(cursor.seconds);
    const start = cursor.getField(START);
    const end = cursor.getField(END);
    const copyStart = isPcap ? cursor.getField(RECORD_START) : start;
    const recordBytes = isPcap ? end - copyStart : Pcapng.getPacketBlockLength(end - start);
    if (this.offset + recordBytes > this.claimedEnd) this.claimBytes(Math.max(recordBytes, Reader.READ_BYTES));
    last.recordStart = this.offset;
    last.start = this.offset + (isPcap ? start - copyStart : Pcapng.PACKET_HEADER_BYTES);
    last.end = last.start + end - start;
    last.length = cursor.getField(WIRE_END) - start;
    last.linkType = cursor.getField(LINK_TYPE);
    last.seconds = cursor.seconds;
    last.nanoseconds = cursor.nanoseconds;
    if (!isPcap)
      Pcapng.writePacketBlock(
        this.data,
        this.offset,
        this.getInterfaceId(last.linkType),
        last,
        end - start,
        last.length,
      );
    this.queueCopy(cursor.window!.bytes, copyStart, end, last.end - (end - copyStart));
    this.offset += recordBytes;
    this.wireBytes += last.length;
  }

  /** Emits the current batch. Afterwards, the writer references no descriptor and no cursor's bytes. */
  flush(): void {
    this.copyRun();
    if (this.end > this.first) this.sink.onBatch({ data: this.data, first: this.first, end: this.end });
    this.end = this.first;
  }

  finish(): void {
    this.emitDescriptor(this.last.seconds);
    this.flush();
  }

  /** Adds `last` to the batch. A file's first and last timestamps can be repaired only here, between other files. */
  private emitDescriptor(nextSeconds: number): void {
    const { recordStart, start, end, length, linkType, seconds, nanoseconds } = this.last;
    if (recordStart < 0) return;
    if (this.end === this.first) this.first = this.end = this.window.claimBatch();
    this.previousSeconds ??= seconds;
    if (!isTimestampOutlier(this.previousSeconds, seconds, nextSeconds)) this.previousSeconds = seconds;
    setFrameBounds(this.end, recordStart, start, end, length);
    setTimestamp(this.end, linkType, this.previousSeconds, nanoseconds);
    Descriptor.RECORD_END[this.end] = this.offset;
    this.end += Descriptor.SIZE;
    if (this.end - this.first === BATCH_WORDS) this.flush();
  }

  private claimBytes(byteCount: number): void {
    this.flush();
    if (this.offset + byteCount > this.window.wrapThreshold) this.offset = 0;
    this.claimedEnd = this.offset + byteCount;
    this.window.claimBytes(this.offset, this.claimedEnd);
  }

  private getInterfaceId(linkType: number): number {
    if (this.linkTypes.includes(linkType)) return this.linkTypes.indexOf(linkType);
    this.flush();
    this.sink.onPreamble?.(Pcapng.buildInterface(linkType));
    return this.linkTypes.push(linkType) - 1;
  }

  private queueCopy(bytes: Buffer, start: number, end: number, target: number): void {
    const { run } = this;
    if (bytes !== run.bytes || start !== run.end) {
      this.copyRun();
      run.bytes = bytes;
      run.start = start;
      run.target = target;
    }
    run.end = end;
  }

  private copyRun(): void {
    const { run } = this;
    run.bytes?.copy(this.window.bytes, run.target, run.start, run.end);
    run.bytes = undefined;
  }
}
