import { closeSync, constants, fstatSync, ftruncateSync, openSync, statSync, write, writeSync } from 'node:fs';
import { promisify } from 'node:util';

const { O_APPEND, O_CREAT, O_NOCTTY, O_NONBLOCK, O_WRONLY } = constants;
const NONBLOCKING_FLAGS = O_WRONLY | O_NONBLOCK | O_NOCTTY;
const STDOUT = 1;
/** A pipe write of up to this size is atomic. */
const PIPE_BUF = 4096;
const FILE_WRITE_BYTES = 1 << 20;
const writeAsync = promisify(write);

/**
 * A log's open file, pipe or device. No call blocks on a reader, because a thread blocked in `open` or `write` prevents
 * the process from exiting.
 */
export class LogTarget {
  /** The maximum byte count for one `write`. */
  readonly maxWriteBytes: number;
  private readonly fd: number;
  private readonly isFile: boolean;
  private hasWritten = false;

  /** Undefined for a FIFO that has no reader yet. */
  static open(path: string): LogTarget | undefined {
    if (path === '-') return new LogTarget(openStdout());
    try {
      return new LogTarget(openSync(path, NONBLOCKING_FLAGS | O_CREAT | O_APPEND, 0o600));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ENXIO' && statSync(path).isFIFO()) return undefined;
      throw error;
    }
  }

  private constructor(fd: number) {
    this.fd = fd;
    this.isFile = fstatSync(fd).isFile();
    this.maxWriteBytes = this.isFile ? FILE_WRITE_BYTES : PIPE_BUF;
  }

  /** True if the next write starts the output. A file can be truncated externally at any time. */
  isAtStart(): boolean {
    return this.isFile ? fstatSync(this.fd).size === 0 : !this.hasWritten;
  }

  /** Returns the number of bytes written, which is 0 while a pipe is full. */
  async write(bytes: Buffer): Promise<number> {
    if (this.isFile) return (await writeAsync(this.fd, bytes)).bytesWritten;
    try {
      const count = writeSync(this.fd, bytes);
      this.hasWritten = true;
      return count;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'EAGAIN') return 0;
      throw error;
    }
  }

  /** Truncates `partialBytes` from a regular file, and closes it. If truncation throws, it stays open. */
  close(partialBytes: number): void {
    if (this.isFile && partialBytes > 0) ftruncateSync(this.fd, Math.max(0, fstatSync(this.fd).size - partialBytes));
    if (this.fd !== STDOUT) closeSync(this.fd);
  }
}

/** Reopens a pipe or terminal, since any process that shares the inherited fd can clear O_NONBLOCK. */
function openStdout(): number {
  if (fstatSync(STDOUT).isFile()) return STDOUT;
  try {
    return openSync('/proc/self/fd/1', NONBLOCKING_FLAGS);
  } catch {
    // A socket cannot be opened, nor can another user's pipe. Node makes either non-blocking when it sets up this stream.
    return process.stdout.fd;
  }
}
