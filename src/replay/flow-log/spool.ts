import { closeSync, mkdtempSync, openSync, readSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const BATCH_ITEMS = 1024;

/** Stores lists of small values in an unlinked temporary file, so that a log of any size can be read twice. */
export class Spool<T> {
  /** For each list, the file ranges of its batches. */
  private readonly lists: [offset: number, length: number][][] = [];
  private batch: T[] = [];
  private fd: number | undefined;
  private size = 0;

  startList(): void {
    this.flush();
    this.lists.push([]);
  }

  add(item: T): void {
    if (this.batch.push(item) >= BATCH_ITEMS) this.flush();
  }

  /** Returns one iterator per list. */
  createReaders(): Generator<T>[] {
    this.flush();
    return this.lists.map((list) => this.readList(list));
  }

  close(): void {
    if (this.fd !== undefined) closeSync(this.fd);
    this.fd = undefined;
  }

  private *readList(list: readonly [number, number][]): Generator<T> {
    for (const [offset, length] of list) {
      const bytes = Buffer.allocUnsafe(length);
      readSync(this.fd!, bytes, 0, length, offset);
      yield* JSON.parse(bytes.toString());
    }
  }

  private flush(): void {
    if (this.batch.length === 0) return;
    if (this.fd === undefined) {
      const directory = mkdtempSync(join(tmpdir(), 'tapwall-'));
      this.fd = openSync(join(directory, 'flows'), 'w+');
      rmSync(directory, { recursive: true });
    }
    const bytes = Buffer.from(JSON.stringify(this.batch));
    for (let writtenBytes = 0; writtenBytes < bytes.length;) writtenBytes += writeSync(this.fd, bytes, writtenBytes);
    this.lists.at(-1)!.push([this.size, bytes.length]);
    this.size += bytes.length;
    this.batch = [];
  }
}
