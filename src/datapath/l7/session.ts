import type { Frame } from '../../packet/frame.ts';
import type { L7Metadata } from '../../packet/l7-metadata.ts';
import * as Reason from '../../packet/reasons.ts';
import { evaluateL7Rules } from '../../policy/evaluator/l7-rules.ts';
import { SHIFT } from '../conntrack/layout.ts';
import type { ConnectionFqdns } from '../fqdn/connection-fqdns.ts';
import type { L7Policy } from './l7-policy.ts';

export type FramePredicate = (frame: Frame) => boolean;

/** The frame under inspection. One instance serves all connections, so that none retains a frame. */
export class FrameContext {
  frame!: Frame;
  connection = 0;
  /** The connection's L3/L4 verdict, which applies to the frames that L7 rules allow. */
  connectionVerdict = 0;
  /** The number of requests and DNS responses that have been forwarded. */
  forwardedMessageCount = 0;
  private readonly logsAllowedRequests: FramePredicate;
  /** For each connection, 1 once it has had a request. */
  private readonly hasRequests: Uint8Array;
  private isFirstRequest = false;
  private auditedVerdict = 0;
  private readonly connectionFqdns: ConnectionFqdns;

  constructor(connectionFqdns: ConnectionFqdns, capacity: number, logsAllowedRequests: FramePredicate) {
    this.hasRequests = new Uint8Array(capacity + 1);
    this.connectionFqdns = connectionFqdns;
    this.logsAllowedRequests = logsAllowedRequests;
  }

  /** The frame's timestamp, with its fractional part. */
  get preciseSeconds(): number {
    return (this.frame.seconds >>> 0) + this.frame.nanoseconds / 1e9;
  }

  setFrame(frame: Frame): void {
    this.frame = frame;
    this.auditedVerdict = 0;
  }

  resetConnection(connection: number): void {
    this.hasRequests[connection >> SHIFT] = 0;
  }

  /** Call once for each request or DNS response. Returns true if the caller must pass its record to `addRecord`. */
  countMessage(verdict: number): boolean {
    this.isFirstRequest = this.hasRequests[this.connection >> SHIFT] === 0;
    this.hasRequests[this.connection >> SHIFT] = 1;
    if (Reason.isForwarded(verdict)) this.forwardedMessageCount++;
    return verdict !== Reason.ALLOWED || this.logsAllowedRequests(this.frame);
  }

  /** Attaches `record` to the frame, for the flow log. An audited verdict becomes the frame's verdict. */
  addRecord(record: L7Metadata['records'][number]): void {
    if (this.isFirstRequest && record.verdict !== Reason.ALLOWED) Object.assign(record, { isFirst: true });
    this.attachMetadata();
    this.frame.l7Metadata!.records.push(record);
    if (record.verdict & Reason.AUDITED) this.auditedVerdict = record.verdict;
  }

  /** Gives the frame its connection's FQDNs. Only a frame that is logged or queued needs them. */
  attachMetadata(): void {
    this.frame.l7Metadata ??= { names: this.connectionFqdns.get(this.connection), records: [] };
  }

  /** Combines the connection's verdict with `l7Verdict`, which is a parser's result for the frame. */
  getFrameVerdict(policy: L7Policy, l7Verdict: number, isReply: boolean): number {
    const { connectionVerdict } = this;
    const flags = (isReply ? Reason.REPLY : 0) | (connectionVerdict & (Reason.INFERRED | Reason.VIA_SERVICE));
    if (l7Verdict === Reason.ALLOWED) return (this.auditedVerdict || connectionVerdict) | flags;
    this.attachMetadata();
    if (l7Verdict === Reason.QUEUED) return l7Verdict;
    if (policy.isEnforced) return l7Verdict | flags;
    return (evaluateL7Rules(policy.l7Rules, () => l7Verdict) || connectionVerdict) | flags;
  }
}

/** The connection state that is available to a protocol parser. */
export interface L7Session {
  readonly policy: L7Policy;
  readonly context: FrameContext;
}
