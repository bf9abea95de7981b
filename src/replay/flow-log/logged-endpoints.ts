import { createEntitySpec, createPodSpec, POD_ENTITIES, splitLabels } from '../../analysis/solver/endpoint-spec.ts';
import { toEndpoint } from '../../analysis/solver/hypothetical-endpoints.ts';
import { getClusterName, listReservedLabels, POD_SUFFIX, parseHubbleLabels } from '../../flows/hubble/labels.ts';
import { parseAddress, toPrefixKey } from '../../net/prefix.ts';
import { parseProtocol } from '../../net/protocols.ts';
import { buildCluster, type Cluster } from '../../policy/cluster.ts';
import { type ContainerPort, type Endpoint, listAllAddresses, NO_LABELS } from '../../policy/inventory/endpoints.ts';
import { isIdentityLabel, NAMESPACE_KEY } from '../../policy/inventory/labels.ts';
import { allocateAtOrBelow, assignSyntheticAddresses } from '../../policy/inventory/synthetic-addresses.ts';
import type { Workload } from '../../policy/inventory/workloads.ts';
import type { IdentityTable, LoggedIdentity } from './identities.ts';

// Builds endpoints from a flow log's identities, so that evaluating the log needs no Pod manifests.

/** Adds an endpoint per identity to the cluster. It is undefined if neither the log nor a manifest has its labels. */
export function addLoggedEndpoints(
  manifestCluster: Cluster,
  identities: IdentityTable,
): { cluster: Cluster; endpoints: readonly (Endpoint | undefined)[] } {
  const clusterName =
    manifestCluster.clusterName ??
    identities.clusterName ??
    identities.all.map(({ peer }) => getClusterName(peer)).find(Boolean);
  const { manifests, mode, semantics, podNetwork, omissions } = manifestCluster;
  const base =
    clusterName === manifestCluster.clusterName
      ? manifestCluster
      : { ...buildCluster(manifests, { mode, semantics, podNetwork, clusterName }, []), omissions };
  const owners = new Map(
    base.endpoints.flatMap((endpoint) => listAllAddresses(endpoint).map((address) => [toPrefixKey(address), endpoint])),
  );
  const usedAddresses = new Set([...owners.keys(), ...base.frontends.map(({ address }) => toPrefixKey(address))]);
  const added: Endpoint[] = [];
  const apiServers = [...base.apiServers];
  const endpoints: (Endpoint | undefined)[] = [];
  // Nodes are processed first, because they must keep their addresses and pods reference them.
  for (const [id, identity] of [...identities.all.entries()].sort(
    ([, a], [, b]) => Number(b.isNode) - Number(a.isNode),
  )) {
    const address = parseAddress(identity.address ?? '');
    const owner = identity.isNode && address ? owners.get(toPrefixKey(address)) : undefined;
    const endpoint =
      owner?.kind === 'node'
        ? owner
        : identity.isNode
          ? buildNodeEndpoint(identity, base)
          : buildPodEndpoint(identity, base, endpoints[identity.hostId ?? -1]);
    endpoints[id] = endpoint;
    if (endpoint && endpoint !== owner) {
      // If several identities used the same address, all but the first get the nearest free lower address.
      const freeAddress = address && allocateAtOrBelow(address, usedAddresses);
      if (freeAddress) endpoint.addresses.push(freeAddress);
      added.push(endpoint);
    }
  }
  if (![...base.endpoints, ...added].some(({ labels }) => labels.get('k8s-app') === 'kube-dns'))
    added.push(
      toEndpoint(
        { ...createPodSpec('kube-system'), labels: new Map([['k8s-app', 'kube-dns']]) },
        base,
        'kube-system/kube-dns',
      ),
    );
  const allEndpoints = [...base.endpoints, ...added];
  assignSyntheticAddresses(allEndpoints, base.addressPlan);
  for (const [id, { isApiServer }] of identities.all.entries())
    if (isApiServer) apiServers.push(...endpoints[id]!.addresses);
  return { cluster: { ...base, endpoints: allEndpoints, apiServers }, endpoints };
}

/** An API server without a `host` or `remote-node` label is external to the cluster. */
function buildNodeEndpoint({ peer, address, nodeLabels }: LoggedIdentity, cluster: Cluster): Endpoint {
  const isNode = listReservedLabels(peer).some((name) => name === 'host' || name === 'remote-node');
  const labels = new Map([...parseHubbleLabels(peer.labels, 'node:'), ...parseHubbleLabels(nodeLabels)]);
  const name = isNode ? `node/${labels.get('kubernetes.io/hostname') ?? address ?? 'unknown'}` : 'kube-apiserver';
  return toEndpoint(
    { ...createEntitySpec(isNode ? 'remote-node' : 'kube-apiserver'), labels: isNode ? labels : NO_LABELS },
    cluster,
    name,
  );
}

function buildPodEndpoint(
  { peer, workloads: [owner] = [] }: LoggedIdentity,
  cluster: Cluster,
  host: Endpoint | undefined,
): Endpoint | undefined {
  const entity = POD_ENTITIES.find((candidate) => listReservedLabels(peer).includes(candidate));
  if (entity) return toEndpoint(createEntitySpec(entity), cluster, `reserved:${entity}`, host);
  const labels = parseHubbleLabels(peer.labels, 'k8s:');
  const namespace = peer.namespace ?? labels.get(NAMESPACE_KEY)!;
  labels.delete(NAMESPACE_KEY);
  const baseName = peer.pod_name?.replace(POD_SUFFIX, '');
  const workload: Workload = {
    kind: owner?.kind ?? (baseName === peer.pod_name ? 'Pod' : 'Workload'),
    name: `${namespace}/${(owner?.kind === 'ReplicaSet' ? baseName : owner?.name) ?? baseName ?? [...splitLabels(labels).endpointLabels.values()][0] ?? 'pods'}`,
  };
  const [knownEndpoint] = [`${namespace}/${peer.pod_name}`, workload.name].flatMap((name) =>
    [...(cluster.names.get(name)?.values() ?? [])].flat(),
  );
  const name = `${namespace}/${peer.pod_name ?? workload.name.slice(namespace.length + 1)}`;
  if (!peer.labels)
    return knownEndpoint?.kind === 'pod'
      ? { ...knownEndpoint, node: host, isReplicated: true, addresses: [], hasSyntheticAddress: false }
      : undefined;
  // The manifests supply what an identity omits: non-identity labels and named ports.
  for (const [key, value] of knownEndpoint?.labels ?? []) if (!isIdentityLabel(key)) labels.set(key, value);
  const ports = [...parseNamedPorts(peer.labels), ...(knownEndpoint?.ports ?? [])];
  return { ...toEndpoint({ namespace, labels, ports }, cluster, name, host), workload };
}

/** Parses labels such as `gen:io.cilium.k8s.named-ports=dns.UDP.53_dns-tcp.TCP.53`. */
function parseNamedPorts(labels: readonly string[]): ContainerPort[] {
  return [...parseHubbleLabels(labels, 'gen:io.cilium.k8s.named-').values()]
    .flatMap((value) => value.split('_'))
    .flatMap((item) => {
      const [name, protocol = '', port] = item.split('.');
      return parseProtocol(protocol) ? { name, protocol: parseProtocol(protocol)!, port: Number(port) & 0xffff } : [];
    });
}
