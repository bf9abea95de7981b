import { setTimeout as sleep } from 'node:timers/promises';

/** Runs a task once all earlier ones have ended. */
export type SerialQueue = <T>(task: () => Promise<T>) => Promise<T>;

/** A failed task rejects its caller's promise, and later tasks still run. */
export function createSerialQueue(): SerialQueue {
  let tail: Promise<unknown> = Promise.resolve();
  return (task) => {
    const result = tail.then(task);
    tail = result.catch(() => {});
    return result;
  };
}

/**
 * Returns a trigger for `task`. Triggers during a run are coalesced into one further run, which is delayed by the
 * duration of the last run, so that a burst leaves CPU time for forwarding.
 */
export function coalesceCalls(task: () => Promise<unknown>): () => void {
  let isPending = false;
  let isRunning = false;
  const runPending = async (): Promise<void> => {
    isRunning = true;
    // Batch the events of the same event-loop iteration.
    await sleep(1);
    while (isPending) {
      isPending = false;
      const startTime = performance.now();
      await task();
      await sleep(performance.now() - startTime);
    }
    isRunning = false;
  };
  return () => {
    isPending = true;
    if (!isRunning) void runPending();
  };
}
