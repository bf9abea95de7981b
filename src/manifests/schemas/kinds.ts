import type * as v from 'valibot';
import type { Prefix } from '../../net/prefix.ts';
import type { LocatedObject } from '../diagnostic.ts';
import * as admin from './admin.ts';
import * as cilium from './cilium.ts';
import * as cluster from './cluster.ts';
import { networkPolicySchema } from './network-policy.ts';

export interface KindInfo<S = unknown> {
  /** The accepted versions. The first is requested from an API server. */
  readonly apiVersions: readonly string[];
  readonly scope: 'namespaced' | 'cluster';
  /** A policy is validated strictly and must use one of `apiVersions`. */
  readonly role: 'policy' | 'object';
  readonly schema: S;
}

function defineKind<S>(
  role: KindInfo['role'],
  scope: KindInfo['scope'],
  schema: S,
  ...apiVersions: string[]
): KindInfo<S> {
  return { role, scope, schema, apiVersions };
}

export const KINDS = {
  NetworkPolicy: defineKind('policy', 'namespaced', networkPolicySchema, 'networking.k8s.io/v1'),
  CiliumNetworkPolicy: defineKind('policy', 'namespaced', cilium.namespacedPolicySchema, 'cilium.io/v2'),
  CiliumClusterwideNetworkPolicy: defineKind('policy', 'cluster', cilium.clusterwidePolicySchema, 'cilium.io/v2'),
  CiliumCIDRGroup: defineKind('policy', 'cluster', cilium.cidrGroupSchema, 'cilium.io/v2', 'cilium.io/v2alpha1'),
  AdminNetworkPolicy: defineKind(
    'policy',
    'cluster',
    admin.adminNetworkPolicySchema,
    'policy.networking.k8s.io/v1alpha1',
  ),
  BaselineAdminNetworkPolicy: defineKind(
    'policy',
    'cluster',
    admin.baselineAdminNetworkPolicySchema,
    'policy.networking.k8s.io/v1alpha1',
  ),
  ClusterNetworkPolicy: defineKind(
    'policy',
    'cluster',
    admin.clusterNetworkPolicySchema,
    'policy.networking.k8s.io/v1alpha2',
  ),
  Namespace: defineKind('object', 'cluster', cluster.namespaceSchema, 'v1'),
  Node: defineKind('object', 'cluster', cluster.nodeSchema, 'v1'),
  CiliumNode: defineKind('object', 'cluster', cluster.ciliumNodeSchema, 'cilium.io/v2'),
  Pod: defineKind('object', 'namespaced', cluster.podSchema, 'v1'),
  Service: defineKind('object', 'namespaced', cluster.serviceSchema, 'v1'),
  EndpointSlice: defineKind('object', 'namespaced', cluster.endpointSliceSchema, 'discovery.k8s.io/v1'),
  Endpoints: defineKind('object', 'namespaced', cluster.endpointsSchema, 'v1'),
  Deployment: defineKind('object', 'namespaced', cluster.workloadSchema, 'apps/v1', 'extensions/v1beta1'),
  StatefulSet: defineKind('object', 'namespaced', cluster.workloadSchema, 'apps/v1'),
  DaemonSet: defineKind('object', 'namespaced', cluster.workloadSchema, 'apps/v1', 'extensions/v1beta1'),
  ReplicaSet: defineKind('object', 'namespaced', cluster.workloadSchema, 'apps/v1', 'extensions/v1beta1'),
  ReplicationController: defineKind('object', 'namespaced', cluster.workloadSchema, 'v1'),
  Job: defineKind('object', 'namespaced', cluster.workloadSchema, 'batch/v1'),
  CronJob: defineKind('object', 'namespaced', cluster.cronJobSchema, 'batch/v1'),
  HorizontalPodAutoscaler: defineKind('object', 'namespaced', cluster.autoscalerSchema, 'autoscaling/v2'),
  /** Represents any other kind that has a pod template. Its `id` contains the original kind. */
  CustomWorkload: defineKind('object', 'namespaced', cluster.workloadSchema),
};

export type ManifestKind = keyof typeof KINDS;

/** A validated object with its source location. */
export type Manifest<K extends ManifestKind = ManifestKind> = K extends ManifestKind
  ? LocatedObject & {
      readonly kind: K;
      readonly name: string;
      /** Empty for a cluster-scoped kind. */
      readonly namespace: string;
      /** True for actual, not desired, state: read from an API server, or has a `uid` or `resourceVersion`. */
      readonly isFromCluster: boolean;
      /** The subnets of a row of `--hosts`, which is read as a Pod. */
      readonly subnets?: readonly Prefix[];
      readonly body: v.InferOutput<(typeof KINDS)[K]['schema']>;
    }
  : never;

export function filterByKind<K extends ManifestKind>(manifests: readonly Manifest[], ...kinds: K[]): Manifest<K>[] {
  return manifests.filter((manifest) => kinds.includes(manifest.kind as K)) as Manifest<K>[];
}

export function getQualifiedName({ namespace, name }: { namespace: string; name: string }): string {
  return namespace ? `${namespace}/${name}` : name;
}

/** Returns the kind in the source manifest, which differs from `kind` for a CustomWorkload. */
export function getDeclaredKind({ id }: LocatedObject): string {
  return id.slice(0, id.indexOf(' '));
}
