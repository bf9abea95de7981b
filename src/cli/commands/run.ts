import { parsePortSpecs } from '../../daemon/port-spec.ts';
import { STP } from '../../packet/ethertypes.ts';
import { runFirewall } from '../firewall-service.ts';
import type { LiveFlags } from '../options.ts';
import { formatPlural, logToStderr, writeLines } from '../terminal.ts';

export function runFirewallCommand(flags: LiveFlags & { readonly port?: string[] }): Promise<number> {
  return runFirewall(flags, parsePortSpecs(flags.port ?? []), ({ policyStore, options }, socket) => {
    const { compiled, assignment, inputs } = policyStore.state;
    const specs = inputs.portConfigs.map((config) => config!.spec);
    const { endpoints, policies } = compiled.cluster;
    const addressNotices = specs.flatMap(({ device }, port) => {
      const endpoint = assignment.endpoints[port];
      return endpoint?.hasSyntheticAddress
        ? `${device}: ${endpoint.name} has no address; until it has a DHCP lease it may use ${endpoint.addresses.map(({ text }) => text).join(' and ')}`
        : [];
    });
    writeLines(process.stderr, addressNotices);
    const uplinks = specs.filter(({ kind, endpoint }) => kind === 'iface' && !endpoint).map(({ device }) => device);
    if (uplinks.length > 1 && !options.passedEthertypes.includes(STP))
      logToStderr(
        `STP is dropped between ${uplinks[0]} and ${uplinks[1]}, so attached switches cannot detect a loop through this firewall; --pass-ethertype stp forwards it`,
      );
    const counts = [
      formatPlural(specs.length, 'port'),
      formatPlural(endpoints.length, 'endpoint'),
      formatPlural(policies.length, 'policy', 'policies'),
    ];
    writeLines([flags.flows, flags.dropped].includes('-') ? process.stderr : process.stdout, [
      `ready: ${counts.join(', ')}; control socket ${socket}`,
    ]);
  });
}
