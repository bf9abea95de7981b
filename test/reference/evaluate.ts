import { findFirstAction } from './admin.ts';
import { evaluateCiliumPolicy } from './cilium.ts';
import { evaluateNetworkPolicy, getSubjectAndPeer } from './kubernetes.ts';

function isDirectionAllowed(objects, direction, connection, { enablePolicy, semantics }) {
  const adminAction = findFirstAction(objects, 'Admin', direction, connection);
  if (adminAction && adminAction !== 'Pass') return adminAction !== 'Deny';

  const { subject, peer } = getSubjectAndPeer(direction, connection);
  const results = objects.flatMap((policy) => {
    if (policy.kind === 'NetworkPolicy')
      return evaluateNetworkPolicy(objects, policy, direction, connection, semantics);
    return policy.kind.startsWith('Cilium')
      ? evaluateCiliumPolicy(objects, policy, direction, connection, enablePolicy)
      : [];
  });
  if (results.some(({ denies }) => denies)) return false;
  if (direction === 'ingress' && peer.node && peer.node.metadata.name === subject.pod?.spec.nodeName) return true;
  if (results.some((result) => result.allows)) return true;
  if ((enablePolicy === 'always' && subject.pod) || results.some(({ isolates }) => isolates)) return false;

  return findFirstAction(objects, 'Baseline', direction, connection) !== 'Deny';
}

/** Any backend may be selected, so all must allow the connection. Hairpin traffic is subject only to admin policies. */
function isServiceAllowed(objects, { src, dst, protocol, port }, options) {
  const { metadata, spec } = dst.service;
  const servicePort = spec.ports.find((candidate) => candidate.port === port && candidate.protocol === protocol);
  const isBackend = (pod) =>
    pod.kind === 'Pod' &&
    pod.metadata.namespace === metadata.namespace &&
    Object.entries(spec.selector).every(([key, value]) => pod.metadata.labels[key] === value);
  const backends = objects.filter(isBackend).flatMap((pod) => {
    const namedPort = pod.spec.containers[0].ports.find(
      (candidate) => candidate.name === servicePort?.targetPort && candidate.protocol === protocol,
    );
    const targetPort = typeof servicePort?.targetPort === 'number' ? servicePort.targetPort : namedPort?.containerPort;
    return targetPort === undefined
      ? []
      : { src, dst: { ip: pod.status.podIPs[0].ip, pod }, protocol, port: targetPort };
  });
  const isDeniedByAdminPolicy = (direction, connection) =>
    findFirstAction(objects, 'Admin', direction, connection) === 'Deny' ||
    (!isDirectionAllowed(objects, direction, connection, options) &&
      isDirectionAllowed(
        objects.filter(({ kind, spec }) => kind !== 'BaselineAdminNetworkPolicy' && spec?.tier !== 'Baseline'),
        direction,
        connection,
        options,
      ));
  const isBackendAllowed = (connection) =>
    connection.dst.pod === src.pod
      ? !['egress', 'ingress'].some((direction) => isDeniedByAdminPolicy(direction, connection))
      : isConnectionAllowed(objects, connection, options);
  return backends.length > 0 && backends.every(isBackendAllowed);
}

export function isConnectionAllowed(objects, connection, options) {
  const { src, dst } = connection;
  if (dst.service && options.enablePolicy !== 'never') return isServiceAllowed(objects, connection, options);
  if (options.enablePolicy === 'never' || (src.pod ?? src.node ?? src) === (dst.pod ?? dst.node)) return true;
  return (
    isDirectionAllowed(objects, 'egress', connection, options) &&
    isDirectionAllowed(objects, 'ingress', connection, options)
  );
}
