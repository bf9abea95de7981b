import { fromOrdinal, getFamilyInterval, offsetAddress, toOrdinal } from '../../net/interval.ts';
import {
  containsPrefix,
  countHostBits,
  isSubnet,
  overlapsPrefix,
  type Prefix,
  parseCidr,
  toPrefixKey,
} from '../../net/prefix.ts';
import { type Endpoint, listAllAddresses } from './endpoints.ts';

/** Ranges not routed on the Internet, in order of preference: policies rarely reference the benchmarking range. */
const POOLS = {
  4: ['198.18.0.0/15', '100.64.0.0/10', '10.244.0.0/16', '172.28.0.0/14', '240.0.0.0/10'],
  6: ['fd74:6170:7761::/96', '2001:2::/96', '3fff::/96'],
};

/** Shorter prefixes are catch-all CIDRs, which no pool could avoid. */
const MIN_AVOIDED_PREFIX_LENGTH = 4;

export interface AddressPlan {
  readonly podNetwork: readonly Prefix[];
  /** The addresses and CIDRs in the manifests. */
  readonly referenced: readonly Prefix[];
  /** The `except` ranges of /0 CIDR rules. Pod addresses are preferably allocated from these. */
  readonly privateRanges: readonly Prefix[];
}

const MAX_ATTEMPTS = 4096;
/** Pool offsets come from a 32-bit hash, so a larger pool is truncated to this size. */
const MAX_POOL_SIZE = 2 ** 32;

/**
 * Assigns one address per family to each endpoint that has none. Addresses are derived from a hash of the name, so they
 * are deterministic, and avoid those in the manifests. Pods use `podNetwork` until it is exhausted.
 */
export function assignSyntheticAddresses(
  endpoints: readonly Endpoint[],
  { podNetwork, referenced, privateRanges }: AddressPlan,
): void {
  const unaddressed = endpoints
    .filter(({ addresses, needsSyntheticIpv4 }) => addresses.length === 0 || needsSyntheticIpv4)
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  if (unaddressed.length === 0) return;
  const inUse = [...referenced, ...endpoints.flatMap(listAllAddresses)];
  const usedKeys = new Set(inUse.map(toPrefixKey));
  const blocks = inUse.filter((prefix) => prefix.length >= MIN_AVOIDED_PREFIX_LENGTH && isSubnet(prefix));
  const allocateAddress = ({ name }: Endpoint, pool: Prefix): Prefix | undefined => {
    const size = Math.min(2 ** countHostBits(pool), MAX_POOL_SIZE);
    const inner = blocks.filter((block) => block.length > pool.length && containsPrefix(pool, block));
    for (
      let attempt = 0, offset = hashName(name) % size;
      attempt < Math.min(size, MAX_ATTEMPTS);
      attempt++, offset = (offset + 1) % size
    ) {
      // Skip .0 and .255, and in the pod network .1, which belongs to the node.
      if (offset % 256 === 0 || offset % 256 === 255 || (offset % 256 === 1 && podNetwork.includes(pool))) continue;
      const address = offsetAddress(pool, offset);
      // For the first half of the attempts, also avoid CIDRs inside the pool that rules reference.
      const isAvoided =
        attempt < Math.min(size, MAX_ATTEMPTS) / 2 && inner.some((block) => containsPrefix(block, address));
      if (!isAvoided && !usedKeys.has(toPrefixKey(address))) return usedKeys.add(toPrefixKey(address)) && address;
    }
    return undefined;
  };
  for (const family of [4, 6] as const) {
    const pools = POOLS[family].map((text) => parseCidr(text)!);
    const freePools = pools.filter(
      (candidate) => ![...blocks, ...podNetwork].some((block) => overlapsPrefix(block, candidate)),
    );
    const fallbackPool =
      freePools.find((candidate) => privateRanges.some((range) => containsPrefix(range, candidate))) ??
      freePools[0] ??
      pools[0]!;
    const ranges = podNetwork.filter((range) => range.family === family);
    for (const endpoint of unaddressed) {
      if (endpoint.addresses.some((address) => address.family === family)) continue;
      let address: Prefix | undefined;
      while (!address && endpoint.kind === 'pod' && ranges.length > 0) {
        const index = (hashName(endpoint.name) >>> 8) % ranges.length;
        address = allocateAddress(endpoint, ranges[index]!);
        if (!address) ranges.splice(index, 1);
      }
      address ??= allocateAddress(endpoint, fallbackPool);
      if (!address) throw new Error(`synthetic address pool ${fallbackPool.text} is exhausted`);
      endpoint.addresses.push(address);
      endpoint.hasSyntheticAddress = true;
    }
  }
}

/** Allocates the highest free address that is at most `highest`, and adds its key to `usedKeys`. */
export function allocateAtOrBelow(highest: Prefix, usedKeys: Set<string>): Prefix | undefined {
  for (let candidate = toOrdinal(highest); candidate >= getFamilyInterval(highest.family).first; candidate--) {
    const address = fromOrdinal(candidate);
    if (usedKeys.has(toPrefixKey(address))) continue;
    usedKeys.add(toPrefixKey(address));
    return address;
  }
  return undefined;
}

/** FNV-1a. */
function hashName(name: string): number {
  let hash = 0x811c9dc5;
  for (let i = 0; i < name.length; i++) hash = Math.imul(hash ^ name.charCodeAt(i), 0x01000193);
  return hash >>> 0;
}
