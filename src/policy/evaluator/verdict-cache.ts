import type { Decision } from './decision.ts';
import type { L7Rules } from './l7-rules.ts';

const SLOT_BITS = 16;
const SLOT_WORDS = 4;
/** Port keys are below this bit of a slot's third word, and the verdict is above it. */
const VERDICT_SHIFT = 18;
const PORT_KEY_MASK = (1 << VERDICT_SHIFT) - 1;

/**
 * A two-way set-associative cache of the verdicts that the bitsets alone cannot give: those that depend on a Service's
 * backends, on FQDNs or on audited policies. Each slot also holds the connection's Decision and L7 rules, once requested.
 */
export class VerdictCache {
  /** Per slot: `src` + 1, `dst`, the port key with the verdict, and the FQDN class. */
  private readonly words = new Int32Array(SLOT_WORDS << SLOT_BITS);
  readonly decisions = new Array<Decision | undefined>(1 << SLOT_BITS);
  readonly l7Rules = new Array<readonly L7Rules[] | undefined>(1 << SLOT_BITS);

  /** Returns the slot, or -1. */
  find(src: number, dst: number, portKey: number, fqdnClass: number): number {
    const slot = hashKey(src, dst, portKey, fqdnClass);
    if (this.matchesKey(slot, src, dst, portKey, fqdnClass)) return slot;
    return this.matchesKey(slot ^ 1, src, dst, portKey, fqdnClass) ? slot ^ 1 : -1;
  }

  /** Returns the slot. Its previous entry moves to the other slot of the set. */
  insert(src: number, dst: number, portKey: number, fqdnClass: number, verdict: number): number {
    const { words, decisions, l7Rules } = this;
    const slot = hashKey(src, dst, portKey, fqdnClass);
    const offset = slot * SLOT_WORDS;
    if (words[offset] !== 0) {
      words.copyWithin(offset ^ SLOT_WORDS, offset, offset + SLOT_WORDS);
      decisions[slot ^ 1] = decisions[slot];
      l7Rules[slot ^ 1] = l7Rules[slot];
    }
    words[offset] = src + 1;
    words[offset + 1] = dst;
    words[offset + 2] = portKey | (verdict << VERDICT_SHIFT);
    words[offset + 3] = fqdnClass;
    decisions[slot] = l7Rules[slot] = undefined;
    return slot;
  }

  getVerdict(slot: number): number {
    return this.words[slot * SLOT_WORDS + 2]! >>> VERDICT_SHIFT;
  }

  private matchesKey(slot: number, src: number, dst: number, portKey: number, fqdnClass: number): boolean {
    const { words } = this;
    const offset = slot * SLOT_WORDS;
    return (
      words[offset] === src + 1 &&
      words[offset + 1] === dst &&
      (words[offset + 2]! & PORT_KEY_MASK) === portKey &&
      words[offset + 3] === fqdnClass
    );
  }
}

function hashKey(src: number, dst: number, portKey: number, fqdnClass: number): number {
  const hash =
    Math.imul(src, 0x2545f491) ^ Math.imul(dst, 0x27d4eb2f) ^ Math.imul(portKey + (fqdnClass << 18), 0x165667b1);
  return Math.imul(hash ^ (hash >>> 15), 0x9e3779b1) >>> (32 - SLOT_BITS);
}
