// The layout of a conntrack entry: one cache line of 16 words, with the flow key in the original direction. A
// connection is identified by the offset of its first word, which is never 0. A match is that, plus 1 for a reply.
// Saved state holds these words and the bits of state.ts, so changing them requires a new format version.

export const SIZE = 16;
export const SHIFT = 4;
export const IS_REPLY = 1;

export const SRC = 0;
export const DST = 1;
/** In a free entry, the next entry of the free list. */
export const PORTS = 2;
/** 0 in a free entry. */
export const PROTOCOL_FAMILY = 3;
/** The state in the low byte, then the verdict, then the generation of the policy that gave it. */
export const STATUS = 4;
export const EXPIRES = 5;
/** The number of frames that received the connection's verdict. */
export const FRAME_COUNT = 6;
/** The last segment's acknowledgment number, complemented if it was in the reply direction. */
export const LAST_ACK = 7;
/** Per direction: the three high words of the sender's IPv6 address, then its next sequence number. */
export const DIR_ORIGINAL = 8;
export const DIR_REPLY = 12;
export const NEXT_SEQUENCE = 3;

export const STATE_MASK = 255;
export const VERDICT_SHIFT = 8;
export const VERDICT_MASK = 0x1fff << VERDICT_SHIFT;
export const GENERATION_STEP = 1 << 21;
export const GENERATION_MASK = 0x3ff << 21;
