import { isForwarded, L7_LIMIT, L7_UNINSPECTABLE } from '../../../packet/reasons.ts';
import { evaluateHttpRequest, type HttpPolicyRequest, OPAQUE_UPGRADES } from '../../../policy/evaluator/http-rules.ts';
import type { L7Session } from '../session.ts';
import { type Denial, inspectHttpRequest, type StreamParser } from '../stream-parser.ts';
import { head } from './http1-head.ts';
import { MessageParser } from './http1-parser.ts';

const FORBIDDEN_BODY = 'Access denied\r\n';
const FORBIDDEN_HEAD = `HTTP/1.1 403 Forbidden\r\ncontent-type: text/plain\r\ncontent-length: ${FORBIDDEN_BODY.length}\r\nconnection: close\r\n\r\n`;
const MAX_PIPELINED = 1024;
/** The memory used by a request or header field, in addition to its text. */
const OVERHEAD_BYTES = 64;

/** The request data needed to parse its response. */
interface PendingRequest {
  readonly isHead: boolean;
  /** Set only for a request that may open a tunnel, which is reevaluated when policy changes. */
  readonly tunnelRequest: HttpPolicyRequest | undefined;
  readonly bufferedBytes: number;
}

const ORDINARY_REQUEST: PendingRequest = { isHead: false, tunnelRequest: undefined, bufferedBytes: OVERHEAD_BYTES };
const HEAD_REQUEST: PendingRequest = { ...ORDINARY_REQUEST, isHead: true };

/** Evaluates each request of an HTTP/1.x connection, and parses responses to detect when all are complete. */
export abstract class Http1Stream implements StreamParser {
  denial: Denial | undefined = undefined;
  protected readonly session: L7Session;
  /** Created lazily, so that a SYN flood allocates no parsers. */
  private requestParser: MessageParser | undefined = undefined;
  private responseParser: MessageParser | undefined = undefined;
  /** The oldest forwarded request whose response is incomplete, and the requests pipelined after it. */
  private pendingRequest: PendingRequest | undefined = undefined;
  private pipelinedRequests: PendingRequest[] | undefined = undefined;
  private pendingBytes = 0;
  /** The request whose tunnel is open. */
  private tunnelRequest: HttpPolicyRequest | undefined = undefined;
  private isInFinalResponse = false;
  /** Set after a response parse error: there is no safe offset to inject a 403. Requests are still evaluated. */
  private isOutOfSync = false;

  constructor(session: L7Session) {
    this.session = session;
  }

  get hasPendingResponses(): boolean {
    return this.pendingRequest !== undefined;
  }

  get hasPartialRequest(): boolean {
    return this.requestParser?.hasPartialHead ?? false;
  }

  get isOpaque(): boolean {
    return this.tunnelRequest !== undefined;
  }

  get bufferedBytes(): number {
    return this.pendingBytes + (this.requestParser?.bufferedBytes ?? 0) + (this.responseParser?.bufferedBytes ?? 0);
  }

  reevaluateVerdict(): number | undefined {
    return this.tunnelRequest && evaluateHttpRequest(this.session.policy.l7Rules, this.tunnelRequest);
  }

  parseClientData(bytes: Buffer, start: number, end: number): number {
    if (this.denial) return 0;
    this.requestParser ??= new MessageParser(false);
    const parser = this.requestParser;
    for (let offset = start; offset < end;) {
      const nextOffset = parser.read(bytes, offset, end);
      if (nextOffset < 0) this.deny(-nextOffset, false);
      else if (parser.hasHead) this.handleRequest(parser);
      if (this.denial) return offset - start;
      offset = nextOffset;
    }
    return end - start;
  }

