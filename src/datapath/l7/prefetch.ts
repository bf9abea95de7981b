import { UDP } from '../../net/protocols.ts';
import * as Descriptor from '../../packet/descriptor.ts';

const CACHE_LINE_BYTES = 64;
/** Covers a DNS message or the head of a short HTTP message, at their usual offsets in a frame. */
const FIRST_OFFSET = 48;
const LINE_COUNT = 3;
/** Receives the loaded bytes, so that the loads are not eliminated as dead code. */
const FETCHED = new Uint8Array(1);

/** Loads the start of each payload, which another thread wrote, in a loop short enough to overlap the cache misses. */
export function prefetchPayloads(data: DataView, from: number, end: number, includesTcp: boolean): void {
  let fetched = 0;
  for (let descriptor = from; descriptor < end; descriptor += Descriptor.SIZE) {
    if (!includesTcp && (Descriptor.PROTOCOL_FAMILY[descriptor]! & 255) !== UDP) continue;
    const first = Descriptor.START[descriptor]! + FIRST_OFFSET;
    const last = Descriptor.END[descriptor]! - 1;
    if (first > last) continue;
    for (let line = 0; line < LINE_COUNT; line++)
      fetched |= data.getUint8(Math.min(first + line * CACHE_LINE_BYTES, last));
  }
  FETCHED[0] = fetched;
}
