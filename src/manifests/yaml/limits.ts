import { isMapping } from '../schemas/schema.ts';

/** Per-file limit. Without it, aliases could expand a small file to many objects, each within MAX_OBJECT_VALUES. */
export const MAX_EXPANDED_VALUES = 10_000_000;

/** Counts the values in `document` as if its aliases were expanded. Returns Infinity for a cycle. */
export function computeExpandedSize(document: unknown): number {
  const sizes = new Map<object, number>();
  const countValues = (value: unknown, depth: number): number => {
    if (typeof value !== 'object' || value === null) return 1;
    if (!sizes.has(value)) {
      sizes.set(value, Number.POSITIVE_INFINITY);
      if (depth <= MAX_DEPTH)
        sizes.set(
          value,
          Object.values(value).reduce((sum, child) => sum + countValues(child, depth + 1), 1),
        );
    }
    return sizes.get(value)!;
  };
  return countValues(document, 0);
}

/** Far above etcd's object size limit (1.5 MiB). An alias is counted once per use. */
export const MAX_OBJECT_VALUES = 1_000_000;
export const MAX_DEPTH = 100;

const LABEL_MAPS = new Set(['labels', 'matchLabels', 'selector']);

/**
 * Converts nulls in place as the API server does: a null field to undefined, a null label value to "". Returns false
 * early if `object` exceeds MAX_OBJECT_VALUES or MAX_DEPTH.
 */
export function resolveNulls(object: unknown): boolean {
  let remainingValues = MAX_OBJECT_VALUES;
  const visitValue = (value: unknown, isLabelMap: boolean, depth: number): boolean => {
    if (--remainingValues < 0 || depth > MAX_DEPTH) return false;
    if (typeof value !== 'object') return true;
    if (Array.isArray(value)) return value.every((item) => visitValue(item, false, depth + 1));
    if (!isMapping(value)) return true;
    for (const key in value) {
      if (value[key] !== null) {
        if (!visitValue(value[key], LABEL_MAPS.has(key), depth + 1)) return false;
      } else value[key] = isLabelMap && key !== 'matchLabels' && key !== 'matchExpressions' ? '' : undefined;
    }
    return true;
  };
  return visitValue(object, false, 0);
}
