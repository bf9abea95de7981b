import { L7_AMBIGUOUS, L7_LIMIT } from '../../../packet/reasons.ts';
import { head } from './http1-head.ts';
import * as Scanner from './http1-scanner.ts';
import { buildByteSet, COMPLETE, INCOMPLETE, MAX_HEADER_BYTES, scanner, skipBytes } from './http1-scanner.ts';

// Parser phases.
const HEAD = 0;
const CLOSED = 1;
const AFTER_HEAD = 2;
const BODY = 3;
const BODY_UNTIL_CLOSE = 4;
const CHUNK_SIZE = 5;
const CHUNK_DATA = 6;
const CHUNK_END = 7;
const TRAILERS = 8;

/** The memory used by a `PartialSection`, in addition to its bytes. */
const OVERHEAD_BYTES = 256;
const LINE_END_BYTES = buildByteSet(/[\r\n]/);
const HEX_DIGITS = buildByteSet(/[\da-f]/i);
const CHUNK_EXTENSIONS = /^(;[-!#$%&'*+.^`|~\w]+(=([-!#$%&'*+.^`|~\w]+|"([^"\\]|\\[\t -~\x80-\xff])*"))?)+$/;

/** The received part of a head, a chunk line or trailers, and where its scan resumes. */
interface PartialSection {
  bytes: Buffer;
  length: number;
  state: number;
  offset: number;
}

/** Finds the message boundaries in one direction of an HTTP/1 connection. */
export class MessageParser {
  private readonly isResponse: boolean;
  private phase = HEAD;
  private isKeepAlive = true;
  /** The unread bytes of a body or a chunk. */
  private remainingBytes = 0;
  private partial: PartialSection | undefined = undefined;

  constructor(isResponse: boolean) {
    this.isResponse = isResponse;
  }

  /** True if `read` has just put a complete head into `head`. The caller must then call `startBody`. */
  get hasHead(): boolean {
    return this.phase === AFTER_HEAD;
  }

  get hasPartialHead(): boolean {
    return this.phase === HEAD && this.partial !== undefined;
  }

  get isInBody(): boolean {
    return this.phase >= BODY;
  }

  /** How many of the next bytes are known to be body data. */
  get bodyBytes(): number {
    return this.phase === BODY_UNTIL_CLOSE ? Number.POSITIVE_INFINITY : this.remainingBytes;
  }

  get bufferedBytes(): number {
    return this.partial ? OVERHEAD_BYTES + this.partial.bytes.length : 0;
  }

  /** Reads one section or one run of body data. Returns the next offset, or a negated drop reason. */
  read(bytes: Buffer, start: number, end: number): number {
    const { phase } = this;
    if (phase === BODY_UNTIL_CLOSE) return end;
    if (phase === BODY || phase === CHUNK_DATA) {
      const byteCount = Math.min(this.remainingBytes, end - start);
      this.remainingBytes -= byteCount;
      if (this.remainingBytes === 0 && phase === BODY) this.endMessage();
      else if (this.remainingBytes === 0) this.phase = CHUNK_END;
      return start + byteCount;
    }
    if (this.partial) return this.resumeSection(this.partial, bytes, start, end);
    if (phase <= CLOSED && LINE_END_BYTES[bytes[start]!] === 1) return skipBytes(LINE_END_BYTES, bytes, start, end);
    return phase === CLOSED ? -L7_AMBIGUOUS : this.readSection(bytes, start, end);
  }

  /** `isBodyless` overrides the header fields, as for a response to HEAD. */
  startBody(isBodyless: boolean): void {
    const { status, contentLength } = head;
    const isInformational = status >= 100 && status < 200;
    this.isKeepAlive = head.isKeepAlive || isInformational || (!this.isResponse && head.isUpgrade);
    if (isBodyless || isInformational || status === 204 || status === 304 || head.method === 'CONNECT')
      this.endMessage();
    else if (head.isChunked) this.phase = CHUNK_SIZE;
    else if (contentLength > 0) {
      this.phase = BODY;
      this.remainingBytes = contentLength;
    } else if (contentLength < 0 && this.isResponse) this.phase = BODY_UNTIL_CLOSE;
    else this.endMessage();
  }

  /** Frees the buffered bytes, and rejects further messages. */
  close(): void {
    this.partial = undefined;
    this.remainingBytes = 0;
    this.phase = CLOSED;
  }

  private endMessage(): void {
    this.phase = this.isKeepAlive ? HEAD : CLOSED;
  }

  private getInitialState(): number {
    if (this.phase === HEAD) return this.isResponse ? Scanner.STATUS : Scanner.METHOD;
    if (this.phase === CHUNK_SIZE) return Scanner.CHUNK_LINE;
    return this.phase === CHUNK_END ? Scanner.EMPTY_LINE : Scanner.FIELD_START;
  }

  private readSection(bytes: Buffer, start: number, end: number): number {
    const result = scanner.scan(this.getInitialState(), bytes, start, Math.min(end, start + MAX_HEADER_BYTES));
    if (result === COMPLETE) return this.completeSection(bytes, start) ? scanner.offset : -L7_AMBIGUOUS;
    if (result !== INCOMPLETE) return -result;
    if (end - start >= MAX_HEADER_BYTES) return -L7_LIMIT;
    const copy = Buffer.allocUnsafeSlow(end - start);
    const length = bytes.copy(copy, 0, start, end);
    this.partial = { bytes: copy, length, state: scanner.state, offset: scanner.offset - start };
    return end;
  }

  /** Scans only the new bytes until the section is complete, so that the total time is linear. */
  private resumeSection(partial: PartialSection, bytes: Buffer, start: number, end: number): number {
    const previousLength = partial.length;
    partial.length = Math.min(MAX_HEADER_BYTES, previousLength + end - start);
    if (partial.length > partial.bytes.length) {
      const grown = Buffer.allocUnsafeSlow(Math.min(MAX_HEADER_BYTES, Math.max(partial.length, 2 * previousLength)));
      grown.set(partial.bytes);
      partial.bytes = grown;
    }
    bytes.copy(partial.bytes, previousLength, start, end);
    const result = scanner.scan(partial.state, partial.bytes, partial.offset, partial.length);
    if (result === INCOMPLETE) {
      partial.state = scanner.state;
      partial.offset = scanner.offset;
      return partial.length === MAX_HEADER_BYTES ? -L7_LIMIT : end;
    }
    if (result !== COMPLETE) return -result;
    this.partial = undefined;
    const sectionEnd = this.readSection(partial.bytes, 0, partial.length);
    return sectionEnd < 0 ? sectionEnd : start + sectionEnd - previousLength;
  }

  /** Returns false if the section is invalid. */
  private completeSection(bytes: Buffer, start: number): boolean {
    switch (this.phase) {
      case HEAD:
        this.phase = AFTER_HEAD;
        return this.isResponse ? head.readResponse(bytes, start) : head.readRequest(bytes, start);
      case CHUNK_SIZE:
        return this.readChunkSize(bytes, start, scanner.offset - 2);
      case CHUNK_END:
        this.phase = CHUNK_SIZE;
        return true;
      default:
        if (!head.readTrailers(bytes, start)) return false;
        this.endMessage();
        return true;
    }
  }

  private readChunkSize(bytes: Buffer, start: number, end: number): boolean {
    const sizeEnd = skipBytes(HEX_DIGITS, bytes, start, end);
    let size = 0;
    // Bit 6 is set only in a letter, whose low 4 bits are its value minus 9.
    for (let i = start; i < sizeEnd; i++) size = size * 16 + (bytes[i]! & 15) + (bytes[i]! >> 6) * 9;
    if (sizeEnd === start || size > Number.MAX_SAFE_INTEGER) return false;
    if (sizeEnd < end && !CHUNK_EXTENSIONS.test(bytes.toString('latin1', sizeEnd, end))) return false;
    this.remainingBytes = size;
    this.phase = size > 0 ? CHUNK_DATA : TRAILERS;
    return true;
  }
}
