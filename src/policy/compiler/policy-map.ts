import type { Clause } from './clauses.ts';
import type { InternArena } from './intern-arena.ts';
import { countBitsetWords, PAGE_KEYS } from './layout.ts';
import type { TargetSet } from './selector-cache.ts';
import { checkTableSize } from './size-limits.ts';
import {
  ALLOW,
  AUDIT,
  FQDN_DEPENDENT,
  INSPECT,
  KEY_COUNT,
  OUTCOME_FLAG_COUNT,
  RULE_AUDITED,
  RULE_NEEDS_FQDN,
  RULE_OUTCOME_MASK,
  RULE_SKIPS_TIER,
  RULE_TERMINAL,
  RULE_TIER_SHIFT,
  UNENFORCEABLE,
} from './tables.ts';

/** The arena offset of an identity bitset, and the indexes of its nonzero words. */
export interface PeerBitset {
  readonly offset: number;
  readonly nonZeroWords: readonly number[];
}

// During a build, each port class has one bit plane for each outcome flag, plus CLOSED and DECIDED.
const getPlaneIndex = (bit: number): number => 31 - Math.clz32(bit);
/** Peers that later rules in this tier cannot affect: already decided, or passed to the next tier. */
const CLOSED = OUTCOME_FLAG_COUNT;
/** Peers that a terminal rule has matched. */
const DECIDED = OUTCOME_FLAG_COUNT + 1;
const PLANE_COUNT = OUTCOME_FLAG_COUNT + 2;

/** Flattens a subject's clauses, applying tiers and precedence, into one bitset for each port class. */
export class PolicyMapBuilder {
  private readonly arena: InternArena;
  private readonly ruleFlags: Int32Array;
  private readonly peerBitsets: ReadonlyMap<TargetSet, PeerBitset>;
  private readonly bitsetWords: number;
  /** Masks the valid identities in the last word of a bitset. */
  private readonly lastWordMask: number;
  private readonly emptyBitset: number;
  private readonly classRecord: Int32Array;
  private readonly scratch = [new Int32Array(0), new Int32Array(0)];
  private readonly flagBitsets = new Int32Array(OUTCOME_FLAG_COUNT);
  private readonly page = new Int32Array(PAGE_KEYS);
  private readonly classMap = new Int32Array(KEY_COUNT / PAGE_KEYS);
  private readonly uniformPages = new Map<number, number>();

  constructor(
    arena: InternArena,
    ruleFlags: Int32Array,
    peerBitsets: ReadonlyMap<TargetSet, PeerBitset>,
    identityCount: number,
  ) {
    this.arena = arena;
    this.ruleFlags = ruleFlags;
    this.peerBitsets = peerBitsets;
    this.bitsetWords = countBitsetWords(identityCount);
    this.lastWordMask = -1 >>> (-identityCount & 31);
    this.emptyBitset = arena.intern(new Int32Array(this.bitsetWords));
    this.classRecord = new Int32Array(1 + this.bitsetWords);
  }

  /** Returns the offset of the subject's class map. `clauses` must be sorted by `ruleIndex`. */
  buildClassMap(clauses: readonly Clause[]): number {
    const boundaries = new Set([0, KEY_COUNT]);
    for (const { firstKey, lastKey } of clauses) boundaries.add(firstKey).add(lastKey + 1);
    const classStarts = Int32Array.from(boundaries).sort();
    const enforced = clauses.filter(({ ruleIndex }) => (this.ruleFlags[ruleIndex]! & RULE_AUDITED) === 0);
    const planes = this.computePlanes(enforced, classStarts, 0);
    const withAudited = enforced.length < clauses.length ? this.computePlanes(clauses, classStarts, 1) : planes;
    const classes = Array.from(classStarts.subarray(1), (_, i) =>
      this.storeClass(planes, withAudited, i * PLANE_COUNT * this.bitsetWords),
    );
    return this.storeClassMap(classStarts, classes);
  }

  private computePlanes(clauses: readonly Clause[], classStarts: Int32Array, scratchIndex: number): Int32Array {
    const { bitsetWords } = this;
    const stride = PLANE_COUNT * bitsetWords;
    const size = (classStarts.length - 1) * stride;
    checkTableSize(size);
    if (this.scratch[scratchIndex]!.length < size) this.scratch[scratchIndex] = new Int32Array(size);
    const planes = this.scratch[scratchIndex]!.fill(0, 0, size);
    const classOffsets = new Map(Array.from(classStarts, (key, i) => [key, i * stride]));
    let hasSkipped = false;
    let tier = 0;
    for (const { ruleIndex, peers, firstKey, lastKey } of clauses) {
      const actionFlags = this.ruleFlags[ruleIndex]!;
      if (hasSkipped && actionFlags >>> RULE_TIER_SHIFT !== tier) {
        for (let classOffset = 0; classOffset < size; classOffset += stride)
          planes.copyWithin(
            classOffset + CLOSED * bitsetWords,
            classOffset + DECIDED * bitsetWords,
            classOffset + stride,
          );
        hasSkipped = false;
      }
      tier = actionFlags >>> RULE_TIER_SHIFT;
      hasSkipped ||= (actionFlags & RULE_SKIPS_TIER) !== 0;
      this.applyClause(
        planes,
        classOffsets.get(firstKey)!,
        classOffsets.get(lastKey + 1)!,
        this.peerBitsets.get(peers)!,
        getPlaneMask(actionFlags),
      );
    }
    return planes;
  }

