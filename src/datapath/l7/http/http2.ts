import { isForwarded, L7_AMBIGUOUS, L7_LIMIT, L7_UNINSPECTABLE } from '../../../packet/reasons.ts';
import { type HttpPolicyRequest, OPAQUE_UPGRADES } from '../../../policy/evaluator/http-rules.ts';
import { copyUnpooled, EMPTY_BUFFER } from '../memory-quota.ts';
import type { L7Session } from '../session.ts';
import { type Denial, inspectHttpRequest } from '../stream-parser.ts';
import { encodeFields, HeaderDecoder, type HeaderField } from './hpack.ts';
import { MAX_HEADER_BYTES } from './http1-scanner.ts';
import * as Http2 from './http2-frames.ts';

const MAX_BLOCK_FRAMES = 64;
const MAX_OPEN_STREAMS = 1 << 14;
/** The time allowed for earlier streams to complete after a denial. */
const DRAIN_TIMEOUT_SECONDS = 1;
const CONNECTION_BYTES = 1024;
const STREAM_BYTES = 32;
const PRIORITY_BYTES = 5;
const PROTOCOL_ERROR = 1;

const FORBIDDEN: readonly HeaderField[] = [
  [':status', '403'],
  ['content-length', '0'],
];
const PERMISSION_DENIED: readonly HeaderField[] = [
  [':status', '200'],
  ['content-type', 'application/grpc'],
  ['grpc-status', '7'],
  ['grpc-message', 'Access denied'],
];

/** A partially received header block. */
interface HeaderBlock {
  readonly streamId: number;
  frameCount: number;
  /** The concatenated fragments of completed frames. `payload` has the received bytes of the current frame. */
  fragments: Buffer;
  payload: Buffer;
}

/** Evaluates each request of an HTTP/2 connection before the last byte of its header block is forwarded. */
export class Http2Stream {
  denial: Denial | undefined;
  private readonly session: L7Session;
  private readonly decoder = new HeaderDecoder();
  private readonly client = new Http2.FrameCursor();
  private readonly server = new Http2.FrameCursor();
  private prefaceBytes = 0;
  private block: HeaderBlock | undefined;
  private lastStreamId: number;
  /** The streams that the server has not finished. */
  private readonly openStreams = new Set<number>();
  private hasServerSettings = false;
  private isInServerBlock = false;
  /** Set after a parse error in server frames: no response can be injected safely. Requests are still evaluated. */
  private isOutOfSync = false;
  private drainDeadline = Number.POSITIVE_INFINITY;

  /** If `isUpgrade` is set, the HTTP/1 upgrade request is stream 1. */
  constructor(session: L7Session, isUpgrade: boolean) {
    this.session = session;
    this.lastStreamId = Number(isUpgrade);
    if (isUpgrade) this.openStreams.add(1);
  }

  /** A denial response can be injected only between two server frames. */
  get hasPendingResponses(): boolean {
    const isWaiting = this.openStreams.size > 0 && this.session.context.preciseSeconds < this.drainDeadline;
    return !this.isOutOfSync && (isWaiting || !this.server.isBetweenFrames || this.isInServerBlock);
  }

  get hasPartialRequest(): boolean {
    return this.block !== undefined || (this.prefaceBytes > 0 && this.prefaceBytes < Http2.PREFACE.length);
  }

  get bufferedBytes(): number {
    const { fragments = EMPTY_BUFFER, payload = EMPTY_BUFFER } = this.block ?? {};
    return (
      CONNECTION_BYTES +
      this.decoder.bufferedBytes +
      this.openStreams.size * STREAM_BYTES +
      fragments.length +
      payload.length
    );
  }

  parseClientData(bytes: Buffer): number {
    const { client } = this;
    let offset = Math.min(bytes.length, Http2.PREFACE.length - this.prefaceBytes);
    if (offset > 0 && Http2.PREFACE.compare(bytes, 0, offset, this.prefaceBytes, this.prefaceBytes + offset) !== 0)
      this.denial = { verdict: L7_UNINSPECTABLE };
    this.prefaceBytes += offset;
    let acceptedBytes = 0;
    while (offset < bytes.length && !this.denial) {
      if (!this.block) acceptedBytes = offset;
      if (!client.hasHeader) {
        offset = client.readHeader(bytes, offset);
        if (!client.hasHeader) break;
        this.handleClientFrame();
      }
      const consumedBytes = client.advance(bytes.length - offset);
      if (this.block && !this.denial) this.appendToBlock(this.block, bytes.subarray(offset, offset + consumedBytes));
      offset += consumedBytes;
    }
    return this.denial ? acceptedBytes : bytes.length;
  }

