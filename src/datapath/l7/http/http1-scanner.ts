import { L7_AMBIGUOUS, L7_UNINSPECTABLE } from '../../../packet/reasons.ts';

// The line syntax of HTTP/1 (RFC 9112). Each byte is validated on arrival, because an incomplete head is forwarded.

export const MAX_HEADER_BYTES = 60 << 10;

// Scanner states. A scan can stop and resume in any of them.
export const METHOD = 0;
const TARGET = 1;
const VERSION = 2;
export const STATUS = 3;
const REASON_PHRASE = 4;
export const FIELD_START = 5;
const FIELD_NAME = 6;
const FIELD_VALUE = 7;
export const CHUNK_LINE = 8;
export const EMPTY_LINE = 9;

/** Results of `scan`, besides a drop reason. */
export const COMPLETE = 0;
export const INCOMPLETE = -1;

export const TAB = 9;
export const LF = 10;
export const CR = 13;
export const SPACE = 32;
const COLON = 58;

/** Returns a table with 1 for each byte that matches `pattern`. */
export function buildByteSet(pattern: RegExp): Uint8Array {
  return Uint8Array.from({ length: 256 }, (_, byte) => Number(pattern.test(String.fromCharCode(byte))));
}

const TOKEN_BYTES = buildByteSet(/[-!#$%&'*+.^`|~\w]/);
const TARGET_BYTES = buildByteSet(/[!-~]/);
const TEXT_BYTES = buildByteSet(/[\t -~\x80-\xff]/);

/** The most frequent come first. */
const METHODS = `GET POST PUT DELETE HEAD PATCH OPTIONS CONNECT TRACE QUERY ACL BIND CHECKOUT COPY LINK LOCK M-SEARCH
  MERGE MKACTIVITY MKCALENDAR MKCOL MOVE NOTIFY PROPFIND PROPPATCH PURGE REBIND REPORT SEARCH SOURCE SUBSCRIBE UNBIND
  UNLINK UNLOCK UNSUBSCRIBE`.split(/\s+/);

/** In a template, `?` stands for 0 or 1, and `#` for any digit. */
function compileTemplate(template: string): { minimums: Uint8Array; maximums: Uint8Array } {
  return {
    minimums: Uint8Array.from(Buffer.from(template.replace(/[?#]/g, '0'))),
    maximums: Uint8Array.from(Buffer.from(template.replaceAll('?', '1').replaceAll('#', '9'))),
  };
}

type Template = ReturnType<typeof compileTemplate>;
const METHOD_TEMPLATES = METHODS.map((method) => compileTemplate(`${method} `));
const VERSION_TEMPLATE = compileTemplate(' HTTP/1.?\r\n');
const STATUS_TEMPLATE = compileTemplate('HTTP/1.? ###');
const VERSION_PREFIX_BYTES = ' HTTP/1'.length;

/** Returns the offset of the first byte that is not part of `template`. */
function skipTemplate({ minimums, maximums }: Template, bytes: Buffer, start: number, end: number): number {
  const length = Math.min(minimums.length, end - start);
  let i = 0;
  while (i < length && bytes[start + i]! >= minimums[i]! && bytes[start + i]! <= maximums[i]!) i++;
  return start + i;
}

/** Returns the offset of the first byte that is not in `byteSet`. */
export function skipBytes(byteSet: Uint8Array, bytes: Buffer, start: number, end: number): number {
  let offset = start;
  while (offset < end && byteSet[bytes[offset]!] === 1) offset++;
  return offset;
}

/** Scans a head, a chunk line or trailers. Its offsets are valid after a complete scan that was not resumed. */
class Scanner {
  /** Where to resume after INCOMPLETE. After COMPLETE, `offset` is the end of the section. */
  state = METHOD;
  offset = 0;
  method = '';
  targetEnd = 0;
  fieldCount = 0;
  /** Field `i` has its colon at `colons[i]`, and its line runs from `lineStarts[i]` to `lineStarts[i + 1]`. */
  readonly lineStarts = new Int32Array(MAX_HEADER_BYTES / 4 + 2);
  readonly colons = new Int32Array(MAX_HEADER_BYTES / 4 + 2);

  /** Returns COMPLETE, INCOMPLETE or a drop reason. At most MAX_HEADER_BYTES may lie between `start` and `end`. */
  scan(state: number, bytes: Buffer, start: number, end: number): number {
    this.fieldCount = 0;
    if (state === METHOD) return this.scanMethod(bytes, start, end);
    if (state === STATUS) return this.scanStatus(bytes, start, end);
    if (state === TARGET) return this.scanTarget(bytes, start, end);
    if (state === VERSION) return this.scanVersion(bytes, start, end);
    if (state === REASON_PHRASE) return this.scanReasonPhrase(bytes, start, end);
    if (state === CHUNK_LINE) return this.scanLineEnd(state, bytes, skipBytes(TEXT_BYTES, bytes, start, end), end);
    if (state === EMPTY_LINE) return this.scanLineEnd(state, bytes, start, end);
    return this.scanFields(state, bytes, start, end);
  }

  private scanMethod(bytes: Buffer, start: number, end: number): number {
    for (let i = 0; i < METHODS.length; i++) {
      const offset = skipTemplate(METHOD_TEMPLATES[i]!, bytes, start, end);
      if (offset - start > METHODS[i]!.length) {
        this.method = METHODS[i]!;
        return this.scanTarget(bytes, offset, end);
      }
      if (offset === end) return this.suspend(METHOD, start);
    }
    return L7_UNINSPECTABLE;
  }

  private scanTarget(bytes: Buffer, start: number, end: number): number {
    const offset = skipBytes(TARGET_BYTES, bytes, start, end);
    if (offset === end) return this.suspend(TARGET, offset);
    this.targetEnd = offset;
    if (bytes[offset] === SPACE) return this.scanVersion(bytes, offset, end);
    // Some servers process a request line with no version as HTTP/0.9, without waiting for headers.
    return bytes[offset] === CR || bytes[offset] === LF ? L7_UNINSPECTABLE : L7_AMBIGUOUS;
  }

  private scanVersion(bytes: Buffer, start: number, end: number): number {
    const offset = skipTemplate(VERSION_TEMPLATE, bytes, start, end);
    if (offset - start === VERSION_TEMPLATE.minimums.length) return this.scanFields(FIELD_START, bytes, offset, end);
    if (offset === end) return this.suspend(VERSION, start);
    const isOtherProtocol =
      offset - start < VERSION_PREFIX_BYTES && !/^ \S* +HTTP\/1/.test(bytes.toString('latin1', start, end));
    return isOtherProtocol ? L7_UNINSPECTABLE : L7_AMBIGUOUS;
  }

  private scanStatus(bytes: Buffer, start: number, end: number): number {
    const offset = skipTemplate(STATUS_TEMPLATE, bytes, start, end);
    if (offset === end) return this.suspend(STATUS, start);
    const isValid =
      offset - start === STATUS_TEMPLATE.minimums.length && (bytes[offset] === SPACE || bytes[offset] === CR);
    return isValid ? this.scanReasonPhrase(bytes, offset, end) : L7_AMBIGUOUS;
  }

  private scanReasonPhrase(bytes: Buffer, start: number, end: number): number {
    const result = this.scanLineEnd(REASON_PHRASE, bytes, skipBytes(TEXT_BYTES, bytes, start, end), end);
    return result === COMPLETE ? this.scanFields(FIELD_START, bytes, this.offset, end) : result;
  }

  private scanFields(initialState: number, bytes: Buffer, start: number, end: number): number {
    let offset = start;
    for (let state = initialState; ; state = FIELD_START) {
      if (state === FIELD_START) {
        this.lineStarts[this.fieldCount] = offset;
        if (offset === end || TOKEN_BYTES[bytes[offset]!] === 0) return this.scanLineEnd(state, bytes, offset, end);
      }
      if (state !== FIELD_VALUE) {
        offset = skipBytes(TOKEN_BYTES, bytes, offset, end);
        if (offset === end) return this.suspend(FIELD_NAME, offset);
        if (bytes[offset] !== COLON) return L7_AMBIGUOUS;
        this.colons[this.fieldCount++] = offset;
      }
      const result = this.scanLineEnd(FIELD_VALUE, bytes, skipBytes(TEXT_BYTES, bytes, offset, end), end);
      if (result !== COMPLETE) return result;
      offset = this.offset;
    }
  }

  private scanLineEnd(state: number, bytes: Buffer, offset: number, end: number): number {
    if (offset < end && bytes[offset] !== CR) return L7_AMBIGUOUS;
    if (offset + 2 > end) return this.suspend(state, offset);
    this.offset = offset + 2;
    return bytes[offset + 1] === LF ? COMPLETE : L7_AMBIGUOUS;
  }

  private suspend(state: number, offset: number): number {
    this.state = state;
    this.offset = offset;
    return INCOMPLETE;
  }
}

/** One instance serves all connections. */
export const scanner = new Scanner();
