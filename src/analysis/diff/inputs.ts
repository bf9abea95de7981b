import { basename } from 'node:path';
import { type Diagnostic, formatDiagnostic } from '../../manifests/diagnostic.ts';
import { readManifests } from '../../manifests/read.ts';
import { readSources, type SourceFile } from '../../manifests/sources/sources.ts';
import type { Cluster } from '../../policy/cluster.ts';
import {
  assembleCluster,
  describeMissingManifests,
  type LoadOptions,
  overlayManifests,
  takeSnapshot,
  throwOnErrors,
} from '../../policy/load.ts';
import { findSnapshotObjects } from '../../policy/snapshot.ts';

export interface BaseOptions {
  readonly base?: readonly string[];
  readonly baseKustomize?: readonly string[];
  readonly baseRef?: string;
  readonly baseSemantics?: LoadOptions['semantics'];
  readonly baseEnablePolicy?: LoadOptions['enablePolicy'];
}

export interface DiffInputOptions extends Omit<LoadOptions, 'text'>, BaseOptions {
  /** The paths of captures or flow logs to evaluate under both versions. */
  readonly traffic?: readonly string[];
  /** Receives a line for each warning about the manifests or the traffic. */
  readonly onWarning?: (line: string) => void;
}

/** Loads the base and the changed cluster. With `kubeconfig`, both overlay the same snapshot. */
export async function loadDiffClusters(options: DiffInputOptions): Promise<[Cluster, Cluster]> {
  const { files: paths = [], base = [], hosts, traffic, namespace = 'default' } = options;
  if ([traffic, hosts, [...base, ...paths]].filter((inputs) => inputs?.includes('-')).length > 1)
    throw new Error('standard input can be used for only one of the inputs');
  const [baseDiagnostics, diagnostics]: [Diagnostic[], Diagnostic[]] = [[], []];
  const baseSources = await readBaseSources(options);
  const files = readManifests(await readSources(options), namespace, diagnostics);
  const baseFiles = readManifests(baseSources, namespace, baseDiagnostics);
  if (options.baseRef) {
    // A pod dump generated for this run is not in git, so the base reuses the current dump.
    const dumps = new Set(
      [...findSnapshotObjects(files)].flatMap(({ kind, origin }) => (kind === 'Pod' ? origin.file : [])),
    );
    for (const file of dumps)
      if (baseSources.some((source) => source.file.split(/[/:]/).at(-1) === basename(file))) dumps.delete(file);
    for (const manifest of files) if (dumps.has(manifest.origin.file)) baseFiles.push(manifest);
  }
  const snapshot = options.kubeconfig ? await takeSnapshot(options.kubeconfig, options.context) : undefined;
  const baseModes = {
    semantics: options.baseSemantics ?? options.semantics,
    enablePolicy: options.baseEnablePolicy ?? options.enablePolicy,
  };
  const before = assembleCluster(
    snapshot ? overlayManifests(snapshot, baseFiles, baseDiagnostics) : baseFiles,
    { ...options, ...baseModes },
    baseDiagnostics,
  );
  throwOnErrors(baseDiagnostics);
  const after = assembleCluster(
    snapshot ? overlayManifests(snapshot, files, diagnostics) : files,
    options,
    diagnostics,
    { base: baseFiles },
  );
  throwOnErrors(diagnostics);
  for (const line of new Set([...baseDiagnostics, ...diagnostics].map(formatDiagnostic))) options.onWarning?.(line);
  return [before, after];
}

/** Without an explicit base, uses the same files with the --base-* modes, or else the cluster without the files. */
async function readBaseSources(options: DiffInputOptions): Promise<SourceFile[]> {
  const { base, baseKustomize, baseRef } = options;
  if (baseRef && (base || baseKustomize))
    throw new Error('--base-ref cannot be combined with --base or --base-kustomize');
  if (baseRef) return (await import('../../manifests/sources/git-revision.ts')).readRevisionSources(baseRef, options);
  if (base || baseKustomize) {
    const baseOptions = { ...options, files: base, kustomize: baseKustomize };
    const message = describeMissingManifests(baseOptions);
    if (message) throw new Error(message);
    return readSources(baseOptions);
  }
  if (options.baseSemantics || options.baseEnablePolicy) return readSources(options);
  if (options.kubeconfig && (options.files?.length || options.kustomize?.length)) return [];
  throw new Error(
    'no base to compare with; specify --base PATH, --base-ref REF, --base-semantics, or --kubeconfig together with -f',
  );
}
