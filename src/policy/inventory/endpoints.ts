import type { Labels } from '../../manifests/schemas/metadata.ts';
import { isSubnet, type Prefix } from '../../net/prefix.ts';
import type { Workload } from './workloads.ts';

export interface ContainerPort {
  readonly name?: string;
  readonly protocol: number;
  readonly port: number;
  /** The node port that is forwarded to `port`, on `hostIp` if set and otherwise on all node addresses. */
  readonly hostPort?: number;
  readonly hostIp?: Prefix;
}

/** A policy subject with addresses: a pod, a node, or a synthetic pod for a workload that has no pods. */
export interface Endpoint {
  /** `external` is used only for an API server that is not in the manifests. */
  readonly kind: 'pod' | 'node' | 'external';
  /** `namespace/name`; `node/name` for a node. */
  readonly name: string;
  readonly namespace: string;
  /** The top-level owner, or the endpoint itself. Reports group endpoints by it. */
  readonly workload: Workload;
  readonly labels: Labels;
  readonly namespaceLabels: Labels;
  readonly serviceAccount?: string;
  readonly clusterName: string;
  /** The pod's creation time in Unix seconds. Earlier traffic at its address belongs to another pod. */
  readonly createdAt?: number;
  readonly entity?: 'health' | 'init' | 'ingress' | 'unmanaged';
  readonly ports: readonly ContainerPort[];
  /** The pod's node, if the manifests specify it. */
  readonly node?: Endpoint;
  /** True if it represents multiple replicas, so that traffic to itself is pod-to-pod traffic. */
  isReplicated: boolean;
  /** For a synthetic pod, the workload's desired replica count. */
  readonly replicas?: number;
  addresses: Prefix[];
  /** Subnets that resolve to this endpoint by longest-prefix match. `addresses` contains samples from them. */
  subnets?: readonly Prefix[];
  /**
   * A node's additional addresses in the pod network. They resolve to the node, but its name does not resolve to them.
   */
  podNetworkAddresses?: readonly Prefix[];
  /** True if the manifests specify no address, so a synthetic one was assigned in each family. */
  hasSyntheticAddress: boolean;
  /** True if it has only autoconfigured IPv6 addresses, so it still needs a synthetic IPv4 address. */
  needsSyntheticIpv4?: boolean;
}

/** A `terminating` backend receives traffic only while no backend is ready. */
export type Readiness = 'ready' | 'terminating' | 'unready';

export function listAllAddresses({ addresses, podNetworkAddresses }: Endpoint): readonly Prefix[] {
  return podNetworkAddresses ? [...addresses, ...podNetworkAddresses] : addresses;
}

export function assignAddress(endpoint: Endpoint, address: Prefix): void {
  if (!isSubnet(address)) endpoint.addresses.push(address);
  else Object.assign(endpoint, { subnets: [...(endpoint.subnets ?? []), address], isReplicated: true });
}

/** A pod that a Service can select. For a hostNetwork pod, `endpoint` is its node. */
export interface ServiceMember {
  readonly namespace: string;
  readonly labels: Labels;
  readonly ports: readonly ContainerPort[];
  readonly endpoint: Endpoint;
  readonly readiness: Readiness;
  /** The pod's DNS label under the headless Service named by `subdomain`. */
  readonly hostname?: string;
  readonly subdomain?: string;
}

export interface Inventory {
  readonly endpoints: Endpoint[];
  readonly members: ServiceMember[];
  /** The labels of each Namespace that is in the manifests. */
  readonly namespaces: ReadonlyMap<string, Labels>;
  /** Endpoints keyed by `namespace/name`, then by kind. A completed pod has an empty list. */
  readonly names: ReadonlyMap<string, ReadonlyMap<string, readonly Endpoint[]>>;
}

export const NAMESPACE_NAME_LABEL = 'kubernetes.io/metadata.name';
export const NO_LABELS: Labels = new Map();

/** Converts `shop/web` to `shop/deployment/web`, to disambiguate same-named workloads of different kinds. */
export function formatNameWithKind(name: string, kind: string): string {
  return name.replace('/', `/${kind.toLowerCase()}/`);
}
