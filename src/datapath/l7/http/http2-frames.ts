// HTTP/2's frames (RFC 9113 4.1 and 6).

export const PREFACE = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');

export const DATA = 0;
export const HEADERS = 1;
export const RST_STREAM = 3;
export const SETTINGS = 4;
export const PUSH_PROMISE = 5;
export const GOAWAY = 7;
export const CONTINUATION = 9;

export const END_STREAM = 1;
export const END_HEADERS = 4;
export const PADDED = 8;
export const HAS_PRIORITY = 0x20;

const HEADER_BYTES = 9;

/** Tracks the position in one direction's frames across segment boundaries. */
export class FrameCursor {
  type = 0;
  flags = 0;
  streamId = 0;
  length = 0;
  /** The payload bytes not yet received. */
  remainingBytes = 0;
  private readonly header = Buffer.allocUnsafeSlow(HEADER_BYTES);
  private headerBytes = 0;

  get isBetweenFrames(): boolean {
    return this.headerBytes === 0;
  }

  get hasHeader(): boolean {
    return this.headerBytes === HEADER_BYTES;
  }

  /** Consumes the available frame header bytes from `start`, and returns the offset after them. */
  readHeader(bytes: Buffer, start: number): number {
    const { header } = this;
    let offset = start;
    while (this.headerBytes < HEADER_BYTES && offset < bytes.length) header[this.headerBytes++] = bytes[offset++]!;
    if (!this.hasHeader) return offset;
    this.length = this.remainingBytes = header.readUIntBE(0, 3);
    this.type = header[3]!;
    this.flags = header[4]!;
    this.streamId = header.readInt32BE(5) & 0x7fffffff;
    return offset;
  }

  /** Consumes up to `availableBytes` of the payload, and returns the number consumed. */
  advance(availableBytes: number): number {
    const consumedBytes = Math.min(this.remainingBytes, availableBytes);
    this.remainingBytes -= consumedBytes;
    if (this.remainingBytes === 0) this.headerBytes = 0;
    return consumedBytes;
  }
}

export function buildFrame(type: number, flags: number, streamId: number, payload: Buffer = Buffer.alloc(0)): Buffer {
  const header = Buffer.of(0, 0, 0, type, flags, 0, 0, 0, 0);
  header.writeUIntBE(payload.length, 0, 3);
  header.writeUInt32BE(streamId, 5);
  return Buffer.concat([header, payload]);
}
