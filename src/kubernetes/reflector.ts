import { setTimeout as sleep } from 'node:timers/promises';
import { GONE, hasHttpStatus, NOT_FOUND } from './api-error.ts';
import type { RawObject, ResourceClient } from './resource.ts';

const MIN_RETRY_MILLISECONDS = 100;
const MAX_RETRY_MILLISECONDS = 2000;

export interface ReflectorListener {
  onList(objects: RawObject[]): void;
  onEvent(object: RawObject, isDeleted: boolean): void;
  /** Called with the error message when a list or watch fails, and with undefined when it is healthy. */
  onStatus(message: string | undefined): void;
}

/** Watches an already listed `resource` and reconnects after every failure, until `signal` aborts. */
export async function runReflector(
  resource: ResourceClient,
  listener: ReflectorListener,
  signal: AbortSignal,
): Promise<void> {
  let failureCount = 0;
  const markHealthy = (): void => {
    failureCount = 0;
    listener.onStatus(undefined);
  };
  while (!signal.aborted) {
    let delayMilliseconds = MIN_RETRY_MILLISECONDS;
    try {
      if (resource.resourceVersion === undefined) listener.onList(await resource.list(signal));
      if (resource.isAbsent) {
        // Poll until the CRD is installed.
        delayMilliseconds = MAX_RETRY_MILLISECONDS;
        markHealthy();
      } else await resource.watch(signal, markHealthy, listener.onEvent);
    } catch (error) {
      const wasWatching = resource.resourceVersion !== undefined;
      // Relist after any failure: a server restored from backup may not have the last seen resourceVersion.
      resource.resourceVersion = undefined;
      // An expired resourceVersion or a deleted CRD is expected: relist immediately, and report only a second failure.
      if (signal.aborted || (failureCount++ === 0 && wasWatching && hasHttpStatus(error, GONE, NOT_FOUND))) continue;
      listener.onStatus(`cannot watch ${resource.plural}: ${(error as Error).message}`);
      delayMilliseconds = Math.min(MIN_RETRY_MILLISECONDS * 2 ** failureCount, MAX_RETRY_MILLISECONDS);
    }
    await sleep(delayMilliseconds, undefined, { ref: false });
  }
}
