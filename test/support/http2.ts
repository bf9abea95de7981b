import assert from 'node:assert/strict';
import hpack from 'hpack.js';
import { concatBytes, encodeUint16 } from './packets.ts';

export const PREFACE = 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n';
export const [DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY, CONTINUATION] = [0, 1, 3, 4, 7, 9];
export const [END_STREAM, END_HEADERS, PADDED] = [1, 4, 8];

export const buildHttp2Frame = (type, flags, stream, payload = '') =>
  concatBytes([0], encodeUint16(payload.length), [type, flags, 0, 0], encodeUint16(stream)).toString('latin1') +
  payload;

/** Returns an HPACK encoder with one dynamic table, which uses Huffman coding and indexing as real clients do. */
export function createHeaderCompressor() {
  const stream = hpack.compressor.create({ table: { maxSize: 4096 } });
  return (fields) => {
    stream.write(fields.map(([name, value]) => ({ name, value })));
    return stream.read().toString('latin1');
  };
}

export const buildRequestFields = (path, ...extraFields) => [
  [':method', 'GET'],
  [':scheme', 'http'],
  [':authority', 'files.example'],
  [':path', path],
  ...extraFields,
];

/** Parses the complete frames in `text`. */
export function parseHttp2Frames(text) {
  const frames = [];
  for (let rest = Buffer.from(text, 'latin1'); rest.length >= 9 && rest.length >= 9 + rest.readUIntBE(0, 3);) {
    const end = 9 + rest.readUIntBE(0, 3);
    frames.push({ type: rest[3], flags: rest[4], stream: rest.readUInt32BE(5), payload: rest.subarray(9, end) });
    rest = rest.subarray(end);
  }
  return frames;
}

/** Returns the `:path` of each complete header block in the client frames in `text`. */
export function listRequestPaths(text) {
  const stream = hpack.decompressor.create({ table: { maxSize: 1 << 16 } });
  const fields = [];
  // HTTP/2's initial dynamic table size.
  stream._table.updateSize(4096);
  stream.push = (field) => fields.push(field);
  let block = [];
  for (const { type, flags, payload } of parseHttp2Frames(text)) {
    if (type !== HEADERS && type !== CONTINUATION) continue;
    const isPadded = type === HEADERS && (flags & PADDED) !== 0;
    const from = Number(isPadded) + (type === HEADERS && flags & 0x20 ? 5 : 0);
    block.push(payload.subarray(from, payload.length - (isPadded ? payload[0] : 0)));
    if (!(flags & END_HEADERS)) continue;
    stream._decoder.push(Buffer.concat(block));
    stream.execute((error) => assert.ifError(error));
    block = [];
  }
  return fields.flatMap(({ name, value }) => (name === ':path' ? value : []));
}
