import { checkOutputs } from '../capture/output-file.ts';
import { type Diagnostic, formatDiagnostic } from '../manifests/diagnostic.ts';
import { isNamespaceName } from '../manifests/schemas/metadata.ts';
import { listManifestFiles } from '../manifests/sources/sources.ts';
import type { Cluster } from '../policy/cluster.ts';
import { type CompiledPolicy, compilePolicy } from '../policy/compiler/compile.ts';
import { describeMissingManifests, type LoadOptions, loadCluster } from '../policy/load.ts';
import type { PolicyFlags } from './options.ts';
import { logToStderr } from './terminal.ts';

export function buildLoadOptions(
  flags: PolicyFlags & { readonly failOnDrop?: boolean; readonly isLearning?: boolean },
  trafficPaths?: readonly string[],
): LoadOptions {
  const { filename: files = [], kustomize = [], hosts = [], exclude, kubeconfig, context, namespace } = flags;
  const sources = { files, kustomize, hosts, exclude, kubeconfig, context };
  const message = describeMissingManifests(sources);
  // Replay works without manifests, but --fail-on-drop would then always pass.
  if (message && (!trafficPaths || flags.failOnDrop)) throw new Error(message);
  if (message && (!flags.isLearning || files.length > 0)) logToStderr(`warning: ${message}`);
  if (context && !kubeconfig) throw new Error(`--context ${context} requires --kubeconfig`);
  if ([trafficPaths, files, hosts].filter((paths) => paths?.includes('-')).length > 1)
    throw new Error('standard input can be used for only one of the inputs');
  if (!isNamespaceName(namespace)) throw new Error(`-n: "${namespace}" is not a valid namespace name`);
  const { enablePolicy, semantics, clusterName, var: vars, skipKind: skipKinds, podCidr } = flags;
  const podCidrs = podCidr?.flatMap((list) => list.split(','));
  return { ...sources, vars, namespace, enablePolicy, semantics, skipKinds, clusterName, podCidrs };
}

export async function loadFromFlags(
  flags: Parameters<typeof buildLoadOptions>[0],
  trafficPaths?: readonly string[],
): Promise<Cluster> {
  const warnings: Diagnostic[] = [];
  const cluster = await loadCluster(buildLoadOptions(flags, trafficPaths), warnings);
  for (const warning of warnings) logToStderr(formatDiagnostic(warning));
  return cluster;
}

export async function compileFromFlags(flags: PolicyFlags): Promise<CompiledPolicy> {
  return compilePolicy(await loadFromFlags(flags));
}

/** Throws if an output would overwrite a manifest, the kubeconfig, the capture or another output. */
export function checkOutputPaths(
  outputs: readonly (string | undefined)[],
  flags: PolicyFlags,
  extraManifests: readonly string[] = [],
  trafficPaths: readonly string[] = [],
): void {
  const otherInputs = [flags.kubeconfig, ...(flags.hosts ?? []), ...trafficPaths].flatMap((path) => path ?? []);
  checkOutputs(outputs, [
    ...listManifestFiles([...(flags.filename ?? []), ...extraManifests], flags.exclude),
    ...otherInputs,
  ]);
}
