import type { PendingVerdictQueue } from '../datapath/conntrack/pending-verdict-queue.ts';
import type { RecordSink } from '../datapath/conntrack/record.ts';
import { Filter } from '../datapath/filter.ts';
import type { DnsOptions } from '../datapath/l7/dns/inspector.ts';
import { DEFAULT_MIN_TTL_SECONDS } from '../datapath/limits/constants.ts';
import { ONE_PORT } from '../datapath/limits/quota.ts';
import { PassiveMode } from '../datapath/passive-mode.ts';
import { adviseHugePages } from '../devices/addon.ts';
import { BATCH_FRAMES, type Batch, type BatchSink, countFrames } from '../packet/batch.ts';
import type { InjectDirection } from '../packet/build.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { type Frame, forEachFrame } from '../packet/frame.ts';
import { QUEUED } from '../packet/reasons.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';

const DEFAULT_MAX_FLOWS = 1 << 21;
/** The bytes, including FRAME_OVERHEAD_BYTES per frame, that may follow a pending frame. Bounds the reorder queue. */
const MAX_PENDING_BYTES = 64 << 20;
const FRAME_OVERHEAD_BYTES = 1024;
/** Connection records are flushed at this interval so that their 32-bit frame counts cannot overflow. */
const BATCHES_PER_FLUSH = 2 ** 31 / BATCH_FRAMES;

export interface PassiveOptions {
  readonly auditMode?: boolean;
  readonly decap?: boolean;
  readonly maxFlows?: number;
  readonly dnsRefusal?: DnsOptions['refusal'];
  readonly dnsMinTtl?: number;
}

/** The consumers of a passive filter's results. */
export interface PassiveListeners {
  readonly sinks: readonly BatchSink[];
  /** Frame counts, indexed by verdict. */
  readonly counters: Float64Array;
  readonly records?: RecordSink;
  /** Receives each response that L7 inspection would have injected. */
  readonly onResponse?: (bytes: Buffer, trigger: Frame) => void;
}

/** Evaluates traffic without enforcing the verdicts: a capture, or an interface under `monitor`. */
export class PassiveFilter implements BatchSink, PendingVerdictQueue {
  private readonly mode: PassiveMode;
  private readonly filter: Filter;
  private readonly reorderBuffer: ReorderBuffer;
  private readonly onResponse: PassiveListeners['onResponse'];
  /** Frames that await a verdict, oldest first, each with the value of `streamOffset` when it was queued. */
  private readonly pendingFrames = new Map<Frame, number>();
  private streamOffset = 0;
  private batchCount = 0;
  /** The timestamp of the last frame. */
  nowSeconds = 0;

  constructor(
    evaluator: PolicyEvaluator,
    { sinks, counters, records, onResponse }: PassiveListeners,
    options: PassiveOptions,
  ) {
    this.reorderBuffer = new ReorderBuffer(sinks);
    this.onResponse = onResponse;
    this.mode = new PassiveMode(options.decap);
    const hasL7Reader = sinks.some(({ readsL7Records }) => readsL7Records);
    this.filter = new Filter(evaluator, this, {
      mode: this.mode,
      capacity: options.maxFlows ?? DEFAULT_MAX_FLOWS,
      adviseHugePages,
      ports: ONE_PORT,
      auditMode: options.auditMode ?? false,
      dns: { refusal: options.dnsRefusal ?? 'refused', minTtl: options.dnsMinTtl ?? DEFAULT_MIN_TTL_SECONDS },
      logsAllowedRequests: () => hasL7Reader,
      records,
      counters,
    });
  }

  onPreamble(bytes: Uint8Array): void {
    this.reorderBuffer.onPreamble(bytes);
  }

  onBatch(batch: Batch): void {
    this.nowSeconds = Descriptor.SECONDS[batch.end - Descriptor.SIZE]! >>> 0;
    this.filter.processBatch(batch);
    if (++this.batchCount % BATCHES_PER_FLUSH === 0) this.filter.flushRecords();
    if (this.pendingFrames.size > 0) this.expirePendingFrames(batch);
    this.reorderBuffer.onBatch(batch);
  }

  /** Finalizes the verdicts of pending frames, and flushes the remaining connection records. */
  finish(): void {
    for (const frame of this.pendingFrames.keys()) this.filter.finalizeQueued(frame);
    this.reorderBuffer.drain();
    this.filter.flushRecords();
  }

  get warnings(): string[] {
    const { untracked, encapsulated } = this.mode.skippedCounts;
    return [
      untracked > 0 &&
        `the result is incomplete: the connection table was full, so ${untracked} frames were evaluated without connection state; raise --max-flows`,
      encapsulated > 0 &&
        `${encapsulated} frames are in tunnels that are not between two known Nodes; add the Nodes, or give --decap, to evaluate their inner packets`,
    ].filter((warning) => typeof warning === 'string');
  }

  enqueue(frame: Frame): Frame {
    const copy = Object.assign(frame.clone(), { verdict: QUEUED });
    this.pendingFrames.set(copy, this.streamOffset);
    this.reorderBuffer.registerCopy(frame.descriptor, copy);
    return copy;
  }

  release(frame: Frame): void {
    this.pendingFrames.delete(frame);
    this.filter.recordFrame(frame);
  }

  inject(trigger: Frame, direction: InjectDirection, bytes: Buffer): void {
    if (direction === 'reply') this.onResponse?.(bytes, trigger);
  }

  private expirePendingFrames(batch: Batch): void {
    const lastDescriptor = batch.end - Descriptor.SIZE;
    this.streamOffset +=
      Descriptor.RECORD_END[lastDescriptor]! -
      Descriptor.RECORD_START[batch.first]! +
      countFrames(batch) * FRAME_OVERHEAD_BYTES;
    this.filter.fragments.expire(Descriptor.SECONDS[lastDescriptor]!);
    for (const [frame, queuedOffset] of this.pendingFrames) {
      if (this.streamOffset - queuedOffset < MAX_PENDING_BYTES) break;
      this.filter.finalizeQueued(frame);
    }
  }
}

/** Emits frames in capture order with their final verdicts. A pending frame blocks all later frames. */
class ReorderBuffer implements BatchSink {
  private readonly sinks: readonly BatchSink[];
  private queue: (Frame | Uint8Array)[] = [];
  private head = 0;
  /** Copies of the current batch's pending frames, keyed by descriptor. */
  private readonly copies = new Map<number, Frame>();

  constructor(sinks: readonly BatchSink[]) {
    this.sinks = sinks;
  }

  registerCopy(descriptor: number, copy: Frame): void {
    if (this.sinks.length > 0) this.copies.set(descriptor, copy);
  }

  onPreamble(bytes: Uint8Array): void {
    this.queue.push(bytes);
    this.drain();
  }

  onBatch(batch: Batch): void {
    if (this.queue.length === 0 && this.copies.size === 0) {
      for (const sink of this.sinks) sink.onBatch(batch);
      return;
    }
    forEachFrame(batch, (frame) => this.queue.push(this.copies.get(frame.descriptor) ?? frame.clone()));
    this.copies.clear();
    this.drain();
  }

  drain(): void {
    for (; this.head < this.queue.length; this.head++) {
      const item = this.queue[this.head]!;
      if (item instanceof Uint8Array) for (const sink of this.sinks) sink.onPreamble?.(item);
      else if (item.verdict === QUEUED) break;
      else for (const sink of this.sinks) sink.onBatch(item.toBatch());
    }
    if (this.head * 2 < this.queue.length) return;
    this.queue = this.queue.slice(this.head);
    this.head = 0;
  }
}
