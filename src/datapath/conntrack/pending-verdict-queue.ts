import type { InjectDirection } from '../../packet/build.ts';
import type { Frame } from '../../packet/frame.ts';

/** Queues frames that await a verdict, as NFQUEUE does, and injects new ones. Replay and live ports implement it. */
export interface PendingVerdictQueue {
  /** Returns a copy that outlives the batch. The original's verdict becomes QUEUED. */
  enqueue(frame: Frame): Frame;
  /** Releases a queued copy whose verdict is now final. */
  release(frame: Frame): void;
  /** Sends `bytes`, built from `template`, toward its source (`reply`) or its destination (`original`). */
  inject(template: Frame, direction: InjectDirection, bytes: Buffer): void;
}
