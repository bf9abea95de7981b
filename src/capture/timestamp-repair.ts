import * as Descriptor from '../packet/descriptor.ts';

/** Timestamp jumps up to this size are not repaired, because they expire no significant state. */
const MAX_JUMP_SECONDS = 8;

function isJump(fromSeconds: number, toSeconds: number): boolean {
  return (((toSeconds - fromSeconds) | 0) + MAX_JUMP_SECONDS) >>> 0 > 2 * MAX_JUMP_SECONDS;
}

/** True if `seconds` jumps from `previous`, and `next` returns more than halfway. */
export function isTimestampOutlier(previous: number, seconds: number, next: number): boolean {
  return isJump(previous, seconds) && Math.abs((next - previous) | 0) < Math.abs((seconds - previous) | 0) / 2;
}

/** Repairs a timestamp that is far from both adjacent ones, so that one bad record cannot expire all state. */
export class TimestampRepairer {
  private lastSeconds: number | undefined;

  /** Returns the end of the validated descriptors. Unless `isFinal`, excludes a last one whose timestamp jumps. */
  repair(first: number, end: number, isFinal: boolean): number {
    let lastSeconds = this.lastSeconds ?? Descriptor.SECONDS[first]!;
    let descriptor = first | 0;
    for (; descriptor < end; descriptor = (descriptor + Descriptor.SIZE) | 0) {
      const seconds = Descriptor.SECONDS[descriptor]!;
      if (isJump(lastSeconds, seconds)) {
        const hasNext = descriptor + Descriptor.SIZE < end;
        if (!hasNext && !isFinal) break;
        if (hasNext && isTimestampOutlier(lastSeconds, seconds, Descriptor.SECONDS[descriptor + Descriptor.SIZE]!))
          Descriptor.SECONDS[descriptor] = lastSeconds;
      }
      lastSeconds = Descriptor.SECONDS[descriptor]!;
    }
    if (descriptor > first) this.lastSeconds = lastSeconds;
    return descriptor;
  }
}
