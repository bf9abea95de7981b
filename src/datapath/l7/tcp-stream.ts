import type { Frame } from '../../packet/frame.ts';
import type { StreamQuotas } from './memory-quota.ts';

const MAX_STREAM_BYTES = 8 << 20;
const MAX_OUT_OF_ORDER_SEGMENTS = 1024;
/** Bounds the data in flight, so that sequence numbers cannot wrap onto evaluated bytes that the receiver lacks. */
const MAX_WINDOW_BYTES = 64 << 20;
const OVERHEAD_BYTES = 256;

/** Forwarded bytes, as Latin-1: V8 allocates a short string far faster than a buffer. */
interface Chunk {
  readonly sequence: number;
  readonly text: string;
  next: Chunk | undefined;
}

interface QueuedSegment {
  readonly sequence: number;
  readonly frame: Frame;
  readonly cost: number;
}

/**
 * One direction of a TCP connection. Forwarded bytes are buffered until the receiver acknowledges them, so that a
 * retransmission cannot carry different data. Out-of-order segments are queued until the gap is filled.
 */
export class TcpStream {
  /** The sequence number after the last forwarded byte. */
  nextSequence: number;
  ackedSequence: number;
  /** The receiver's highest acknowledgment number, which may exceed `nextSequence`. */
  private highestAck: number;
  private readonly quotas: StreamQuotas;
  private firstUnacked: Chunk | undefined = undefined;
  private lastUnacked: Chunk | undefined = undefined;
  private unackedBytes = 0;
  /** Sorted by sequence number. */
  private outOfOrderQueue: QueuedSegment[] | undefined = undefined;
  private queuedBytes = 0;

  constructor(firstSequence: number, quotas: StreamQuotas) {
    this.nextSequence = this.ackedSequence = this.highestAck = firstSequence | 0;
    this.quotas = quotas;
  }

  get isDrained(): boolean {
    return this.unackedBytes === 0 && this.queuedBytes === 0;
  }

  get hasQueuedSegments(): boolean {
    return this.queuedBytes > 0;
  }

  /** Returns the offset of `sequence` from `nextSequence`. It is negative for bytes already forwarded. */
  getOffset(sequence: number): number {
    return (sequence - this.nextSequence) | 0;
  }

  /** True if the byte at `sequence` has been forwarded but not acknowledged. */
  isUnacked(sequence: number): boolean {
    return this.getOffset(sequence) < 0 && ((sequence - this.ackedSequence) | 0) >= 0;
  }

  isInWindow(sequence: number): boolean {
    return ((sequence - this.ackedSequence) | 0) <= MAX_WINDOW_BYTES;
  }

  /** A stream that has unacknowledged data may grow only up to half of the quota, reserving the rest for others. */
  canBuffer(length: number): boolean {
    const { buffers } = this.quotas;
    return (
      this.unackedBytes + length <= MAX_STREAM_BYTES &&
      buffers.hasCapacity(this.unackedBytes === 0 ? length : length + buffers.usedBytes)
    );
  }

  /** True if the payload, which starts at `sequence`, equals the unacknowledged data wherever the two overlap. */
  matchesForwarded(sequence: number, bytes: Buffer, start: number, end: number): boolean {
    for (let chunk = this.firstUnacked; chunk; chunk = chunk.next) {
      const chunkStart = start + ((chunk.sequence - sequence) | 0);
      const [from, to] = [Math.max(start, chunkStart), Math.min(end, chunkStart + chunk.text.length)];
      if (from < to && !chunk.text.startsWith(bytes.toString('latin1', from, to), from - chunkStart)) return false;
    }
    return true;
  }

  /** Keeps a copy of the next bytes of the stream. Call before `advance`. */
  buffer(bytes: Buffer, start: number, end: number): void {
    if (start === end) return;
    const chunk = { sequence: this.nextSequence, text: bytes.toString('latin1', start, end), next: undefined };
    if (this.lastUnacked) this.lastUnacked.next = chunk;
    else this.firstUnacked = chunk;
    this.lastUnacked = chunk;
    this.chargeUnacked(chunk.text.length + OVERHEAD_BYTES);
  }

  advance(length: number): void {
    this.nextSequence = (this.nextSequence + length) | 0;
  }

  /** Returns the size of the gap before `sequence` if the receiver has acknowledged all of it, and otherwise 0. */
  getCaptureGap(sequence: number | undefined = this.outOfOrderQueue?.[0]?.sequence): number {
    return sequence === undefined || ((this.highestAck - sequence) | 0) < 0 ? 0 : Math.max(0, this.getOffset(sequence));
  }

  acknowledge(sequence: number): void {
    if (((sequence - this.highestAck) | 0) > 0) this.highestAck = sequence;
    if (((sequence - this.ackedSequence) | 0) <= 0) return;
    this.ackedSequence = this.getOffset(sequence) > 0 ? this.nextSequence : sequence;
    let chunk = this.firstUnacked;
    for (; chunk && ((chunk.sequence + chunk.text.length - this.ackedSequence) | 0) <= 0; chunk = chunk.next)
      this.chargeUnacked(-chunk.text.length - OVERHEAD_BYTES);
    this.firstUnacked = chunk;
    if (!chunk) this.lastUnacked = undefined;
  }

  /** Queues the copy returned by `copyFrame`. Returns false if a limit would be exceeded. */
  enqueue(sequence: number, frame: Frame, copyFrame: (frame: Frame) => Frame): boolean {
    const cost = frame.recordEnd - frame.recordStart + OVERHEAD_BYTES;
    const queue = this.outOfOrderQueue ?? [];
    if (
      queue.length >= MAX_OUT_OF_ORDER_SEGMENTS ||
      this.queuedBytes + cost > MAX_STREAM_BYTES ||
      !this.quotas.outOfOrder.hasCapacity(cost)
    )
      return false;
    const index = queue.findLastIndex((segment) => ((segment.sequence - sequence) | 0) <= 0) + 1;
    queue.splice(index, 0, { sequence, frame: copyFrame(frame), cost });
    this.outOfOrderQueue = queue;
    this.chargeQueued(cost);
    return true;
  }

  /** Removes and returns the first queued frame, if no gap precedes it or `force` is set. */
  dequeue(force: boolean): Frame | undefined {
    const first = this.outOfOrderQueue?.[0];
    if (!first || (!force && this.getOffset(first.sequence) > 0)) return undefined;
    this.chargeQueued(-first.cost);
    return this.outOfOrderQueue!.shift()!.frame;
  }

  /** Frees the buffered data. Call after all queued frames have been dequeued. */
  clear(): void {
    this.firstUnacked = this.lastUnacked = undefined;
    this.chargeUnacked(-this.unackedBytes);
  }

  private chargeUnacked(byteCount: number): void {
    this.unackedBytes += byteCount;
    this.quotas.buffers.charge(byteCount);
  }

  private chargeQueued(byteCount: number): void {
    this.queuedBytes += byteCount;
    this.quotas.outOfOrder.charge(byteCount);
  }
}
