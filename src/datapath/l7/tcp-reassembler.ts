import { ACK, FIN, PSH, RST, SYN, URG } from '../../net/protocols.ts';
import { buildReset, buildSegment, type InjectDirection } from '../../packet/build.ts';
import type { Frame } from '../../packet/frame.ts';
import { removePayload } from '../../packet/gso.ts';
import * as Reason from '../../packet/reasons.ts';
import { getAckNumber, getPayloadOffset, getSequenceNumber } from '../../packet/transport.ts';
import type { StreamQuotas } from './memory-quota.ts';
import type { Denial, StreamParser } from './stream-parser.ts';
import { TcpStream } from './tcp-stream.ts';

/** The reassembler's callbacks for queuing and injecting frames. */
export interface SegmentQueue {
  /** True if frames may be dropped, modified or injected. */
  readonly isEnforced: boolean;
  /** Returns a copy to parse later. If `isHeld`, the frame awaits that copy's verdict. */
  enqueue(frame: Frame, isHeld: boolean): Frame;
  /** Releases a queued frame with `verdict`, or with the result of `processSegment` if `verdict` is undefined. */
  reprocess(frame: Frame, isReply: boolean, verdict?: number): void;
  inject(template: Frame, direction: InjectDirection, bytes: Buffer): void;
}

/** Enough to close a connection, without generating one RST for each later packet of a capture. */
const MAX_RESETS = 4;
/** A sequence number this far behind is outside any receive window, so the receiver responds with an ACK. */
const OUT_OF_WINDOW_OFFSET = 1 << 30;
/** Fits IPv6's minimum MTU. */
const MAX_SEGMENT_BYTES = 1200;
const MAX_PACKET_BYTES = 1 << 16;
const ZEROS = Buffer.alloc(MAX_PACKET_BYTES);

/**
 * Passes a TCP connection's bytes to a parser without terminating the connection: segments are forwarded unmodified
 * once parsed. After a denial, it resets the server and sends the error response and FIN from the server's address.
 */
export class TcpReassembler {
  readonly parser: StreamParser;
  /** The client's initial sequence number. */
  clientIsn: number | undefined = undefined;
  /** True once parsing has ended and all parsed bytes are acknowledged, so no retransmission can replace them. */
  isBypassed = false;
  /** True once the server has been reset and the firewall responds on its behalf. */
  hasResetServer = false;
  /** True if the connection was established before reassembly started, so both peers have state for it. */
  isMidStream = false;
  protected readonly stripsSynData: boolean = true;
  private readonly queue: SegmentQueue;
  protected readonly quotas: StreamQuotas;
  /** Both streams are created at the SYN-ACK, whose acknowledgment number is the start of the client's data. */
  protected client: TcpStream | undefined = undefined;
  protected server: TcpStream | undefined = undefined;
  protected denial: Denial | undefined = undefined;
  private isClosed = false;
  /** Conntrack also counts a FIN that was dropped, whose segment the client will retransmit. */
  private hasForwardedClientFin = false;
  protected hasTruncatedReply = false;
  private resetCount = 0;
  /** The bytes charged to `quotas` for the parser's buffers. */
  private chargedBytes = 0;

  constructor(parser: StreamParser, queue: SegmentQueue, quotas: StreamQuotas) {
    this.parser = parser;
    this.queue = queue;
    this.quotas = quotas;
  }

  get hasCarriedData(): boolean {
    return !!this.client && this.client.nextSequence !== ((this.clientIsn! + 1) | 0);
  }

  get isActive(): boolean {
    return this.hasCarriedData && !this.isClosed && !this.denial;
  }

  /** The sequence number after the client's data, if all of it is allowed, complete and acknowledged. */
  get finalClientSequence(): number | undefined {
    const { client, server } = this;
    const isSettled =
      this.hasForwardedClientFin &&
      client?.isDrained &&
      server?.isDrained &&
      !this.denial &&
      !this.parser.hasPartialRequest;
    return isSettled ? client.nextSequence : undefined;
  }

  processSegment(frame: Frame, isReply: boolean): number {
    if (this.isBypassed) return Reason.ALLOWED;
    if (frame.fragment !== 0 || frame.tcpFlags & URG) return Reason.L7_UNINSPECTABLE;
    return this.reassembleSegment(frame, isReply);
  }

