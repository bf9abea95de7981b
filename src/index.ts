import { Checker, type CheckOptions, type CheckResult } from './analysis/check/check.ts';
import type { Request } from './analysis/check/request.ts';
import type { TestResult } from './analysis/check/test-table.ts';
import type { MatrixResult } from './analysis/connectivity.ts';
import type { DiffOptions, DiffResult } from './analysis/diff/compare.ts';
import type { LearnOptions, LearnResult } from './analysis/learn/learn.ts';
import type { ValidationResult } from './analysis/lint/validate.ts';
import type { MatrixScope as MatrixOptions } from './analysis/reachability/matrix.ts';
import { validateOptions } from './library-options.ts';
import type { Diagnostic } from './manifests/diagnostic.ts';
import type { Cluster } from './policy/cluster.ts';
import type { CompiledPolicy } from './policy/compiler/compile.ts';
import { describeMissingManifests, type LoadOptions, loadCluster } from './policy/load.ts';
import { openTraffic, type ReplayResult, replayTraffic } from './replay/replay.ts';
import type { ReplayOptions } from './replay/traffic-source.ts';

export type { CheckOptions, CheckResult, Path } from './analysis/check/check.ts';
export { type Diagnostic as Problem, ManifestError } from './manifests/diagnostic.ts';
export { type CompiledPolicy as Compiled, compilePolicy as compile } from './policy/compiler/compile.ts';
export type { Explanation, RuleReference as Citation } from './policy/evaluator/explain.ts';
export type {
  Cluster,
  DiffOptions,
  DiffResult,
  LearnOptions,
  LearnResult,
  LoadOptions,
  MatrixOptions,
  MatrixResult,
  ReplayOptions,
  ReplayResult,
  Request,
  TestResult,
  ValidationResult,
};

// Each function returns what its command prints with `-o json`. The analyses are imported lazily, as in the CLI.

function validateInputOptions(functionName: 'load' | 'validate' | 'diff', options: LoadOptions): void {
  validateOptions(functionName, options);
  if (!options.hosts?.length && describeMissingManifests(options))
    throw new Error(`${functionName}: no manifests found; set options.files, options.kustomize or options.kubeconfig`);
}

/** Loads manifests. Rejects with a ManifestError if any is invalid. Appends warnings to `warnings`. */
export async function load(options: LoadOptions, warnings: Diagnostic[] = []): Promise<Cluster> {
  validateInputOptions('load', options);
  return loadCluster(options, warnings);
}

/** Reports the errors and lint findings in the manifests. An invalid manifest is a result, not a rejection. */
export async function validate(options: LoadOptions): Promise<ValidationResult> {
  validateInputOptions('validate', options);
  return (await import('./analysis/lint/validate.ts')).validateManifests(options);
}

/** Returns one connection's verdict and its explanation. The arguments are those of `tapwall check`. */
export function check(
  compiled: CompiledPolicy,
  src: string,
  dst: string,
  port: string | number,
  options: CheckOptions & Request = {},
): CheckResult {
  validateOptions('check', options);
  if (port === undefined)
    throw new TypeError('check: port is undefined; expected the arguments (compiled, src, dst, port)');
  return Checker.fromQuery(compiled, [src, dst, String(port)], options).check(src, dst, String(port), options);
}

/** Evaluates the table of expected verdicts in the file `path`. */
export async function test(compiled: CompiledPolicy, path: string, options: CheckOptions = {}): Promise<TestResult> {
  validateOptions('test', options);
  const { runTestFile } = await import('./analysis/check/test-file.ts');
  return (await runTestFile(compiled.cluster, path, options)).result;
}

/** Lists the allowed ports for each source and destination. */
export async function matrix(compiled: CompiledPolicy, options: MatrixOptions = {}): Promise<MatrixResult> {
  validateOptions('matrix', options);
  const { buildMatrix } = await import('./analysis/connectivity.ts');
  const { toJson } = await import('./analysis/reachability/matrix-formats.ts');
  const { matrix: connectivity, notes } = buildMatrix(compiled.cluster, options);
  // The command streams this document, so its text is the only definition.
  return JSON.parse([...toJson(connectivity, notes)].join(''));
}

/** Loads two versions of the manifests, and lists the connectivity that is gained and lost. */
export async function diff(options: DiffOptions): Promise<DiffResult> {
  validateInputOptions('diff', options);
  const { compareVersions } = await import('./analysis/diff/compare.ts');
  return (await compareVersions(options)).result;
}

/** Generates least-privilege policies for the traffic in captures or Hubble logs. */
export async function learn(
  compiled: CompiledPolicy,
  paths: string | readonly string[],
  options: LearnOptions = {},
): Promise<LearnResult> {
  validateOptions('learn', options);
  return (await import('./analysis/learn/learn.ts')).learnPolicies(compiled.cluster, [paths].flat(), options);
}

/** Evaluates every frame of a capture, or every flow of a Hubble log. In `paths`, `-` is standard input. */
export async function replay(
  compiled: CompiledPolicy,
  paths: string | readonly string[],
  options: ReplayOptions = {},
): Promise<ReplayResult> {
  validateOptions('replay', options);
  const traffic = await openTraffic([paths].flat());
  try {
    return (await replayTraffic(traffic, { cluster: compiled.cluster, compiled }, options)).result;
  } finally {
    await traffic.close();
  }
}
