import { offsetAddress } from '../net/interval.ts';
import { type Family, overlapsPrefix, type Prefix, parseCidr, toPrefixKey } from '../net/prefix.ts';
import type { Cluster } from '../policy/cluster.ts';
import type { Service } from '../policy/inventory/services.ts';

/** The default Service CIDR, then fallbacks for manifests that use it for pods or hosts. */
const SERVICE_CIDRS = {
  4: ['10.96.0.0/16', '172.30.0.0/16', '100.127.0.0/16'].map((text) => parseCidr(text)!),
  6: ['fd74:6170:7376::/112', 'fd74:6170:7377::/112'].map((text) => parseCidr(text)!),
};
/** By convention, lower addresses are reserved for the API server and kube-dns. */
const FIRST_OFFSET = 11;

/** Allocates missing ClusterIPs, as the API server does. A Service in `previous` keeps its addresses. */
export function assignClusterIps(
  { services, addressPlan, podNetwork }: Cluster,
  hosts: readonly Prefix[],
  previous: readonly Service[] = [],
): Service[] {
  const previousIps = new Map(previous.map(({ manifest, clusterIps }) => [manifest.id, clusterIps]));
  const reserved = new Set([...addressPlan.referenced, ...hosts].map(toPrefixKey));
  const allocated = new Set([...reserved, ...previous.flatMap(({ clusterIps }) => clusterIps.map(toPrefixKey))]);
  const allocateAddress = (family: Family): Prefix => {
    const isFree = (range: Prefix): boolean => ![...podNetwork, ...hosts].some((used) => overlapsPrefix(used, range));
    let address = offsetAddress(SERVICE_CIDRS[family].find(isFree) ?? SERVICE_CIDRS[family][0]!, FIRST_OFFSET);
    while (allocated.has(toPrefixKey(address))) address = offsetAddress(address, 1);
    allocated.add(toPrefixKey(address));
    return address;
  };
  return services.map((service) => {
    const { manifest, isHeadless, clusterIps } = service;
    if (isHeadless || clusterIps.length > 0 || manifest.body.spec.type === 'ExternalName') return service;
    const reusable = previousIps.get(manifest.id)?.filter((address) => !reserved.has(toPrefixKey(address)));
    return {
      ...service,
      clusterIps: listIpFamilies(service).map(
        (family) => reusable?.find((address) => address.family === family) ?? allocateAddress(family),
      ),
    };
  });
}

/** Without `ipFamilies` or a dual-stack policy, a Service is IPv4, unless its backends are IPv6-only. */
export function listIpFamilies({ manifest, addresses }: Service): Family[] {
  const { ipFamilies, ipFamilyPolicy } = manifest.body.spec;
  const declared = ipFamilies.map((name): Family => (name === 'IPv6' ? 6 : 4));
  const isIpv6Only = addresses.length > 0 && addresses.every(({ family }) => family === 6);
  if (ipFamilyPolicy?.endsWith('DualStack')) return [...new Set<Family>([...declared, 4, 6])];
  return declared.length > 0 ? declared : [isIpv6Only ? 6 : 4];
}
