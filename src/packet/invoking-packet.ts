import { isSameAddress } from '../net/address.ts';
import { ICMP_HEADER_BYTES, LINK_RAW } from '../net/protocols.ts';
import { reserveDescriptor, setFrameBounds, setTimestamp } from './batch.ts';
import { decodeInner } from './decode.ts';
import { Frame, getDestinationAddress, getSourceAddress } from './frame.ts';

/** Exceeds any packet length, so that a truncated invoking packet decodes as if cut by a snap length. */
const UNBOUNDED_LENGTH = 1 << 17;
const INVOKING_DESCRIPTOR = reserveDescriptor();

/** Returns the invoking packet (RFC 4443) of `error`, if it has ports and `error` is addressed to its source. */
export function decodeInvokingPacket(error: Frame): Frame | undefined {
  const start = error.transport + ICMP_HEADER_BYTES;
  const invoking = new Frame(error.data, INVOKING_DESCRIPTOR);
  setFrameBounds(INVOKING_DESCRIPTOR, start, start, Math.min(error.end, error.packetEnd), UNBOUNDED_LENGTH);
  setTimestamp(INVOKING_DESCRIPTOR, LINK_RAW, error.seconds, error.nanoseconds);
  if (decodeInner(error.data, INVOKING_DESCRIPTOR, start, LINK_RAW) !== 0 || invoking.fragment > 1) return undefined;
  return isAddressedToSource(error, invoking) ? invoking : undefined;
}

/** True if the destination of `packet` is the source of `peerPacket`. */
export function isAddressedToSource(packet: Frame, peerPacket: Frame): boolean {
  return isSameAddress(getDestinationAddress(packet), getSourceAddress(peerPacket));
}