  startMidStream(): void {
    this.isMidStream = true;
  }

  protected reassembleSegment(frame: Frame, isReply: boolean): number {
    if (frame.tcpFlags & SYN) return this.processSyn(frame, isReply);
    const stream = isReply ? this.server : this.client;
    const reverseStream = isReply ? this.client : this.server;
    if (!stream || !reverseStream) {
      // A mid-stream connection may have been denied already, so even its RST segments are dropped.
      const isForwarded = frame.tcpFlags & RST && !this.denial && !this.isMidStream;
      return isForwarded ? Reason.ALLOWED : this.sendReset(frame, Reason.L7_INCOMPLETE);
    }
    if (frame.tcpFlags & (isReply ? FIN | RST : RST)) this.isClosed = true;
    if (frame.tcpFlags & ACK) reverseStream.acknowledge(getAckNumber(frame));
    const verdict = this.hasResetServer ? this.denial!.verdict : this.processPayload(frame, isReply, stream);
    if (this.denial) this.sendDenial(frame, isReply);
    else this.isBypassed = this.parser.isOpaque && stream.isDrained && reverseStream.isDrained;
    return verdict;
  }

  /** Processes the queued segments that are now in order. */
  drainOutOfOrderQueue(isReply: boolean): void {
    const stream = isReply ? this.server : this.client;
    if (!stream?.hasQueuedSegments) return;
    for (let frame = this.dequeueSegment(stream, isReply); frame; frame = this.dequeueSegment(stream, isReply))
      this.queue.reprocess(frame, isReply);
  }

  protected dequeueSegment(stream: TcpStream, isReply: boolean): Frame | undefined {
    // A forwarded reply is never retransmitted, so its copy stays queued until there is memory to parse it.
    if (this.forwardsOutOfOrder(isReply) && !this.quotas.buffers.hasCapacity(MAX_PACKET_BYTES)) return undefined;
    return stream.dequeue(!!this.denial && (!isReply || this.hasResetServer));
  }

  /** Advances `stream` over `byteCount` bytes that were not seen, by parsing zeros in their place. */
  protected skipBytes(stream: TcpStream, isReply: boolean, byteCount: number): void {
    for (let remaining = byteCount; remaining > 0; remaining -= ZEROS.length)
      this.parse(isReply, ZEROS, 0, Math.min(remaining, ZEROS.length));
    stream.advance(byteCount);
  }

  /** Releases every queued segment with `verdict`. */
  dropQueued(verdict: number): void {
    const { client, server, queue } = this;
    while (client?.hasQueuedSegments) queue.reprocess(client.dequeue(true)!, false, verdict);
    while (server?.hasQueuedSegments) queue.reprocess(server.dequeue(true)!, true, verdict);
  }

  close(verdict: number): void {
    this.dropQueued(verdict);
    this.client?.clear();
    this.server?.clear();
    this.parser.close?.();
    this.updateCharge(0);
  }

  private updateCharge(bufferedBytes: number): void {
    if (bufferedBytes !== this.chargedBytes) this.quotas.buffers.charge(bufferedBytes - this.chargedBytes);
    this.chargedBytes = bufferedBytes;
  }

  private processSyn(frame: Frame, isReply: boolean): number {
    // The parser may have state from an earlier connection, which a new handshake must not inherit.
    if (this.isMidStream) return Reason.L7_INCOMPLETE;
    const hasData = getPayloadOffset(frame) < frame.packetEnd;
    // TCP Fast Open: stripping the payload leaves an ordinary SYN, and the sender retransmits the data immediately.
    const isStripped = hasData && this.queue.isEnforced && this.stripsSynData;
    if (isStripped) removePayload(frame);
    if (!isReply) {
      if (!this.server && this.clientIsn !== getSequenceNumber(frame) && !this.hasCarriedData)
        this.clientIsn = getSequenceNumber(frame);
      if (this.clientIsn !== getSequenceNumber(frame)) return Reason.L7_INCONSISTENT;
      if (!hasData || isStripped) return Reason.ALLOWED;
      this.client ??= new TcpStream(this.clientIsn + 1, this.quotas);
      return this.processPayload(frame, false, this.client);
    }
    if (this.clientIsn === undefined) return Reason.L7_INCOMPLETE;
    const ackNumber = getAckNumber(frame);
    if (ackNumber !== ((this.clientIsn + 1) | 0) && ackNumber !== this.client?.nextSequence)
      return Reason.L7_INCONSISTENT;
    this.client ??= new TcpStream(this.clientIsn + 1, this.quotas);
    if (!this.server || !this.hasCarriedData)
      this.server = this.reinitializeStream(this.server, getSequenceNumber(frame) + 1);
    return hasData && !isStripped ? this.processPayload(frame, true, this.server) : Reason.ALLOWED;
  }

