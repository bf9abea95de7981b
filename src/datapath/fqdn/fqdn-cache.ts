import { type Address, type AddressKey, fromAddressKey, isSameAddress, toAddressKey } from '../../net/address.ts';
import { INSPECTED } from '../../packet/reasons.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import { DomainClassifier } from '../../policy/evaluator/domain-classifier.ts';
import type { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import { NO_NAMES } from '../../policy/evaluator/trace.ts';
import { hasExpired } from '../limits/expiry.ts';
import { ONE_PORT } from '../limits/quota.ts';
import { QuotaCache } from '../limits/quota-cache.ts';

const MAX_NAMES_PER_ADDRESS = 64;
const MAX_CACHED_NAMES = 1 << 18;
/** The minimum quota cost of an address, in names. */
const MIN_ADDRESS_COST = 4;
/** Bounds how stale an address's LRU position can be. */
const MAX_SNAPSHOT_SECONDS = 16;

/** The DNS server that sent a response. */
export interface DnsServer {
  readonly address: Address;
  readonly protocol: number;
  readonly port: number;
}

export interface FqdnEntry {
  readonly name: string;
  expires: number;
  readonly resolver: DnsServer;
}

/** One port's names for one address, oldest first. */
interface NameList {
  readonly port: number;
  readonly names: FqdnEntry[];
  readonly cache: NameCache;
}

/** An address's lists, and the last result of `listTrustedNames`, which connections with equal results share. */
interface AddressNames {
  lists: readonly NameList[];
  snapshot: readonly string[];
  /** If set, `snapshot` has all unexpired names from `fromSeconds` to `toSeconds`, and all came from this resolver. */
  resolver: DnsServer | undefined;
  fromSeconds: number;
  toSeconds: number;
}

type NameCache = QuotaCache<AddressKey, NameList>;

/**
 * Maps addresses to the FQDNs observed in DNS answers. Entries persist across policy changes. FQDNs that match a rule
 * are in a separate cache, so a flood of unmatched names cannot evict them.
 */
export class FqdnCache {
  private readonly matched: NameCache;
  private readonly unmatched: NameCache;
  private readonly byAddress = new Map<AddressKey, AddressNames>();
  private classifier = new DomainClassifier([]);
  private gcCursor = this.byAddress.entries();

  constructor(ports = ONE_PORT) {
    const createCache = (onEvict: (list: NameList, key: AddressKey) => void): NameCache =>
      new QuotaCache({
        capacity: MAX_CACHED_NAMES,
        ports,
        getSize: ({ names }) => Math.max(MIN_ADDRESS_COST, names.length),
        onEvict,
      });
    this.matched = createCache((list, key) => this.unlink(key, list));
    this.unmatched = createCache((list, key) => {
      this.unlink(key, list);
      for (const entry of list.names) this.promoteEntry(list.port, key, entry);
    });
  }

  get size(): number {
    return this.byAddress.size;
  }

  /** Sets the domain patterns of the active rules. */
  setPatterns(patterns: readonly string[]): void {
    this.classifier = new DomainClassifier(patterns.map((pattern) => [pattern]));
  }

  insert(address: Address, entry: FqdnEntry, port = 0): void {
    const cache = this.classifier.classify(entry.name) ? this.matched : this.unmatched;
    this.store(cache, port, toAddressKey(address), entry);
  }

  /** Returns the unexpired names of the address `key` that come from a resolver which the client's DNS rules cover. */
  listTrustedNames(
    key: AddressKey,
    nowSeconds: number,
    policy: PolicyEvaluator,
    clientIndex: number,
  ): readonly string[] {
    const cached = this.byAddress.get(key);
    if (!cached) return NO_NAMES;
    const { resolver, fromSeconds, toSeconds } = cached;
    if (resolver && !hasExpired(toSeconds, nowSeconds) && !hasExpired(nowSeconds, fromSeconds))
      return isTrustedResolver(policy, clientIndex, resolver) ? cached.snapshot : NO_NAMES;
    for (const { cache, port } of cached.lists) cache.touch(port, key);
    return takeSnapshot(cached, nowSeconds, policy, clientIndex);
  }

  /** Frees the expired entries of the next `addressCount` addresses. */
  collectExpired(nowSeconds: number, addressCount: number): void {
    for (let count = Math.min(addressCount, this.size); count > 0; count--) {
      const { value, done } = this.gcCursor.next();
      if (done) this.gcCursor = this.byAddress.entries();
      else for (const list of value[1].lists) this.removeExpired(value[0], list, nowSeconds);
    }
  }

  /** Yields the entries of each address and port. Insertion during iteration is safe. */
  *entries(): Generator<{ port: number; address: Address; names: readonly FqdnEntry[] }> {
    for (const [key, { lists }] of this.byAddress)
      for (const { port, names } of lists) yield { port, address: fromAddressKey(key), names };
  }

  removePort(port: number): void {
    this.unmatched.clear(port);
    this.matched.clear(port);
  }

  private store(cache: NameCache, port: number, key: AddressKey, entry: FqdnEntry): void {
    const cached = this.byAddress.get(key);
    const list = cached?.lists.find((candidate) => candidate.port === port && candidate.cache === cache);
    if (!cached || !list) {
      this.replaceList(cache, port, key, [entry]);
      return;
    }
    const { names } = list;
    const existing = names.find((other) => other.name === entry.name && hasSameResolver(other, entry));
    if (!existing || hasExpired(existing.expires, cached.fromSeconds)) cached.resolver = undefined;
    cache.touch(port, key);
    if (existing) {
      // An answer with a short TTL must not shorten the expiry time of an entry cached for another client.
      if (hasExpired(existing.expires, entry.expires)) existing.expires = entry.expires;
    } else if (names.length < MIN_ADDRESS_COST) names.push(entry);
    else if (names.length < MAX_NAMES_PER_ADDRESS) this.replaceList(cache, port, key, [...names, entry]);
    else {
      names.push(entry);
      const [evicted] = names.splice(this.findEvictionIndex(names), 1);
      if (cache === this.unmatched) this.promoteEntry(port, key, evicted!);
    }
  }

  private replaceList(cache: NameCache, port: number, key: AddressKey, names: FqdnEntry[]): void {
    const previous = cache.delete(port, key);
    if (previous) this.unlink(key, previous);
    const list = { port, names, cache };
    if (names.length > 0 && cache.set(port, key, list))
      this.setLists(key, [...(this.byAddress.get(key)?.lists ?? []), list]);
  }

  private removeExpired(key: AddressKey, { cache, port, names }: NameList, nowSeconds: number): void {
    const isCurrent = ({ expires }: FqdnEntry): boolean => !hasExpired(expires, nowSeconds);
    if (!names.every(isCurrent)) this.replaceList(cache, port, key, names.filter(isCurrent));
  }

  /** Prefers an entry that allows nothing beyond another entry, and then the one that expires first. */
  private findEvictionIndex(names: readonly FqdnEntry[]): number {
    const getClass = ({ name }: FqdnEntry): number => this.classifier.classify(name);
    const isRedundant = (index: number): boolean => {
      const entry = names[index]!;
      const nameClass = getClass(entry);
      return (
        nameClass === 0 ||
        names.some((other) => other !== entry && getClass(other) === nameClass && hasSameResolver(other, entry))
      );
    };
    // The last entry is the one being inserted.
    const order = [...names.keys()].slice(0, -1).sort((a, b) => (names[a]!.expires - names[b]!.expires) | 0);
    return order.find(isRedundant) ?? order[0]!;
  }

  /** Moves `entry` to the `matched` cache if a rule added since its insertion matches it. */
  private promoteEntry(port: number, key: AddressKey, entry: FqdnEntry): void {
    if (this.classifier.classify(entry.name)) this.store(this.matched, port, key, entry);
  }

  private unlink(key: AddressKey, list: NameList): void {
    this.setLists(
      key,
      this.byAddress.get(key)!.lists.filter((candidate) => candidate !== list),
    );
  }

  private setLists(key: AddressKey, lists: readonly NameList[]): void {
    if (lists.length === 0) this.byAddress.delete(key);
    else this.byAddress.set(key, { lists, snapshot: NO_NAMES, resolver: undefined, fromSeconds: 0, toSeconds: 0 });
  }
}

function takeSnapshot(
  cached: AddressNames,
  nowSeconds: number,
  policy: PolicyEvaluator,
  clientIndex: number,
): readonly string[] {
  const names: string[] = [];
  let resolver: DnsServer | undefined;
  let resolverCount = 0;
  let isTrusted = false;
  let lifetime = MAX_SNAPSHOT_SECONDS;
  for (const list of cached.lists)
    for (const entry of list.names) {
      if (hasExpired(entry.expires, nowSeconds)) continue;
      if (!resolver || !isSameServer(resolver, entry.resolver)) {
        resolver = entry.resolver;
        resolverCount++;
        isTrusted = isTrustedResolver(policy, clientIndex, resolver);
      }
      lifetime = Math.min(lifetime, (entry.expires - nowSeconds) | 0);
      // Within one list, a resolver's names are distinct.
      const mayRepeat = resolverCount > 1 || list !== cached.lists[0];
      if (isTrusted && !(mayRepeat && names.includes(entry.name))) names.push(entry.name);
    }
  if (names.length === 0) return NO_NAMES;
  if (names.length !== cached.snapshot.length || names.some((name, i) => name !== cached.snapshot[i]))
    cached.snapshot = names;
  cached.resolver = resolverCount === 1 ? resolver : undefined;
  cached.fromSeconds = nowSeconds;
  cached.toSeconds = (nowSeconds + lifetime) | 0;
  return cached.snapshot;
}

export function isSameServer(a: DnsServer, b: DnsServer): boolean {
  return a === b || (a.port === b.port && a.protocol === b.protocol && isSameAddress(a.address, b.address));
}

/** The cache is shared by all pods, so a client trusts only a resolver that its own DNS rules cover. */
export function isTrustedResolver(
  policy: PolicyEvaluator,
  clientIndex: number,
  { address, protocol, port }: DnsServer,
): boolean {
  return (policy.getVerdict(clientIndex, lookUpAddress(policy.tables, address), protocol, port) & INSPECTED) !== 0;
}

/** Compares the protocol and port too, because `isTrustedResolver` depends on them. */
function hasSameResolver(a: FqdnEntry, b: FqdnEntry): boolean {
  return isSameServer(a.resolver, b.resolver);
}
