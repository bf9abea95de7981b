const INITIAL_SLOTS = 1 << 10;
/** Below this size the maximum load factor is 1/4, so that most lookups need one probe. From here on it is 1/2. */
const SPARSE_SLOTS = 1 << 21;

export type SlotAllocator = (slotCount: number) => Int32Array;

/**
 * Maps flow hashes to connection IDs, with linear probing. A slot is 0, or holds the ID in the bits of `mask` and the
 * rest of the hash above them.
 */
export class HashIndex {
  slots: Int32Array = new Int32Array(INITIAL_SLOTS);
  mask = INITIAL_SLOTS - 1;
  private size = 0;
  /** Indexed by connection ID. */
  readonly hashes: Int32Array;
  private readonly allocate: SlotAllocator;

  constructor(capacity: number, allocate: SlotAllocator) {
    this.hashes = new Int32Array(capacity + 1);
    this.allocate = allocate;
  }

  /** Returns the first slot from `startSlot` that matches `hash` or is empty. */
  probe(hash: number, startSlot: number): number {
    const { slots, mask } = this;
    let slot = startSlot & mask;
    for (let slotValue = slots[slot]!; slotValue !== 0 && ((slotValue ^ hash) & ~mask) !== 0; slotValue = slots[slot]!)
      slot = (slot + 1) & mask;
    return slot;
  }

  /** Returns 0 for an empty slot. */
  getId(slot: number): number {
    return this.slots[slot & this.mask]! & this.mask;
  }

  /** `id` must be at least 1, and at most the index's peak size. */
  add(hash: number, id: number): void {
    if (++this.size * (this.mask < SPARSE_SLOTS - 1 ? 4 : 2) > this.slots.length) this.grow();
    this.hashes[id] = hash;
    this.insertSlot(hash, id);
  }

  delete(id: number): void {
    const { slots, mask, hashes } = this;
    let gap = hashes[id]! & mask;
    while ((slots[gap]! & mask) !== id) gap = (gap + 1) & mask;
    // Backward-shift deletion, so that lookups need no tombstones.
    for (let slot = (gap + 1) & mask; slots[slot] !== 0; slot = (slot + 1) & mask) {
      if (((slot - hashes[slots[slot]! & mask]!) & mask) < ((slot - gap) & mask)) continue;
      slots[gap] = slots[slot]!;
      gap = slot;
    }
    slots[gap] = 0;
    this.size--;
  }

  private insertSlot(hash: number, id: number): void {
    const { slots, mask } = this;
    let slot = hash & mask;
    while (slots[slot] !== 0) slot = (slot + 1) & mask;
    slots[slot] = (hash & ~mask) | id;
  }

  /** Growth happens only at a new peak `size`, when every ID below `size` is in use. */
  private grow(): void {
    this.slots = this.allocate(this.slots.length * 2);
    this.mask = this.slots.length - 1;
    for (let id = 1; id < this.size; id++) this.insertSlot(this.hashes[id]!, id);
  }
}
