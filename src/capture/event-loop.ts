import { setImmediate } from 'node:timers/promises';

// A long loop yields by elapsed time, not by item count, because its consumers vary the cost of an item a thousandfold.

const YIELD_INTERVAL_MILLISECONDS = 20;
let nextYieldTime = 0;

export function isYieldDue(): boolean {
  return performance.now() >= nextYieldTime;
}

/** Lets signal handlers and timers run. */
export async function yieldToEventLoop(): Promise<void> {
  await setImmediate();
  nextYieldTime = performance.now() + YIELD_INTERVAL_MILLISECONDS;
}
