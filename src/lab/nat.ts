import { formatCanonicalAddress } from '../net/address.ts';
import { type Prefix, toPrefixKey } from '../net/prefix.ts';
import { isForwarded } from '../packet/reasons.ts';
import { lookUpAddress } from '../policy/compiler/ipcache.ts';
import { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { NO_NAMES } from '../policy/evaluator/trace.ts';
import { buildFrontends } from '../policy/inventory/frontends.ts';
import type { LabHost, LabPlan } from './plan.ts';

const getNftFamily = ({ family }: Prefix): string => (family === 4 ? 'ip' : 'ip6');

/**
 * Returns a function that formats a host's nftables rules, or '' if it needs none. The rules do kube-proxy's DNAT
 * before a packet leaves the host, so that policy applies to backend addresses, as in a cluster.
 */
export function createNatFormatter({ compiled, services, hosts }: LabPlan): (host: LabHost) => string {
  const { tables, cluster } = compiled;
  const frontends = buildFrontends(services, cluster);
  const evaluator = new PolicyEvaluator(tables);
  return (host) => {
    const dnatRules: string[] = [];
    const filterRules: string[] = [];
    for (const { address, ports, clusterIpService } of frontends) {
      for (const { protocol, port, backends: allBackends, service } of ports) {
        const backends = allBackends.filter((backend) => backend.address.family === address.family);
        const formatMatch = (target: Prefix, targetPort: number): string =>
          `${getNftFamily(target)} daddr ${formatCanonicalAddress(target)} meta l4proto ${protocol} th dport ${targetPort}`;
        const hasAffinity = service?.manifest.body.spec.sessionAffinity === 'ClientIP';
        const selected =
          hasAffinity && backends.length > 0 ? [backends[hosts.indexOf(host) % backends.length]!] : backends;
        const mapElements = selected.map(
          (backend, i) => `${i} : ${formatCanonicalAddress(backend.address)} . ${backend.port}`,
        );
        if (selected.length === 0) filterRules.push(`${formatMatch(address, port)} goto refuse`);
        else
          dnatRules.push(
            `${formatMatch(address, port)} dnat ${getNftFamily(address)} to numgen inc mod ${selected.length} map { ${mapElements.join(', ')} }`,
          );
        // Hairpin traffic never leaves the pod's namespace, so the firewall cannot drop it. If an admin policy denies
        // it, nftables must drop it.
        for (const hairpin of selected.filter((backend) =>
          host.addresses.some((hostAddress) => toPrefixKey(hostAddress) === toPrefixKey(backend.address)),
        )) {
          const ipcacheIndex = lookUpAddress(tables, hairpin.address);
          const verdict = evaluator.getBackendVerdict({
            src: ipcacheIndex,
            backend: { ipcacheIndex, port: hairpin.port },
            protocol,
            names: NO_NAMES,
            isViaService: true,
          });
          if (!isForwarded(verdict))
            filterRules.push(`ct status dnat ${formatMatch(hairpin.address, hairpin.port)} drop`);
        }
      }
      if (clusterIpService)
        filterRules.push(
          `${getNftFamily(address)} daddr ${formatCanonicalAddress(address)} ct direction original goto refuse`,
        );
    }
    if (dnatRules.length + filterRules.length === 0) return '';
    return `table inet services {
      chain translate { type nat hook output priority -100; ${dnatRules.join('\n')}
      }
      chain refuse { meta l4proto tcp reject with tcp reset; reject; }
      chain filter { type filter hook output priority 0; ${filterRules.join('\n')}
      }
    }\n`;
  };
}
