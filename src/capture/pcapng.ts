import { BATCH_WORDS, setFrameBounds, setTimestamp } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import type { Frame } from '../packet/frame.ts';
import { type CaptureFormat, copyBytes, formatLengthError, MAX_RECORD_BYTES } from './capture-format.ts';

// The pcapng file format (draft-ietf-opsawg-pcapng). Every block is: type, length, body, length.

const SECTION_HEADER = 0x0a0d0d0a;
const INTERFACE_DESCRIPTION = 1;
const OBSOLETE_PACKET = 2;
const SIMPLE_PACKET = 3;
const ENHANCED_PACKET = 6;
const BYTE_ORDER_MAGIC = 0x1a2b3c4d;
const MIN_BLOCK_BYTES = 12;
/** The offset of the packet data in an Enhanced Packet Block. */
export const PACKET_HEADER_BYTES = 28;
const OPTION_RESOLUTION = 9;
const OPTION_OFFSET = 14;
const MAX_INTERFACES = 65536;
const NO_INTERFACE = -1;
const EMPTY_BYTES = new Uint8Array(0);

interface InterfaceDescription {
  readonly linkType: number;
  readonly snapLength: number;
  ticksPerSecond: number;
  offsetSeconds: number;
}

export class PcapngParser implements CaptureFormat {
  position = 0;
  wireBytes = 0;
  corruption: string | undefined;
  private isLittleEndian = true;
  private interfaces: InterfaceDescription[] = [];
  /** The last timestamp. A Simple Packet Block has none, and inherits it. */
  private seconds = 0;
  private nanoseconds = 0;
  /** The interface ID of the last packet, or NO_INTERFACE. */
  private interfaceId = NO_INTERFACE;
  private linkType = 0;
  /** The last timestamp that was converted by division, and the ticks remaining in its second. */
  private high = 0;
  private low = 0;
  private baseNanoseconds = 0;
  private nanosecondsPerTick = 0;
  private remainingTicks = 0;

  static fromMagic(data: DataView): PcapngParser | undefined {
    return data.getUint32(0) === SECTION_HEADER ? new PcapngParser() : undefined;
  }

  readFrames(data: DataView, end: number, first: number): number {
    const isLittleEndian = this.isLittleEndian === true;
    const endOffset = end | 0;
    const limit = (first + BATCH_WORDS) | 0;
    let offset = this.position | 0;
    let descriptor = first | 0;
    let wireBytes = 0;
    for (
      ;
      descriptor < limit && ((offset + MIN_BLOCK_BYTES) | 0) <= endOffset;
      descriptor = (descriptor + Descriptor.SIZE) | 0
    ) {
      const type = data.getInt32(offset, isLittleEndian);
      const isSimple = type === SIMPLE_PACKET;
      if (type !== ENHANCED_PACKET && !isSimple && type !== OBSOLETE_PACKET) break;
      const length = this.readBlockLength(data, offset, endOffset, isSimple ? 16 : 32);
      if (length === 0) break;
      const bodyOffset = (offset + 8) | 0;
      const interfaceId =
        type === ENHANCED_PACKET
          ? data.getInt32(bodyOffset, isLittleEndian)
          : isSimple
            ? 0
            : data.getUint16(bodyOffset, isLittleEndian);
      if ((interfaceId !== this.interfaceId || interfaceId === NO_INTERFACE) && !this.selectInterface(interfaceId))
        break;
      const start = (offset + (isSimple ? 12 : PACKET_HEADER_BYTES)) | 0;
      const next = (offset + length) | 0;
      const capacity = (next - 4 - start) | 0;
      const declaredLength = data.getInt32((start - 4) | 0, isLittleEndian) & (MAX_RECORD_BYTES - 1);
      const captured = isSimple
        ? Math.min(declaredLength, capacity, this.interfaces[0]!.snapLength || capacity) | 0
        : data.getInt32((offset + 20) | 0, isLittleEndian);
      if (captured >>> 0 > capacity) {
        this.corruption = `Captured Packet Length ${captured >>> 0} exceeds the block's ${capacity} data bytes`;
        break;
      }
      if (!isSimple)
        this.readTimestamp(
          data.getInt32((offset + 12) | 0, isLittleEndian),
          data.getInt32((offset + 16) | 0, isLittleEndian),
        );
      const original = Math.max(captured, declaredLength);
      setFrameBounds(descriptor, offset, start, (start + captured) | 0, original);
      setTimestamp(descriptor, this.linkType, this.seconds, this.nanoseconds);
      Descriptor.RECORD_END[descriptor] = next;
      wireBytes = (wireBytes + original) | 0;
      offset = next;
    }
    this.position = offset;
    this.wireBytes += wireBytes >>> 0;
    return descriptor;
  }

