import assert from 'node:assert/strict';
import { openSync } from 'node:fs';
import { VhostBackend } from '../../src/devices/vhost/backend.ts';
import { CopyQueue, GuestError } from '../../src/devices/vhost/guest-memory.ts';
import { VhostConnection } from '../../src/devices/vhost/messages.ts';
import { dequeueFrame, enqueueFrame, normalizeHeader } from '../../src/devices/vhost/virtio-net.ts';
import { LOCAL_BATCH, toDataView } from '../../src/packet/batch.ts';
import * as Virtio from '../support/virtio.ts';

// A mock addon asserts the real addon's preconditions. The Node executable serves as a large file.

const LARGE_FILE_FD = openSync(process.execPath, 'r');
const FRAME_CAPACITY = 1 << 17;
const buffer = new Uint8Array(2 * FRAME_CAPACITY);
const guestMemory = new Uint8Array(Virtio.MEMORY_BYTES);

function runBackend(stream, ringBytes) {
  const regionSizes = new Map();
  const assertInRegion = (region, offset, length) =>
    assert(
      length >= 0 && offset >= 0 && offset + length <= regionSizes.get(region),
      `offset ${offset} and length ${length} are out of bounds for region ${region}`,
    );
  let [streamOffset, regionCount] = [0, 0];
  const addon = {
    closeInBackground() {},
    isEventDescriptor: () => 1,
    receiveMessage(_, destination, fds) {
      // File descriptors arrive with the header of a message that takes them.
      const count =
        destination.length === 12 && streamOffset + 16 <= stream.length
          ? ({ 5: stream[streamOffset + 12] & 7, 12: 1 }[stream[streamOffset]] ?? 0)
          : 0;
      fds.fill(-1).fill(LARGE_FILE_FD, 0, count);
      const copied = stream.copy(destination, 0, Math.min(streamOffset, stream.length));
      streamOffset += copied;
      return copied;
    },
    mapRegion: (_, size) => regionSizes.set(++regionCount, size) && regionCount,
    unmapRegion: (region) => assert(regionSizes.delete(region), `region ${region} was unmapped twice`),
    viewRegion(region, offset, length) {
      assertInRegion(region, offset, length);
      const view = new Uint8Array(length);
      view.set(guestMemory.subarray(offset, offset + length));
      return view.buffer;
    },
    copy(hostBuffer, copies, count, isToGuest) {
      for (let i = 0; i < count * 4; i += 4) {
        const [region, offset, hostOffset, length] = copies.subarray(i, i + 4);
        assertInRegion(region, offset, length);
        assert(
          hostOffset >= 0 && hostOffset + length <= Math.min(hostBuffer.length, FRAME_CAPACITY + 12),
          `offset ${hostOffset} and length ${length} are out of bounds for the frame buffer`,
        );
        if (!isToGuest) hostBuffer.set(guestMemory.subarray(offset, offset + length), hostOffset);
      }
    },
  };
  guestMemory.fill(0, 0, Virtio.BUFFERS);
  for (const ring of [Virtio.RX, Virtio.TX].map(Virtio.getRingLayout)) {
    guestMemory.set(ringBytes.subarray(0, 16), ring.available);
    guestMemory.set(ringBytes.subarray(16), ring.descriptors);
  }
  const copies = new CopyQueue(addon, buffer);
  const [backend, reader] = [new VhostBackend(copies), new VhostConnection(addon, 0)];
  const ignoreGuestFault = (operation) => {
    try {
      operation();
    } catch (error) {
      if (!(error instanceof GuestError)) throw error;
    }
  };
  ignoreGuestFault(() => {
    for (let message = reader.read(); typeof message === 'object'; message = reader.read()) backend.handle(message);
  });
  const [{ queue: rxQueue }, { queue: txQueue }] = backend.rings;
  ignoreGuestFault(() => {
    for (let remaining = Math.min(4, txQueue?.countAvailable() ?? 0); remaining > 0; remaining--) {
      if (!dequeueFrame(txQueue, backend.negotiated, LOCAL_BATCH, 0)) continue;
      copies.flush();
      normalizeHeader(toDataView(buffer), backend.negotiated, LOCAL_BATCH);
    }
  });
  ignoreGuestFault(
    () =>
      rxQueue &&
      enqueueFrame(rxQueue, backend.negotiated, rxQueue.countAvailable(), toDataView(buffer), 0, 200, FRAME_CAPACITY),
  );
  for (const queue of [rxQueue, txQueue]) queue?.publish();
  backend.close();
  assert.equal(regionSizes.size, 0, `${regionSizes.size} regions are still mapped after close`);
}

const HANDSHAKE = Buffer.concat(
  Virtio.buildHandshake(['version1', 'mergeable', 'indirect', 'eventIndex', 'csum']).map(([data]) => data),
);
const buildRings = (...descriptors) => Buffer.concat([Virtio.encodeUint32s(2 << 16, 1 << 16, 0, 0), ...descriptors]);

export const RING_SEEDS = [0, Virtio.WRITE].flatMap((access) => [
  buildRings(
    Virtio.buildDescriptor(Virtio.BUFFERS, 12, access | Virtio.NEXT, 1),
    Virtio.buildDescriptor(Virtio.HIGH, 150, access),
  ),
  buildRings(
    Virtio.buildDescriptor(16, 32, Virtio.INDIRECT),
    Virtio.buildDescriptor(Virtio.HALF - 64, 64, access | Virtio.NEXT, 1),
    Virtio.buildDescriptor(Virtio.HIGH, 300, access),
  ),
]);
export const MESSAGE_SEEDS = [
  HANDSHAKE,
  Buffer.concat([
    HANDSHAKE,
    Virtio.buildMessage(11, Virtio.encodeUint32s(1, 0)),
    Virtio.buildMessage(18, Virtio.encodeUint32s(0, 1)),
    Virtio.buildMessage(1),
  ]),
];

/** `input` is the start of the available ring, then the descriptor table. Both queues get the same contents. */
export const fuzzRings = (input) => runBackend(HANDSHAKE, input);
export const fuzzMessages = (input) => runBackend(input, RING_SEEDS[0]);
