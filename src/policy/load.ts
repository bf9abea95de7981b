import type { Informer, InformerSnapshot } from '../kubernetes/informer.ts';
import { type Diagnostic, ManifestError } from '../manifests/diagnostic.ts';
import { deduplicateManifests, readManifests } from '../manifests/read.ts';
import type { Manifest } from '../manifests/schemas/kinds.ts';
import { listManifestFiles, readSources, type SourceOptions } from '../manifests/sources/sources.ts';
import { skipKinds } from '../manifests/unsupported-kinds.ts';
import { parseCidr } from '../net/prefix.ts';
import { buildCluster, type Cluster, type ClusterOverrides } from './cluster.ts';
import type { EnforcementMode } from './rules/builtin.ts';
import type { Semantics } from './rules/network-policy.ts';
import { applyToSnapshot } from './snapshot.ts';

export interface LoadOptions extends SourceOptions {
  /** Manifests given as YAML or JSON text. */
  readonly text?: string;
  /** Also loads a snapshot of this cluster. An object from a file overrides the cluster's object of the same name. */
  readonly kubeconfig?: string;
  readonly context?: string;
  /** The namespace of objects that specify none. Defaults to `default`. */
  readonly namespace?: string;
  readonly enablePolicy?: EnforcementMode;
  readonly semantics?: Semantics;
  /** Unsupported third-party policy kinds to ignore. */
  readonly skipKinds?: readonly string[];
  /** The Cilium cluster name. Defaults to `default`. */
  readonly clusterName?: string;
  /** The pod network CIDRs. Defaults to those of the nodes. */
  readonly podCidrs?: readonly string[];
}

/** Returns an error message if `options` selects no manifest. A hosts table suffices only if `files` is empty. */
export function describeMissingManifests(options: LoadOptions): string | undefined {
  const { files = [], kustomize = [], hosts = [], exclude, text, kubeconfig } = options;
  if (text !== undefined || kubeconfig || kustomize.length + listManifestFiles(files, exclude).length > 0)
    return undefined;
  if (files.length > 0) return `${files.join(', ')}: contains no .yaml, .yml or .json files`;
  if (hosts.length > 0) return undefined;
  return 'no manifests given; specify a file or directory with -f, or a cluster with --kubeconfig';
}

/** Returns the valid objects from all sources in `options`. Appends errors and warnings to `diagnostics`. */
export async function loadManifests(options: LoadOptions, diagnostics: Diagnostic[]): Promise<Manifest[]> {
  const { text, kubeconfig, context, namespace = 'default' } = options;
  const sources = await readSources(options);
  if (text !== undefined) sources.push({ file: '<text>', text });
  const manifests = readManifests(sources, namespace, diagnostics);
  return kubeconfig ? overlayManifests(await takeSnapshot(kubeconfig, context), manifests, diagnostics) : manifests;
}

export async function takeSnapshot(kubeconfig: string, context?: string): Promise<InformerSnapshot> {
  const informer = await createInformer(kubeconfig, context);
  await informer.sync();
  return informer.getSnapshot();
}

export async function createInformer(kubeconfig: string, context?: string): Promise<Informer> {
  return (await import('../kubernetes/informer.ts')).Informer.open(kubeconfig, context);
}

/** Merges `local` into the `cluster` snapshot, replacing objects that have the same ID. */
export function overlayManifests(
  cluster: InformerSnapshot,
  local: readonly Manifest[],
  diagnostics: Diagnostic[],
): Manifest[] {
  const replaced = new Set<string | undefined>(local.map(({ id }) => id));
  diagnostics.push(...cluster.diagnostics.filter(({ object }) => !replaced.has(object)));
  return [...cluster.manifests.filter(({ id }) => !replaced.has(id)), ...local];
}

export function assembleCluster(
  manifests: readonly Manifest[],
  options: LoadOptions,
  diagnostics: Diagnostic[],
  overrides: ClusterOverrides = {},
): Cluster {
  const { enablePolicy: mode = 'default', semantics = 'kubernetes', clusterName, podCidrs = [] } = options;
  const podNetwork = podCidrs.map((text) => {
    const cidr = parseCidr(text);
    if (!cidr) throw new Error(`--pod-cidr: "${text}" is not a CIDR such as 10.244.0.0/16`);
    return cidr;
  });
  skipKinds(diagnostics, options.skipKinds);
  const objects = deduplicateManifests(
    overrides.isLive ? manifests : applyToSnapshot(manifests, overrides.base),
    diagnostics,
  );
  return buildCluster(objects, { mode, semantics, clusterName, podNetwork }, diagnostics, overrides);
}

export function throwOnErrors(diagnostics: readonly Diagnostic[]): void {
  const errors = diagnostics.filter(({ severity, isContained }) => severity === 'error' && !isContained);
  if (errors.length > 0) throw new ManifestError(errors);
}

/** Throws a ManifestError if any manifest is rejected. Appends warnings to `diagnostics`. */
export async function loadCluster(options: LoadOptions, diagnostics: Diagnostic[] = []): Promise<Cluster> {
  const cluster = assembleCluster(await loadManifests(options, diagnostics), options, diagnostics);
  throwOnErrors(diagnostics);
  return cluster;
}