  /** In each port class in [`start`, `end`), sets the peers that are not CLOSED in the planes selected by `mask`. */
  private applyClause(
    planes: Int32Array,
    start: number,
    end: number,
    { offset, nonZeroWords }: PeerBitset,
    mask: number,
  ): void {
    const { bitsetWords } = this;
    const { words } = this.arena;
    for (let classOffset = start; classOffset < end; classOffset += PLANE_COUNT * bitsetWords) {
      for (const wordIndex of nonZeroWords) {
        const matched = words[offset + wordIndex]! & ~planes[classOffset + CLOSED * bitsetWords + wordIndex]!;
        if (matched === 0) continue;
        for (let remainingMask = mask; remainingMask !== 0; remainingMask &= remainingMask - 1)
          planes[classOffset + getPlaneIndex(remainingMask & -remainingMask) * bitsetWords + wordIndex]! |= matched;
      }
    }
  }

  private storeClass(planes: Int32Array, withAudited: Int32Array, classOffset: number): number {
    const { bitsetWords, classRecord, flagBitsets } = this;
    const [allow, unenforceable, inspect, fqdn, audit] = [ALLOW, UNENFORCEABLE, INSPECT, FQDN_DEPENDENT, AUDIT].map(
      (bit) => classOffset + getPlaneIndex(bit) * bitsetWords,
    ) as [number, number, number, number, number];
    const decided = classOffset + DECIDED * bitsetWords;
    let anyFlagged = 0;
    for (let wordIndex = 0; wordIndex < bitsetWords; wordIndex++) {
      const validMask = wordIndex === bitsetWords - 1 ? this.lastWordMask : -1;
      // A peer that no terminal rule matches is allowed.
      const allowed = (planes[allow + wordIndex]! | ~planes[decided + wordIndex]!) & validMask;
      const allowedWithAudited = (withAudited[allow + wordIndex]! | ~withAudited[decided + wordIndex]!) & validMask;
      planes[allow + wordIndex] = allowed;
      planes[audit + wordIndex] = allowed ^ allowedWithAudited;
      planes[fqdn + wordIndex]! |= withAudited[fqdn + wordIndex]!;
      planes[inspect + wordIndex]! |= withAudited[inspect + wordIndex]!;
      planes[unenforceable + wordIndex]! &= ~allowed;
      const flagged = planes[inspect + wordIndex]! | planes[fqdn + wordIndex]! | planes[audit + wordIndex]!;
      classRecord[1 + wordIndex] = allowed & ~flagged;
      anyFlagged |= flagged;
    }
    for (let flagIndex = 0; flagIndex < OUTCOME_FLAG_COUNT; flagIndex++) {
      const planeOffset = classOffset + flagIndex * bitsetWords;
      // The ALLOW flag bitset is read only for peers that are not in the fast-path bitset.
      const isNeeded = planeOffset === allow ? anyFlagged !== 0 : !isZero(planes, planeOffset, bitsetWords);
      flagBitsets[flagIndex] = isNeeded ? this.arena.intern(planes, planeOffset, bitsetWords) : this.emptyBitset;
    }
    classRecord[0] = flagBitsets.every((offset) => offset === this.emptyBitset) ? 0 : this.arena.intern(flagBitsets);
    return this.arena.intern(classRecord) + 1;
  }

  private storeClassMap(classStarts: Int32Array, classes: readonly number[]): number {
    const { classMap, page } = this;
    let classIndex = 0;
    for (let key = 0; key < KEY_COUNT;) {
      while (classStarts[classIndex + 1]! <= key) classIndex++;
      const wholePages = Math.floor((classStarts[classIndex + 1]! - key) / PAGE_KEYS);
      if (wholePages > 0) {
        const uniformPage =
          this.uniformPages.get(classes[classIndex]!) ?? this.arena.intern(page.fill(classes[classIndex]!));
        this.uniformPages.set(classes[classIndex]!, uniformPage);
        classMap.fill(uniformPage, key / PAGE_KEYS, key / PAGE_KEYS + wholePages);
      } else {
        for (let i = classIndex; classStarts[i]! < key + PAGE_KEYS; i++)
          page.fill(classes[i]!, Math.max(0, classStarts[i]! - key), classStarts[i + 1]! - key);
        classMap[key / PAGE_KEYS] = this.arena.intern(page);
      }
      key += Math.max(1, wholePages) * PAGE_KEYS;
    }
    return this.arena.intern(classMap);
  }
}

/** Returns the mask of planes in which a rule with `actionFlags` sets its peers. */
function getPlaneMask(actionFlags: number): number {
  if (actionFlags & RULE_NEEDS_FQDN) return FQDN_DEPENDENT;
  const closedMask = actionFlags & (RULE_TERMINAL | RULE_SKIPS_TIER) ? 1 << CLOSED : 0;
  return (actionFlags & RULE_OUTCOME_MASK) | closedMask | (actionFlags & RULE_TERMINAL ? 1 << DECIDED : 0);
}

function isZero(planes: Int32Array, start: number, count: number): boolean {
  for (let i = start; i < start + count; i++) if (planes[i] !== 0) return false;
  return true;
}
