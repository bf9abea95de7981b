import { BlockList } from 'node:net';

// A reference implementation of NetworkPolicy, written from the API reference: one policy and one rule at a time.
// A peer is `{ ip, pod?, node? }` (raw manifests); a connection is `{ src, dst, protocol, port }`.

export const getFamily = (ip) => (ip.includes(':') ? 'ipv6' : 'ipv4');

export function isInCidr(ip, cidr) {
  const [network, length] = cidr.split('/');
  if (getFamily(ip) !== getFamily(network)) return false;
  const list = new BlockList();
  list.addSubnet(network, Number(length), getFamily(network));
  return list.check(ip, getFamily(ip));
}

/** `labels` is an object, or a function from key to value. */
export function matchesSelector(selector, labels) {
  const getLabel = typeof labels === 'function' ? labels : (key) => labels[key];
  const matchesExpression = ({ key, operator, values }) =>
    ({
      In: values?.includes(getLabel(key)),
      NotIn: !values?.includes(getLabel(key)),
      Exists: getLabel(key) !== undefined,
      DoesNotExist: getLabel(key) === undefined,
    })[operator];
  return (
    Object.entries(selector?.matchLabels ?? {}).every(([key, value]) => getLabel(key) === value) &&
    (selector?.matchExpressions ?? []).every(matchesExpression)
  );
}

export function getNamespaceLabels(objects, name) {
  const declared = objects.find(({ kind, metadata }) => kind === 'Namespace' && metadata.name === name);
  return { ...declared?.metadata.labels, 'kubernetes.io/metadata.name': name };
}

export function matchesNamedPort({ dst, protocol, port }, name) {
  return (dst.pod?.spec.containers[0].ports ?? []).some(
    (declared) => declared.name === name && declared.protocol === protocol && declared.containerPort === port,
  );
}

export function getSubjectAndPeer(direction, { src, dst }) {
  return direction === 'ingress' ? { subject: dst, peer: src } : { subject: src, peer: dst };
}

/** Evaluates one policy for `direction`. Returns `{ isolates, allows }`. */
export function evaluateNetworkPolicy(objects, { metadata, spec }, direction, connection, semantics) {
  const { subject, peer } = getSubjectAndPeer(direction, connection);
  const types = spec.policyTypes?.length ? spec.policyTypes : ['Ingress', ...(spec.egress?.length ? ['Egress'] : [])];
  const createLabelGetter =
    ({ metadata }) =>
    (key) =>
      semantics === 'cilium' && key === 'pod-template-hash' ? undefined : metadata.labels[key];
  const isolates =
    types.some((type) => type.toLowerCase() === direction) &&
    subject.pod?.metadata.namespace === metadata.namespace &&
    matchesSelector(spec.podSelector, createLabelGetter(subject.pod));

  const matchesPeer = ({ ipBlock, podSelector, namespaceSelector }) => {
    if (ipBlock && semantics === 'cilium' && (peer.pod || peer.node)) return false;
    if (ipBlock)
      return isInCidr(peer.ip, ipBlock.cidr) && !ipBlock.except?.some((exceptCidr) => isInCidr(peer.ip, exceptCidr));
    if (!peer.pod || !matchesSelector(podSelector, createLabelGetter(peer.pod))) return false;
    const { namespace } = peer.pod.metadata;
    return namespaceSelector
      ? matchesSelector(namespaceSelector, getNamespaceLabels(objects, namespace))
      : namespace === metadata.namespace;
  };
  const matchesPort = ({ protocol = 'TCP', port, endPort = port }) =>
    protocol === connection.protocol &&
    (port === undefined ||
      (typeof port === 'string'
        ? matchesNamedPort(connection, port)
        : port <= connection.port && connection.port <= endPort));
  const matchesRule = ({ from, to, ports }) =>
    (!(from ?? to)?.length || (from ?? to).some(matchesPeer)) && (!ports?.length || ports.some(matchesPort));

  return { isolates, allows: isolates && (spec[direction] ?? []).some(matchesRule) };
}