  parseServerData(bytes: Buffer, start: number, end: number): number {
    this.responseParser ??= new MessageParser(true);
    const parser = this.responseParser;
    for (let offset = start; offset < end && !this.isOutOfSync;) {
      offset = parser.read(bytes, offset, end);
      if (offset < 0) this.markOutOfSync();
      else if (parser.hasHead && this.isTunnelResponse()) {
        if (this.canUpgradeToHttp2()) {
          this.removePendingRequest();
          return offset - start + this.upgradeToHttp2(bytes, offset, end);
        }
        this.openTunnel();
        break;
      } else if (parser.hasHead) {
        this.isInFinalResponse = head.status >= 200;
        parser.startBody(this.pendingRequest?.isHead ?? false);
      }
      if (this.isInFinalResponse && !parser.isInBody) this.removePendingRequest();
    }
    return this.denial && !this.denial.response ? 0 : end - start;
  }

  getBodyBytes(isReply: boolean): number {
    return (isReply ? this.responseParser : this.requestParser)?.bodyBytes ?? 0;
  }

  close(): void {
    this.requestParser?.close();
    this.responseParser?.close();
  }

  /** Receives the server's bytes after an h2c upgrade, and returns the number that may be forwarded. */
  protected abstract upgradeToHttp2(bytes: Buffer, start: number, end: number): number;

  private handleRequest(parser: MessageParser): void {
    const isPipelineFull = (this.pipelinedRequests?.length ?? 0) + 1 >= MAX_PIPELINED;
    const verdict = inspectHttpRequest(this.session, head, isPipelineFull ? L7_LIMIT : 0);
    const isHead = head.method === 'HEAD';
    if (!isForwarded(verdict)) {
      this.deny(verdict, isHead);
      return;
    }
    if (!this.isOutOfSync) this.addPendingRequest(isHead);
    parser.startBody(false);
  }

  private addPendingRequest(isHead: boolean): void {
    let request = isHead ? HEAD_REQUEST : ORDINARY_REQUEST;
    if (head.isUpgrade) {
      const bufferedBytes = head.byteCount + (head.headers.size + 1) * OVERHEAD_BYTES;
      request = { isHead, tunnelRequest: head.copyRequest(), bufferedBytes };
    }
    this.pendingBytes += request.bufferedBytes;
    if (this.pendingRequest) {
      this.pipelinedRequests ??= [];
      this.pipelinedRequests.push(request);
    } else this.pendingRequest = request;
  }

  private removePendingRequest(): void {
    this.isInFinalResponse = false;
    this.pendingBytes -= this.pendingRequest?.bufferedBytes ?? 0;
    this.pendingRequest = this.pipelinedRequests?.shift();
  }

  private isTunnelResponse(): boolean {
    const request = this.pendingRequest?.tunnelRequest;
    if (!request) return false;
    return request.method === 'CONNECT' ? head.status >= 200 && head.status < 300 : head.status === 101;
  }

  /** The client must be between requests, or the firewall and the server would disagree on where HTTP/2 starts. */
  private canUpgradeToHttp2(): boolean {
    const { hasPartialHead, isInBody } = this.requestParser!;
    const isBetweenRequests = !this.pipelinedRequests?.length && !hasPartialHead && !isInBody && !this.denial;
    return isBetweenRequests && head.status === 101 && head.headers.get('upgrade')?.toLowerCase() === 'h2c';
  }

  private openTunnel(): void {
    if (OPAQUE_UPGRADES.test(head.headers.get('upgrade') ?? '')) this.denial = { verdict: L7_UNINSPECTABLE };
    else if (this.denial) this.denial = { verdict: this.denial.verdict };
    else this.tunnelRequest = this.pendingRequest!.tunnelRequest;
    this.responseParser!.close();
  }

  private markOutOfSync(): void {
    this.responseParser!.close();
    this.isOutOfSync = true;
    this.pendingRequest = this.pipelinedRequests = undefined;
    this.pendingBytes = 0;
    this.denial &&= { verdict: this.denial.verdict };
  }

  /** During a request body no 403 is sent, because the server would wait for the rest and never respond. */
  private deny(verdict: number, isHead: boolean): void {
    const canRespond = !this.requestParser!.isInBody && !this.isOutOfSync;
    this.requestParser!.close();
    this.denial = {
      verdict,
      response: canRespond ? Buffer.from(isHead ? FORBIDDEN_HEAD : FORBIDDEN_HEAD + FORBIDDEN_BODY) : undefined,
    };
  }
}
