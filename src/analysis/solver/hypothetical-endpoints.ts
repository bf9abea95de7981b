import { toPrefixKey } from '../../net/prefix.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { type Endpoint, listAllAddresses, NAMESPACE_NAME_LABEL, NO_LABELS } from '../../policy/inventory/endpoints.ts';
import * as Label from '../../policy/inventory/labels.ts';
import { allocateAtOrBelow, assignSyntheticAddresses } from '../../policy/inventory/synthetic-addresses.ts';
import { type EndpointSpec, formatEndpointSpec, POD_ENTITIES, splitLabels } from './endpoint-spec.ts';

export interface HypotheticalEndpoint extends Endpoint {
  readonly spec: EndpointSpec;
}

export function isHypothetical(endpoint: Endpoint | undefined): endpoint is HypotheticalEndpoint {
  return !!endpoint && 'spec' in endpoint;
}

/** Instantiates `spec` in `cluster`, with no addresses. */
export function toEndpoint(spec: EndpointSpec, cluster: Cluster, name = '', node?: Endpoint): HypotheticalEndpoint {
  const { entity, namespace, labels, ports } = spec;
  const { endpointLabels, namespaceLabels, serviceAccount = 'default', clusterName } = splitLabels(labels);
  const kind = namespace ? 'pod' : entity === 'kube-apiserver' ? 'external' : 'node';
  return {
    spec,
    kind,
    name,
    namespace,
    workload: { kind: 'Possible', name },
    labels: endpointLabels,
    namespaceLabels: namespace
      ? new Map([[NAMESPACE_NAME_LABEL, namespace], ...(cluster.namespaces.get(namespace) ?? []), ...namespaceLabels])
      : NO_LABELS,
    serviceAccount,
    clusterName: clusterName ?? cluster.clusterName ?? Label.DEFAULT_CLUSTER_NAME,
    entity: POD_ENTITIES.find((podEntity) => podEntity === entity),
    ports,
    node,
    isReplicated: kind === 'pod',
    addresses: [],
    hasSyntheticAddress: false,
  };
}

export function isApiServerHost({ entity, hasApiServer }: EndpointSpec): boolean {
  return entity === 'kube-apiserver' || !!hasApiServer;
}

/** Returns a copy of `cluster` with an endpoint for each of `specs`, so that the compiled tables cover them. */
export function addHypotheticalEndpoints(cluster: Cluster, specs: readonly EndpointSpec[]): Cluster {
  if (specs.length === 0) return cluster;
  const hypotheticalEndpoints = new Map<string, HypotheticalEndpoint>();
  const usedAddresses = new Set(cluster.endpoints.flatMap(listAllAddresses).map(toPrefixKey));
  const addEndpoint = (spec: EndpointSpec): Endpoint => {
    const name = formatEndpointSpec(spec);
    if (hypotheticalEndpoints.has(name)) return hypotheticalEndpoints.get(name)!;
    const endpoint = toEndpoint(spec, cluster, name, spec.host && addEndpoint(spec.host));
    const address = spec.address && allocateAtOrBelow(spec.address, usedAddresses);
    if (address) endpoint.addresses.push(address);
    hypotheticalEndpoints.set(name, endpoint);
    return endpoint;
  };
  for (const spec of specs) addEndpoint(spec);
  const addedEndpoints = [...hypotheticalEndpoints.values()];
  const endpoints = [...cluster.endpoints, ...addedEndpoints];
  assignSyntheticAddresses(endpoints, cluster.addressPlan);
  return {
    ...cluster,
    endpoints,
    hypotheticalEndpoints,
    defaultNode: hypotheticalEndpoints.get('reserved:host'),
    apiServers: [
      ...cluster.apiServers,
      ...addedEndpoints.flatMap(({ spec, addresses }) => (isApiServerHost(spec) ? addresses : [])),
    ],
  };
}
