import { MAX_PORTS } from './constants.ts';

/** The ports that share a resource. `portCount` may grow at run time. */
export interface QuotaPorts {
  readonly portCount: number;
}

export const ONE_PORT: QuotaPorts = { portCount: 1 };

/**
 * Divides a resource among ports. Half of `capacity` is reserved in equal shares and the rest is a common pool, so no
 * port can exhaust another's share. A single port may use all of it. A new port gets its share immediately, so `total`
 * may exceed `capacity` until other ports release some.
 */
export class Quota {
  total = 0;
  readonly capacity: number;
  private readonly ports: QuotaPorts;
  private readonly used = new Int32Array(MAX_PORTS);
  private shareCount = 0;
  private guaranteed = 0;
  /** The unused part of the common pool. */
  private unreserved = 0;

  constructor(capacity: number, ports: QuotaPorts) {
    this.capacity = capacity;
    this.ports = ports;
  }

  getUsage(port: number): number {
    return this.used[port]!;
  }

  isOverShare(port: number): boolean {
    return this.used[port]! > this.guaranteed;
  }

  hasCapacity(port: number, amount: number): boolean {
    if (this.shareCount !== this.ports.portCount) this.recomputeShares();
    const used = this.used[port]!;
    return used + amount <= Math.max(used, this.guaranteed) + Math.max(0, this.unreserved);
  }

  /** A negative `amount` releases quota. */
  charge(port: number, amount: number): void {
    const previousUsage = this.used[port]!;
    this.used[port] = previousUsage + amount;
    this.total += amount;
    this.unreserved -= Math.max(previousUsage + amount, this.guaranteed) - Math.max(previousUsage, this.guaranteed);
  }

  private recomputeShares(): void {
    this.shareCount = this.ports.portCount;
    this.guaranteed = Math.floor(this.capacity / 2 / this.shareCount);
    this.unreserved = this.used
      .subarray(0, this.shareCount)
      .reduce((remaining, used) => remaining - Math.max(used, this.guaranteed), this.capacity);
  }
}
