import assert from 'node:assert/strict';
import { toDataView } from '../../src/packet/batch.ts';
import { decodeBatch } from '../../src/packet/decode.ts';
import { Frame } from '../../src/packet/frame.ts';
import { MAX_SEGMENTS, segmentFrame } from '../../src/packet/gso.ts';
import { hasSafeOffload, isTunnelGso } from '../../src/packet/virtio.ts';
import { buildBatch } from '../support/batch.ts';
import { buildGsoRecord, KINDS } from '../support/tunnels.ts';

export const TUNNEL_SEEDS = KINDS.map((kind) => buildGsoRecord(kind, 'payload '.repeat(5), 16));

const outputBuffer = Buffer.alloc(4 << 16);

function decodeRecord(record) {
  const batch = buildBatch([{ virtio: record.subarray(0, 10), data: record.subarray(10) }]);
  decodeBatch(batch);
  const frame = new Frame(batch.data, batch.first).clone();
  return frame.verdict === 0 ? frame : undefined;
}

/** Returns the bytes of `frame` through the outer ports, with the IP length, identification and checksum zeroed. */
function getEvaluatedHeaders(frame) {
  const headers = Buffer.from(frame.getBytes(0, frame.transport + (frame.protocol === 17 ? 4 : 0)));
  const { network } = frame;
  if (frame.family === 4) headers.fill(0, network + 2, network + 6).fill(0, network + 10, network + 12);
  else headers.fill(0, network + 4, network + 6);
  return headers.subarray(10);
}

/**
 * `input` is a virtio-net header and a frame from a guest. Its segments must keep the evaluated headers and request no
 * offload.
 */
export function fuzzTunnels(input) {
  const frame = input.length >= 10 && decodeRecord(Buffer.from(input));
  if (!frame || !hasSafeOffload(frame) || !isTunnelGso(frame)) return;
  const segmentCount = segmentFrame(frame, toDataView(outputBuffer), 0, (_, offset, length) => {
    const record = outputBuffer.subarray(offset, offset + length);
    const segment = decodeRecord(record);
    assert(
      segment?.packetEnd === length && length <= input.length,
      `the segment at offset ${offset} with length ${length} is malformed`,
    );
    assert(
      record.subarray(0, 10).every((byte) => byte === 0),
      `the segment at offset ${offset} requests an offload`,
    );
    assert(
      getEvaluatedHeaders(segment).equals(getEvaluatedHeaders(frame)),
      `the segment at offset ${offset} has different headers than the evaluated frame`,
    );
  });
  assert(segmentCount <= MAX_SEGMENTS, `segment count ${segmentCount} exceeds ${MAX_SEGMENTS}`);
  assert(
    frame.getBytes(0, frame.end).equals(input),
    'segmentation modified the input frame, which other ports may still send',
  );
}
