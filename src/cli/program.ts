import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { defineLabCommands, defineLiveCommands, definePolicyCommands, definePortCommands } from './live-commands.ts';
import { defineAnalysisCommands, defineOfflineCommands } from './offline-commands.ts';

const HELP_GROUPS = {
  'Analyze manifests:': ['check', 'test', 'validate', 'matrix', 'diff'],
  'Evaluate observed traffic:': ['replay', 'learn', 'monitor'],
  'Run and control a firewall:': ['run', 'status', 'observe', 'connections', 'names', 'port', 'policy'],
  'Run workloads in network namespaces:': ['lab'],
};

export function createProgram(): Command {
  const program = new Command('tapwall').description(manifest.description).version(manifest.version).exitOverride();
  program.addHelpText('after', '\nExample:\n  tapwall check shop/web shop/db 5432 -f examples/shop');
  for (const defineCommands of [
    defineOfflineCommands,
    defineAnalysisCommands,
    defineLiveCommands,
    definePortCommands,
    definePolicyCommands,
    defineLabCommands,
  ])
    defineCommands(program);
  for (const [heading, names] of Object.entries(HELP_GROUPS))
    for (const command of program.commands) if (names.includes(command.name())) command.helpGroup(heading);
  return program.commandsGroup('Help:').helpCommand(true);
}
