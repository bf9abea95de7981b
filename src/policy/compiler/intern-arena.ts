import { checkTableSize } from './size-limits.ts';

/** A growable array of 32-bit words that deduplicates interned sequences. */
export class InternArena {
  words = new Int32Array(1 << 12);
  private length = 0;
  private readonly offsetsByHash = new Map<number, number>();

  allocate(count: number): number {
    const offset = this.length;
    this.length += count;
    if (this.length > this.words.length) {
      checkTableSize(this.length);
      const resized = new Int32Array(Math.max(this.length, this.words.length * 2));
      resized.set(this.words);
      this.words = resized;
    }
    return offset;
  }

  /** Returns the offset of a sequence equal to `source[start, start + count)`, appending it if it is new. */
  intern(source: Int32Array, start = 0, count: number = source.length): number {
    let hash = count;
    for (let i = 0; i < count; i++) hash = Math.imul(hash ^ (hash >>> 15) ^ source[start + i]!, 0x9e3779b1);
    for (; ; hash = (hash + 1) | 0) {
      const cachedOffset = this.offsetsByHash.get(hash);
      if (cachedOffset === undefined) break;
      if (this.matchesSequence(cachedOffset, source, start, count)) return cachedOffset;
    }
    const offset = this.allocate(count);
    this.words.set(source.subarray(start, start + count), offset);
    this.offsetsByHash.set(hash, offset);
    return offset;
  }

  internList(values: readonly number[]): number {
    const list = new Int32Array(values.length + 1).fill(values.length, 0, 1);
    list.set(values, 1);
    return this.intern(list);
  }

  finish(): Int32Array {
    return this.words.slice(0, this.length);
  }

  private matchesSequence(offset: number, source: Int32Array, start: number, count: number): boolean {
    const { words } = this;
    for (let i = 0; i < count; i++) if (words[offset + i] !== source[start + i]) return false;
    return offset + count <= this.length;
  }
}
