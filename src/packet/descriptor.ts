import { workerData } from 'node:worker_threads';

// A packet descriptor holds one frame's metadata: 32 words of 32 bits, in memory that threads can share. Each field is
// a view of that memory, so `SRC[descriptor]` is the source address. V8 embeds a module's constant arrays in the code
// that uses them, and bounds-checks an index once for all arrays of equal length.

/** The stride in words. A descriptor's two cache lines are in separate arrays, so each is read sequentially. */
export const SIZE = 16;
export const SHIFT = 4;
/** Covers the local batch, the reserved descriptors and the ring of batches; see batch.ts. */
export const COUNT = 34 * 256;
const CACHE_LINE_BYTES = 64;
const HALF_BYTES = (COUNT + 33) * CACHE_LINE_BYTES;
/** With glibc, a large buffer starts 16 bytes into a page. Skipping 48 more aligns it to a cache line. */
export const CACHE_LINE_OFFSET = 48;

/** A read-ahead worker receives its consumer thread's descriptor memory. */
export const MEMORY: SharedArrayBuffer =
  workerData?.descriptorMemory ?? new SharedArrayBuffer(CACHE_LINE_OFFSET + 2 * HALF_BYTES);

export type FieldView = Int32Array;
export const FIELDS: readonly FieldView[] = Array.from(
  { length: 2 * SIZE },
  (_, index) =>
    new Int32Array(MEMORY, CACHE_LINE_OFFSET + (index >> SHIFT) * HALF_BYTES + (index % SIZE) * 4, COUNT * SIZE),
);

export function getFieldIndex(field: FieldView): number {
  const offset = field.byteOffset - CACHE_LINE_OFFSET;
  return offset < HALF_BYTES ? offset >> 2 : SIZE + ((offset - HALF_BYTES) >> 2);
}

// Connection tracking reads only the first cache line. The decoder writes it.
/** The hash of the first three words of IPv6 addresses; see flow-key.ts. */
export const HIGH_HASH = FIELDS[0]!;
/** The IP protocol, then the family (4, 6, or 0 for no IP header), then an ICMP query's identifier. */
export const PROTOCOL_FAMILY = FIELDS[1]!;
/** The source port in the high half. For ICMP, see flow-key.ts. */
export const PORTS = FIELDS[2]!;
/** TCP flags in the low byte, and the descriptor flags defined below. */
export const FLAGS = FIELDS[3]!;
/** An IPv4 address, or the last word of an IPv6 one. */
export const SRC = FIELDS[4]!;
export const DST = FIELDS[5]!;
/** Unsigned timestamp, written by the capture reader or port. */
export const SECONDS = FIELDS[6]!;
/** See reasons.ts. The decoder leaves it 0 for a packet that needs policy evaluation. */
export const VERDICT = FIELDS[7]!;
/** The first three words of an IPv6 address; stale for IPv4. */
export const SRC_0 = FIELDS[8]!;
export const SRC_1 = FIELDS[9]!;
export const SRC_2 = FIELDS[10]!;
export const DST_0 = FIELDS[12]!;
export const DST_1 = FIELDS[13]!;
export const DST_2 = FIELDS[14]!;
/** The sequence number after a TCP segment's data. */
export const SEQUENCE_END = FIELDS[11]!;
export const ACK_NUMBER = FIELDS[15]!;
/** Aliases SEQUENCE_END: the ICMP identifier in the high half, and the ICMP type in the low half. */
export const ICMP_FIELDS = FIELDS[11]!;

// The second cache line holds offsets into `Batch.data`. The capture reader or port writes these fields.
/** The bounds of the frame including its capture record header or virtio-net header. */
export const RECORD_START = FIELDS[16]!;
export const RECORD_END = FIELDS[17]!;
export const START = FIELDS[18]!;
/** The end of the captured bytes. */
export const END = FIELDS[19]!;
/** The end of the frame before truncation to the snap length. */
export const WIRE_END = FIELDS[20]!;
// The decoder writes these fields.
/** The Ethernet header before NETWORK: at START, or inside a tunnel. Less than START if there is none. */
export const LINK_START = FIELDS[21]!;
export const NETWORK = FIELDS[22]!;
export const TRANSPORT = FIELDS[23]!;
/** The end of the IP packet, excluding padding. May exceed END. */
export const PACKET_END = FIELDS[24]!;
export const FRAGMENT_DATA = FIELDS[25]!;
export const OFFSET_FIELDS = FIELDS.slice(getFieldIndex(RECORD_START), getFieldIndex(FRAGMENT_DATA) + 1);

/** A fragment's byte offset, plus 1 if more follow. */
export const FRAGMENT = FIELDS[26]!;
export const FRAGMENT_ID = FIELDS[27]!;
export const LINK_TYPE = FIELDS[28]!;
export const NANOSECONDS = FIELDS[29]!;
/** The input port, or 0 in a replay. */
export const PORT = FIELDS[30]!;
/** The output port; see datapath/bridge/forwarding.ts. */
export const OUT_PORT = FIELDS[31]!;

/** The bit of PROTOCOL_FAMILY that is set for family 6 and clear for family 4. */
export const IS_IPV6 = 0x200;

// Descriptor flags in FLAGS.
/** The FRAGMENT fields are valid only if this is set. */
export const IS_FRAGMENT = 0x100;
/** The bridge evaluates policy statelessly for each recipient. */
export const IS_FLOODED = 0x200;
/** The verdict came from policy evaluation, not from the connection's cached verdict. */
export const IS_EVALUATED = 0x400;
/** The frame is included in its connection's frame count. */
export const IS_COUNTED = 0x800;
/** L7 inspection gave the frame a verdict that differs from the connection's previous denial. */
export const IS_NEW_DENIAL = 0x1000;
/** The packet has an IPv4 source route, or an IPv6 routing header with segments left. */
export const IS_SOURCE_ROUTED = 0x4000;
export const HAS_L7_METADATA = 0x2000;
/** The bridge's fast path has validated the source, and has set OUT_PORT to the single output port. */
export const IS_SWITCHED = 0x8000;
