import { createRequire } from 'node:module';

// HPACK (RFC 7541), built from the integer, string and table code of hpack.js. That library's own decompressor is a
// stream and needs an event loop, which the forwarding thread does not run.

const DEFAULT_TABLE_BYTES = 4096;
const MAX_TABLE_BYTES = 64 << 10;
const ENTRY_OVERHEAD = 32;

interface HpackDecoder {
  push(bytes: Buffer): void;
  isEmpty(): boolean;
  decodeBit(): number;
  decodeInt(): number;
  decodeStr(): number[] | Buffer;
}

interface HpackTable {
  readonly size: number;
  lookup(index: number): { readonly name: string; readonly value: string };
  add(name: string, value: string, nameSize: number, valueSize: number): void;
  updateSize(size: number): void;
}

interface HpackModule {
  readonly decoder: { create(): HpackDecoder };
  readonly table: { create(options: { maxSize: number }): HpackTable };
}

let hpack: HpackModule | undefined;

export type HeaderField = readonly [name: string, value: string];

/** Decodes one direction's header blocks. All must be decoded in order, because any may update the dynamic table. */
export class HeaderDecoder {
  private readonly table: HpackTable;

  constructor() {
    hpack ??= createRequire(import.meta.url)('hpack.js') as HpackModule;
    this.table = hpack.table.create({ maxSize: MAX_TABLE_BYTES });
    this.table.updateSize(DEFAULT_TABLE_BYTES);
  }

  /** A table entry uses about three times its HPACK size in memory. */
  get bufferedBytes(): number {
    return this.table.size * 3;
  }

  /** `maxBytes` limits the decoded size, which a few indexed fields could otherwise amplify greatly. */
  decode(block: Buffer, maxBytes: number): HeaderField[] | 'malformed' | 'too long' {
    const decoder = hpack!.decoder.create();
    const fields: HeaderField[] = [];
    decoder.push(block);
    try {
      for (let decodedBytes = 0; !decoder.isEmpty();) {
        const field = this.readField(decoder, fields.length === 0);
        if (!field) continue;
        decodedBytes += field[0].length + field[1].length + ENTRY_OVERHEAD;
        if (decodedBytes > maxBytes) return 'too long';
        fields.push(field);
      }
    } catch {
      return 'malformed';
    }
    return fields;
  }

  /** Returns undefined for a dynamic table size update, which is valid only at the start of a block. */
  private readField(decoder: HpackDecoder, isFirst: boolean): HeaderField | undefined {
    const { table } = this;
    if (decoder.decodeBit()) {
      const { name, value } = table.lookup(decoder.decodeInt());
      return [name, value];
    }
    const isIndexed = decoder.decodeBit() === 1;
    if (!isIndexed && decoder.decodeBit()) {
      if (!isFirst) throw new RangeError('dynamic table size update after the first header field');
      table.updateSize(decoder.decodeInt());
      return undefined;
    }
    // Skips the never-indexed bit (RFC 7541 6.2.3).
    if (!isIndexed) decoder.decodeBit();
    const readString = (): string => Buffer.from(decoder.decodeStr()).toString('latin1');
    const index = decoder.decodeInt();
    const name = index === 0 ? readString() : table.lookup(index).name;
    const value = readString();
    if (isIndexed) table.add(name, value, name.length, value.length);
    return [name, value];
  }
}

/**
 * Encodes fields shorter than 127 bytes as literals, which need no table. The block starts by setting the table's size
 * to 0, which is valid whatever limit the client has announced.
 */
export function encodeFields(fields: readonly HeaderField[]): Buffer {
  const encodeLiteral = (text: string): Buffer => Buffer.concat([Buffer.of(text.length), Buffer.from(text)]);
  return Buffer.concat([
    Buffer.of(0x20),
    ...fields.flatMap(([name, value]) => [Buffer.of(0), encodeLiteral(name), encodeLiteral(value)]),
  ]);
}
