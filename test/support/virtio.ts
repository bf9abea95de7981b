// A virtio-net driver and its vhost-user front end, over any memory that can be read and written.

export const FEATURES = {
  csum: 0,
  guestCsum: 1,
  guestTso4: 7,
  mergeable: 15,
  indirect: 28,
  eventIndex: 29,
  version1: 32,
};
export const [NEXT, WRITE, INDIRECT] = [1, 2, 4];
export const [RX, TX] = [0, 1];
export const SIZE = 64;
export const MEMORY_BYTES = 1 << 20;
/** The second half of the memory is a separate region, above 4 GiB. */
export const HALF = MEMORY_BYTES / 2;
export const HIGH = 2 ** 32;
export const BUFFERS = 0x4000;
const USER_ADDRESS = 0x7f0000000000;

export const encodeUint32s = (...values) => Buffer.from(Uint32Array.from(values).buffer);
export const encodeUint64s = (...values) => Buffer.from(BigUint64Array.from(values, BigInt).buffer);
export const buildMessage = (request, ...parts) =>
  Buffer.concat([encodeUint32s(request, 1, Buffer.concat(parts).length), ...parts]);
export const buildDescriptor = (address, length, flags = 0, next = 0) =>
  Buffer.concat([encodeUint64s(address), encodeUint32s(length, flags | (next << 16))]);
export const toFileOffset = (address) => (address >= HIGH ? address - HIGH + HALF : address);
export const getRingLayout = (index) => ({
  descriptors: index * 0x2000,
  available: index * 0x2000 + 0x800,
  used: index * 0x2000 + 0x1000,
});

/** Each item is a message and its file descriptors: "memory", or a key of OPENERS in front-end.py. */
export function buildHandshake(features) {
  const bits = features.reduce((all, name) => all | (1n << BigInt(FEATURES[name])), 0n);
  const rings = [RX, TX].flatMap((index) => {
    const { descriptors, available, used } = getRingLayout(index);
    return [
      [buildMessage(8, encodeUint32s(index, SIZE))],
      [
        buildMessage(
          9,
          encodeUint32s(index, 0),
          encodeUint64s(USER_ADDRESS + descriptors, USER_ADDRESS + used, USER_ADDRESS + available, 0),
        ),
      ],
      [buildMessage(12, encodeUint64s(index)), 'kick'],
    ];
  });
  const regions = encodeUint64s(0, HALF, USER_ADDRESS, 0, HIGH, HALF, USER_ADDRESS + HALF, HALF);
  return [
    [buildMessage(2, encodeUint64s(bits))],
    [buildMessage(5, encodeUint32s(2, 0), regions), 'memory', 'memory'],
    ...rings,
  ];
}

export class Driver {
  constructor(memory) {
    this.memory = memory;
    this.offered = [0, 0];
    this.seen = 0;
  }

  /** Writes `descriptors` starting at index `head`, and adds `head` to the available ring. */
  offer(index, head, ...descriptors) {
    const ring = getRingLayout(index);
    const encodeUint16 = (value) => encodeUint32s(value).subarray(0, 2);
    this.memory.write(ring.descriptors + (head % SIZE) * 16, Buffer.concat(descriptors));
    this.memory.write(ring.available + 4 + (this.offered[index]++ % SIZE) * 2, encodeUint16(head));
    this.memory.write(ring.available + 2, encodeUint16(this.offered[index]));
  }

  offerBuffers(count, length) {
    for (let i = 0; i < count; i++) this.offer(RX, i, buildDescriptor(HIGH + i * length, length, WRITE));
    this.bufferBytes = length;
  }

  /** Each buffer gets a descriptor, in the ring or in an indirect table. */
  send(buffers, isIndirect = false) {
    const addresses = buffers.map((_, i) => (i % 2 ? HIGH + HALF - 0x20000 : BUFFERS) + i * 0x4000);
    for (const [i, buffer] of buffers.entries()) this.memory.write(toFileOffset(addresses[i]), buffer);
    const chain = buffers.map(({ length }, i) =>
      buildDescriptor(addresses[i], length, i < buffers.length - 1 ? NEXT : 0, i + 1),
    );
    if (isIndirect) this.memory.write(0x3800, Buffer.concat(chain));
    this.offer(TX, 0, ...(isIndirect ? [buildDescriptor(0x3800, chain.length * 16, INDIRECT)] : chain));
  }

  getUsedIndex(index) {
    return this.memory.read(getRingLayout(index).used + 2, 2).readUInt16LE();
  }

  /** The frames received since the last call, each with its 12-byte header. */
  receive() {
    const buffers = [];
    for (; this.seen < this.getUsedIndex(RX); this.seen++) {
      const entry = this.memory.read(getRingLayout(RX).used + 4 + (this.seen % SIZE) * 8, 8);
      buffers.push(this.memory.read(HALF + entry.readUInt32LE() * this.bufferBytes, entry.readUInt32LE(4)));
    }
    const frames = [];
    while (buffers.length > 0) frames.push(Buffer.concat(buffers.splice(0, buffers[0].readUInt16LE(10))));
    return frames;
  }
}
