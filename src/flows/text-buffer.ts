import { toDataView } from '../packet/batch.ts';
import { toEscapedJson } from './escape.ts';

const INITIAL_BYTES = 1 << 14;
/** The maximum UTF-8 length of one UTF-16 code unit. */
const MAX_UTF8_BYTES = 3;
const WORD_BYTES = 8;
const QUOTE = 34;
const ZERO = 48;
const BACKSLASH = 92;
/** The two hexadecimal digits of each byte value, packed into a little-endian word. */
const HEX_DIGITS = Uint16Array.from({ length: 256 }, (_, value) =>
  Buffer.from(value.toString(16).padStart(2, '0')).readUInt16LE(),
);

/** ASCII text that is copied 8 bytes at a time. No such word is a NaN, which a copy could alter. */
export interface Literal {
  readonly words: Float64Array;
  readonly length: number;
}

export function encodeLiteral(text: string): Literal {
  const words = new Float64Array(Math.ceil(text.length / WORD_BYTES));
  return { words, length: Buffer.from(words.buffer).write(text, 'ascii') };
}

/** A growable buffer of UTF-8 text. Formatting in place avoids building, flattening and encoding a string per line. */
export class TextBuffer {
  bytes = Buffer.allocUnsafeSlow(INITIAL_BYTES);
  length = 0;
  private view = toDataView(this.bytes);

  writeBytes(bytes: Uint8Array): void {
    const offset = this.allocate(bytes.length);
    this.bytes.set(bytes, offset);
  }

  writeLiteral({ words, length }: Literal): void {
    const offset = this.allocate(length + WORD_BYTES);
    const { view } = this;
    for (let i = 0; i < words.length; i++) view.setFloat64(offset + i * WORD_BYTES, words[i]!, true);
    this.length = offset + length;
  }

  /** Appends a copy of this buffer's bytes from `start` to `end`. */
  repeatRange(start: number, end: number): void {
    const offset = this.allocate(end - start);
    this.bytes.copyWithin(offset, start, end);
  }

  writeByte(value: number): void {
    const offset = this.allocate(1);
    this.bytes[offset] = value;
  }

  writeHexByte(value: number): void {
    const offset = this.allocate(2);
    this.view.setUint16(offset, HEX_DIGITS[value]!, true);
  }

  /** Faster than `writeText` for short text. */
  writeAscii(text: string): void {
    const offset = this.allocate(text.length);
    const { bytes } = this;
    for (let i = 0; i < text.length; i++) bytes[offset + i] = text.charCodeAt(i);
  }

  writeText(text: string): void {
    const offset = this.allocate(text.length * MAX_UTF8_BYTES);
    this.length = offset + this.bytes.write(text, offset);
  }

  /** Writes the same text as `toEscapedJson`. */
  writeJsonString(text: string): void {
    const offset = this.allocate(text.length + 2);
    const { bytes } = this;
    bytes[offset] = bytes[offset + text.length + 1] = QUOTE;
    for (let i = 0; i < text.length; i++) {
      const code = text.charCodeAt(i);
      if (code < 0x20 || code > 0x7e || code === QUOTE || code === BACKSLASH) {
        this.length = offset;
        this.writeText(toEscapedJson(text));
        return;
      }
      bytes[offset + 1 + i] = code;
    }
  }

  /** Writes an unsigned 32-bit `value` in decimal, padded with zeros to `minDigits`. */
  writeInteger(value: number, minDigits = 1): void {
    let digitCount = 1;
    for (let limit = 10; value >= limit; limit *= 10) digitCount++;
    const offset = this.allocate(Math.max(digitCount, minDigits));
    const { bytes } = this;
    for (let i = this.length - 1, rest = value >>> 0; i >= offset; i--, rest = (rest / 10) >>> 0)
      bytes[i] = ZERO + (rest % 10);
  }

  /** Appends `byteCount` uninitialized bytes, and returns their offset. May replace `bytes`. */
  private allocate(byteCount: number): number {
    const offset = this.length;
    this.length += byteCount;
    if (this.length > this.bytes.length) this.grow();
    return offset;
  }

  private grow(): void {
    this.bytes = Buffer.concat([this.bytes], 2 * this.length);
    this.view = toDataView(this.bytes);
  }
}
