import { compareText } from '../../manifests/compare.ts';
import type { Diagnostic } from '../../manifests/diagnostic.ts';
import { UNSUPPORTED_POLICY } from '../../manifests/unsupported-kinds.ts';
import { assembleCluster, type LoadOptions, loadManifests, throwOnErrors } from '../../policy/load.ts';
import { buildPolicyStatuses, type PolicyStatus } from '../../policy/status.ts';
import { lintCluster } from './lint.ts';

export interface ValidationResult {
  readonly valid: boolean;
  readonly endpoints: number;
  readonly errors: readonly Diagnostic[];
  readonly findings: readonly Diagnostic[];
  readonly policies: readonly PolicyStatus[];
}

export async function validateManifests(options: LoadOptions): Promise<ValidationResult> {
  const diagnostics: Diagnostic[] = [];
  const cluster = assembleCluster(await loadManifests(options, diagnostics), options, diagnostics);
  // An unsupported policy kind cannot be validated, so it aborts the command.
  throwOnErrors(diagnostics.filter(({ code }) => code === UNSUPPORTED_POLICY));
  const errors = diagnostics.filter(({ severity }) => severity === 'error');
  if (cluster.manifests.length + errors.length === 0)
    throw new Error('the input contains no policy, workload or other supported object');
  // Skip linting after an error: findings would be misleading while the rejected objects are missing.
  const findings = [
    ...diagnostics.filter(({ severity }) => severity === 'warning'),
    ...(errors.length === 0 ? lintCluster(cluster) : []),
  ];
  const compareLocations = (a: Diagnostic, b: Diagnostic): number => compareText(a.file, b.file) || a.line - b.line;
  return {
    valid: errors.length === 0,
    endpoints: cluster.endpoints.length,
    errors: errors.sort(compareLocations),
    findings: findings.sort(compareLocations),
    policies: buildPolicyStatuses(cluster, diagnostics),
  };
}
