import {
  getFamily,
  getNamespaceLabels,
  getSubjectAndPeer,
  isInCidr,
  matchesNamedPort,
  matchesSelector,
} from './kubernetes.ts';

// A reference implementation of Cilium policy, written directly from its documentation.

const NAMESPACE = 'io.kubernetes.pod.namespace';
const NAMESPACE_LABELS = 'io.cilium.k8s.namespace.labels.';

function createLabelGetter(objects, { metadata: { labels, namespace } }) {
  const inherited = Object.entries(getNamespaceLabels(objects, namespace)).map(([key, value]) => [
    NAMESPACE_LABELS + key,
    value,
  ]);
  const identityLabels = {
    ...labels,
    'pod-template-hash': undefined,
    [NAMESPACE]: namespace,
    ...Object.fromEntries(inherited),
  };
  return (key) => identityLabels[key.replace(/^(k8s|any):/, '')];
}

/** Evaluates one policy for `direction`. Returns `{ isolates, allows, denies }`. */
export function evaluateCiliumPolicy(objects, { metadata: { namespace }, spec }, direction, connection, mode) {
  const { subject, peer } = getSubjectAndPeer(direction, connection);
  const selectsSubject = spec.nodeSelector
    ? subject.node && matchesSelector(spec.nodeSelector, subject.node.metadata.labels)
    : subject.pod &&
      (!namespace || namespace === subject.pod.metadata.namespace) &&
      matchesSelector(spec.endpointSelector, createLabelGetter(objects, subject.pod));
  if (!selectsSubject) return {};

  const isWorld = !peer.pod && !peer.node;
  const isHost = !!peer.node && peer.node.metadata.name === subject.pod?.spec.nodeName;
  const isRemoteNode = !!peer.node && !isHost;
  const peerMatchers = {
    Entities: (entity) =>
      ({ all: true, world: isWorld, cluster: !isWorld, host: isHost, 'remote-node': isRemoteNode })[entity],
    CIDR: (cidr) => isWorld && isInCidr(peer.ip, cidr),
    CIDRSet: ({ cidr, except = [] }) =>
      isWorld && isInCidr(peer.ip, cidr) && !except.some((exceptCidr) => isInCidr(peer.ip, exceptCidr)),
    Nodes: (selector) => isRemoteNode && matchesSelector(selector, peer.node.metadata.labels),
    Endpoints(selector) {
      const keys = [
        ...Object.keys(selector.matchLabels ?? {}),
        ...(selector.matchExpressions ?? []).map(({ key }) => key),
      ];
      if (keys.includes('reserved:host')) return isHost;
      const isCrossNamespace =
        !namespace || keys.some((key) => key.endsWith(NAMESPACE) || key.includes(NAMESPACE_LABELS));
      return (
        peer.pod &&
        (isCrossNamespace || peer.pod.metadata.namespace === namespace) &&
        matchesSelector(selector, createLabelGetter(objects, peer.pod))
      );
    },
  };
  const matchesPort = ({ port = '0', endPort = 0, protocol = 'ANY' }) => {
    if (!(protocol === 'ANY' ? ['TCP', 'UDP', 'SCTP'] : [protocol]).includes(connection.protocol)) return false;
    if (/[a-z]/.test(port)) return matchesNamedPort(connection, port);
    return (
      port === '0' || connection.port === Number(port) || (connection.port > Number(port) && connection.port <= endPort)
    );
  };
  const matchesIcmp = ({ type, family = 'IPv4' }) =>
    connection.protocol === 'ICMP' && family.toLowerCase() === getFamily(peer.ip) && type === connection.port;
  const matchesRule = ({ toPorts, icmps, ...rest }) => {
    const [field, items] = Object.entries(rest)[0] ?? [];
    const isPeer = field ? items.some(peerMatchers[field.replace(/^(from|to)/, '')]) : toPorts || icmps;
    return isPeer && (toPorts?.[0].ports.some(matchesPort) ?? icmps?.[0].fields.some(matchesIcmp) ?? true);
  };

  const [allowRules, denyRules] = [spec[direction] ?? [], spec[`${direction}Deny`] ?? []];
  const isolates =
    mode === 'always' || (allowRules.length + denyRules.length > 0 && spec.enableDefaultDeny?.[direction] !== false);
  return { isolates, allows: allowRules.some(matchesRule), denies: denyRules.some(matchesRule) };
}
