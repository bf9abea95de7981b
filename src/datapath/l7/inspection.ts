import type { InjectDirection } from '../../packet/build.ts';
import type { Frame } from '../../packet/frame.ts';
import * as Reason from '../../packet/reasons.ts';
import type { PendingVerdictQueue } from '../conntrack/pending-verdict-queue.ts';
import type { DnsInspector } from './dns/inspector.ts';
import { DnsStream } from './dns/stream.ts';
import { HttpStream } from './http/stream.ts';
import type { L7Policy } from './l7-policy.ts';
import type { StreamQuotas } from './memory-quota.ts';
import type { FrameContext, L7Session } from './session.ts';
import type { StreamParser } from './stream-parser.ts';
import type { SegmentQueue, TcpReassembler } from './tcp-reassembler.ts';
import { classifySegment, type ResumedTls } from './tls/resumed-stream.ts';
import { TlsStream } from './tls/stream.ts';

/** State shared by all inspected TCP connections. */
export interface SharedInspectionState {
  readonly context: FrameContext;
  readonly dns: DnsInspector;
  readonly Reassembler: typeof TcpReassembler;
  readonly pendingQueue: PendingVerdictQueue;
  /** Maps each queued frame to the inspection that queued it. */
  readonly inspectionByFrame: WeakMap<Frame, Inspection>;
}

/** The L7 inspection state of one TCP connection. */
export class Inspection implements L7Session, SegmentQueue {
  policy: L7Policy;
  readonly context: FrameContext;
  readonly reassembler: TcpReassembler;
  lastUsedSeconds = 0;
  private readonly shared: SharedInspectionState;
  /** The drop reason if the connection can no longer be parsed, or 0. */
  private errorReason = 0;
  /** Set from a restore until a segment confirms or refutes the saved server names. */
  private resumed: ResumedTls | undefined = undefined;

  constructor(shared: SharedInspectionState, policy: L7Policy, quotas: StreamQuotas) {
    this.shared = shared;
    this.context = shared.context;
    this.policy = policy;
    this.reassembler = new shared.Reassembler(this.createParser(), this, quotas);
    this.setPolicy(policy);
  }

  /** `policy` must be for the connection's protocol. */
  setPolicy(policy: L7Policy): void {
    this.policy = policy;
    if (policy.hasConflict) this.errorReason = Reason.L7_UNINSPECTABLE;
  }

  get isEnforced(): boolean {
    return this.policy.isEnforced;
  }

  /** True if the rest of the connection may take the fast path. */
  get isBypassed(): boolean {
    if (!this.reassembler.isBypassed || this.errorReason !== 0 || this.resumed) return false;
    return this.reassembler.parser.reevaluateVerdict() === Reason.ALLOWED;
  }

  /** See `TcpReassembler.finalClientSequence`. Undefined for a connection whose later frames must be dropped or audited. */
  get finalClientSequence(): number | undefined {
    const isAllowed = this.errorReason === 0 && this.reassembler.parser.reevaluateVerdict() === undefined;
    return isAllowed ? this.reassembler.finalClientSequence : undefined;
  }

  /** The SNI values of a TLS connection, once its inspection is complete. */
  get serverNames(): readonly string[] | undefined {
    const { parser, isBypassed } = this.reassembler;
    return parser instanceof TlsStream && isBypassed ? parser.serverNames : undefined;
  }

  /** For a connection that predates this inspection. It can continue only if `resumed` has its server names. */
  startMidStream(resumed: ResumedTls | undefined): void {
    const { reassembler } = this;
    reassembler.startMidStream();
    if (!resumed || !(reassembler.parser instanceof TlsStream)) return;
    reassembler.parser.resume(resumed.serverNames);
    reassembler.isBypassed = true;
    this.resumed = resumed;
  }

  inspect(frame: Frame, isReply: boolean): number {
    const verdict = this.processFrame(frame, isReply);
    this.reassembler.drainOutOfOrderQueue(isReply);
    return verdict;
  }

  enqueue(frame: Frame, isHeld: boolean): Frame {
    if (!isHeld) return Object.assign(frame.clone(), { verdict: Reason.ALLOWED });
    this.context.attachMetadata();
    const copy = this.shared.pendingQueue.enqueue(frame);
    this.shared.inspectionByFrame.set(copy, this);
    return copy;
  }

  reprocess(frame: Frame, isReply: boolean, forcedVerdict?: number): void {
    // If the frame was not held, the original was already forwarded, and this copy is only parsed.
    const wasHeld = frame.verdict === Reason.QUEUED;
    const verdict =
      forcedVerdict === undefined ? this.processFrame(frame, isReply) : forcedVerdict | (isReply ? Reason.REPLY : 0);
    if (wasHeld) this.shared.pendingQueue.release(Object.assign(frame, { verdict }));
  }

  inject(template: Frame, direction: InjectDirection, bytes: Buffer): void {
    if (this.isEnforced) this.shared.pendingQueue.inject(template, direction, bytes);
  }

  private createParser(): StreamParser {
    if (this.policy.kind === 'dns') return new DnsStream(this, this.shared.dns);
    return this.policy.kind === 'tls' ? new TlsStream(this) : new HttpStream(this);
  }

  private processFrame(frame: Frame, isReply: boolean): number {
    const { context, reassembler, policy } = this;
    context.setFrame(frame);
    const currentVerdict = reassembler.parser.reevaluateVerdict() ?? Reason.ALLOWED;
    const l7Verdict =
      this.errorReason ||
      (Reason.isForwarded(currentVerdict) ? 0 : currentVerdict) ||
      this.checkContinuity(frame, isReply) ||
      reassembler.processSegment(frame, isReply);
    if (!policy.isEnforced && !this.resumed) this.errorReason = l7Verdict;
    return context.getFrameVerdict(policy, l7Verdict, isReply);
  }

  /** Returns a drop reason, or 0. A replaced connection is passed to the reassembler, which resets it. */
  private checkContinuity(frame: Frame, isReply: boolean): number {
    if (!this.resumed) return 0;
    const continuity = classifySegment(frame, isReply, this.resumed);
    if (continuity === 'replaced') this.reassembler.isBypassed = false;
    if (continuity === 'replaced' || continuity === 'confirmed') this.resumed = undefined;
    return continuity === 'ambiguous' ? Reason.L7_INCOMPLETE : 0;
  }
}
