import { existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { CLI, createTempPath } from './environment.ts';
import { type Process, waitUntil } from './network.ts';

// A page's `console` blocks are a transcript: each `$ command` is followed by all that it prints. There, `...` stands for
// any lines when it is alone on its line, and otherwise for any text within the line.

export function parseTranscript(page: string) {
  return [...readFileSync(page, 'utf8').matchAll(/^```console\n(.*?)^```/gms)]
    .flatMap(([, block]) => block.split(/^\$ /m).slice(1))
    .map((step) => ({
      command: step.slice(0, step.indexOf('\n')),
      expectedOutput: step.slice(step.indexOf('\n') + 1),
    }));
}

export function buildOutputPattern(expectedOutput: string): RegExp {
  const lines = expectedOutput
    .split('\n')
    .slice(0, -1)
    .map((line) => (line === '...' ? '(?:.*\\n)*' : `${line.split('...').map(RegExp.escape).join('.*')}\\n`));
  return new RegExp(`^${lines.join('')}$`);
}

/** Returns a directory that resembles a clone, with a `tapwall` executable for the PATH. */
export function createMockClone(): string {
  const directory = createTempPath('clone');
  mkdirSync(directory);
  for (const name of ['examples', 'fixtures']) symlinkSync(resolve(name), join(directory, name));
  symlinkSync(CLI, join(directory, 'tapwall'));
  return directory;
}

/**
 * Returns a function that runs a command in `shell`, in a new clone. That resolves to a reader of the command's output,
 * which keeps growing for a background job.
 */
export function createShellRunner(shell: Process) {
  const directory = createMockClone();
  shell.child.stdin.write(`cd ${directory}; export PATH=${directory}:$PATH TAPWALL_RUNTIME_DIR=${directory}/run\n`);
  return async (command: string): Promise<() => string> => {
    const [output, done] = [createTempPath('output'), createTempPath('done')];
    // The final `exit` preserves the status for an `echo $?` in the next step.
    shell.child.stdin.write(`{ ${command}\n} </dev/null >${output} 2>&1; status=$?; : >${done}; (exit $status)\n`);
    await waitUntil(
      () => existsSync(done),
      () => `${command}\n${shell.stderr}`,
    );
    return () => readFileSync(output, 'utf8').replaceAll('\r', '');
  };
}
