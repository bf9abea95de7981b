import { Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { getSystemErrorMap } from 'node:util';
import { LogTarget } from './log-target.ts';

const RETRY_MILLISECONDS = 250;
const MAX_POLL_MILLISECONDS = 50;
const STALL_MILLISECONDS = 1000;
const NO_READER_ERROR = 'nothing is reading it';

/**
 * A log stream that tolerates a full disk and a stalled or closed reader. Each chunk is one record. While writes fail,
 * records stay in the stream's buffer, which the caller must bound.
 */
export class LogFile extends Writable {
  readonly name: string;
  private readonly path: string;
  private readonly log: (message: string) => void;
  private readonly header: Buffer | undefined;
  private readonly notices = new WeakSet<Buffer>();
  private target: LogTarget | undefined;
  /** The pending records. `partialBytes` of the first have been written. */
  private records: Buffer[] = [];
  private partialBytes = 0;
  private error: string | undefined;
  private stalledSince: number | undefined;
  private isAborted = false;
  private unwrittenCount = 0;

  /** Appends to `path`, or standard output for `-`. `header` is written whenever the file is empty. */
  constructor(path: string, log: (message: string) => void, header?: Buffer) {
    super();
    this.name = path === '-' ? '<stdout>' : path;
    this.path = path;
    this.log = log;
    this.header = header;
    this.target = LogTarget.open(path);
    // An empty write detects a FIFO without a reader before the first event.
    this.writeNotice('');
  }

  /** The current write error, if any. */
  get failure(): string | undefined {
    const isStalled = performance.now() - (this.stalledSince ?? Infinity) > STALL_MILLISECONDS;
    return isStalled ? 'its reader has stalled' : this.error;
  }

  /** Writes a record that is not an event, and so is not counted if it is lost. */
  writeNotice(text: string): void {
    const record = Buffer.from(text);
    this.notices.add(record);
    this.write(record);
  }

  /** Call after `end`. Waits up to `timeoutMilliseconds`, and returns the number of unwritten events. */
  async flush(timeoutMilliseconds: number): Promise<number> {
    const completion = finished(this);
    await Promise.race([completion, sleep(timeoutMilliseconds, undefined, { ref: false })]);
    this.isAborted = true;
    // A file system that hangs never returns from the write in progress.
    await Promise.race([completion, sleep(2 * RETRY_MILLISECONDS, undefined, { ref: false })]);
    return this.unwrittenCount;
  }

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    this.records = chunks.map(({ chunk }) => chunk);
    void this.writeRecords().then(done);
  }

  override _final(done: () => void): void {
    this.closeTarget();
    done();
  }

  private async writeRecords(): Promise<void> {
    while (this.records.length > 0 && !this.isAborted) {
      try {
        this.target ??= LogTarget.open(this.path);
        if (this.target) await this.writeBatch(this.target);
        else await this.handleWriteError(NO_READER_ERROR);
      } catch (error) {
        // Reopening the path frees a deleted file's space, and restarts the stream for a FIFO's next reader.
        if (this.path !== '-') this.closeTarget();
        const { code, errno = 0, message } = error as NodeJS.ErrnoException;
        await this.handleWriteError(
          code === 'EPIPE' ? NO_READER_ERROR : (getSystemErrorMap().get(errno)?.[1] ?? message),
        );
      }
    }
    this.unwrittenCount += this.records.filter((record) => !this.notices.has(record) && record !== this.header).length;
    if (this.isAborted || !this.error) return;
    this.error = undefined;
    this.log(`${this.name}: writing again`);
  }

  private async writeBatch(target: LogTarget): Promise<void> {
    const { records, header } = this;
    if (target.isAtStart()) {
      this.partialBytes = 0;
      if (header && records[0] !== header) records.unshift(header);
    }
    // Write only complete records, so that a full pipe never ends with a partial one.
    let count = 1;
    for (let size = records[0]!.length; count < records.length; count++) {
      size += records[count]!.length;
      if (size > target.maxWriteBytes) break;
    }
    const bytes = Buffer.concat(records.slice(0, count)).subarray(this.partialBytes);
    const writtenBytes = bytes.length > 0 ? await target.write(bytes) : 0;
    this.partialBytes += writtenBytes;
    let completeCount = 0;
    while (completeCount < count && this.partialBytes >= records[completeCount]!.length)
      this.partialBytes -= records[completeCount++]!.length;
    records.splice(0, completeCount);
    if (writtenBytes > 0 || completeCount > 0) this.stalledSince = undefined;
    else {
      this.stalledSince ??= performance.now();
      await sleep(Math.min(performance.now() - this.stalledSince, MAX_POLL_MILLISECONDS));
    }
  }

  private async handleWriteError(reason: string): Promise<void> {
    if (reason !== this.error) this.log(`${this.name}: ${reason}; logging resumes when it can`);
    this.error = reason;
    this.stalledSince = undefined;
    await sleep(RETRY_MILLISECONDS);
  }

  private closeTarget(): void {
    try {
      this.target?.close(this.partialBytes);
    } catch {
      // Truncation failed, so the next write completes the partial record.
      if (this.partialBytes > 0) return;
    }
    this.target = undefined;
    this.partialBytes = 0;
  }
}
