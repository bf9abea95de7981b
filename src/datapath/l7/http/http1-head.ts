import { isNormalizedPath } from '../../../policy/evaluator/http-path.ts';
import {
  type HttpPolicyRequest,
  INVALID_HOST_CHARACTERS,
  type RequestFields,
} from '../../../policy/evaluator/http-rules.ts';
import { ByteSpan } from '../../../policy/evaluator/pattern-automaton.ts';
import { EMPTY_BUFFER } from '../memory-quota.ts';
import { buildByteSet, SPACE, scanner, skipBytes, TAB } from './http1-scanner.ts';

const ASTERISK = 42;
const COMMA = 44;
const SLASH = 47;
const ZERO = 48;
const WHITESPACE = buildByteSet(/[ \t]/);
const NON_WHITESPACE = buildByteSet(/[^ \t]/);
const SPACES = buildByteSet(/ /);
const HOST_BYTES = buildByteSet(INVALID_HOST_CHARACTERS).map((isInvalid) => 1 - isInvalid);
const LOWERCASE = Uint8Array.from({ length: 256 }, (_, byte) => (byte >= 65 && byte <= 90 ? byte + 32 : byte));
const ABSOLUTE_FORM = /^[a-z]+:\/\/[-\w.!~*'()%;:&=+$,[\]]*([/?]|$)/i;
const AUTHORITY_FORM = /^[-\w.!~*'()%;:&=+$,[\]]+$/;
const CHUNKED_CODINGS = /^((?!chunked)[-\w]+ *, *)*chunked$/i;

// Bits of `flags`, for the fields and Connection options that determine framing.
const HAS_LENGTH = 1;
const HAS_ENCODING = 2;
const HAS_UPGRADE = 4;
const HAS_CONNECTION = 8;
const OPTION_CLOSE = 16;
const OPTION_KEEP_ALIVE = 32;
const OPTION_UPGRADE = 64;
/** An option with whitespace inside, whose first word some parsers take for the option. */
const INVALID_OPTION = 128;

/** Interprets the section that `scanner` has just completed. It creates strings only if a getter is called. */
class MessageHead implements HttpPolicyRequest, RequestFields {
  method = '';
  status = 0;
  version: '1.0' | '1.1' = '1.1';
  /** -1 if there is no Content-Length. */
  contentLength = -1;
  byteCount = 0;
  readonly host = new ByteSpan();
  readonly path = new ByteSpan();
  readonly alternativePaths: readonly string[] = [];
  private bytes: Buffer = EMPTY_BUFFER;
  private flags = 0;
  private hostCount = 0;
  /** True if the only transfer coding is `chunked`. */
  private isOnlyChunked = false;
  private headerMap: Map<string, string> | undefined = undefined;

  get target(): string {
    return this.path.toString();
  }

  get headers(): ReadonlyMap<string, string> {
    this.headerMap ??= this.buildHeaderMap();
    return this.headerMap;
  }

  get fields(): RequestFields | undefined {
    const { bytes, start, end } = this.host;
    const isCanonical =
      this.hostCount <= 1 &&
      (!this.isChunked || (this.isOnlyChunked && this.version === '1.1')) &&
      skipBytes(HOST_BYTES, bytes, start, end) === end &&
      isNormalizedPath(this.path);
    return isCanonical ? this : undefined;
  }

  get isChunked(): boolean {
    return (this.flags & HAS_ENCODING) !== 0;
  }

  get isKeepAlive(): boolean {
    return this.version === '1.1' ? !(this.flags & OPTION_CLOSE) : (this.flags & OPTION_KEEP_ALIVE) !== 0;
  }

  /** True for a request that may open a tunnel. */
  get isUpgrade(): boolean {
    return (
      this.method === 'CONNECT' || (this.flags & (HAS_UPGRADE | OPTION_UPGRADE)) === (HAS_UPGRADE | OPTION_UPGRADE)
    );
  }

  /** Each `read` method returns false if the section is invalid, or its framing is ambiguous. */
  readRequest(bytes: Buffer, start: number): boolean {
    const { method, targetEnd } = scanner;
    this.method = method;
    this.status = 0;
    this.version = bytes[targetEnd + ' HTTP/1.'.length] === ZERO ? '1.0' : '1.1';
    this.path.set(bytes, start + method.length + 1, targetEnd);
    const firstByte = bytes[this.path.start];
    const isValidTarget =
      method === 'CONNECT'
        ? AUTHORITY_FORM.test(this.target)
        : firstByte === SLASH || firstByte === ASTERISK || ABSOLUTE_FORM.test(this.target);
    if (!this.readFields(bytes, start) || !isValidTarget) return false;
    // Servers disagree on whether the bytes after a refused CONNECT are its body or the next request.
    return !(method === 'CONNECT' && (this.isChunked || this.contentLength > 0));
  }

  readResponse(bytes: Buffer, start: number): boolean {
    const statusOffset = start + 'HTTP/1.1 '.length;
    this.method = '';
    this.status = parseDecimal(bytes, statusOffset, statusOffset + 3);
    this.version = bytes[start + 'HTTP/1.'.length] === ZERO ? '1.0' : '1.1';
    if (!this.readFields(bytes, start)) return false;
    // Clients disagree on whether an unknown informational response can have a body.
    return !(this.status > 103 && this.status < 200 && (this.isChunked || this.contentLength > 0));
  }

  readTrailers(bytes: Buffer, start: number): boolean {
    return this.readFields(bytes, start) && this.flags === 0;
  }

  hasHeader(name: string, value: string | undefined): boolean {
    let found = -1;
    for (let field = 0; field < scanner.fieldCount; field++) {
      if (!equalsLowercase(this.bytes, scanner.lineStarts[field]!, scanner.colons[field]!, name)) continue;
      if (value === undefined) return true;
      if (found >= 0) return this.headers.get(name) === value;
      found = field;
    }
    if (found < 0) return false;
    const start = this.getValueStart(found);
    let isEqual = this.getValueEnd(found, start) - start === value!.length;
    for (let i = 0; isEqual && i < value!.length; i++) isEqual = this.bytes[start + i] === value!.charCodeAt(i);
    return isEqual;
  }

  /** Returns a copy that remains valid after the next scan. */
  copyRequest(): HttpPolicyRequest {
    return { method: this.method, target: this.target, version: this.version, headers: this.headers };
  }

  private readFields(bytes: Buffer, sectionStart: number): boolean {
    this.bytes = bytes;
    this.byteCount = scanner.offset - sectionStart;
    this.flags = this.hostCount = 0;
    this.contentLength = -1;
    this.headerMap = undefined;
    this.host.set(bytes, 0, 0);
    for (let field = 0; field < scanner.fieldCount; field++) if (!this.readField(bytes, field)) return false;
    if (!this.isChunked) return true;
    if (this.flags & HAS_LENGTH) return false;
    return this.isOnlyChunked || CHUNKED_CODINGS.test(this.headers.get('transfer-encoding')!);
  }

  private readField(bytes: Buffer, field: number): boolean {
    const nameStart = scanner.lineStarts[field]!;
    const name = findKnownName(bytes, nameStart, scanner.colons[field]!);
    if (name === undefined) return true;
    const start = this.getValueStart(field);
    const end = this.getValueEnd(field, start);
    switch (name) {
      case 'host':
        this.hostCount++;
        this.host.set(bytes, start, end);
        return true;
      case 'content-length':
        if (this.flags & HAS_LENGTH) return false;
        this.flags |= HAS_LENGTH;
        this.contentLength = parseDecimal(bytes, start, end);
        return this.contentLength >= 0;
      case 'transfer-encoding':
        this.isOnlyChunked = !this.isChunked && equalsLowercase(bytes, start, end, 'chunked');
        this.flags |= HAS_ENCODING;
        // Some parsers take a trailing tab for part of the coding's name.
        return skipBytes(SPACES, bytes, end, bytes.length) === scanner.lineStarts[field + 1]! - 2;
      case 'upgrade':
        if (start < end) this.flags |= HAS_UPGRADE;
        return true;
      default:
        this.flags |= HAS_CONNECTION | parseConnectionOptions(bytes, start, end);
        return !(this.flags & INVALID_OPTION);
    }
  }

  private getValueStart(field: number): number {
    return skipBytes(WHITESPACE, this.bytes, scanner.colons[field]! + 1, scanner.lineStarts[field + 1]!);
  }

  private getValueEnd(field: number, valueStart: number): number {
    return trimEnd(this.bytes, valueStart, scanner.lineStarts[field + 1]! - 2);
  }

  private buildHeaderMap(): Map<string, string> {
    const headers = new Map<string, string>();
    for (let field = 0; field < scanner.fieldCount; field++) {
      const name = this.bytes.toString('latin1', scanner.lineStarts[field], scanner.colons[field]).toLowerCase();
      const start = this.getValueStart(field);
      const value = this.bytes.toString('latin1', start, this.getValueEnd(field, start));
      headers.set(name, headers.has(name) ? `${headers.get(name)},${value}` : value);
    }
    return headers;
  }
}

/** The last head that was read. One instance serves all connections. */
export const head = new MessageHead();

const KNOWN_NAMES = ['host', 'content-length', 'transfer-encoding', 'upgrade', 'connection', 'proxy-connection'];
/** The known names all differ in length. */
const KNOWN_NAME_BY_LENGTH = Array.from({ length: 32 }, (_, length) =>
  KNOWN_NAMES.find((name) => name.length === length),
);

function findKnownName(bytes: Buffer, start: number, end: number): string | undefined {
  const name = KNOWN_NAME_BY_LENGTH[(end - start) % KNOWN_NAME_BY_LENGTH.length];
  return name !== undefined && equalsLowercase(bytes, start, end, name) ? name : undefined;
}

function equalsLowercase(bytes: Buffer, start: number, end: number, text: string): boolean {
  if (end - start !== text.length) return false;
  for (let i = 0; i < text.length; i++) if (LOWERCASE[bytes[start + i]!] !== text.charCodeAt(i)) return false;
  return true;
}

function trimEnd(bytes: Buffer, start: number, end: number): number {
  let offset = end;
  while (offset > start && (bytes[offset - 1] === SPACE || bytes[offset - 1] === TAB)) offset--;
  return offset;
}

/** Returns -1 unless the bytes are the digits of a safe integer. */
function parseDecimal(bytes: Buffer, start: number, end: number): number {
  let value = 0;
  for (let i = start; i < end; i++) {
    const digit = bytes[i]! - ZERO;
    if (digit < 0 || digit > 9) return -1;
    value = value * 10 + digit;
  }
  return start < end && value <= Number.MAX_SAFE_INTEGER ? value : -1;
}

function parseConnectionOptions(bytes: Buffer, valueStart: number, valueEnd: number): number {
  let options = 0;
  for (let offset = valueStart; offset < valueEnd; offset++) {
    const start = skipBytes(WHITESPACE, bytes, offset, valueEnd);
    while (offset < valueEnd && bytes[offset] !== COMMA) offset++;
    const end = trimEnd(bytes, start, offset);
    if (equalsLowercase(bytes, start, end, 'close')) options |= OPTION_CLOSE;
    else if (equalsLowercase(bytes, start, end, 'keep-alive')) options |= OPTION_KEEP_ALIVE;
    else if (equalsLowercase(bytes, start, end, 'upgrade')) options |= OPTION_UPGRADE;
    else if (skipBytes(NON_WHITESPACE, bytes, start, end) < end) options |= INVALID_OPTION;
  }
  return options;
}
