import { getQualifiedName } from '../manifests/schemas/kinds.ts';
import type { Prefix } from '../net/prefix.ts';
import { isDnsServer } from './dns-servers.ts';
import type { LabPlan } from './plan.ts';
import { CLUSTER_DOMAIN } from './zone.ts';

/**
 * Formats /etc/hosts for the pods in `podNamespace`, or for external hosts if it is ''. Workload names, which cluster
 * DNS lacks, are always listed. Service and external names are listed only for external hosts, which have no DNS: a pod
 * must resolve them, so that DNS policy applies.
 */
export function formatHostsFile({ compiled, services, hosts }: LabPlan, podNamespace: string): string {
  // As in `check`, a synthetic IPv6 address is used only when requested explicitly.
  const addressesByName = new Map<string, readonly Prefix[]>(
    Array.from(compiled.cluster.names, ([name, kinds]) => [
      name,
      [...new Set([...kinds.values()].flat())]
        .filter(({ kind }) => kind === 'pod')
        .flatMap(({ addresses, hasSyntheticAddress }) => (hasSyntheticAddress ? addresses.slice(0, 1) : addresses)),
    ]),
  );
  for (const { manifest, isHeadless, addresses, clusterIps } of services)
    addressesByName.set(getQualifiedName(manifest), podNamespace ? [] : isHeadless ? addresses : clusterIps);
  const clusterLines = [...addressesByName].flatMap(([qualified, addresses]) => {
    const [namespace, name] = qualified.split('/');
    const dottedName = `${name}.${namespace}`;
    const aliases = [
      `${dottedName}.svc.${CLUSTER_DOMAIN}`,
      `${dottedName}.svc`,
      dottedName,
      ...(namespace === podNamespace ? [name] : []),
    ];
    return addresses.map(({ text }) => `${text} ${aliases.join(' ')}`);
  });
  const externalLines = hosts.flatMap(({ pod, names }) =>
    podNamespace || pod || names.length === 1 ? [] : names.join(' '),
  );
  return ['127.0.0.1 localhost', '::1 localhost', ...clusterLines, ...externalLines, ''].join('\n');
}

/** Formats /etc/resolv.conf as the kubelet does. For an external host, lookups fail immediately. */
export function formatResolvConf({ compiled, services }: LabPlan, podNamespace: string): string {
  const service = services.find(
    ({ clusterIps, members, ports }) =>
      clusterIps.length > 0 &&
      members.some(({ endpoint }) => isDnsServer(endpoint)) &&
      ports.some(({ port }) => port === 53),
  );
  const addresses = service?.clusterIps ?? compiled.cluster.endpoints.find(isDnsServer)?.addresses;
  if (!podNamespace || !addresses) return 'nameserver 127.0.0.1\n';
  const hasIpv4 = compiled.cluster.endpoints.every(
    (pod) => pod.namespace !== podNamespace || pod.addresses.some(({ family }) => family === 4),
  );
  const server = addresses.find(({ family }) => family === (hasIpv4 ? 4 : 6)) ?? addresses[0]!;
  return `nameserver ${server.text}\nsearch ${podNamespace}.svc.${CLUSTER_DOMAIN} svc.${CLUSTER_DOMAIN} ${CLUSTER_DOMAIN}\noptions ndots:5\n`;
}
