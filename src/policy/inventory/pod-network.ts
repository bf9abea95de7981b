import { filterByKind, type Manifest } from '../../manifests/schemas/kinds.ts';
import { offsetAddress } from '../../net/interval.ts';
import { type Prefix, toPrefixKey } from '../../net/prefix.ts';
import type { Endpoint } from './endpoints.ts';

function getNodePodCidrs({ body: { spec } }: Manifest<'Node'>): Prefix[] {
  return spec.podCIDRs.length > 0 || !spec.podCIDR ? spec.podCIDRs : [spec.podCIDR];
}

/** Returns the pod CIDRs. CiliumNode ranges take precedence over Node ranges, as in Cilium's IPAM. */
export function listPodCidrs(manifests: readonly Manifest[]): Prefix[] {
  const ciliumCidrs = filterByKind(manifests, 'CiliumNode').flatMap(({ body }) => body.spec.ipam.podCIDRs);
  return ciliumCidrs.length > 0 ? ciliumCidrs : filterByKind(manifests, 'Node').flatMap(getNodePodCidrs);
}

/**
 * Sets each node's address in the pod network, the source of kubelet probes, from its CiliumNode. Without one, and if
 * `canInfer` is set, uses the first address of the node's pod CIDR, as bridge CNI plugins do.
 */
export function addPodNetworkAddresses(
  manifests: readonly Manifest[],
  endpoints: readonly Endpoint[],
  canInfer: boolean,
): void {
  const nodes = new Map(endpoints.filter(({ kind }) => kind === 'node').map((node) => [node.name, node]));
  if (nodes.size === 0) return;
  const candidates = new Map([
    ...(canInfer ? filterByKind(manifests, 'Node') : []).map(
      (node) => [node.name, getNodePodCidrs(node).map((cidr) => offsetAddress(cidr, 1))] as const,
    ),
    ...filterByKind(manifests, 'CiliumNode').map(
      ({ name, body }) => [name, body.spec.addresses.flatMap(({ ip }) => ip || [])] as const,
    ),
  ]);
  const usedKeys = new Set(endpoints.flatMap(({ addresses }) => addresses.map(toPrefixKey)));
  for (const [name, addresses] of candidates) {
    const node = nodes.get(`node/${name}`);
    if (node)
      node.podNetworkAddresses = addresses.filter(
        (address) => !usedKeys.has(toPrefixKey(address)) && usedKeys.add(toPrefixKey(address)),
      );
  }
}
