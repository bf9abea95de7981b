import { EXIT_INTERRUPTED } from './terminal.ts';

const EXIT_DELAY_MILLISECONDS = 100;

/**
 * Exits even if a handle is still open. An immediate process.exit() can deadlock Node: it joins a compiler thread that
 * is blocked on this thread's garbage collection. The delay lets the event loop drain or become idle.
 */
export function scheduleExit(): void {
  setTimeout(() => process.exit(), EXIT_DELAY_MILLISECONDS).unref();
}

/** Calls `scheduleExit` once stderr and stdout have been flushed. */
export function exitAfterFlush(): void {
  process.stderr.write('', () => process.stdout.write('', scheduleExit));
}

/** Resolves on the first SIGINT or SIGTERM, and disables the default action of both. */
export function waitForStopSignal(): Promise<unknown> {
  return new Promise((resolve) => process.on('SIGINT', resolve).on('SIGTERM', resolve));
}

/** Calls `action` with a signal that SIGINT and SIGTERM abort. Either sets the exit code, whatever `action` does. */
export async function runInterruptible<T>(action: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  const handleSignal = (): void => {
    process.exitCode = EXIT_INTERRUPTED;
    controller.abort();
  };
  process.once('SIGINT', handleSignal).once('SIGTERM', handleSignal);
  try {
    return await action(controller.signal);
  } finally {
    // A signal that arrived during synchronous work is delivered in the poll phase, which lies between two immediates.
    await new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
    process.off('SIGINT', handleSignal).off('SIGTERM', handleSignal);
  }
}
