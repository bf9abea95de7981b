import { rmSync, writeFileSync } from 'node:fs';
import type { Prefix } from '../net/prefix.ts';
import { formatMac } from '../packet/ethernet.ts';
import type { LabDirectory } from './lab-directory.ts';
import type { LabHost } from './plan.ts';
import { runTool } from './tool.ts';

// Each host sends all frames to a gateway MAC, and the firewall forwards by IP address. One permanent neighbor entry
// then suffices for any lab size, whereas ARP between all pairs would overflow the kernel's table. The uplink has the
// pods' gateway MAC. External hosts use an unassigned one, so they cannot reach the uplink.
export const GATEWAY_MAC = 0x027461000000;
const EXTERNAL_GATEWAY_MAC = GATEWAY_MAC + 2;
const GATEWAYS = { '0.0.0.0/0': '169.254.1.1', '::/0': 'fe80::1' };

/** Moves the TAP of `host` into a new network namespace. Must run in the lab's mount namespace. */
export async function connectHost(
  directory: LabDirectory,
  host: LabHost,
  externalHosts: readonly LabHost[],
): Promise<void> {
  const netns = directory.getPath(host.spec.device);
  writeFileSync(netns, '');
  await runTool(['unshare', `--net=${netns}`, 'true']);
  await runTool(['ip', 'link', 'set', 'dev', host.spec.device, 'netns', netns]);
  await runTool(buildNetnsCommand(directory, host, 'ip', '-batch', '-'), formatIpCommands(host, externalHosts));
}

export async function disconnectHost(directory: LabDirectory, { spec }: LabHost): Promise<void> {
  await runTool(['umount', '--lazy', directory.getPath(spec.device)]);
  rmSync(directory.getPath(spec.device));
}

/** Prefixes `command` so that it runs in the host's network namespace. */
export function buildNetnsCommand(directory: LabDirectory, { spec }: LabHost, ...command: string[]): string[] {
  return ['nsenter', `--net=${directory.getPath(spec.device)}`, ...command];
}

function formatIpCommands(host: LabHost, externalHosts: readonly LabHost[]): string {
  const hasFamily = (family: number): boolean => host.addresses.some((address) => address.family === family);
  const formatNeighbor = (address: string, mac: string): string =>
    `neighbor add ${address} lladdr ${mac} dev eth0 nud permanent`;
  const formatAddAddress = ({ text, family }: Prefix): string =>
    `address add ${text} dev eth0${family === 6 ? ' nodad' : ''}`;
  return [
    'link set dev lo up',
    `link set dev ${host.spec.device} name eth0 address ${formatMac(host.mac)}`,
    // Without a link-local address a host sends no unsolicited NDP or MLD, which would clutter the flow log.
    ...(hasFamily(6) ? ['link set dev eth0 addrgenmode none'] : []),
    'link set dev eth0 up',
    ...host.addresses.map(formatAddAddress),
    ...Object.entries(GATEWAYS)
      .filter(([route]) => hasFamily(route.includes(':') ? 6 : 4))
      .flatMap(([route, gateway]) => [
        formatNeighbor(gateway, formatMac(host.pod ? GATEWAY_MAC : EXTERNAL_GATEWAY_MAC)),
        `route add ${route} via ${gateway} dev eth0 onlink`,
      ]),
    ...externalHosts
      .filter((peer) => peer !== host && hasFamily(peer.addresses[0]!.family))
      .flatMap(({ addresses: [address], mac }) => [
        formatNeighbor(address!.text, formatMac(mac)),
        `route add ${address!.text} dev eth0`,
      ]),
    '',
  ].join('\n');
}
