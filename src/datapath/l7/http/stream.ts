import { Http1Stream } from './http1.ts';
import { Http2Stream } from './http2.ts';
import { PREFACE } from './http2-frames.ts';

/** Three bytes distinguish the HTTP/2 preface from every HTTP/1 method. */
const DISTINCT_PREFACE_BYTES = 3;

/** Parses HTTP/1, and delegates to the HTTP/2 parser after a connection preface or an h2c upgrade. */
export class HttpStream extends Http1Stream {
  private http2: Http2Stream | undefined = undefined;
  /** The number of HTTP/2 preface bytes received. Undefined once the HTTP version is known. */
  private prefaceBytes: number | undefined = 0;

  override get hasPendingResponses(): boolean {
    return this.http2?.hasPendingResponses ?? super.hasPendingResponses;
  }

  override get hasPartialRequest(): boolean {
    return this.http2?.hasPartialRequest ?? super.hasPartialRequest;
  }

  override get bufferedBytes(): number {
    return this.http2?.bufferedBytes ?? super.bufferedBytes;
  }

  override parseClientData(bytes: Buffer, start: number, end: number): number {
    if (this.prefaceBytes !== undefined) this.matchPreface(this.prefaceBytes, bytes, start, end);
    if (!this.http2) return super.parseClientData(bytes, start, end);
    const acceptedBytes = this.http2.parseClientData(bytes.subarray(start, end));
    this.denial = this.http2.denial;
    return acceptedBytes;
  }

  override parseServerData(bytes: Buffer, start: number, end: number): number {
    if (this.prefaceBytes !== undefined && start < end) {
      // An HTTP/2 server may send first. Its SETTINGS frame starts with a zero byte, unlike any HTTP/1 response.
      if (bytes[start] === 0) this.startHttp2(false);
      this.prefaceBytes = undefined;
    }
    if (!this.http2) return super.parseServerData(bytes, start, end);
    const acceptedBytes = this.http2.parseServerData(bytes.subarray(start, end));
    this.denial = this.http2.denial;
    return acceptedBytes;
  }

  override getBodyBytes(isReply: boolean): number {
    return this.http2?.getBodyBytes(isReply) ?? super.getBodyBytes(isReply);
  }

  protected upgradeToHttp2(bytes: Buffer, start: number, end: number): number {
    this.startHttp2(true);
    return this.parseServerData(bytes, start, end);
  }

  private matchPreface(previousBytes: number, bytes: Buffer, start: number, end: number): void {
    const length = Math.min(end - start, DISTINCT_PREFACE_BYTES - previousBytes);
    let matchedBytes = 0;
    while (matchedBytes < length && bytes[start + matchedBytes] === PREFACE[previousBytes + matchedBytes])
      matchedBytes++;
    if (previousBytes + matchedBytes === DISTINCT_PREFACE_BYTES) this.startHttp2(false);
    else this.prefaceBytes = matchedBytes === length ? previousBytes + length : undefined;
  }

  private startHttp2(isUpgrade: boolean): void {
    this.close();
    this.http2 = new Http2Stream(this.session, isUpgrade);
    this.http2.parseClientData(PREFACE.subarray(0, this.prefaceBytes ?? 0));
    this.prefaceBytes = undefined;
  }
}
