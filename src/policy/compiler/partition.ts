import type { TargetSet } from './selector-cache.ts';

export interface Partition {
  /** The class ID of each target. */
  readonly classIds: Int32Array;
  readonly classCount: number;
  /** Returns the classes whose union is `targetSet`, which must be one of the partitioned sets. */
  listClasses(targetSet: TargetSet): number[];
}

/** Computes the fewest classes such that each of `targetSets` is a union of classes, in time linear in their sizes. */
export function computePartition(targetCount: number, targetSets: Iterable<TargetSet>): Partition {
  const classIds = new Int32Array(targetCount);
  const classSizes = new Int32Array(targetCount).fill(targetCount, 0, 1);
  const selectedCounts = new Int32Array(targetCount);
  const newClassIds = new Int32Array(targetCount);
  let classCount = 1;
  for (const targetSet of new Set(targetSets)) {
    const touchedClasses: number[] = [];
    for (const target of targetSet)
      if (selectedCounts[classIds[target]!]!++ === 0) touchedClasses.push(classIds[target]!);
    for (const oldClassId of touchedClasses) {
      const movedCount = selectedCounts[oldClassId]!;
      selectedCounts[oldClassId] = 0;
      newClassIds[oldClassId] = movedCount === classSizes[oldClassId] ? oldClassId : classCount++;
      classSizes[oldClassId]! -= movedCount;
      classSizes[newClassIds[oldClassId]!]! += movedCount;
    }
    for (const target of targetSet) classIds[target] = newClassIds[classIds[target]!]!;
  }
  const firstTargets = new Int32Array(classCount);
  for (let target = targetCount - 1; target >= 0; target--) firstTargets[classIds[target]!] = target;
  const listClasses = (targetSet: TargetSet): number[] =>
    targetSet.filter((target) => firstTargets[classIds[target]!] === target).map((target) => classIds[target]!);
  return { classIds, classCount, listClasses };
}
