import { SYN } from '../../../net/protocols.ts';
import type { Frame } from '../../../packet/frame.ts';
import { getAckNumber, getPayloadOffset } from '../../../packet/transport.ts';

// A checkpoint can be older than the crash, so a restored TLS connection's ports may already carry a new connection
// whose SYN was not saved. A TLS server starts every connection with a ServerHello, so any other data confirms it.

const ALERT = 21;
const HANDSHAKE = 22;
const APPLICATION_DATA = 23;
const MAJOR_VERSION = 3;
const MAX_MINOR_VERSION = 4;
const SERVER_HELLO = 2;
/** When a 5-tuple is reused, the server's initial sequence number is at least this far past its previous one. */
const MIN_SEQUENCE_GAP = 1 << 16;

export interface ResumedTls {
  readonly serverNames: readonly string[];
  /** The server's next sequence number at the checkpoint. */
  readonly serverSequence: number;
}

/** `plausible` segments are forwarded and `ambiguous` ones dropped; neither changes the connection's state. */
export type Continuity = 'confirmed' | 'plausible' | 'ambiguous' | 'replaced';

/** Classifies a segment by whether it continues the saved connection. */
export function classifySegment(frame: Frame, isReply: boolean, { serverSequence }: ResumedTls): Continuity {
  if (frame.tcpFlags & SYN) return 'replaced';
  if (frame.fragment !== 0) return 'ambiguous';
  const payload = frame.getBytes(getPayloadOffset(frame), frame.packetEnd);
  if (payload.length === 0) return 'plausible';
  if (mayStartHello(payload)) return 'replaced';
  if (isReply) return 'confirmed';
  const isContinuous = Math.abs((getAckNumber(frame) - serverSequence) | 0) < MIN_SEQUENCE_GAP;
  const startsRecord = (payload[0] === APPLICATION_DATA || payload[0] === ALERT) && payload[1] === MAJOR_VERSION;
  return isContinuous || startsRecord ? 'plausible' : 'ambiguous';
}

/** Whether `payload` starts with a ClientHello or ServerHello record. Missing bytes count as matching. */
function mayStartHello(payload: Buffer): boolean {
  const [contentType, major = MAJOR_VERSION, minor = 0, , , messageType = 0] = payload;
  return (
    contentType === HANDSHAKE && major === MAJOR_VERSION && minor <= MAX_MINOR_VERSION && messageType <= SERVER_HELLO
  );
}
