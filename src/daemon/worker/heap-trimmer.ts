import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

const MIN_PEAK_ENTRIES = 1 << 14;
/** With this little left of the peak, there is much to free, and the collection's pause is short. */
const TRIM_RATIO = 1 / 8;

/** Returns freed memory to the system. V8 does that only from an event loop, which the forwarding thread has not. */
export class HeapTrimmer {
  private peakEntryCount = 0;

  /** Call about once a second, with the number of connections and cached addresses. */
  update(entryCount: number): void {
    this.peakEntryCount = Math.max(this.peakEntryCount, entryCount);
    if (this.peakEntryCount < MIN_PEAK_ENTRIES || entryCount > this.peakEntryCount * TRIM_RATIO) return;
    this.peakEntryCount = entryCount;
    setFlagsFromString('--expose-gc');
    runInNewContext('gc')({ type: 'major', flavor: 'last-resort' });
  }
}
