export interface TokenRate {
  readonly burst: number;
  readonly perSecond: number;
}

interface Timestamp {
  /** An unsigned 32-bit value. */
  readonly seconds: number;
  readonly nanoseconds: number;
}

/** A token bucket for each key. */
export class RateLimiter {
  private readonly rate: TokenRate;
  private readonly buckets = new Map<number, { tokens: number; time: number }>();

  constructor(rate: TokenRate) {
    this.rate = rate;
  }

  tryAcquire(key: number, timestamp: Timestamp): boolean {
    const bucket = this.refillBucket(key, timestamp);
    if (bucket.tokens < 1) return false;
    bucket.tokens--;
    return true;
  }

  hasToken(key: number, timestamp: Timestamp): boolean {
    return this.refillBucket(key, timestamp).tokens >= 1;
  }

  private refillBucket(key: number, { seconds, nanoseconds }: Timestamp): { tokens: number } {
    const { burst, perSecond } = this.rate;
    const time = (seconds >>> 0) + nanoseconds / 1e9;
    if (!this.buckets.has(key)) this.buckets.set(key, { tokens: burst, time });
    const bucket = this.buckets.get(key)!;
    bucket.tokens = Math.min(burst, bucket.tokens + Math.max(0, time - bucket.time) * perSecond);
    // Capture timestamps may decrease.
    bucket.time = Math.max(time, Math.min(bucket.time, time + 1));
    return bucket;
  }

  removeWhere(predicate: (key: number) => boolean): void {
    for (const key of this.buckets.keys()) if (predicate(key)) this.buckets.delete(key);
  }

  /** Removes the buckets that have been idle long enough to refill. */
  expire(nowSeconds: number): void {
    const cutoffSeconds = (nowSeconds >>> 0) - this.rate.burst / this.rate.perSecond;
    for (const [key, { time }] of this.buckets) if (time < cutoffSeconds) this.buckets.delete(key);
  }
}
