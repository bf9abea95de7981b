import { LRUCache } from 'lru-cache';
import { Quota, type QuotaPorts } from './quota.ts';

export interface QuotaCacheOptions<K, V> {
  readonly capacity: number;
  readonly ports: QuotaPorts;
  /** Returns an entry's size in units of `capacity`; 1 by default. Must be constant while the entry is stored. */
  readonly getSize?: (value: V, key: K) => number;
  /** Called for each evicted entry. */
  readonly onEvict?: (value: V, key: K, port: number) => void;
}

/** Per-port LRU caches under one quota. An insertion evicts only entries of the same port. */
export class QuotaCache<K extends number | string, V extends {}> {
  private readonly quota: Quota;
  private readonly options: QuotaCacheOptions<K, V>;
  private readonly caches = new Map<number, LRUCache<K, V>>();

  constructor(options: QuotaCacheOptions<K, V>) {
    this.quota = new Quota(options.capacity, options.ports);
    this.options = options;
  }

  get(port: number, key: K): V | undefined {
    return this.caches.get(port)?.get(key);
  }

  /** Updates the entry's recency. That is skipped while the port's usage could double without an eviction. */
  touch(port: number, key: K): void {
    if (!this.quota.hasCapacity(port, this.quota.getUsage(port))) this.get(port, key);
  }

  /** Like `get`, but does not update the entry's recency. */
  peek(port: number, key: K): V | undefined {
    return this.caches.get(port)?.peek(key);
  }

  /** Returns false if the entry exceeds the port's available quota even with its cache empty. */
  set(port: number, key: K, value: V): boolean {
    const cache = this.getCache(port);
    const size = this.getSize(value, key);
    this.delete(port, key);
    while (!this.quota.hasCapacity(port, size)) {
      const [oldest] = cache.rkeys();
      if (oldest === undefined) return false;
      const evicted = this.delete(port, oldest)!;
      this.options.onEvict?.(evicted, oldest, port);
    }
    cache.set(key, value, { size });
    this.quota.charge(port, size);
    return true;
  }

  delete(port: number, key: K): V | undefined {
    const value = this.peek(port, key);
    if (value === undefined) return undefined;
    this.caches.get(port)!.delete(key);
    this.quota.charge(port, -this.getSize(value, key));
    return value;
  }

  /** Deletes a port's entries, and calls `onEvict` for each. */
  clear(port: number): void {
    for (const key of [...(this.caches.get(port)?.keys() ?? [])]) {
      const value = this.delete(port, key);
      if (value !== undefined) this.options.onEvict?.(value, key, port);
    }
  }

  /** Returns the port's values, least recently used first. */
  listValues(port: number): V[] {
    return [...(this.caches.get(port)?.rvalues() ?? [])] as V[];
  }

  /** Deletes each port's least recently used entries while `predicate` holds. */
  deleteWhile(predicate: (value: V) => boolean, onDelete: (value: V) => void): void {
    for (const [port, cache] of this.caches) {
      for (let [key] = cache.rkeys(); key !== undefined && predicate(cache.peek(key)!); [key] = cache.rkeys())
        onDelete(this.delete(port, key)!);
    }
  }

  private getSize(value: V, key: K): number {
    return this.options.getSize?.(value, key) ?? 1;
  }

  private getCache(port: number): LRUCache<K, V> {
    return this.caches.getOrInsertComputed(port, () => new LRUCache({ maxSize: this.quota.capacity }));
  }
}
