import { UDP } from '../../net/protocols.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { type Endpoint, NAMESPACE_NAME_LABEL } from '../../policy/inventory/endpoints.ts';
import {
  DEFAULT_CLUSTER_NAME,
  NAMESPACE_KEY,
  NAMESPACE_LABEL_PREFIX,
  SERVICE_ACCOUNT_KEY,
} from '../../policy/inventory/labels.ts';
import { assignSyntheticAddresses } from '../../policy/inventory/synthetic-addresses.ts';
import { IS_NODE, requireLabel, requireNamespace, type Selector } from '../../policy/rules/selector.ts';
import { POD_ENTITIES } from '../solver/endpoint-spec.ts';

/** Contains a space, so it cannot collide with the kind of a custom resource. */
const WITNESS_KIND = 'Lint sample';
const KUBE_DNS: Selector = [requireNamespace('kube-system'), requireLabel('pod', 'k8s-app', 'kube-dns')];

/**
 * Returns a copy of `cluster` with a witness endpoint for each selector and entity, and for kube-dns. Findings then
 * depend only on the rules, not on which pods (if any) are in the manifests.
 */
export function addWitnessEndpoints(cluster: Cluster): Cluster {
  const selectors = cluster.policies
    .flatMap(({ subject, rules }) => [subject, ...rules.flatMap(({ peers }) => peers)])
    .flatMap((peer) => (peer.path ? [peer.selector] : []));
  const variants = [KUBE_DNS, [], ...selectors.flatMap(expandSelector)];
  const distinct = [...new Map(variants.map((selector) => [JSON.stringify(selector), selector])).values()];
  const [localNode, remoteNode] = [0, 1].map((id) => createWitnessEndpoint([IS_NODE], -1 - id));
  const entities = POD_ENTITIES.map((entity, i) => ({
    ...createWitnessEndpoint([], -3 - i),
    entity,
  }));
  const witnesses = [
    localNode!,
    remoteNode!,
    ...entities,
    ...distinct.map((selector, id) => createWitnessEndpoint(selector, id, localNode)),
  ];
  const clusterName = cluster.clusterName ?? DEFAULT_CLUSTER_NAME;
  const endpoints = [...cluster.endpoints, ...witnesses.map((witness) => Object.assign(witness, { clusterName }))];
  assignSyntheticAddresses(endpoints, cluster.addressPlan);
  return { ...cluster, endpoints, apiServers: [...cluster.apiServers, ...remoteNode!.addresses] };
}

export function isWitnessEndpoint({ workload }: Endpoint): boolean {
  return workload.kind === WITNESS_KIND;
}

/** Returns `selector`, plus one variant for each additional value of each `In` term. */
function expandSelector(selector: Selector): Selector[] {
  const variants = selector.flatMap((term, i) =>
    term.operator === 'In' ? term.values.slice(1).map((value) => selector.with(i, { ...term, values: [value] })) : [],
  );
  return [selector, ...variants];
}

function createWitnessEndpoint(selector: Selector, id: number, node?: Endpoint): Endpoint {
  const [labels, namespaceLabels] = [new Map<string, string>(), new Map<string, string>()];
  for (const { source, key, operator, values } of selector) {
    if (operator !== 'In' && operator !== 'Exists') continue;
    const value = values[0] ?? 'tapwall-sample';
    if (key === NAMESPACE_KEY || (source === 'fact' && key === 'namespace')) {
      if (operator === 'In') namespaceLabels.set(NAMESPACE_NAME_LABEL, value);
    } else if (source === 'namespace' || key.startsWith(NAMESPACE_LABEL_PREFIX))
      namespaceLabels.set(key.replace(NAMESPACE_LABEL_PREFIX, ''), value);
    else if (source !== 'fact') labels.set(key, value);
  }
  const namespace = namespaceLabels.get(NAMESPACE_NAME_LABEL) ?? `tapwall-sample-${id}`;
  const name = `${namespace}/sample-${id}`;
  return {
    kind: selector.includes(IS_NODE) ? 'node' : 'pod',
    node,
    clusterName: '',
    name,
    namespace,
    workload: { kind: WITNESS_KIND, name },
    labels,
    namespaceLabels: namespaceLabels.set(NAMESPACE_NAME_LABEL, namespace),
    serviceAccount: labels.get(SERVICE_ACCOUNT_KEY),
    ports: selector === KUBE_DNS ? [{ name: 'dns', protocol: UDP, port: 53 }] : [],
    isReplicated: false,
    addresses: [],
    hasSyntheticAddress: false,
  };
}
