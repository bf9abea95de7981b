import { dump } from 'js-yaml';
import { learnPolicies } from '../../analysis/learn/learn.ts';
import { loadFromFlags } from '../manifests.ts';
import type { PolicyFlags } from '../options.ts';
import { EXIT_SUCCESS, logToStderr, printResult } from '../terminal.ts';

export async function runLearnCommand(
  paths: string[],
  flags: PolicyFlags & { readonly cilium?: boolean; readonly decap?: boolean },
): Promise<number> {
  const cluster = await loadFromFlags({ ...flags, isLearning: true }, paths);
  const result = await learnPolicies(cluster, paths, { ...flags, onWarning: logToStderr });
  const toYaml = (policy: object, i: number): string[] =>
    `${i > 0 ? '---\n' : ''}${dump(policy, { noRefs: true, skipInvalid: true })}`.trimEnd().split('\n');
  printResult(flags.output, result, ({ items }) => items.flatMap(toYaml));
  return EXIT_SUCCESS;
}
