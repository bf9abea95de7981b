const BUCKET_BITS = 13;
const BUCKET_SIZE = 8;

/**
 * For each port, a set of up to 65,536 recent keys, stored as 32-bit fingerprints. A key is two seeded hashes. A full
 * bucket evicts its oldest key, and no port affects another's keys.
 */
export class FingerprintSet {
  /** Each bucket is ordered newest first, and 0 is an empty slot. */
  private readonly tables: (Int32Array | undefined)[] = [];

  add(port: number, firstHash: number, secondHash: number): void {
    this.tables[port] ??= new Int32Array(BUCKET_SIZE << BUCKET_BITS);
    const table = this.tables[port];
    let fingerprint = toFingerprint(firstHash, secondHash);
    if (this.findSlot(port, firstHash, secondHash) >= 0) return;
    for (let slot = toBucket(firstHash, secondHash), end = slot + BUCKET_SIZE; slot < end && fingerprint; slot++) {
      const older = table[slot]!;
      table[slot] = fingerprint;
      fingerprint = older;
    }
  }

  has(port: number, firstHash: number, secondHash: number): boolean {
    return this.findSlot(port, firstHash, secondHash) >= 0;
  }

  /** Returns whether the key was present. */
  delete(port: number, firstHash: number, secondHash: number): boolean {
    const slot = this.findSlot(port, firstHash, secondHash);
    if (slot >= 0) this.tables[port]![slot] = 0;
    return slot >= 0;
  }

  removePort(port: number): void {
    this.tables[port] = undefined;
  }

  private findSlot(port: number, firstHash: number, secondHash: number): number {
    const table = this.tables[port];
    if (table === undefined) return -1;
    const fingerprint = toFingerprint(firstHash, secondHash);
    for (let slot = toBucket(firstHash, secondHash), end = slot + BUCKET_SIZE; slot < end; slot++)
      if (table[slot] === fingerprint) return slot;
    return -1;
  }
}

function toFingerprint(firstHash: number, secondHash: number): number {
  return firstHash ^ secondHash || 1;
}

function toBucket(firstHash: number, secondHash: number): number {
  const hash = Math.imul(firstHash, 0x2545f491) + Math.imul(secondHash, 0x9e3779b1);
  return (hash >>> (32 - BUCKET_BITS)) * BUCKET_SIZE;
}
