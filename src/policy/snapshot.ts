import { filterByKind, type Manifest } from '../manifests/schemas/kinds.ts';
import { getControllerLabels, OwnerGraph, type WorkloadManifest } from './inventory/workloads.ts';

// Applies desired state, from manifest files, to actual state, from a cluster snapshot.

/** Label keys assumed to come from pod templates. Other prefixed keys are attributed to controllers and webhooks. */
const TEMPLATE_LABEL_KEY = /^([^/]+|(app\.kubernetes\.io|helm\.sh)\/.+)$/;

/** Returns the objects that have server-populated metadata or are in a file that contains running pods. */
export function findSnapshotObjects(manifests: readonly Manifest[]): Set<Manifest> {
  const dumpFiles = new Set(
    filterByKind(manifests, 'Pod')
      .filter(
        ({ isFromCluster, body }) => !isFromCluster && body.status.podIP && body.metadata.ownerReferences.length > 0,
      )
      .map(({ origin }) => origin.file),
  );
  return new Set(manifests.filter(({ isFromCluster, origin }) => isFromCluster || dumpFiles.has(origin.file)));
}

/** Returns the objects after the files are applied to the snapshot. `base` is the files' previous content. */
export function applyToSnapshot(manifests: readonly Manifest[], base: readonly Manifest[] = []): readonly Manifest[] {
  const snapshot = findSnapshotObjects(manifests);
  if (snapshot.size === 0) return manifests;
  const desiredIds = new Set(manifests.filter((manifest) => !snapshot.has(manifest)).map(({ id }) => id));
  const baseSnapshot = findSnapshotObjects(base);
  const baseDesired = base.filter((manifest) => !baseSnapshot.has(manifest));
  const deletedIds = new Set(baseDesired.map(({ id }) => id).filter((id) => !desiredIds.has(id)));
  const oldOwners = new OwnerGraph([...baseDesired, ...snapshot]);
  const retained = manifests.filter((manifest) => !snapshot.has(manifest) || !desiredIds.has(manifest.id));
  const newOwners = new OwnerGraph(retained);
  return retained.flatMap((manifest): Manifest[] => {
    if (!snapshot.has(manifest)) return [manifest];
    const ownerChain = newOwners.getOwnerChain(manifest);
    if (ownerChain.some(({ kind, name }) => deletedIds.has(`${kind} ${name}`))) return [];
    const owner =
      manifest.kind === 'Pod' && ownerChain.length > 1 ? newOwners.findManifest(ownerChain.at(-1)!) : undefined;
    if (!owner || snapshot.has(owner) || !owner.body.spec.template) return [manifest];
    return [
      simulateRollout(
        manifest as Manifest<'Pod'>,
        owner,
        ownerChain.flatMap((workload) => oldOwners.findManifest(workload) ?? []),
      ),
    ];
  });
}

/**
 * Returns `pod` after a rollout of the new template of `owner`. Its address, and the labels and sidecars added by
 * controllers and webhooks, are preserved.
 */
function simulateRollout(
  pod: Manifest<'Pod'>,
  owner: WorkloadManifest,
  previousOwners: readonly WorkloadManifest[],
): Manifest<'Pod'> {
  const { metadata, spec } = pod.body;
  const template = owner.body.spec.template!;
  const controllerLabels = getControllerLabels(owner);
  // Operators label StatefulSet pods individually, so their template labels are not inferred.
  const wasInTemplate = (key: string): boolean =>
    previousOwners.length > 0
      ? previousOwners.some(({ body }) => body.spec.template?.metadata.labels.has(key))
      : owner.kind !== 'StatefulSet' && TEMPLATE_LABEL_KEY.test(key);
  const labels = [...metadata.labels].filter(([key]) => Object.hasOwn(controllerLabels, key) || !wasInTemplate(key));
  const mergeContainers = (field: 'containers' | 'initContainers'): typeof spec.containers => [
    ...template.spec[field],
    ...spec[field].filter(({ name }) => !template.spec[field].some((container) => container.name === name)),
  ];
  const body = {
    ...pod.body,
    metadata: { ...metadata, labels: new Map([...labels, ...template.metadata.labels]) },
    spec: {
      ...template.spec,
      nodeName: spec.nodeName,
      containers: mergeContainers('containers'),
      initContainers: mergeContainers('initContainers'),
    },
  };
  return { ...pod, body };
}