  parseServerData(bytes: Buffer): number {
    const { server } = this;
    for (let offset = 0; offset < bytes.length && !this.isOutOfSync;) {
      if (this.denial && !this.hasPendingResponses) return offset;
      if (!server.hasHeader) {
        offset = server.readHeader(bytes, offset);
        if (!server.hasHeader) break;
        this.handleServerFrame();
      }
      offset += server.advance(bytes.length - offset);
    }
    return this.denial && !this.denial.response ? 0 : bytes.length;
  }

  getBodyBytes(isReply: boolean): number {
    const cursor = isReply ? this.server : this.client;
    return cursor.hasHeader && (isReply || !this.block) ? cursor.remainingBytes : 0;
  }

  private handleClientFrame(): void {
    const { client, block } = this;
    const { type, streamId, length } = client;
    if (
      block
        ? type !== Http2.CONTINUATION || streamId !== block.streamId
        : type === Http2.CONTINUATION || type === Http2.PUSH_PROMISE
    )
      this.deny(L7_AMBIGUOUS);
    else if (type === Http2.RST_STREAM) this.openStreams.delete(streamId);
    else if (type === Http2.HEADERS || block) {
      this.block ??= { streamId, frameCount: 0, fragments: EMPTY_BUFFER, payload: EMPTY_BUFFER };
      if (++this.block.frameCount > MAX_BLOCK_FRAMES || this.block.fragments.length + length > MAX_HEADER_BYTES)
        this.deny(L7_LIMIT);
    }
  }

  /** Evaluates `block` at its last byte, because a server need not wait for the trailing padding. */
  private appendToBlock(block: HeaderBlock, chunk: Buffer): void {
    const { type, flags, length, remainingBytes } = this.client;
    const payload = block.payload.length > 0 || remainingBytes > 0 ? copyUnpooled(block.payload, chunk) : chunk;
    const isPadded = type === Http2.HEADERS && (flags & Http2.PADDED) !== 0;
    const start = Number(isPadded) + (type === Http2.HEADERS && flags & Http2.HAS_PRIORITY ? PRIORITY_BYTES : 0);
    const end = length - (isPadded ? (payload[0] ?? 0) : 0);
    const isLast = (flags & Http2.END_HEADERS) !== 0;
    if (start > end) this.deny(L7_AMBIGUOUS);
    else if (payload.length < (isLast ? end : length)) block.payload = payload;
    else if (!isLast)
      Object.assign(block, {
        fragments: copyUnpooled(block.fragments, payload.subarray(start, end)),
        payload: EMPTY_BUFFER,
      });
    else {
      this.evaluateBlock(
        block.streamId,
        block.fragments.length > 0
          ? Buffer.concat([block.fragments, payload.subarray(start, end)])
          : payload.subarray(start, end),
      );
      if (!this.denial) this.block = undefined;
    }
  }

  private evaluateBlock(streamId: number, block: Buffer): void {
    const fields = this.decoder.decode(block, MAX_HEADER_BYTES);
    if (typeof fields === 'string' || streamId % 2 === 0) this.deny(fields === 'too long' ? L7_LIMIT : L7_AMBIGUOUS);
    else if (streamId <= this.lastStreamId) {
      if (!isValidTrailerBlock(fields)) this.deny(L7_AMBIGUOUS);
    } else {
      const request = parseHttp2Request(fields);
      const limitReason = this.openStreams.size >= MAX_OPEN_STREAMS ? L7_LIMIT : 0;
      const verdict = request ? inspectHttpRequest(this.session, request, limitReason) : L7_AMBIGUOUS;
      const isGrpc = request?.headers.get('content-type')?.startsWith('application/grpc');
      this.lastStreamId = streamId;
      if (!isForwarded(verdict)) this.deny(verdict, isGrpc ? PERMISSION_DENIED : FORBIDDEN);
      else if (!this.isOutOfSync) this.openStreams.add(streamId);
    }
  }

  private handleServerFrame(): void {
    const { type, flags, streamId } = this.server;
    if (!this.hasServerSettings && type !== Http2.SETTINGS) this.denial = { verdict: L7_UNINSPECTABLE };
    // The zeros that fill a capture gap parse as DATA on stream 0, which no server sends.
    if ((!this.hasServerSettings && type !== Http2.SETTINGS) || (type === Http2.DATA && streamId === 0)) {
      this.isOutOfSync = true;
      this.openStreams.clear();
      this.denial &&= { verdict: this.denial.verdict };
    }
    this.hasServerSettings = true;
    if (type === Http2.HEADERS || type === Http2.PUSH_PROMISE || type === Http2.CONTINUATION)
      this.isInServerBlock = !(flags & Http2.END_HEADERS);
    if (type === Http2.RST_STREAM || (type <= Http2.HEADERS && flags & Http2.END_STREAM))
      this.openStreams.delete(streamId);
  }

