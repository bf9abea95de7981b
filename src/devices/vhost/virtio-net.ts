import { setFrameBounds } from '../../packet/batch.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { EXCEEDS_MTU, PORT_FULL } from '../../packet/reasons.ts';
import { CHECKSUM_OFFLOAD, MAX_FRAME_BYTES, VIRTIO_HEADER_BYTES } from '../../packet/virtio.ts';
import type { NegotiatedFeatures } from './backend.ts';
import { IOVECS, IS_WRITABLE, type Virtqueue } from './virtqueue.ts';

// Frame transfer over a virtio-net device's two virtqueues (virtio 1.2, 5.1.6). A guest's header may have a num_buffers
// field after the 10 bytes that the datapath stores.

export const MAX_HEADER = VIRTIO_HEADER_BYTES + 2;
/** The bits of `flags` and `gso_type` that a sender may set. */
const SENDER_BITS = ~0xfe;

/** Queues a copy of the guest's next frame to `checksumOffset` and sets its bounds. False if its length is invalid. */
export function dequeueFrame(
  queue: Virtqueue,
  { headerBytes }: NegotiatedFeatures,
  descriptor: number,
  offset: number,
): boolean {
  queue.iovecCount = 0;
  const size = queue.readChain(0, 0, 0);
  queue.consume(1);
  if (size < headerBytes || size > headerBytes + MAX_FRAME_BYTES) return false;
  for (let iovec = 0, target = offset | 0; iovec < queue.iovecCount << 1; iovec += 2) {
    const length = IOVECS[iovec | 1]! | 0;
    queue.memory.copy(IOVECS[iovec]!, target, length, 0);
    target = (target + length) | 0;
  }
  const start = (offset + headerBytes) | 0;
  setFrameBounds(descriptor, (start - VIRTIO_HEADER_BYTES) | 0, start, (offset + size) | 0, (size - headerBytes) | 0);
  return true;
}

/** Call after the copy. Moves the header next to the frame, and clears offloads that were not negotiated. */
export function normalizeHeader(
  data: DataView,
  { headerBytes, sendsOffloads }: NegotiatedFeatures,
  descriptor: number,
): void {
  const target = Descriptor.RECORD_START[descriptor]!;
  const source = (target + VIRTIO_HEADER_BYTES - headerBytes) | 0;
  const flagsWord = sendsOffloads ? data.getInt32(source, true) & SENDER_BITS : 0;
  const sizesWord = flagsWord === 0 ? 0 : data.getInt32(source + 4, true);
  const checksumOffset = flagsWord === 0 ? 0 : data.getUint16(source + 8, true);
  data.setInt32(target, flagsWord, true);
  data.setInt32(target + 4, sizesWord, true);
  data.setUint16(target + 8, checksumOffset, true);
}

/**
 * Queues a copy of `record` into at most `availableBuffers` guest buffers, and builds its header at `headerOffset`.
 * Returns the number of buffers used, or a negated drop reason.
 */
export function enqueueFrame(
  queue: Virtqueue,
  negotiated: NegotiatedFeatures,
  availableBuffers: number,
  data: DataView,
  record: number,
  recordBytes: number,
  headerOffset: number,
): number {
  const { headerBytes, isMergeable } = negotiated;
  const frameBytes = (recordBytes - VIRTIO_HEADER_BYTES) | 0;
  let bufferCount = 0;
  queue.iovecCount = 0;
  for (let remaining = (headerBytes + frameBytes) | 0; remaining > 0; bufferCount++) {
    if (bufferCount > 0 && !isMergeable) return -EXCEEDS_MTU;
    if (bufferCount === availableBuffers) return -PORT_FULL;
    remaining = (remaining - queue.readChain(bufferCount, IS_WRITABLE, remaining)) | 0;
  }
  data.setInt32(headerOffset, negotiated.guestOffloads & CHECKSUM_OFFLOAD ? data.getInt32(record, true) : 0, true);
  data.setInt32(headerOffset + 4, data.getInt32(record + 4, true), true);
  data.setInt32(headerOffset + 8, data.getUint16(record + 8, true) | (bufferCount << 16), true);
  scatterBytes(queue, 0, headerOffset, headerBytes);
  scatterBytes(queue, headerBytes, (record + VIRTIO_HEADER_BYTES) | 0, frameBytes);
  queue.consume(bufferCount);
  return bufferCount;
}

/** Queues copies into IOVECS, starting `skipBytes` into them. */
function scatterBytes({ memory }: Virtqueue, skipBytes: number, offset: number, length: number): void {
  for (let iovec = 0, skip = skipBytes | 0, copied = 0; copied < length; iovec += 2) {
    const size = IOVECS[iovec | 1]! | 0;
    const chunkBytes = Math.min((size - skip) | 0, (length - copied) | 0);
    if (chunkBytes > 0) {
      memory.copy(IOVECS[iovec]! + skip, (offset + copied) | 0, chunkBytes, 1);
      copied = (copied + chunkBytes) | 0;
    }
    skip = Math.max(0, (skip - size) | 0);
  }
}
