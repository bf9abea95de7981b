import { ONE_PORT, Quota } from '../../datapath/limits/quota.ts';

const WRITE_POSITION = 0;
const READ_POSITION = 16;
const LOST_COUNT = 1;
const CONTROL_BYTES = 128;
/** A record's length, then its port. */
const HEADER_BYTES = 8;
/** A length value meaning that the next record starts at offset 0. */
const WRAP = -1;

/** A single-producer, single-consumer ring buffer. A record that exceeds its port's quota is counted as lost. */
export class EventRing {
  readonly bytes: Buffer;
  private readonly control: Int32Array;
  private readonly quota: Quota;
  private reservedBytes = 0;
  /** The read position up to which the writer has released quota. */
  private reclaimedPosition = 0;

  /** `size` is a power of two. */
  static allocate(size: number): SharedArrayBuffer {
    return new SharedArrayBuffer(CONTROL_BYTES + size);
  }

  constructor(memory: SharedArrayBuffer, ports = ONE_PORT) {
    this.control = new Int32Array(memory, 0, CONTROL_BYTES / 4);
    this.bytes = Buffer.from(memory, CONTROL_BYTES);
    // Allows for the bytes that are skipped when a record wraps.
    this.quota = new Quota(this.bytes.length * (ports === ONE_PORT ? 1 : 31 / 32), ports);
  }

  /** Returns the offset in `bytes` at which to write the record before `commit`, or -1 if it does not fit. */
  reserve(length: number, port = 0): number {
    this.reclaim();
    const { bytes, control } = this;
    const size = getPaddedSize(length);
    const offset = control[WRITE_POSITION]! & (bytes.length - 1);
    const skippedBytes = offset + size > bytes.length ? bytes.length - offset : 0;
    if (
      ((control[WRITE_POSITION]! - this.reclaimedPosition) | 0) + skippedBytes + size > bytes.length ||
      !this.quota.hasCapacity(port, size)
    ) {
      Atomics.add(control, LOST_COUNT, 1);
      return -1;
    }
    if (skippedBytes > 0) bytes.writeInt32LE(WRAP, offset);
    this.reservedBytes = skippedBytes + size;
    this.quota.charge(port, size);
    return bytes.writeInt32LE(port, bytes.writeInt32LE(length, skippedBytes > 0 ? 0 : offset));
  }

  commit(): void {
    Atomics.add(this.control, WRITE_POSITION, this.reservedBytes);
  }

  /** Calls `onRecord` for up to `limit` records, each valid only during the call. Returns true if more remain. */
  drain(limit: number, onRecord: (record: Buffer) => void): boolean {
    const { bytes, control } = this;
    const written = Atomics.load(control, WRITE_POSITION);
    for (let count = 0; control[READ_POSITION] !== written && count < limit; count++) {
      const offset = control[READ_POSITION]! & (bytes.length - 1);
      const length = bytes.readInt32LE(offset);
      if (length !== WRAP) onRecord(bytes.subarray(offset + HEADER_BYTES, offset + HEADER_BYTES + length));
      Atomics.add(control, READ_POSITION, length === WRAP ? bytes.length - offset : getPaddedSize(length));
    }
    return control[READ_POSITION] !== written;
  }

  /** Returns and resets the number of lost records. */
  takeLostCount(): number {
    return Atomics.exchange(this.control, LOST_COUNT, 0) >>> 0;
  }

  private reclaim(): void {
    const { bytes } = this;
    for (const read = Atomics.load(this.control, READ_POSITION); this.reclaimedPosition !== read;) {
      const offset = this.reclaimedPosition & (bytes.length - 1);
      const length = bytes.readInt32LE(offset);
      if (length !== WRAP) this.quota.charge(bytes.readInt32LE(offset + 4), -getPaddedSize(length));
      this.reclaimedPosition =
        (this.reclaimedPosition + (length === WRAP ? bytes.length - offset : getPaddedSize(length))) | 0;
    }
  }
}

function getPaddedSize(length: number): number {
  return (HEADER_BYTES + length + 3) & ~3;
}
