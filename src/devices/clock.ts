import { uptime } from 'node:os';

// The firewall's clock is the wall clock at process start plus monotonic time, so it never steps.

/** In milliseconds since the epoch. Add `performance.now()` for the current time. */
export const CLOCK_ORIGIN = performance.timeOrigin;

export function getNowSeconds(): number {
  return ((CLOCK_ORIGIN + performance.now()) / 1000) | 0;
}

/** The boot time on this clock, used to convert timestamps written by another process. */
export function getBootSeconds(): number {
  return Math.round((CLOCK_ORIGIN + performance.now()) / 1000 - uptime());
}
