import { getNamespaceLabels, getSubjectAndPeer, isInCidr, matchesSelector } from './kubernetes.ts';

function getTier({ kind, spec }) {
  return { AdminNetworkPolicy: 'Admin', BaselineAdminNetworkPolicy: 'Baseline', ClusterNetworkPolicy: spec?.tier }[
    kind
  ];
}

/** Returns the action of the first rule in `tier` that matches `connection`, or undefined. */
export function findFirstAction(objects, tier, direction, connection) {
  const { subject, peer } = getSubjectAndPeer(direction, connection);
  const matchesPeer = ({ ip, pod, node }, { namespaces, pods, nodes, networks }) => {
    if (networks) return networks.some((cidr) => isInCidr(ip, cidr));
    if (nodes) return node && matchesSelector(nodes, node.metadata.labels);
    return (
      pod &&
      matchesSelector(namespaces ?? pods.namespaceSelector, getNamespaceLabels(objects, pod.metadata.namespace)) &&
      matchesSelector(pods?.podSelector, pod.metadata.labels)
    );
  };
  const matchesPort = ({ portNumber, portRange, tcp, udp }) => {
    const { number, range } = (tcp ?? udp)?.destinationPort ?? { number: portNumber?.port, range: portRange };
    const protocol = (portNumber ?? portRange)?.protocol ?? (tcp ? 'TCP' : 'UDP');
    return (
      protocol === connection.protocol &&
      (range ? range.start <= connection.port && connection.port <= range.end : number === connection.port)
    );
  };
  return objects
    .filter((policy) => getTier(policy) === tier && matchesPeer(subject, policy.spec.subject))
    .sort(
      (a, b) => (a.spec.priority ?? 9999) - (b.spec.priority ?? 9999) || a.metadata.name.localeCompare(b.metadata.name),
    )
    .flatMap(({ spec }) => spec[direction] ?? [])
    .find(
      ({ from, to, ports, protocols }) =>
        (from ?? to).some((item) => matchesPeer(peer, item)) && ((ports ?? protocols)?.some(matchesPort) ?? true),
    )?.action;
}
