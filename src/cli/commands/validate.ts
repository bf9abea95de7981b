import { validateManifests } from '../../analysis/lint/validate.ts';
import { formatDiagnostic } from '../../manifests/diagnostic.ts';
import { buildLoadOptions } from '../manifests.ts';
import type { PolicyFlags } from '../options.ts';
import { EXIT_FAILURE, EXIT_SUCCESS, formatPlural, printResult } from '../terminal.ts';

export async function runValidateCommand(flags: PolicyFlags & { readonly strict?: boolean }): Promise<number> {
  const result = await validateManifests(buildLoadOptions(flags));
  if (flags.output === 'sarif')
    printResult('json', (await import('../sarif.ts')).toSarif([...result.errors, ...result.findings]), () => []);
  else
    printResult(flags.output, result, ({ errors, findings, policies, endpoints }) => [
      ...[...errors, ...findings].map(formatDiagnostic),
      `${formatPlural(policies.length, 'policy', 'policies')}, ${formatPlural(endpoints, 'endpoint')}: ${formatPlural(errors.length, 'error')}, ${formatPlural(findings.length, 'finding')}`,
    ]);
  return result.valid && !(flags.strict && result.findings.length > 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}
