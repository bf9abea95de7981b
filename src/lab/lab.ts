import { renameSync, writeFileSync } from 'node:fs';
import type { ControlPlane } from '../daemon/control-plane.ts';
import { createSerialQueue } from '../daemon/scheduling.ts';
import { DnsServers, isDnsServer } from './dns-servers.ts';
import { createJobNamespace } from './exec.ts';
import { buildNetnsCommand, connectHost, disconnectHost } from './host-network.ts';
import type { HostRecord, LabDirectory } from './lab-directory.ts';
import { formatHostsFile, formatResolvConf } from './name-files.ts';
import { createNatFormatter } from './nat.ts';
import { type LabHost, type LabPlan, planLab } from './plan.ts';
import { runTool } from './tool.ts';
import { Uplink } from './uplink.ts';

/** Configuring a host runs up to two processes at a time. */
const MAX_CONCURRENT_HOSTS = 16;

export interface LabOptions {
  readonly externalSpecs: readonly string[];
  readonly hasUplink: boolean;
  readonly resolverCommand: readonly string[];
}

/** Reconciles a lab's hosts, Service NAT rules and DNS records with its firewall's manifests. */
export class Lab {
  private readonly directory: LabDirectory;
  private readonly firewall: ControlPlane;
  private readonly options: LabOptions;
  private plan: LabPlan;
  /** The connected hosts and their installed nftables rules, by device name. */
  private readonly connectedHosts = new Map<string, { readonly host: LabHost; rules: string }>();
  private readonly dnsServers: DnsServers;
  private readonly uplink: Uplink | undefined;
  private readonly runExclusive = createSerialQueue();

  /** `firewall` must already have the ports of `plan`. */
  constructor(directory: LabDirectory, firewall: ControlPlane, plan: LabPlan, options: LabOptions) {
    this.directory = directory;
    this.firewall = firewall;
    this.plan = plan;
    this.options = options;
    this.dnsServers = new DnsServers(directory, options.resolverCommand, options.hasUplink);
    this.uplink = options.hasUplink ? new Uplink(firewall, plan) : undefined;
  }

  start(): Promise<void> {
    this.firewall.afterReload = () => this.runExclusive(() => this.updatePlan());
    return this.runExclusive(async () => {
      await Promise.all([createJobNamespace(this.directory), this.uplink?.start(this.directory.addressSocket)]);
      await this.applyPlan();
    });
  }

  private async updatePlan(): Promise<void> {
    const { firewall, directory, connectedHosts } = this;
    const { policyStore, options } = firewall;
    this.plan = planLab(policyStore.state.inputs.files.manifests, options, this.options.externalSpecs, this.plan);
    const plannedDevices = new Set(this.plan.hosts.map(({ spec }) => spec.device));
    for (const [device, { host }] of connectedHosts) {
      if (plannedDevices.has(device)) continue;
      this.dnsServers.stop(device);
      await firewall.deletePort(device);
      connectedHosts.delete(device);
      await disconnectHost(directory, host);
    }
    for (const { spec } of this.plan.hosts)
      if (!policyStore.state.inputs.portConfigs.some((config) => config?.spec === spec)) await firewall.addPort(spec);
    await this.applyPlan();
  }

  private async applyPlan(): Promise<void> {
    const { directory, plan, connectedHosts } = this;
    const { hosts } = plan;
    const externalHosts = hosts.filter(({ pod }) => !pod);
    const formatNatRules = createNatFormatter(plan);
    await this.uplink?.setPlan(plan);
    const configureHost = async (host: LabHost): Promise<void> => {
      if (!connectedHosts.has(host.spec.device)) {
        await connectHost(directory, host, externalHosts);
        connectedHosts.set(host.spec.device, { host, rules: '' });
      }
      const [hostState, rules] = [connectedHosts.get(host.spec.device)!, formatNatRules(host)];
      if (rules !== hostState.rules)
        await runTool(
          buildNetnsCommand(directory, host, 'nft', '-f', '-'),
          `table inet services\ndelete table inet services\n${rules}`,
        );
      hostState.rules = rules;
    };
    for (let i = 0; i < hosts.length; i += MAX_CONCURRENT_HOSTS)
      await Promise.all(hosts.slice(i, i + MAX_CONCURRENT_HOSTS).map(configureHost));
    // Running jobs bind-mount these files, so they are rewritten in place.
    for (const namespace of new Set(hosts.map(({ pod }) => pod?.namespace ?? ''))) {
      writeFileSync(directory.getPath(`hosts-${namespace}`), formatHostsFile(plan, namespace));
      writeFileSync(directory.getPath(`resolv-${namespace}`), formatResolvConf(plan, namespace));
    }
    await this.dnsServers.publishZone(plan);
    // A node is exempt from its own pods' ingress policy, so the DNS server's node can also forward queries.
    const isDnsNode = (name: string): boolean =>
      hosts.some(({ pod }) => pod && isDnsServer(pod) && pod.node?.name === `node/${name}`);
    const records = hosts.map(
      ({ names, pod, spec, addresses }): HostRecord => ({
        names,
        namespace: pod?.namespace ?? '',
        device: spec.device,
        addresses: addresses.map(({ text }) => text),
        isDnsForwarder: this.options.hasUplink && (pod ? isDnsServer(pod) : spec.nodes.some(isDnsNode)),
      }),
    );
    // `lab up` waits for this file, so it is written last and renamed into place.
    writeFileSync(directory.getPath('hosts.tmp'), JSON.stringify(records));
    renameSync(directory.getPath('hosts.tmp'), directory.getPath('hosts.json'));
  }
}