  readMetadata(data: DataView, end: number): Uint8Array | undefined {
    const offset = this.position;
    if (offset + MIN_BLOCK_BYTES > end) return undefined;
    const type = data.getInt32(offset, this.isLittleEndian);
    if (type === SECTION_HEADER) {
      this.isLittleEndian = data.getUint32(offset + 8, true) === BYTE_ORDER_MAGIC;
      if (data.getUint32(offset + 8, this.isLittleEndian) !== BYTE_ORDER_MAGIC)
        this.corruption = 'Section Header Block has an invalid Byte-Order Magic';
    }
    const length = this.corruption
      ? 0
      : this.readBlockLength(
          data,
          offset,
          end,
          type === SECTION_HEADER ? 28 : type === INTERFACE_DESCRIPTION ? 20 : MIN_BLOCK_BYTES,
        );
    if (length === 0) return undefined;
    const bytes =
      type === SECTION_HEADER
        ? this.readSection(data, length)
        : type === INTERFACE_DESCRIPTION
          ? this.readInterface(data, length)
          : EMPTY_BYTES;
    if (this.corruption) return undefined;
    this.position += length;
    return bytes;
  }

  /** Returns the Block Total Length, or 0 if the block is corrupt or incomplete. */
  private readBlockLength(data: DataView, offset: number, end: number, minLength: number): number {
    const length = data.getInt32((offset + 4) | 0, this.isLittleEndian === true);
    if (length < 0 || length > MAX_RECORD_BYTES) this.corruption = formatLengthError(length >>> 0);
    else if (length < minLength || length & 3) this.corruption = `invalid Block Total Length ${length}`;
    else if (((offset + length) | 0) > end) return 0;
    else if (data.getInt32((offset + length - 4) | 0, this.isLittleEndian === true) !== length)
      this.corruption = `Block Total Length ${length} in the header does not match the trailer`;
    else return length;
    return 0;
  }

  private selectInterface(interfaceId: number): boolean {
    const description = this.interfaces[interfaceId];
    if (!description) {
      this.corruption = `interface ${interfaceId >>> 0} has no Interface Description Block`;
      return false;
    }
    this.interfaceId = interfaceId;
    this.linkType = description.linkType;
    this.remainingTicks = 0;
    return true;
  }

  /** Converts a timestamp. The fast path avoids division if it is in the same second as the previous one. */
  private readTimestamp(high: number, low: number): void {
    const elapsed = (low - this.low) | 0;
    if (high !== this.high || elapsed < 0 || elapsed >= this.remainingTicks) this.convertTimestamp(high, low);
    else this.nanoseconds = (this.baseNanoseconds + Math.imul(elapsed, this.nanosecondsPerTick)) | 0;
  }

  private convertTimestamp(high: number, low: number): void {
    const { ticksPerSecond, offsetSeconds } = this.interfaces[this.interfaceId]!;
    const ticks = (high >>> 0) * 2 ** 32 + (low >>> 0);
    const seconds = Math.floor(ticks / ticksPerSecond);
    // Nanosecond ticks overflow a double's precision, but the remainder is exact in the low 32 bits.
    const remainder = ticksPerSecond <= 1e9 ? (low - Math.imul(seconds, ticksPerSecond)) | 0 : ticks % ticksPerSecond;
    const carry = remainder < 0 ? -1 : remainder >= ticksPerSecond ? 1 : 0;
    this.seconds = (seconds + carry + offsetSeconds) | 0;
    this.nanoseconds = ((remainder - carry * ticksPerSecond) * (1e9 / ticksPerSecond)) | 0;
    this.high = high;
    this.low = low;
    this.baseNanoseconds = this.nanoseconds;
    this.nanosecondsPerTick = (1e9 / ticksPerSecond) | 0;
    const remaining = Math.min(ticksPerSecond - (remainder - carry * ticksPerSecond), 2 ** 32 - (low >>> 0));
    this.remainingTicks = 1e9 % ticksPerSecond === 0 ? remaining | 0 : 0;
  }

