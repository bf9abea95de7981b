import { fromOrdinal, toInterval } from '../../net/interval.ts';
import { comparePrefixes, containsPrefix, type Prefix, toPrefixKey } from '../../net/prefix.ts';
import { type Endpoint, listAllAddresses } from './endpoints.ts';

/**
 * Partitions each endpoint's subnets by the CIDRs in `blocks` and adds one sample address per partition to the
 * endpoint, so that a query for the endpoint covers every partition.
 */
export function sampleSubnets(endpoints: readonly Endpoint[], blocks: readonly Prefix[]): void {
  if (!endpoints.some(({ subnets }) => subnets)) return;
  const ranges = new Map<string, { prefix: Prefix; endpoint?: Endpoint }>();
  for (const prefix of blocks) ranges.set(toPrefixKey(prefix), { prefix });
  for (const endpoint of endpoints)
    for (const prefix of [...listAllAddresses(endpoint), ...(endpoint.subnets ?? [])])
      ranges.set(toPrefixKey(prefix), { prefix, endpoint });
  const ordered = [...ranges.values()].sort((a, b) => comparePrefixes(a.prefix, b.prefix));
  inheritOwners(ordered).forEach(({ prefix, endpoint }, i) => {
    if (!endpoint?.subnets || endpoint.addresses.includes(prefix)) return;
    const { first, last } = toInterval(prefix);
    const findUncoveredAddress = (start: bigint): bigint | undefined => {
      let next = start;
      for (let j = i + 1; j < ordered.length && containsPrefix(prefix, ordered[j]!.prefix); j++) {
        const inner = toInterval(ordered[j]!.prefix);
        if (inner.first > next) break;
        if (inner.last >= next) next = inner.last + 1n;
      }
      return next <= last ? next : undefined;
    };
    // Prefer a host address to the subnet's network address.
    const sample = findUncoveredAddress(first + 1n) ?? findUncoveredAddress(first);
    if (sample !== undefined) endpoint.addresses.push(fromOrdinal(sample));
  });
}

/** Assigns each unowned prefix the endpoint of its longest enclosing subnet. `ranges` must be sorted by address. */
export function inheritOwners<T extends { readonly prefix: Prefix; readonly endpoint?: Endpoint }>(ranges: T[]): T[] {
  const enclosing: T[] = [];
  return ranges.map((range) => {
    while (enclosing.length > 0 && !containsPrefix(enclosing.at(-1)!.prefix, range.prefix)) enclosing.pop();
    if (range.endpoint?.subnets) enclosing.push(range);
    return range.endpoint || enclosing.length === 0 ? range : { ...range, endpoint: enclosing.at(-1)!.endpoint };
  });
}
