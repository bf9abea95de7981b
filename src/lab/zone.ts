import type { Answer } from 'dns-packet';
import { formatCanonicalAddress } from '../net/address.ts';
import { type Prefix, toPrefixKey } from '../net/prefix.ts';
import { formatProtocol } from '../net/protocols.ts';
import type { Service } from '../policy/inventory/services.ts';
import { normalizeDomain } from '../policy/rules/model.ts';
import { listIpFamilies } from './cluster-ips.ts';
import type { LabPlan } from './plan.ts';

// The records of the Kubernetes DNS specification, version 1.1.0, and the address records of external hosts.

export const CLUSTER_DOMAIN = 'cluster.local';

export function isInCluster(name: string): boolean {
  return `.${name}`.endsWith(`.${CLUSTER_DOMAIN}`);
}

export function buildZone({ services, hosts }: LabPlan): Answer[] {
  return [
    { name: `dns-version.${CLUSTER_DOMAIN}`, type: 'TXT', data: '1.1.0' },
    ...services.flatMap(buildServiceRecords),
    ...hosts.flatMap(({ pod, names: [, ...domains], addresses }) =>
      addresses.flatMap((address) =>
        pod
          ? buildAddressRecord(`${formatAddressLabel(address)}.${pod.namespace}.pod.${CLUSTER_DOMAIN}`, address)
          : domains.map((name) => buildAddressRecord(name, address)),
      ),
    ),
  ];
}

function buildServiceRecords(service: Service): Answer[] {
  const { manifest, isHeadless, clusterIps, ports, members } = service;
  const { type, externalName = '' } = manifest.body.spec;
  const name = `${manifest.name}.${manifest.namespace}.svc.${CLUSTER_DOMAIN}`;
  if (type === 'ExternalName') return [{ name, type: 'CNAME', data: normalizeDomain(externalName) }];
  const getTargetName = (address: Prefix): string => {
    const member = members.find(({ endpoint }) =>
      endpoint.addresses.some((candidate) => toPrefixKey(candidate) === toPrefixKey(address)),
    );
    const hostname = (member?.subdomain ?? manifest.name) === manifest.name && member?.hostname;
    return isHeadless ? `${hostname || formatAddressLabel(address)}.${name}` : name;
  };
  const hasServiceFamily = ({ family }: Prefix): boolean => listIpFamilies(service).includes(family);
  const addresses = isHeadless ? service.addresses.filter(hasServiceFamily) : clusterIps;
  const srvRecords = ports.flatMap(({ name: portName, protocol, port, backends }) => {
    const targets = isHeadless
      ? backends.filter(({ address }) => hasServiceFamily(address))
      : clusterIps.map((address) => ({ address, port }));
    const portsByTarget = new Map(targets.map((backend) => [getTargetName(backend.address), backend.port]));
    const owner = `_${portName}._${formatProtocol(protocol).toLowerCase()}.${name}`;
    return portName
      ? Array.from(
          portsByTarget,
          ([target, targetPort]): Answer => ({
            name: owner,
            type: 'SRV',
            data: { priority: 0, weight: 100, port: targetPort, target },
          }),
        )
      : [];
  });
  return [
    ...addresses.flatMap((address): Answer[] => [
      ...[...new Set([name, getTargetName(address)])].map((owner) => buildAddressRecord(owner, address)),
      { name: formatReverseName(address), type: 'PTR', data: getTargetName(address) },
    ]),
    ...srvRecords,
  ];
}

function buildAddressRecord(name: string, address: Prefix): Answer {
  return { name, type: address.family === 4 ? 'A' : 'AAAA', data: formatCanonicalAddress(address) };
}

function formatAddressLabel(address: Prefix): string {
  return formatCanonicalAddress(address).replace(/[.:]/g, '-');
}

function formatReverseName(address: Prefix): string {
  return address.family === 4
    ? `${formatCanonicalAddress(address).split('.').reverse().join('.')}.in-addr.arpa`
    : `${address.words
        .flatMap((word) => [...(word >>> 0).toString(16).padStart(8, '0')])
        .reverse()
        .join('.')}.ip6.arpa`;
}