  private readSection(data: DataView, length: number): Uint8Array {
    const version = [12, 14]
      .map((fieldOffset) => data.getUint16(this.position + fieldOffset, this.isLittleEndian))
      .join('.');
    // Some writers label format 1.0 as 1.2. A copy is always labeled 1.0.
    if (version !== '1.0' && version !== '1.2') this.corruption = `pcapng version ${version} is not supported`;
    this.interfaces = [];
    this.interfaceId = NO_INTERFACE;
    // A copy has fewer packets, so its Section Length is set to -1 (unspecified).
    return copyBytes(data, this.position, length).fill(0, 14, 16).fill(0xff, 16, 24);
  }

  private readInterface(data: DataView, length: number): Uint8Array {
    const { isLittleEndian, position: offset } = this;
    const description: InterfaceDescription = {
      linkType: data.getUint16(offset + 8, isLittleEndian),
      snapLength: data.getUint32(offset + 12, isLittleEndian),
      ticksPerSecond: 1e6,
      offsetSeconds: 0,
    };
    const end = offset + length - 4;
    for (let option = offset + 16; option + 4 <= end;) {
      const code = data.getUint16(option, isLittleEndian);
      const size = data.getUint16(option + 2, isLittleEndian);
      if (code === 0 || option + 4 + size > end) break;
      if (code === OPTION_RESOLUTION && size === 1) {
        const resolution = data.getUint8(option + 4);
        description.ticksPerSecond = resolution & 0x80 ? 2 ** (resolution & 0x7f) : 10 ** resolution;
      }
      if (code === OPTION_OFFSET && size === 8)
        description.offsetSeconds = Number(data.getBigInt64(option + 4, isLittleEndian));
      option += 4 + ((size + 3) & ~3);
    }
    if (this.interfaces.push(description) > MAX_INTERFACES)
      this.corruption = `interface count exceeds the limit of ${MAX_INTERFACES}`;
    return copyBytes(data, offset, length);
  }
}

function buildBlock(type: number, words: readonly number[]): Buffer {
  const length = MIN_BLOCK_BYTES + words.length * 4;
  const buffer = Buffer.alloc(length);
  for (const [index, word] of [type, length, ...words, length].entries()) buffer.writeInt32LE(word, index * 4);
  return buffer;
}

export function buildSection(): Buffer {
  return buildBlock(SECTION_HEADER, [BYTE_ORDER_MAGIC, 1, -1, -1]);
}

/** Builds an Interface Description Block with nanosecond timestamp resolution. */
export function buildInterface(linkType: number): Buffer {
  return buildBlock(INTERFACE_DESCRIPTION, [linkType, 0, OPTION_RESOLUTION | (1 << 16), 9, 0]);
}

export function getPacketBlockLength(capturedLength: number): number {
  return PACKET_HEADER_BYTES + ((capturedLength + 3) & ~3) + 4;
}

/** Writes an Enhanced Packet Block at `offset`, except for the packet data, which the caller copies afterwards. */
export function writePacketBlock(
  data: DataView,
  offset: number,
  interfaceId: number,
  { seconds, nanoseconds }: Pick<Frame, 'seconds' | 'nanoseconds'>,
  capturedLength: number,
  wireLength: number,
): void {
  const length = getPacketBlockLength(capturedLength);
  // Nanosecond ticks overflow a double's precision, so the low word is computed modulo 2 ** 32.
  const low = (Math.imul(seconds, 1e9) + nanoseconds) >>> 0;
  const high = Math.round(((seconds >>> 0) * 1e9 + (nanoseconds >>> 0) - low) / 2 ** 32);
  // The padding is cleared first, because its word is part of the header if `capturedLength` is 0.
  data.setUint32(offset + length - 8, 0);
  data.setUint32(offset, ENHANCED_PACKET, true);
  data.setUint32(offset + 4, length, true);
  data.setUint32(offset + 8, interfaceId, true);
  data.setUint32(offset + 12, high, true);
  data.setUint32(offset + 16, low, true);
  data.setUint32(offset + 20, capturedLength, true);
  data.setUint32(offset + 24, wireLength, true);
  data.setUint32(offset + length - 4, length, true);
}
