import { isUtf8 } from 'node:buffer';
import { toDataView } from '../../../packet/batch.ts';
import { generateSeed } from '../../../packet/flow-key.ts';

// Domain names in DNS wire format (RFC 1035 3.1, 4.1.4). A name is copied, checked and hashed four bytes at a time.

const MAX_LABEL_BYTES = 63;
const MAX_NAME_BYTES = 254;
const POINTER = 0xc0;
const DOT = 46;
const EACH_BYTE = 0x01010101;
const LOW_BITS = 0x7f7f7f7f;
const HIGH_BITS = ~LOW_BITS;
const CACHE_BITS = 14;
/** A longer name is not interned. */
const CACHE_SLOT_WORDS = 24;
const SEED = generateSeed();
/** The last name read, in lowercase, with a dot after each label and zero padding. */
const TEXT = Buffer.alloc(MAX_NAME_BYTES + 6);
const TEXT_VIEW = toDataView(TEXT);

/** Reads names in place. A string is built only on request, and interned, so a name seen before costs no allocation. */
export class NameReader {
  /** The offset after the last name read, or 0 if it was malformed. */
  end = 0;
  /** A seeded hash of the last name read. */
  hash = 0;
  private length = 0;
  /** Direct-mapped by hash: the length and words of TEXT, and the string. */
  private cache: { readonly words: Int32Array; readonly names: string[] } | undefined = undefined;

  /**
   * Returns false if the name at `start` is malformed or ambiguous: a label contains a dot, or is not UTF-8. Pointers are
   * relative to `messageStart`, and must point before `pointerLimit`.
   */
  read(data: DataView, messageStart: number, start: number, end: number, pointerLimit: number): boolean {
    let length = 0;
    let labelCount = 0;
    let nameEnd = 0;
    let offset = start;
    let limit = pointerLimit;
    for (this.end = 0; ;) {
      if (offset >= end) return false;
      const labelLength = data.getUint8(offset++);
      if (labelLength === 0) break;
      if (labelLength >= POINTER && offset < end) {
        nameEnd ||= offset + 1;
        offset = messageStart + (((labelLength - POINTER) << 8) | data.getUint8(offset));
        // Each pointer must go further back, which rules out loops.
        if (offset >= limit) return false;
        limit = offset;
        continue;
      }
      if (labelLength > MAX_LABEL_BYTES || offset + labelLength > end || length + labelLength >= MAX_NAME_BYTES)
        return false;
      copyLabel(data, offset, end, length, labelLength);
      offset += labelLength;
      length += labelLength + 1;
      labelCount++;
    }
    this.end = nameEnd || offset;
    this.length = length;
    return this.normalizeText(labelCount);
  }

  /** Returns the name of the last successful `read`, in lowercase and with no trailing dot. */
  getName(): string {
    const { length } = this;
    if (length === 0) return '.';
    const wordCount = (length + 3) >> 2;
    if (wordCount >= CACHE_SLOT_WORDS) return TEXT.toString('utf8', 0, length - 1);
    this.cache ??= { words: new Int32Array(CACHE_SLOT_WORDS << CACHE_BITS), names: new Array(1 << CACHE_BITS) };
    const { words, names } = this.cache;
    const slot = this.hash >>> (32 - CACHE_BITS);
    const lengthIndex = slot * CACHE_SLOT_WORDS;
    let difference = words[lengthIndex]! ^ length;
    words[lengthIndex] = length;
    for (let i = 1; i <= wordCount; i++) {
      const word = TEXT_VIEW.getInt32(i * 4 - 4, true);
      difference |= words[lengthIndex + i]! ^ word;
      words[lengthIndex + i] = word;
    }
    if (difference !== 0) names[slot] = TEXT.toString('utf8', 0, length - 1);
    return names[slot]!;
  }

  /** Lowercases and hashes TEXT. Returns false if it has more than `labelCount` dots, or is not UTF-8. */
  private normalizeText(labelCount: number): boolean {
    const { length } = this;
    let hash = SEED;
    let allBits = 0;
    let dotCounts = 0;
    TEXT_VIEW.setInt32(length, 0);
    for (let offset = 0; offset < length; offset += 4) {
      const word = toLowercase(TEXT_VIEW.getInt32(offset, true));
      TEXT_VIEW.setInt32(offset, word, true);
      allBits |= word;
      dotCounts = (dotCounts + (findZeroBytes(word ^ (DOT * EACH_BYTE)) >>> 7)) | 0;
      hash = Math.imul(hash ^ (hash >>> 15) ^ word, SEED);
    }
    this.hash = hash;
    const dotCount = Math.imul(dotCounts, EACH_BYTE) >>> 24;
    return dotCount === labelCount && ((allBits & HIGH_BITS) === 0 || isUtf8(TEXT.subarray(0, length)));
  }
}

/** Appends a label and a dot to TEXT. The last word may copy bytes past the label, which the next write replaces. */
function copyLabel(data: DataView, source: number, end: number, target: number, length: number): void {
  let i = 0;
  for (; i < length && source + i + 4 <= end; i += 4)
    TEXT_VIEW.setInt32(target + i, data.getInt32(source + i, true), true);
  for (; i < length; i++) TEXT[target + i] = data.getUint8(source + i);
  TEXT[target + length] = DOT;
}

/** DNS case folding is ASCII-only. Each sum sets the high bit of the bytes at or above one end of the range A to Z. */
function toLowercase(word: number): number {
  const lowBits = word & LOW_BITS;
  const fromA = (lowBits + (0x80 - 65) * EACH_BYTE) | 0;
  const afterZ = (lowBits + (0x80 - 91) * EACH_BYTE) | 0;
  return word | ((fromA & ~afterZ & ~word & HIGH_BITS) >>> 2);
}

/** Returns the high bit of each byte that is zero. */
function findZeroBytes(word: number): number {
  return ~(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS);
}