  /** A server that uses SYN cookies may respond to a retransmitted SYN with a different sequence number. */
  private reinitializeStream(stream: TcpStream | undefined, firstSequence: number): TcpStream {
    return stream && (stream.nextSequence !== stream.ackedSequence || !stream.isDrained)
      ? stream
      : new TcpStream(firstSequence, this.quotas);
  }

  private processPayload(frame: Frame, isReply: boolean, stream: TcpStream): number {
    const { tcpFlags } = frame;
    const end = Math.min(frame.packetEnd, frame.end);
    const start = Math.min(getPayloadOffset(frame), end);
    if (tcpFlags & RST) return start < end ? Reason.L7_INCONSISTENT : Reason.ALLOWED;
    if (start === end && !(tcpFlags & FIN)) return Reason.ALLOWED;
    const sequence = (getSequenceNumber(frame) + (tcpFlags & SYN ? 1 : 0)) | 0;
    const offset = stream.getOffset(sequence);
    if (offset < 0 && !stream.matchesForwarded(sequence, frame.bytes, start, end)) return Reason.L7_INCONSISTENT;
    const newStart = start + Math.max(0, -offset);
    // A FIN within forwarded data could make the server process only a prefix of an evaluated request.
    if (tcpFlags & FIN && !isReply && stream.isUnacked(sequence + end - start)) return Reason.L7_INCONSISTENT;
    if (newStart > end || (newStart === end && !(tcpFlags & FIN))) return Reason.ALLOWED;
    if (this.denial && (!isReply || !this.parser.hasPendingResponses)) return this.denial.verdict;
    const isInWindow = stream.isInWindow(sequence);
    if (!isInWindow && !isReply && offset <= 0) return Reason.L7_LIMIT;
    if (offset > 0) {
      // After a truncated response, the gap is never filled.
      if (isReply && this.hasTruncatedReply) return Reason.ALLOWED;
      // A gap inside a body hides nothing. Holding the segment would suppress the receiver's duplicate ACKs.
      const isBodyGap = isInWindow && !this.parser.isOpaque && offset <= (this.parser.getBodyBytes?.(isReply) ?? 0);
      if (!isBodyGap) return this.enqueueSegment(frame, isReply, stream, sequence);
      this.skipBytes(stream, isReply, offset);
    }
    return this.parseInOrder(frame, isReply, stream, newStart, end);
  }

  /** No rule applies to an HTTP response, so it is forwarded at once, and its copy is parsed when the gap is filled. */
  private forwardsOutOfOrder(isReply: boolean): boolean {
    return isReply && this.parser.getBodyBytes !== undefined && !this.denial;
  }

  private enqueueSegment(frame: Frame, isReply: boolean, stream: TcpStream, sequence: number): number {
    const isHeld = this.queue.isEnforced && !this.forwardsOutOfOrder(isReply);
    if (!stream.enqueue(sequence, frame, (segment) => this.queue.enqueue(segment, isHeld))) return Reason.L7_LIMIT;
    return isHeld ? Reason.QUEUED : Reason.ALLOWED;
  }

  private parse(isReply: boolean, bytes: Buffer, start: number, end: number): number {
    return isReply ? this.parser.parseServerData(bytes, start, end) : this.parser.parseClientData(bytes, start, end);
  }

