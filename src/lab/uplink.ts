import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import type { ControlPlane } from '../daemon/control-plane.ts';
import type { PortSpec } from '../daemon/port-spec.ts';
import { createSerialQueue } from '../daemon/scheduling.ts';
import { formatCanonicalAddress } from '../net/address.ts';
import { type Prefix, parseAddressOrSubnet } from '../net/prefix.ts';
import { formatMac } from '../packet/ethernet.ts';
import { GATEWAY_MAC } from './host-network.ts';
import type { LabPlan } from './plan.ts';
import { runTool } from './tool.ts';
import { buildUplinkPolicies, listBlockedPrefixes } from './uplink-policy.ts';

// The lab's own network namespace routes between the firewall's uplink port and pasta's device.

export const UPLINK_PORT: PortSpec = { kind: 'tap', device: 'uplink', nodes: [], addresses: [] };
export const PASTA_DEVICE = 'wan';
/** pasta's address options, in ranges that the router never forwards to. */
export const PASTA_NETWORK = [
  '-a',
  '169.254.2.2',
  '-n',
  '24',
  '-g',
  '169.254.2.1',
  '-a',
  'fd74:6170:7570::2',
  '-g',
  'fe80::2',
];

/** Reconciles the router and the uplink's built-in policies with the lab's hosts and the machine's addresses. */
export class Uplink {
  private readonly firewall: ControlPlane;
  private plan: LabPlan;
  /** Undefined while the host side is not connected. The router then forwards nothing. */
  private machineAddresses: readonly Prefix[] | undefined;
  private readonly runExclusive = createSerialQueue();

  constructor(firewall: ControlPlane, plan: LabPlan) {
    this.firewall = firewall;
    this.plan = plan;
  }

  async start(addressSocket: string): Promise<void> {
    for (const path of ['ipv4/ip_forward', 'ipv6/conf/all/forwarding']) writeFileSync(`/proc/sys/net/${path}`, '1');
    const settings = `address ${formatMac(GATEWAY_MAC)} addrgenmode none`;
    const { device } = UPLINK_PORT;
    await runTool(['ip', '-batch', '-'], `link set dev ${device} ${settings}\nlink set dev ${device} up\n`);
    const server = createServer((socket) =>
      this.receiveAddresses(socket.unref()).catch((error) => this.firewall.options.log(`uplink: ${error.message}`)),
    );
    await once(server.listen(addressSocket).unref(), 'listening');
  }

  async setPlan(plan: LabPlan): Promise<void> {
    this.plan = plan;
    await this.applyRules();
    await runTool(['ip', '-batch', '-'], formatPodRoutes(plan));
  }

  /** Each line is a JSON array of all the machine's addresses, and is acknowledged once they are blocked. */
  private async receiveAddresses(socket: Socket): Promise<void> {
    try {
      for await (const line of createInterface({ input: socket.on('error', () => {}) })) {
        this.machineAddresses = (JSON.parse(line) as string[]).map((text) => parseAddressOrSubnet(text)!);
        await this.applyRules();
        socket.write('\n');
      }
    } finally {
      socket.destroy();
      this.machineAddresses = undefined;
      await this.applyRouterRules();
    }
  }

  /** Updates the router first, because it blocks a new address without waiting for policy compilation. */
  private async applyRules(): Promise<void> {
    await this.applyRouterRules();
    const extraPolicies = buildUplinkPolicies(this.plan, this.machineAddresses ?? []);
    await this.firewall.policyStore.updateInputs((inputs) => ({ ...inputs, extraPolicies }));
  }

  private applyRouterRules(): Promise<string> {
    return this.runExclusive(() => runTool(['nft', '-f', '-'], formatRouterRules(this.plan, this.machineAddresses)));
  }
}

/**
 * Policy matches IP addresses, but any host can send a frame to the router's MAC. The router therefore forwards only
 * from pods, and never to an external host's address, which policy treats as local to the lab.
 */
function formatRouterRules({ hosts }: LabPlan, machineAddresses: readonly Prefix[] | undefined): string {
  const formatRules = (field: string, prefixes: readonly Prefix[], action: string): string =>
    Array.from(
      Map.groupBy(prefixes, ({ family }) => (family === 4 ? 'ip' : 'ip6')),
      ([protocol, members]) => {
        const elements = members.map((prefix) => `${formatCanonicalAddress(prefix)}/${prefix.length}`);
        return `${protocol} ${field} { ${elements.join(', ')} } ${action}`;
      },
    ).join('\n');
  const sources = machineAddresses ? hosts.flatMap(({ pod, addresses }) => (pod ? addresses : [])) : [];
  const blocked = [...listBlockedPrefixes(machineAddresses ?? []), ...hosts.flatMap(({ addresses }) => addresses)];
  return `table inet uplink
  delete table inet uplink
  table inet uplink {
    chain into_router { type filter hook input priority 0; iifname ${UPLINK_PORT.device} drop; }
    chain through_router {
      type filter hook forward priority 0; policy drop;
      iifname ${PASTA_DEVICE} ct state established,related accept
      ${formatRules('daddr', blocked, 'drop')}
      ${formatRules('saddr', sources, `oifname ${PASTA_DEVICE} ct state != invalid accept`)}
    }
    chain translate { type nat hook postrouting priority 100; oifname ${PASTA_DEVICE} masquerade; }
  }\n`;
}

/** Returns the `ip -batch` commands that add the router's return route to each pod. */
function formatPodRoutes({ hosts }: LabPlan): string {
  const { device } = UPLINK_PORT;
  const commands = hosts.flatMap(({ pod, addresses, mac }) =>
    (pod ? addresses : []).map(
      ({ text }) =>
        `neighbor replace ${text} lladdr ${formatMac(mac)} dev ${device} nud permanent\nroute replace ${text} dev ${device}\n`,
    ),
  );
  return commands.join('');
}
