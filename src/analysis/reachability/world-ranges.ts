import { formatAddressRange, fromOrdinal, type Interval, toInterval } from '../../net/interval.ts';
import type { Family, Prefix } from '../../net/prefix.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import { getEndpointIndex, isService } from '../../policy/evaluator/lookup.ts';

/** A range of world addresses that every rule of every cluster treats identically. */
export interface WorldSpan extends Interval {
  /** An address in the span that no endpoint or Service owns, and its ipcache index in each cluster. */
  readonly sample: Prefix;
  readonly ipcacheIndexes: readonly number[];
}

/** Partitions the world addresses of `family`. A span also starts at each ordinal in `extraBoundaries`. */
export function computeWorldSpans(
  clusters: readonly CompiledPolicy[],
  family: Family,
  extraBoundaries: readonly bigint[] = [],
): WorldSpan[] {
  const isWorld = ({ tables }: CompiledPolicy, ipcacheIndex: number): boolean =>
    getEndpointIndex(tables, ipcacheIndex) < 0 && !isService(tables, ipcacheIndex);
  const prefixes = clusters.flatMap((compiled) =>
    compiled.selectorCache.targets
      .slice(0, compiled.selectorCache.entryCount)
      .flatMap(({ prefix }, ipcacheIndex) =>
        prefix.family === family && isWorld(compiled, ipcacheIndex) ? prefix : [],
      ),
  );
  const boundaries = [
    ...new Set([...extraBoundaries, ...prefixes.map(toInterval).flatMap(({ first, last }) => [first, last + 1n])]),
  ].sort((a, b) => (a < b ? -1 : 1));
  return boundaries.slice(0, -1).flatMap((first, i): WorldSpan | [] => {
    const last = boundaries[i + 1]! - 1n;
    // Try the first address last, because a network address is a confusing example.
    for (let offset = 1n; offset <= last - first + 1n; offset++) {
      const sample = fromOrdinal(first + (offset % (last - first + 1n)));
      const ipcacheIndexes = clusters.map(({ tables }) => lookUpAddress(tables, sample));
      if (ipcacheIndexes.every((ipcacheIndex, versionIndex) => isWorld(clusters[versionIndex]!, ipcacheIndex)))
        return { first, last, sample, ipcacheIndexes };
    }
    return [];
  });
}

export interface WorldRange<T> {
  /** A CIDR if the range is exactly one, or else `first-last`. */
  readonly name: string;
  readonly span: WorldSpan;
  readonly value: T;
}

/** Merges adjacent spans with equal values, and omits those for which `getValue` returns undefined. */
export function mergeSpans<T>(
  spans: readonly WorldSpan[],
  getValue: (span: WorldSpan) => T | undefined,
  isEqual: (a: T, b: T) => boolean = Object.is,
): WorldRange<T>[] {
  const runs: { span: WorldSpan; last: bigint; value: T | undefined }[] = [];
  for (const span of spans) {
    const value = getValue(span);
    const run = runs.at(-1);
    if (run && (run.value === undefined || value === undefined ? run.value === value : isEqual(run.value, value)))
      run.last = span.last;
    else runs.push({ span, last: span.last, value });
  }
  return runs.flatMap(({ span, last, value }) =>
    value === undefined ? [] : { name: formatAddressRange({ first: span.first, last }), span, value },
  );
}

/** The FQDN patterns of all rules, each with a `sample` name that matches as few other patterns as possible. */
export function listDomainPatterns(clusters: readonly CompiledPolicy[]): { pattern: string; sample: string }[] {
  const patterns = new Set(
    clusters.flatMap(({ orderedRules }) => orderedRules.flatMap(({ rule }) => rule.domains ?? [])),
  );
  return [...patterns].sort().map((pattern) => ({
    pattern,
    sample: pattern.replace(/^\*+$|^\*\*+(?=\.)/, 'any-name.any-name').replace(/\*+/g, 'any-name'),
  }));
}
