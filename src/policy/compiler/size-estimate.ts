import type { Clause } from './clauses.ts';
import type { TargetSet } from './selector-cache.ts';
import { checkTableSize, MAX_TABLE_WORDS } from './size-limits.ts';

/**
 * Throws TableSizeError if the bitsets would exceed the limit, before any is built. There is one for each of `peerSets`
 * and for each port class of each subject; classes with equal peers and action flags count once.
 */
export function checkBitsetCount(
  subjects: readonly (readonly Clause[])[][],
  peerSets: ReadonlySet<TargetSet>,
  actionFlags: Int32Array,
  bitsetWords: number,
): void {
  const clauseCount = subjects.flat().reduce((sum, group) => sum + group.length, 0);
  if ((peerSets.size + 2 * clauseCount) * bitsetWords <= MAX_TABLE_WORDS) return;
  const setIds = new Map([...peerSets].map((targetSet, id) => [targetSet, id]));
  const classHashes = new Set<number>();
  for (const groups of subjects) {
    // A class is identified by the sum of its clauses' hashes, which changes only where a clause starts or ends.
    const hashDeltas = new Map<number, number>();
    for (const { ruleIndex, peers: targetSet, firstKey, lastKey } of groups.flat()) {
      const product = Math.imul(setIds.get(targetSet)! ^ Math.imul(actionFlags[ruleIndex]!, 0x85ebca6b), 0x9e3779b1);
      const hash = Math.imul(product ^ (product >>> 15), 0xc2b2ae35);
      hashDeltas.set(firstKey, (hashDeltas.get(firstKey) ?? 0) + hash);
      hashDeltas.set(lastKey + 1, (hashDeltas.get(lastKey + 1) ?? 0) - hash);
    }
    let sum = 0;
    for (const key of Int32Array.from(hashDeltas.keys()).sort()) {
      sum += hashDeltas.get(key)!;
      classHashes.add(sum);
    }
    checkTableSize((peerSets.size + classHashes.size) * bitsetWords);
  }
}
