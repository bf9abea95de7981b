import { copyUnpooled, EMPTY_BUFFER } from '../memory-quota.ts';

// TLS records (RFC 8446 5.1), and the handshake messages that they carry (4).

const HANDSHAKE_RECORD = 22;
const RECORD_HEADER_BYTES = 5;
const MESSAGE_HEADER_BYTES = 4;
const MAX_MESSAGE_BYTES = 1 << 16;

export interface HandshakeListener {
  /** The body is `bytes` from `start` to `end`, valid only during the call. Returns false to stop reading. */
  onMessage(reader: HandshakeReader, type: number, bytes: Buffer, start: number, end: number): boolean;
}

/** Reads one direction's handshake messages: in place, or reassembled if they cross a record or segment boundary. */
export class HandshakeReader {
  /** Set permanently by an invalid record or message, or by a message longer than MAX_MESSAGE_BYTES. */
  isMalformed = false;
  /** If true, non-handshake records are skipped. If false, they set `isMalformed`. */
  skipsNonHandshake: boolean;
  /** The bytes read of the current record's header, and the last two of them, which end as its length. */
  private headerBytes = 0;
  private remainingBytes = 0;
  private isHandshake = false;
  private pending = EMPTY_BUFFER;

  constructor(skipsNonHandshake: boolean) {
    this.skipsNonHandshake = skipsNonHandshake;
  }

  get bufferedBytes(): number {
    return this.pending.length;
  }

  /** The type of the partially received message, if any. */
  get nextType(): number | undefined {
    return this.pending.length > 0 ? this.pending[0] : undefined;
  }

  /** Passes each message that the bytes complete to `listener`. Returns false if the listener stopped it. */
  read(bytes: Buffer, start: number, end: number, listener: HandshakeListener): boolean {
    for (let offset = start; offset < end && !this.isMalformed;) {
      if (this.headerBytes < RECORD_HEADER_BYTES) {
        this.readHeaderByte(bytes[offset++]!);
        continue;
      }
      const chunkEnd = Math.min(end, offset + this.remainingBytes);
      this.remainingBytes -= chunkEnd - offset;
      if (this.remainingBytes === 0) this.headerBytes = 0;
      if (this.isHandshake && !this.readFragment(bytes, offset, chunkEnd, listener)) return false;
      offset = chunkEnd;
    }
    return true;
  }

  private readHeaderByte(byte: number): void {
    if (this.headerBytes++ === 0) {
      this.isHandshake = byte === HANDSHAKE_RECORD;
      this.isMalformed = !this.isHandshake && !this.skipsNonHandshake;
    }
    this.remainingBytes = ((this.remainingBytes << 8) | byte) & 0xffff;
    if (this.headerBytes < RECORD_HEADER_BYTES || this.remainingBytes > 0) return;
    this.isMalformed = this.isHandshake;
    this.headerBytes = 0;
  }

  private readFragment(bytes: Buffer, start: number, end: number, listener: HandshakeListener): boolean {
    if (this.pending.length === 0) return this.readMessages(bytes, start, end, listener);
    const joined = Buffer.concat([this.pending, bytes.subarray(start, end)]);
    this.pending = EMPTY_BUFFER;
    return this.readMessages(joined, 0, joined.length, listener);
  }

  private readMessages(bytes: Buffer, start: number, end: number, listener: HandshakeListener): boolean {
    let offset = start;
    while (offset + MESSAGE_HEADER_BYTES <= end) {
      const length = MESSAGE_HEADER_BYTES + bytes.readUIntBE(offset + 1, 3);
      this.isMalformed = length > MAX_MESSAGE_BYTES;
      if (this.isMalformed || offset + length > end) break;
      if (!listener.onMessage(this, bytes[offset]!, bytes, offset + MESSAGE_HEADER_BYTES, offset + length))
        return false;
      offset += length;
    }
    if (offset < end) this.pending = copyUnpooled(bytes.subarray(offset, end));
    return true;
  }
}

// The server name in a TLS ClientHello (RFC 8446 4.1.2, RFC 6066 3).

const SESSION_ID_OFFSET = 34;
const SERVER_NAME_EXTENSION = 0;
const HOST_NAME = 0;

export type ClientHello = { readonly serverName?: string } | 'malformed';

/** Returns the offset after the length-prefixed vector (RFC 8446 3.4) at `offset`. It exceeds `end` if truncated. */
function skipVector(bytes: Buffer, offset: number, lengthBytes: 1 | 2, end: number): number {
  const contentStart = offset + lengthBytes;
  if (contentStart > end) return contentStart;
  return contentStart + (lengthBytes === 1 ? bytes[offset]! : bytes.readUInt16BE(offset));
}

/** `start` and `end` bound the message without its type and length. */
export function parseClientHello(bytes: Buffer, start: number, end: number): ClientHello {
  const sessionEnd = skipVector(bytes, start + SESSION_ID_OFFSET, 1, end);
  const compressionEnd = skipVector(bytes, skipVector(bytes, sessionEnd, 2, end), 1, end);
  if (compressionEnd === end) return { serverName: undefined };
  if (skipVector(bytes, compressionEnd, 2, end) !== end) return 'malformed';
  let serverName: string | undefined;
  for (let offset = compressionEnd + 2; offset < end;) {
    const extensionEnd = skipVector(bytes, offset + 2, 2, end);
    if (extensionEnd > end) return 'malformed';
    if (bytes.readUInt16BE(offset) === SERVER_NAME_EXTENSION) {
      const list = offset + 4;
      const hasOneName =
        skipVector(bytes, list, 2, extensionEnd) === extensionEnd &&
        skipVector(bytes, list + 3, 2, extensionEnd) === extensionEnd;
      // Multiple names are rejected, because the server might use one that was not evaluated.
      if (serverName !== undefined || !hasOneName || bytes[list + 2] !== HOST_NAME) return 'malformed';
      const name = bytes.toString('latin1', list + 5, extensionEnd).toLowerCase();
      serverName = name.endsWith('.') ? name.slice(0, -1) : name;
    }
    offset = extensionEnd;
  }
  return { serverName };
}
