import { ACK, SYN, TCP_HEADER_BYTES } from '../../net/protocols.ts';
import type { Frame } from '../../packet/frame.ts';
import * as Reason from '../../packet/reasons.ts';
import { getAckNumber, getPayloadOffset, getSequenceNumber } from '../../packet/transport.ts';
import { TcpReassembler } from './tcp-reassembler.ts';
import { TcpStream } from './tcp-stream.ts';

const MAX_CAPTURE_GAP_BYTES = 16 << 20;

/** Reassembles a captured connection, which may lack its handshake or some segments, or have truncated packets. */
export class CaptureReassembler extends TcpReassembler {
  protected override readonly stripsSynData = false;

  /** A capture has no peers to reset, so a mid-stream connection is only incomplete. */
  override startMidStream(): void {}

  /** An ACK can show that a gap in the opposite direction is only capture loss. */
  override drainOutOfOrderQueue(isReply: boolean): void {
    super.drainOutOfOrderQueue(!isReply);
    super.drainOutOfOrderQueue(isReply);
  }

  protected override dequeueSegment(stream: TcpStream, isReply: boolean): Frame | undefined {
    this.fillCaptureGap(stream, isReply, stream.getCaptureGap());
    return super.dequeueSegment(stream, isReply);
  }

  protected override reassembleSegment(frame: Frame, isReply: boolean): number {
    if (
      frame.transport + TCP_HEADER_BYTES > frame.end ||
      (frame.packetEnd > frame.end && getPayloadOffset(frame) < frame.packetEnd)
    ) {
      // The segment is truncated. Rules apply only to client data, so a reply is still allowed.
      this.hasTruncatedReply ||= isReply;
      const isConnectionAllowed = this.parser.reevaluateVerdict() !== undefined;
      this.isBypassed = isConnectionAllowed && !this.denial;
      return isConnectionAllowed || (isReply && !this.denial) ? Reason.ALLOWED : Reason.L7_INCOMPLETE;
    }
    if (frame.tcpFlags & SYN) {
      if (isReply) this.clientIsn ??= (getAckNumber(frame) - 1) | 0;
      return super.reassembleSegment(frame, isReply);
    }
    if (!this.server && this.clientIsn !== undefined && frame.tcpFlags & ACK) {
      // The capture lacks the SYN-ACK.
      this.client ??= new TcpStream(this.clientIsn + 1, this.quotas);
      this.server = new TcpStream(isReply ? getSequenceNumber(frame) : getAckNumber(frame), this.quotas);
    }
    const stream = isReply ? this.server : this.client;
    if (!stream) return isReply || getPayloadOffset(frame) === frame.packetEnd ? Reason.ALLOWED : Reason.L7_INCOMPLETE;
    this.fillCaptureGap(stream, isReply, stream.getCaptureGap() || stream.getCaptureGap(getSequenceNumber(frame)));
    return super.reassembleSegment(frame, isReply);
  }

  /** Skips bytes missing from the capture if they are a request's body, or any part of an HTTP response. */
  private fillCaptureGap(stream: TcpStream, isReply: boolean, byteCount: number): void {
    const { parser } = this;
    if (byteCount === 0 || byteCount > MAX_CAPTURE_GAP_BYTES || parser.isOpaque || !parser.getBodyBytes) return;
    if (isReply || byteCount <= parser.getBodyBytes(false)) this.skipBytes(stream, isReply, byteCount);
  }
}