  private parseInOrder(frame: Frame, isReply: boolean, stream: TcpStream, start: number, end: number): number {
    const { parser } = this;
    const { bytes } = frame;
    const length = end - start;
    const isParsed = !parser.isOpaque;
    const hasCapacity =
      !isParsed || length === 0 || (isReply ? this.quotas.buffers.hasCapacity(length) : stream.canBuffer(length));
    // Body data needs no memory, so it passes even at the quota.
    if (!hasCapacity && length > (parser.getBodyBytes?.(isReply) ?? 0)) return Reason.L7_LIMIT;
    const acceptedBytes = isParsed ? this.parse(isReply, bytes, start, end) : length;
    const isClientFin = (frame.tcpFlags & FIN) !== 0 && !isReply;
    const isPrematureFin = isClientFin && parser.hasPartialRequest;
    this.denial = parser.denial ?? this.denial ?? (isPrematureFin ? { verdict: Reason.L7_AMBIGUOUS } : undefined);
    // Parsing ends when a tunnel opens, or when a denied client has no pending responses.
    if (parser.isOpaque || (this.denial && !parser.hasPendingResponses)) parser.close?.();
    this.updateCharge(parser.bufferedBytes);
    const isAccepted = acceptedBytes === length && !isPrematureFin;
    if (isClientFin && isAccepted) this.hasForwardedClientFin = true;
    const forwardedEnd = start + (isAccepted || this.denial!.response ? acceptedBytes : 0);
    if (!isAccepted) this.injectPrefix(frame, stream, bytes.subarray(start, forwardedEnd));
    if (isParsed && hasCapacity && !isReply) stream.buffer(bytes, start, forwardedEnd);
    stream.advance(forwardedEnd - start);
    return isAccepted ? Reason.ALLOWED : this.denial!.verdict;
  }

  /** The bytes before a denied request must still reach the server, so they are injected as separate segments. */
  private injectPrefix(frame: Frame, stream: TcpStream, prefix: Buffer): void {
    for (let position = 0; position < prefix.length; position += MAX_SEGMENT_BYTES) {
      const chunk = prefix.subarray(position, position + MAX_SEGMENT_BYTES);
      const sequence = stream.nextSequence + position;
      this.queue.inject(
        frame,
        'original',
        buildSegment(frame, 'original', ACK | PSH, sequence, getAckNumber(frame), chunk),
      );
    }
  }

  /** Resets the server, and sends `denial.response` to the client, or a RST if there is no response. */
  private sendDenial(frame: Frame, isReply: boolean): void {
    const [client, server, { response, verdict }] = [this.client!, this.server!, this.denial!];
    const wasServerReset = this.hasResetServer;
    // Only the server can retransmit its responses, so it is not reset until the client has acknowledged them.
    const isServerDrained =
      !isReply && !this.parser.hasPendingResponses && server.ackedSequence === server.nextSequence;
    if (!wasServerReset && response && !isServerDrained) return;
    this.hasResetServer = true;
    if (!wasServerReset)
      this.queue.inject(
        frame,
        'original',
        buildSegment(frame, 'original', RST, (isReply ? server : client).nextSequence, 0),
      );
    if (!response || isReply) {
      this.sendReset(frame, verdict);
      return;
    }
    const endSequence = getSequenceNumber(frame) + frame.packetEnd - getPayloadOffset(frame) + (frame.tcpFlags & FIN);
    if (frame.tcpFlags & RST || (wasServerReset && endSequence === getSequenceNumber(frame))) return;
    const isResponseAcked = server.getOffset(getAckNumber(frame)) > response.length;
    const segment = isResponseAcked
      ? buildSegment(frame, 'reply', ACK, server.nextSequence + response.length + 1, endSequence)
      : buildSegment(frame, 'reply', ACK | PSH | FIN, server.nextSequence, endSequence, response);
    this.queue.inject(frame, 'reply', segment);
  }

  private sendReset(frame: Frame, verdict: number): number {
    const isReset = (frame.tcpFlags & RST) !== 0;
    if ((isReset && !this.isMidStream) || this.resetCount++ >= MAX_RESETS) return verdict;
    if (!isReset) this.queue.inject(frame, 'reply', buildReset(frame));
    // A RST needs the exact sequence number, which is unknown for the receiver of `frame`. An out-of-window segment
    // makes that peer send an ACK, from which the correct RST is built.
    if (this.isMidStream && this.resetCount === 1)
      this.queue.inject(
        frame,
        'original',
        buildSegment(frame, 'original', ACK, getSequenceNumber(frame) - OUT_OF_WINDOW_OFFSET, getAckNumber(frame)),
      );
    return verdict;
  }
}
