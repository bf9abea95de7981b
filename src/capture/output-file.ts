import {
  accessSync,
  closeSync,
  constants,
  fstatSync,
  ftruncateSync,
  openSync,
  renameSync,
  type Stats,
  statSync,
  writeSync,
} from 'node:fs';
import { dirname, resolve } from 'node:path';

const BUFFER_BYTES = 1 << 18;
/** The maximum UTF-8 length of one UTF-16 code unit. */
const MAX_UTF8_BYTES = 3;
const STDOUT = 1;

/** A buffered file, or standard output for `-`. Writers that format in place use `reserve`, `buffer` and `length`. */
export class OutputFile {
  readonly buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  length = 0;
  private readonly path: string;
  private readonly fd: number;
  /** An existing file is truncated on the first write, so that a command that fails earlier leaves it intact. */
  private needsTruncation: boolean;

  constructor(path: string) {
    this.path = path === '-' ? '<stdout>' : path;
    this.fd = path === '-' ? STDOUT : openSync(path, constants.O_WRONLY | constants.O_CREAT);
    this.needsTruncation = path !== '-' && fstatSync(this.fd).isFile();
  }

  reserve(byteCount: number): void {
    if (this.length + byteCount > BUFFER_BYTES) this.flush();
  }

  write(content: Uint8Array | string): void {
    if (typeof content === 'string' && content.length * MAX_UTF8_BYTES <= BUFFER_BYTES) {
      this.reserve(content.length * MAX_UTF8_BYTES);
      this.length += this.buffer.write(content, this.length);
    } else {
      const bytes = Buffer.from(content);
      this.copy(bytes, 0, bytes.length);
    }
  }

  copy(bytes: Buffer, from: number, to: number): void {
    this.reserve(to - from);
    if (to - from > BUFFER_BYTES) this.writeAll(bytes.subarray(from, to));
    else this.length += bytes.copy(this.buffer, this.length, from, to);
  }

  flush(): void {
    const { length } = this;
    this.length = 0;
    this.writeAll(this.buffer.subarray(0, length));
  }

  close(): void {
    this.flush();
    this.discard();
  }

  /** Closes the file without flushing the buffer. */
  discard(): void {
    if (this.fd !== STDOUT) closeSync(this.fd);
  }

  private writeAll(bytes: Uint8Array): void {
    if (this.needsTruncation) ftruncateSync(this.fd);
    this.needsTruncation = false;
    for (let offset = 0; offset < bytes.length;) {
      try {
        offset += writeSync(this.fd, bytes, offset);
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== 'EAGAIN')
          throw Object.assign(error as Error, { path: this.path });
        // Standard output can be a pipe that another process made non-blocking.
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
      }
    }
  }
}

/** Renames `path` with a timestamp suffix so that it is not overwritten. Returns the new path. */
export function renameAsUnused(path: string): string {
  const newPath = `${path}.${new Date().toISOString().replace(/\D/g, '')}.unused`;
  renameSync(path, newPath);
  return newPath;
}

/** Throws if one of `outputs` is not writable, or is the same file as an input or another output. */
export function checkOutputs(outputs: readonly (string | undefined)[], inputs: readonly string[]): void {
  const getFileId = (path: string, stats: Stats | undefined): string | undefined =>
    !stats ? resolve(path) : stats.isFile() ? `${stats.dev}:${stats.ino}` : undefined;
  const tryStat = (path: string): Stats | undefined => statSync(path, { throwIfNoEntry: false });
  const usedFiles = new Map(
    inputs.map((path) => [getFileId(path, path === '-' ? fstatSync(0) : tryStat(path)), `the input ${path}`]),
  );
  for (const path of outputs) {
    if (path !== undefined && path !== '-') checkWritable(path, tryStat(path));
    const fileId = path === undefined || path === '-' ? path : getFileId(path, tryStat(path));
    if (fileId === undefined) continue;
    if (usedFiles.has(fileId)) throw new Error(`${path}: refusing to overwrite ${usedFiles.get(fileId)}`);
    usedFiles.set(fileId, 'another output');
  }
}

function checkWritable(path: string, stats: Stats | undefined): void {
  if (stats?.isDirectory()) throw new Error(`${path}: is a directory; expected an output file`);
  accessSync(stats ? path : dirname(path), constants.W_OK);
}
