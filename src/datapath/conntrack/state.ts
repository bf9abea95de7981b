import { ACK, FIN, RST, SYN } from '../../net/protocols.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import * as Layout from './layout.ts';

// The conntrack state machine. The state selects the timeout and controls eviction. No packet is dropped for its
// sequence numbers, but one that its receiver would ignore cannot close the connection.

export const IS_TCP = 1;
/** Set by a reply-direction packet other than a reset. */
export const SEEN_REPLY = 2;
/** Set by an original-direction packet after SEEN_REPLY, which rules out a spoofed source. Prevents eviction. */
export const ASSURED = 4;
const ORIGINAL_FIN = 8;
const REPLY_FIN = 16;
export const BOTH_FINS = ORIGINAL_FIN | REPLY_FIN;
export const CLOSED = 32;
/** A ConnectionRecord has been emitted for the connection. */
export const RECORDED = 64;

const TCP_ESTABLISHED_TIMEOUT_SECONDS = 8000;
export const TCP_CLOSE_TIMEOUT_SECONDS = 10;
/** RFC 4787 requires at least two minutes. */
const REPLIED_TIMEOUT_SECONDS = 180;
const INITIAL_TIMEOUT_SECONDS = 60;
/** Sequence numbers more than 2 ** WINDOW_BITS apart are treated as out of window. */
export const WINDOW_BITS = 27;

/** Timeouts in seconds, indexed by state. */
export const TIMEOUTS = Int32Array.from({ length: Layout.STATE_MASK + 1 }, (_, state) => {
  if (state & CLOSED) return TCP_CLOSE_TIMEOUT_SECONDS;
  if (state & IS_TCP) return state & ASSURED ? TCP_ESTABLISHED_TIMEOUT_SECONDS : INITIAL_TIMEOUT_SECONDS;
  return state & SEEN_REPLY ? REPLIED_TIMEOUT_SECONDS : INITIAL_TIMEOUT_SECONDS;
});

/** Updates the connection's state for a packet. Returns false if the packet must not refresh the timeout. */
export function updateConnectionState(words: Int32Array, match: number, descriptor: number): boolean {
  const connection = match & ~Layout.IS_REPLY;
  const isReply = (match & Layout.IS_REPLY) !== 0;
  const senderOffset = connection | (isReply ? Layout.DIR_REPLY : Layout.DIR_ORIGINAL) | Layout.NEXT_SEQUENCE;
  const peerOffset = senderOffset ^ (Layout.DIR_ORIGINAL ^ Layout.DIR_REPLY);
  const flags = Descriptor.FLAGS[descriptor]!;
  const sequenceEnd = Descriptor.SEQUENCE_END[descriptor]!;
  const ackNumber = Descriptor.ACK_NUMBER[descriptor]!;
  let status = words[connection | Layout.STATUS]!;
  if (status & CLOSED) {
    // Only the client's acknowledgment of remaining data refreshes a closed connection, so the server cannot keep it
    // alive.
    const isProgress =
      ackNumber !== words[connection | Layout.LAST_ACK] && (words[peerOffset]! - ackNumber) >>> WINDOW_BITS === 0;
    return isProgress && !isReply && !(flags & RST);
  }
  const finFlag = isReply ? REPLY_FIN : ORIGINAL_FIN;
  const isFirstReply = isReply && !(status & SEEN_REPLY);
  if (flags & RST) {
    // RFC 5961 3.2: a reset must have exactly the expected sequence number, or acknowledge the receiver's SYN.
    const isNext =
      sequenceEnd === words[senderOffset] || (status & finFlag && ((sequenceEnd + 1) | 0) === words[senderOffset]);
    const matchesLastAck =
      sequenceEnd === (isReply ? words[connection | Layout.LAST_ACK] : ~words[connection | Layout.LAST_ACK]!);
    if (
      isFirstReply && (flags & ACK || sequenceEnd === 0) ? ackNumber !== words[peerOffset] : !isNext && !matchesLastAck
    )
      return false;
    words[connection | Layout.STATUS] = status | CLOSED;
    return true;
  }
  if (flags & SYN && (isReply || !(status & ASSURED))) {
    words[senderOffset] = sequenceEnd + 1;
    if (isReply) words[peerOffset] = ackNumber;
    status &= ~BOTH_FINS;
  } else if (isFirstReply) words[senderOffset] = sequenceEnd;
  if (flags & FIN && (sequenceEnd + 1 - words[senderOffset]!) >>> WINDOW_BITS === 0) {
    words[senderOffset] = sequenceEnd + 1;
    status |= finFlag;
    if ((status & BOTH_FINS) === BOTH_FINS) status |= CLOSED;
  }
  words[connection | Layout.STATUS] =
    status | (isReply ? SEEN_REPLY : status & SEEN_REPLY && !(flags & SYN) ? ASSURED : 0);
  return true;
}