  /**
   * Closes the whole connection, because dropping one stream would desynchronize the peers' HPACK tables. GOAWAY
   * indicates that later streams were not processed, so the client may retry them on a new connection.
   */
  private deny(verdict: number, responseFields?: readonly HeaderField[]): void {
    const goAway = Buffer.alloc(8);
    goAway.writeUInt32BE(responseFields ? 0 : PROTOCOL_ERROR, goAway.writeUInt32BE(this.lastStreamId));
    const response = Buffer.concat([
      // A server's first frame must be SETTINGS, and the real server may not have sent it yet.
      Http2.buildFrame(Http2.SETTINGS, 0, 0),
      Http2.buildFrame(Http2.GOAWAY, 0, 0, goAway),
      responseFields
        ? Http2.buildFrame(
            Http2.HEADERS,
            Http2.END_HEADERS | Http2.END_STREAM,
            this.lastStreamId,
            encodeFields(responseFields),
          )
        : EMPTY_BUFFER,
    ]);
    this.drainDeadline = this.session.context.preciseSeconds + DRAIN_TIMEOUT_SECONDS;
    this.denial = { verdict, response: this.isOutOfSync ? undefined : response };
  }
}

const TOKEN = /^[-!#$%&'*+.^_`|~\da-z]+$/;
const METHOD = /^[-!#$%&'*+.^_`|~\w]+$/;
const PATH = /^(\/[!-~\x80-\xff]*|\*)$/;
/** RFC 3986 3.1. A proxy that joins the pseudo-headers into a URL could be given another host or path here. */
const SCHEME = /^[a-z][-+.\da-z]*$/i;
const PSEUDO_FIELDS = [':method', ':scheme', ':authority', ':path', ':protocol'];
/** A proxy with an HTTP/1 backend would interpret these characters as delimiters. */
const LINE_DELIMITER = /[\0\r\n]/;
/** Envoy treats this `:protocol` value as an ordinary CONNECT. */
const TCP_TUNNEL = 'bytestream';

/** Converts `fields` to the equivalent HTTP/1 request. Returns undefined if malformed (RFC 9113 8.2, 8.3). */
export function parseHttp2Request(fields: readonly HeaderField[]): HttpPolicyRequest | undefined {
  const pseudoHeaders = new Map<string, string>();
  const headers = new Map<string, string>();
  for (const [name, value] of fields) {
    if (LINE_DELIMITER.test(value)) return undefined;
    if (PSEUDO_FIELDS.includes(name) && !pseudoHeaders.has(name) && headers.size === 0) pseudoHeaders.set(name, value);
    else if (!TOKEN.test(name) || name === 'transfer-encoding') return undefined;
    else headers.set(name, headers.has(name) ? `${headers.get(name)}${name === 'cookie' ? '; ' : ','}${value}` : value);
  }
  if (!SCHEME.test(pseudoHeaders.get(':scheme') ?? 'http')) return undefined;
  const method = pseudoHeaders.get(':method') ?? '';
  const host = pseudoHeaders.get(':authority') ?? headers.get('host') ?? '';
  const path = pseudoHeaders.get(':path') ?? '';
  const protocol = pseudoHeaders.get(':protocol');
  if (!METHOD.test(method) || host !== (headers.get('host') ?? host)) return undefined;
  headers.set('host', host);
  if (protocol === undefined && method === 'CONNECT')
    return path ? undefined : { method, target: host, version: '2', headers };
  if (!PATH.test(path)) return undefined;
  if (protocol === undefined) return { method, target: path, version: '2', headers };
  if (method !== 'CONNECT' || !TOKEN.test(protocol.toLowerCase()) || OPAQUE_UPGRADES.test(protocol)) return undefined;
  if (protocol === TCP_TUNNEL) return { method, target: host, version: '2', headers };
  // Envoy, and therefore Cilium, evaluates an extended CONNECT (RFC 8441) as the equivalent HTTP/1 upgrade.
  headers.set('connection', 'upgrade').set('upgrade', protocol);
  return { method: 'GET', target: path, version: '2', headers };
}

export function isValidTrailerBlock(fields: readonly HeaderField[]): boolean {
  return fields.every(([name, value]) => TOKEN.test(name) && !LINE_DELIMITER.test(value));
}
