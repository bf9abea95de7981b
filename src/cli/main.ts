import { CommanderError } from 'commander';
import { exitAfterFlush } from './exit.ts';
import { createProgram } from './program.ts';
import { describeError, EXIT_ERROR, EXIT_SUCCESS, logToStderr } from './terminal.ts';

let hasFailed = false;

function handleFatalError(error: unknown): void {
  // Ignore EPIPE, as from `| head`. Report only the first error, because later ones are its consequences.
  if (!hasFailed && (error as NodeJS.ErrnoException).code !== 'EPIPE') {
    hasFailed = true;
    if (!(error instanceof CommanderError)) logToStderr(`tapwall: ${describeError(error)}`);
    process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? EXIT_SUCCESS : EXIT_ERROR;
  }
  exitAfterFlush();
}

process.on('uncaughtException', handleFatalError);
createProgram().parseAsync().catch(handleFatalError);
