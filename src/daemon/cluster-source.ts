import { setTimeout as sleep } from 'node:timers/promises';
import type { Informer } from '../kubernetes/informer.ts';

const RETRY_MILLISECONDS = 1000;
/** HTTP statuses that a gateway or an overloaded API server returns temporarily. */
const TRANSIENT_STATUSES = [404, 408, 410, 429];

/** Waits for the initial list. Retries while the API server is unavailable; throws on other 4xx statuses. */
export async function waitForInitialSync(informer: Informer, log: (message: string) => void): Promise<void> {
  const loggedStatuses = new Set<number>();
  for (; ; await sleep(RETRY_MILLISECONDS)) {
    try {
      await informer.sync();
      return;
    } catch (error) {
      const { status = 0, message } = error as Error & { status?: number };
      if (status >= 400 && status < 500 && !TRANSIENT_STATUSES.includes(status)) throw error;
      // Each status is logged once, because the message names whichever kind of object happened to fail first.
      if (!loggedStatuses.has(status)) log(`${message}; nothing is forwarded until the API server responds`);
      loggedStatuses.add(status);
    }
  }
}
