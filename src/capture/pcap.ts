import { LINK_ETHERNET } from '../net/protocols.ts';
import { BATCH_WORDS, setFrameBounds, setTimestamp } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import type { Frame } from '../packet/frame.ts';
import { type CaptureFormat, copyBytes, formatLengthError, MAX_RECORD_BYTES } from './capture-format.ts';

// The pcap file format (draft-ietf-opsawg-pcap).

const MICROSECOND_MAGIC = 0xa1b2c3d4;
const NANOSECOND_MAGIC = 0xa1b23c4d;
export const FILE_HEADER_BYTES = 24;
const SNAP_LENGTH_OFFSET = 16;
const LINK_TYPE_OFFSET = 20;
export const RECORD_HEADER_BYTES = 16;
const FRACTION_OFFSET = 4;
export const CAPTURED_LENGTH_OFFSET = 8;
const ORIGINAL_LENGTH_OFFSET = 12;

export class PcapParser implements CaptureFormat {
  position = 0;
  wireBytes = 0;
  corruption: string | undefined;
  private linkType = -1;
  private readonly isLittleEndian: boolean;
  private readonly nanosecondsPerTick: number;

  static fromMagic(data: DataView): PcapParser | undefined {
    const isLittleEndian = [true, false].find((candidate) =>
      [MICROSECOND_MAGIC, NANOSECOND_MAGIC].includes(data.getUint32(0, candidate)),
    );
    return isLittleEndian === undefined
      ? undefined
      : new PcapParser(isLittleEndian, data.getUint32(0, isLittleEndian) === NANOSECOND_MAGIC ? 1 : 1000);
  }

  private constructor(isLittleEndian: boolean, nanosecondsPerTick: number) {
    this.isLittleEndian = isLittleEndian;
    this.nanosecondsPerTick = nanosecondsPerTick;
  }

  readMetadata(data: DataView, end: number): Uint8Array | undefined {
    if (this.linkType >= 0 || end < FILE_HEADER_BYTES) return undefined;
    // The upper 16 bits describe the frame check sequence, which the decoder treats as padding.
    this.linkType = data.getUint32(LINK_TYPE_OFFSET, this.isLittleEndian) & 0xffff;
    this.position = FILE_HEADER_BYTES;
    return copyBytes(data, 0, FILE_HEADER_BYTES);
  }

  readFrames(data: DataView, end: number, first: number): number {
    const isLittleEndian = this.isLittleEndian === true;
    const linkType = this.linkType | 0;
    const nanosecondsPerTick = this.nanosecondsPerTick | 0;
    const endOffset = end | 0;
    const limit = (linkType < 0 ? first : first + BATCH_WORDS) | 0;
    let offset = this.position | 0;
    let descriptor = first | 0;
    let wireBytes = 0;
    let captured = 0;
    for (
      ;
      descriptor < limit && ((offset + RECORD_HEADER_BYTES) | 0) <= endOffset;
      descriptor = (descriptor + Descriptor.SIZE) | 0
    ) {
      const start = (offset + RECORD_HEADER_BYTES) | 0;
      captured = data.getInt32((offset + CAPTURED_LENGTH_OFFSET) | 0, isLittleEndian);
      if (captured >>> 0 > MAX_RECORD_BYTES || ((start + captured) | 0) > endOffset) break;
      const original = Math.max(
        captured,
        data.getInt32((offset + ORIGINAL_LENGTH_OFFSET) | 0, isLittleEndian) & (MAX_RECORD_BYTES - 1),
      );
      setFrameBounds(descriptor, offset, start, (start + captured) | 0, original);
      setTimestamp(
        descriptor,
        linkType,
        data.getInt32(offset, isLittleEndian),
        Math.imul(data.getInt32((offset + FRACTION_OFFSET) | 0, isLittleEndian), nanosecondsPerTick),
      );
      wireBytes = (wireBytes + original) | 0;
      offset = (start + captured) | 0;
    }
    if (captured >>> 0 > MAX_RECORD_BYTES) this.corruption = formatLengthError(captured >>> 0);
    this.position = offset;
    this.wireBytes += wireBytes >>> 0;
    return descriptor;
  }
}

/** Builds the file header for Ethernet frames with microsecond timestamps. */
export function buildPcapHeader(): Buffer {
  const header = Buffer.alloc(FILE_HEADER_BYTES);
  header.writeUInt32LE(MICROSECOND_MAGIC, 0);
  header.writeUInt16LE(2, 4);
  header.writeUInt16LE(4, 6);
  header.writeUInt32LE(262144, SNAP_LENGTH_OFFSET);
  header.writeUInt32LE(LINK_ETHERNET, LINK_TYPE_OFFSET);
  return header;
}

export function buildPcapRecord(
  bytes: Uint8Array,
  time: Pick<Frame, 'seconds' | 'nanoseconds'>,
  wireLength = bytes.length,
): Buffer {
  const record = Buffer.allocUnsafe(RECORD_HEADER_BYTES + bytes.length);
  record.writeInt32LE(time.seconds | 0, 0);
  record.writeUInt32LE(Math.floor((time.nanoseconds >>> 0) / 1000), FRACTION_OFFSET);
  record.writeUInt32LE(bytes.length, CAPTURED_LENGTH_OFFSET);
  record.writeUInt32LE(wireLength, ORIGINAL_LENGTH_OFFSET);
  record.set(bytes, RECORD_HEADER_BYTES);
  return record;
}
