import type { Prefix } from '../../net/prefix.ts';
import type { LabelSource } from '../rules/selector.ts';
import type { Endpoint } from './endpoints.ts';

/** The input to selector matching: one address of an endpoint, or a world CIDR. */
export interface SelectorTarget {
  readonly prefix: Prefix;
  readonly endpoint?: Endpoint;
  /** Each node address has two targets: `host` for the node's local pods (true), and `remote-node` for the rest. */
  readonly isLocal?: boolean;
  readonly isApiServer?: boolean;
}

export const NAMESPACE_KEY = 'io.kubernetes.pod.namespace';
export const NAMESPACE_LABEL_PREFIX = 'io.cilium.k8s.namespace.labels.';
export const CLUSTER_KEY = 'io.cilium.k8s.policy.cluster';
export const DEFAULT_CLUSTER_NAME = 'default';
export const SERVICE_ACCOUNT_KEY = 'io.cilium.k8s.policy.serviceaccount';

/** Pod labels that Cilium excludes from a security identity. */
const NON_IDENTITY_LABELS =
  /^(io\.cilium\.k8s|io\.kubernetes|kubernetes\.io|k8s\.io|topology\.kubernetes\.io|statefulset\.kubernetes\.io\/pod-name|apps\.kubernetes\.io\/pod-index|batch\.kubernetes\.io\/(job-completion-index|controller-uid)|pod-template-(generation|hash)|controller-(revision-hash|uid)|annotation|etcd_node)|beta\.kubernetes\.io/;

export function isIdentityLabel(key: string): boolean {
  return !NON_IDENTITY_LABELS.test(key);
}

export function getLabelValue(target: SelectorTarget, source: LabelSource, key: string): string | undefined {
  const { endpoint } = target;
  switch (source) {
    case 'fact':
      return key === 'kind' ? endpoint?.kind : endpoint?.kind === 'pod' ? endpoint.namespace : undefined;
    case 'pod':
    case 'node':
      return endpoint?.kind === source ? endpoint.labels.get(key) : undefined;
    case 'namespace':
      return endpoint?.namespaceLabels.get(key);
    case 'k8s':
      return endpoint?.kind === 'pod' && !endpoint.entity ? getIdentityLabel(endpoint, key) : undefined;
    case 'reserved':
      return hasReservedLabel(target, key) ? '' : undefined;
    case 'any':
      return (
        getLabelValue(target, 'k8s', key) ??
        getLabelValue(target, 'node', key) ??
        getLabelValue(target, 'reserved', key)
      );
    case 'none':
      return undefined;
  }
}

function getIdentityLabel(pod: Endpoint, key: string): string | undefined {
  if (key === NAMESPACE_KEY) return pod.namespace;
  if (key === CLUSTER_KEY) return pod.clusterName;
  if (key === SERVICE_ACCOUNT_KEY) return pod.serviceAccount;
  if (key.startsWith(NAMESPACE_LABEL_PREFIX)) return pod.namespaceLabels.get(key.slice(NAMESPACE_LABEL_PREFIX.length));
  const value = pod.labels.get(key);
  return value !== undefined && isIdentityLabel(key) ? value : undefined;
}

function hasReservedLabel({ endpoint, prefix, isLocal, isApiServer }: SelectorTarget, key: string): boolean {
  if (key === 'kube-apiserver') return isApiServer === true && endpoint?.kind !== 'pod';
  if (!endpoint || endpoint.kind === 'external') return key === 'world' || key === `world-ipv${prefix.family}`;
  return endpoint.kind === 'node' ? key === (isLocal ? 'host' : 'remote-node') : key === endpoint.entity;
}

/** The labels of Cilium's identity for a pod, as Hubble lists them. */
export function listIdentityLabels(endpoint: Endpoint): string[] {
  if (endpoint.entity) return [`reserved:${endpoint.entity}`];
  const namespaceKeys = [...endpoint.namespaceLabels.keys()].map((key) => NAMESPACE_LABEL_PREFIX + key);
  return [...new Set([...endpoint.labels.keys(), ...namespaceKeys, NAMESPACE_KEY, CLUSTER_KEY, SERVICE_ACCOUNT_KEY])]
    .filter((key) => getIdentityLabel(endpoint, key) !== undefined)
    .map((key) => `k8s:${key}=${getIdentityLabel(endpoint, key)}`)
    .sort();
}
