import { filterByKind, getDeclaredKind, getQualifiedName, type Manifest } from '../../manifests/schemas/kinds.ts';
import type { Labels } from '../../manifests/schemas/metadata.ts';

/** Owned kinds come before their owners. */
const WORKLOAD_KINDS = [
  'ReplicaSet',
  'ReplicationController',
  'Job',
  'Deployment',
  'StatefulSet',
  'DaemonSet',
  'CronJob',
  'CustomWorkload',
] as const;
const OWNER_KINDS: readonly string[] = [...WORKLOAD_KINDS, 'Rollout', 'DeploymentConfig'];
export type WorkloadManifest = Manifest<(typeof WORKLOAD_KINDS)[number]>;

/** A placeholder for a controller-generated label value, such as a hash. */
export const GENERATED_VALUE = 'generated';
const MAX_ORDINALS = 256;

export interface Workload {
  readonly kind: string;
  /** `namespace/name`. */
  readonly name: string;
}

/** A pod that a workload's controller would create. */
export interface SyntheticPod {
  readonly name: string;
  readonly labels: Labels;
  /** True if it represents multiple pods. */
  readonly isReplicated: boolean;
  /** The replica count, if the manifest specifies it. */
  readonly replicas?: number;
}

/** The ownership relation between workloads, built from ownerReferences. */
export class OwnerGraph {
  private readonly workloads: Map<string, WorkloadManifest>;
  private readonly autoscaled: Set<string>;

  constructor(manifests: readonly Manifest[]) {
    this.workloads = new Map(filterByKind(manifests, ...WORKLOAD_KINDS).map((manifest) => [manifest.id, manifest]));
    this.autoscaled = new Set(
      filterByKind(manifests, 'HorizontalPodAutoscaler')
        .filter(({ body }) => body.spec.maxReplicas !== 1)
        .map(({ namespace, body: { spec } }) => `${spec.scaleTargetRef.kind} ${namespace}/${spec.scaleTargetRef.name}`),
    );
  }

  listDependentsFirst(): WorkloadManifest[] {
    return [...this.workloads.values()].sort((a, b) => WORKLOAD_KINDS.indexOf(a.kind) - WORKLOAD_KINDS.indexOf(b.kind));
  }

  findManifest({ kind, name }: Workload): WorkloadManifest | undefined {
    return this.workloads.get(`${kind} ${name}`);
  }

  /** Returns `manifest` followed by up to two levels of owners. */
  getOwnerChain(manifest: Manifest): Workload[] {
    const self = { kind: getDeclaredKind(manifest), name: getQualifiedName(manifest) };
    const owner = this.findOwner(manifest);
    if (!owner) return [self];
    const declared = this.findManifest(owner);
    const rootOwner = declared ? this.findOwner(declared) : inferOwner(owner, manifest.body.metadata.labels);
    return rootOwner ? [self, owner, rootOwner] : [self, owner];
  }

  /** Returns one synthetic pod, or one per ordinal for a StatefulSet, whose pods have distinct labels. */
  createSyntheticPods(manifest: WorkloadManifest): SyntheticPod[] {
    const { name, body, id } = manifest;
    const kind = getDeclaredKind(manifest);
    const { replicas = 1, parallelism = 1, ordinals, template } = body.spec;
    const isScaled = kind === 'DaemonSet' || kind.startsWith('Knative') || this.autoscaled.has(id);
    const mergeLabels = (extraLabels: Record<string, string>): Labels =>
      new Map([...Object.entries(extraLabels), ...template!.metadata.labels]);
    if (kind !== 'StatefulSet')
      return [
        {
          name,
          labels: mergeLabels(getControllerLabels(manifest)),
          isReplicated: isScaled || replicas * parallelism > 1,
          replicas,
        },
      ];
    const count = Math.min(Math.max(1, replicas), MAX_ORDINALS);
    return Array.from({ length: count }, (_, i) => {
      const index = String((ordinals?.start ?? 0) + i);
      const labels = mergeLabels({
        'controller-revision-hash': GENERATED_VALUE,
        'statefulset.kubernetes.io/pod-name': `${name}-${index}`,
        'apps.kubernetes.io/pod-index': index,
      });
      return {
        name: count > 1 ? `${name}-${index}` : name,
        labels,
        isReplicated: i === count - 1 && (isScaled || replicas > count),
      };
    });
  }

  private findOwner({ namespace, body: { metadata } }: Manifest): Workload | undefined {
    return ((metadata.ownerReferences ?? []) as Workload[])
      .map(({ kind, name }) => ({ kind, name: `${namespace}/${name}` }))
      .find((owner) => OWNER_KINDS.includes(owner.kind) || this.findManifest(owner));
  }
}

/** Infers a ReplicaSet's Deployment or Rollout from its name, which is the owner's name plus the template hash. */
function inferOwner({ kind, name }: Workload, labels: Labels): Workload | undefined {
  const rollout = labels.get('rollouts-pod-template-hash');
  const hash = rollout ?? labels.get('pod-template-hash');
  if (kind !== 'ReplicaSet' || !hash || !name.endsWith(`-${hash}`)) return undefined;
  return { kind: rollout ? 'Rollout' : 'Deployment', name: name.slice(0, -hash.length - 1) };
}

/** Returns the labels that the workload's controller adds to every pod, in addition to the template's. */
export function getControllerLabels(manifest: WorkloadManifest): Record<string, string> {
  const { name, body } = manifest;
  const buildJobLabels = (job: string): Record<string, string> => ({
    'job-name': job,
    'controller-uid': GENERATED_VALUE,
    'batch.kubernetes.io/job-name': job,
    'batch.kubernetes.io/controller-uid': GENERATED_VALUE,
    ...(body.spec.completionMode === 'Indexed' && { 'batch.kubernetes.io/job-completion-index': '0' }),
  });
  switch (getDeclaredKind(manifest)) {
    case 'Job':
      return buildJobLabels(name);
    case 'CronJob':
    case 'ScaledJob':
      return buildJobLabels(`${name}-${GENERATED_VALUE}`);
    case 'Deployment':
      return { 'pod-template-hash': GENERATED_VALUE };
    case 'DaemonSet':
      return { 'controller-revision-hash': GENERATED_VALUE, 'pod-template-generation': '1' };
    case 'Rollout':
      return { 'rollouts-pod-template-hash': GENERATED_VALUE };
    case 'DeploymentConfig':
      return { deploymentconfig: name, deployment: `${name}-1` };
    case 'KnativeService':
      return {
        app: `${name}-00001`,
        'pod-template-hash': GENERATED_VALUE,
        'serving.knative.dev/service': name,
        'serving.knative.dev/configuration': name,
        'serving.knative.dev/revision': `${name}-00001`,
      };
    default:
      return {};
  }
}
