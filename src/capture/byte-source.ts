import { closeSync, createReadStream, fstatSync, openSync, readSync } from 'node:fs';
import { Readable } from 'node:stream';

/** A file or pipe, in a form that can be cloned to a worker thread. */
export interface InputHandle {
  /** `-` is standard input. */
  readonly path: string;
  /** Set for an already opened pipe. `head` holds the bytes already consumed from `fd`. */
  readonly pipe?: { readonly fd: number; readonly head: Uint8Array };
}

/** The bytes of a capture, decompressed. */
export interface ByteSource {
  readonly name: string;
  /** Reads up to `length` bytes into `buffer` at `offset`. Returns the byte count, or 0 at EOF. */
  read(buffer: Buffer, offset: number, length: number): number | Promise<number>;
  close(): void;
}

const STREAM_CHUNK_BYTES = 1 << 18;
export const STDIN = 0;

export function formatInputName(path: string): string {
  return path === '-' ? '<stdin>' : path;
}

/** Adds the number of bytes read, before decompression, to `progress[0]`. */
export async function openByteSource(
  { path, pipe }: InputHandle,
  progress: Float64Array = new Float64Array(1),
): Promise<ByteSource> {
  const name = formatInputName(path);
  const fd = pipe?.fd ?? (path === '-' ? STDIN : openSync(path, 'r'));
  const stats = fstatSync(fd);
  const magic = Buffer.alloc(MAGIC_BYTES);
  if (!pipe) readSync(fd, magic, 0, MAGIC_BYTES, 0);
  if (!pipe && !isCompressed(magic)) return fromFile(name, fd, progress);
  // Pipes are read through the event loop, because a blocking read cannot be interrupted.
  const stream: Readable =
    stats.isFIFO() || stats.isSocket()
      ? new (await import('node:net')).Socket({ fd, writable: false })
      : createReadStream('', { fd, highWaterMark: STREAM_CHUNK_BYTES, autoClose: fd !== STDIN });
  const head = pipe && Buffer.from(pipe.head);
  async function* readRawChunks(): AsyncGenerator<Buffer> {
    for (const chunks of [head?.length ? [head] : [], stream]) {
      for await (const chunk of chunks) {
        progress[0]! += chunk.length;
        yield chunk;
      }
    }
  }
  return fromChunks(name, decompress(name, head ?? magic, readRawChunks()), () => stream.destroy());
}

function fromFile(name: string, fd: number, progress: Float64Array): ByteSource {
  return {
    name,
    read(buffer, offset, length) {
      const count = readSync(fd, buffer, offset, length, null);
      progress[0]! += count;
      return count;
    },
    close: () => fd !== STDIN && closeSync(fd),
  };
}

/** `chunks` must not yield an empty buffer, which would read as EOF. */
export function fromChunks(name: string, chunks: AsyncIterator<Buffer>, close: () => void): ByteSource {
  let pending: Buffer = Buffer.alloc(0);
  return {
    name,
    async read(buffer, offset, length) {
      if (pending.length === 0) pending = (await chunks.next()).value ?? pending;
      const count = pending.copy(buffer, offset, 0, length);
      pending = pending.subarray(count);
      return count;
    },
    close,
  };
}

export const MAGIC_BYTES = 4;
const CHUNK_BYTES = 1 << 18;

const isGzip = (head: Buffer): boolean => head[0] === 0x1f && head[1] === 0x8b;
/** Matches a zstd frame, or the skippable frame that pzstd writes first. */
const isZstd = (head: Buffer): boolean => /^(28b52ffd|5.2a4d18)/.test(head.toString('hex', 0, MAGIC_BYTES));

export function isCompressed(head: Buffer): boolean {
  return isGzip(head) || isZstd(head);
}

/** `head` is the first bytes of `chunks`. A truncated file yields all the data that can be decompressed. */
export async function* decompress(name: string, head: Buffer, chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  if (!isCompressed(head)) return yield* chunks;
  const { constants, createGunzip, createZstdDecompress } = await import('node:zlib');
  const stream = isGzip(head)
    ? createGunzip({ chunkSize: CHUNK_BYTES, finishFlush: constants.Z_SYNC_FLUSH })
    : createZstdDecompress({ chunkSize: CHUNK_BYTES, finishFlush: constants.ZSTD_e_flush });
  try {
    yield* Readable.from(chunks)
      .on('error', (error) => stream.destroy(error))
      .pipe(stream);
  } catch (error) {
    throw new Error(`${name}: cannot decompress: ${(error as Error).message}`);
  }
}
