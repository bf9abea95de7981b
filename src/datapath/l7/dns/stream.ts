import { toDataView } from '../../../packet/batch.ts';
import { copyUnpooled, EMPTY_BUFFER } from '../memory-quota.ts';
import type { L7Session } from '../session.ts';
import type { Denial, StreamParser } from '../stream-parser.ts';
import type { DnsInspector } from './inspector.ts';

export class DnsStream implements StreamParser {
  denial: Denial | undefined;
  readonly hasPartialRequest = false;
  readonly isOpaque = false;
  private pendingQueryCount = 0;
  private readonly session: L7Session;
  private readonly inspector: DnsInspector;
  private readonly queries = new DnsFrameDecoder();
  private readonly responses = new DnsFrameDecoder();

  constructor(session: L7Session, inspector: DnsInspector) {
    this.session = session;
    this.inspector = inspector;
  }

  reevaluateVerdict(): undefined {}

  get hasPendingResponses(): boolean {
    return this.pendingQueryCount > 0;
  }

  get bufferedBytes(): number {
    return this.queries.partialMessage.length + this.responses.partialMessage.length;
  }

  parseClientData(bytes: Buffer, start: number, end: number): number {
    return this.queries.decode(bytes.subarray(start, end), (message) => {
      const denial = this.inspector.handleQuery(this.session.policy, toDataView(message), 0, message.length);
      const response = denial?.response;
      if (denial)
        this.denial = {
          verdict: denial.verdict,
          response: response && addLengthPrefix(response),
        };
      else this.pendingQueryCount++;
      return !denial;
    });
  }

  parseServerData(bytes: Buffer, start: number, end: number): number {
    return this.responses.decode(bytes.subarray(start, end), (message) => {
      this.inspector.handleResponse(this.session.policy, toDataView(message), 0, message.length);
      this.pendingQueryCount = Math.max(0, this.pendingQueryCount - 1);
      return true;
    });
  }
}

const LENGTH_BYTES = 2;

/** Splits a TCP stream into length-prefixed DNS messages (RFC 1035 4.2.2). */
export class DnsFrameDecoder {
  partialMessage = EMPTY_BUFFER;

  /** Returns the offset in `bytes` of the first message for which `onMessage` returns false, or `bytes.length`. */
  decode(bytes: Buffer, onMessage: (message: Buffer) => boolean): number {
    const buffer = Buffer.concat([this.partialMessage, bytes]);
    let offset = 0;
    while (offset + LENGTH_BYTES <= buffer.length) {
      const end = offset + LENGTH_BYTES + buffer.readUInt16BE(offset);
      if (end > buffer.length) break;
      if (!onMessage(buffer.subarray(offset + LENGTH_BYTES, end)))
        return Math.max(0, offset - this.partialMessage.length);
      offset = end;
    }
    this.partialMessage = copyUnpooled(buffer.subarray(offset));
    return bytes.length;
  }
}

export function addLengthPrefix(message: Uint8Array): Buffer {
  return Buffer.concat([Buffer.of(message.length >> 8, message.length), message]);
}
