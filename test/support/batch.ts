import { BATCH_WORDS, LOCAL_BATCH, setFrameBounds, setTimestamp, toDataView } from '../../src/packet/batch.ts';
import * as Descriptor from '../../src/packet/descriptor.ts';

/** An undecoded batch, as from a live port. Its buffer ends with the last frame, so an out-of-bounds read throws. */
export function buildBatch(frames) {
  const records = frames.map(({ data, virtio = Buffer.alloc(10) }) => Buffer.concat([virtio, data]));
  let offset = 0;
  for (const [i, { data, port = 0, seconds = 0 }] of frames.entries()) {
    const descriptor = LOCAL_BATCH + i * Descriptor.SIZE;
    setFrameBounds(descriptor, offset, offset + 10, offset + records[i].length, data.length);
    setTimestamp(descriptor, 1, seconds, 0);
    Descriptor.PORT[descriptor] = port;
    offset += records[i].length;
  }
  return {
    data: toDataView(Buffer.concat(records)),
    first: LOCAL_BATCH,
    end: LOCAL_BATCH + frames.length * Descriptor.SIZE,
  };
}

/** Zeroes the PORT fields that `buildBatch` wrote. Capture readers never write that field, and rely on it being 0. */
export function resetBatchPorts() {
  for (let offset = 0; offset < BATCH_WORDS; offset += Descriptor.SIZE) Descriptor.PORT[LOCAL_BATCH + offset] = 0;
}
