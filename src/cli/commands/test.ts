import { runTestFile } from '../../analysis/check/test-file.ts';
import { formatTestFailure } from '../explanation-text.ts';
import { loadFromFlags } from '../manifests.ts';
import type { PolicyFlags } from '../options.ts';
import { EXIT_FAILURE, EXIT_SUCCESS, formatNotes, printResult } from '../terminal.ts';

export async function runTestCommand(table: string, flags: PolicyFlags): Promise<number> {
  if (table === '-' && flags.filename?.includes('-'))
    throw new Error('standard input cannot be used for both the table and the manifests');
  const options = { namespace: flags.namespace, auditMode: flags.policyAuditMode };
  const { file, rows, result } = await runTestFile(await loadFromFlags(flags), table, options);
  const { passed, failed, failures, notes = [] } = result;
  if (flags.output === 'junit')
    process.stdout.write((await import('../junit.ts')).toJunit(file, rows, failures, notes));
  else
    printResult(flags.output, result, () => [
      ...failures.flatMap((failure) => formatTestFailure(file, failure)),
      ...formatNotes(notes),
      `${passed} passed, ${failed} failed`,
    ]);
  return failed === 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
