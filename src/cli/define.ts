import type { Command } from 'commander';

type CommandAction = (...parameters: never[]) => Promise<number>;

export interface CommandDefinition {
  readonly usage: string;
  readonly summary: string;
  readonly example: string;
  /** Imports the command's module lazily, to keep start-up fast. */
  readonly load: () => Promise<CommandAction>;
}

export function defineCommand(
  parent: Command,
  { usage, summary, example, load }: CommandDefinition,
  ...optionSets: ((command: Command) => Command)[]
): Command {
  const command = parent
    .command(usage)
    .description(summary)
    .addHelpText('after', `\nExample:\n  tapwall ${example}`)
    .showHelpAfterError(`Example: tapwall ${example}`)
    .hook('preAction', rejectOptionsAsValues)
    .action(async (...parameters) => {
      const exitCode = await (await load())(...(parameters as never[]));
      // The uncaughtException handler may have set `process.exitCode` already.
      process.exitCode ??= exitCode;
    });
  for (const addOptions of optionSets) addOptions(command);
  return command;
}

/** Without this check, `--html --coverage` would write a file named "--coverage". */
function rejectOptionsAsValues(command: Command): void {
  for (const option of command.options) {
    const values: unknown[] = [command.getOptionValue(option.attributeName())].flat();
    if (command.options.some(({ long }) => values.includes(long)))
      command.error(`error: option '${option.flags}' argument missing`);
  }
}

export function defineCommandGroup(parent: Command, name: string, summary: string, example: string): Command {
  return parent.command(name).description(summary).addHelpText('after', `\nExample:\n  tapwall ${example}`);
}
