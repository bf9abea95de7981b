import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readManifests } from '../manifests/read.ts';
import type { Manifest } from '../manifests/schemas/kinds.ts';
import type { Endpoint } from '../policy/inventory/endpoints.ts';
import { buildInventory } from '../policy/inventory/inventory.ts';
import { requireLabel, type Selector } from '../policy/rules/selector.ts';
import { buildNetnsCommand } from './host-network.ts';
import type { LabDirectory } from './lab-directory.ts';
import type { LabHost, LabPlan } from './plan.ts';
import { getToolEnvironment } from './tool.ts';
import { buildZone } from './zone.ts';

/**
 * Runs a DNS server in each kube-dns pod. A server reads each zone as a line of JSON, and acknowledges it on stdout.
 */
export class DnsServers {
  private readonly directory: LabDirectory;
  private readonly command: readonly string[];
  private readonly hasUplink: boolean;
  private readonly serversByDevice = new Map<string, ChildProcess>();

  constructor(directory: LabDirectory, command: readonly string[], hasUplink: boolean) {
    this.directory = directory;
    this.command = command;
    this.hasUplink = hasUplink;
  }

  /** If there are no names to serve, starts no server in a kube-dns pod from the manifests, so port 53 stays free. */
  async publishZone(plan: LabPlan): Promise<void> {
    const hasNames = plan.services.length > 0 || plan.hosts.some(({ pod, names }) => !pod && names.length > 1);
    const isNeeded = hasNames || this.hasUplink || plan.compiled.cluster.manifests.some(isSyntheticDnsPod);
    const zone = `${JSON.stringify(buildZone(plan))}\n`;
    const hosts = plan.hosts.filter(
      ({ pod, spec }) => pod && isDnsServer(pod) && (isNeeded || this.serversByDevice.has(spec.device)),
    );
    await Promise.all(hosts.map((host) => this.sendZone(host, zone)));
  }

  stop(device: string): void {
    this.serversByDevice.get(device)?.kill();
  }

  private async sendZone(host: LabHost, zone: string): Promise<void> {
    const { stdin, stdout } = this.serversByDevice.getOrInsertComputed(host.spec.device, () => this.start(host));
    stdin!.write(zone);
    await once(stdout!, 'readable');
    if (!stdout!.read()) throw new Error(`the lab's DNS server did not start in ${host.names[0]}`);
  }

  private start(host: LabHost): ChildProcess {
    const upstream = this.hasUplink ? ['--upstream', this.directory.upstreamSocket] : [];
    const addresses = host.addresses.map(({ text }) => text);
    const [tool = '', ...args] = buildNetnsCommand(this.directory, host, ...this.command, ...upstream, ...addresses);
    const server = spawn(tool, args, { stdio: ['pipe', 'pipe', 'inherit'], env: getToolEnvironment() });
    server.stdin.on('error', () => {});
    return server.on('exit', () => this.serversByDevice.delete(host.spec.device));
  }
}

const SYNTHETIC_FILE = "<the lab's DNS server>";
const DNS_POD_YAML = `
apiVersion: v1
kind: Pod
metadata: {name: kube-dns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  serviceAccountName: coredns
  containers:
    - name: dns
      ports: [{name: dns, containerPort: 53, protocol: UDP}, {name: dns-tcp, containerPort: 53, protocol: TCP}]
`;

export const DNS_SERVERS: Selector = [requireLabel('pod', 'k8s-app', 'kube-dns')];

export function isDnsServer({ kind, labels }: Endpoint): boolean {
  return kind === 'pod' && labels.get('k8s-app') === 'kube-dns';
}

/** Returns a synthetic kube-dns pod, unless `manifests` already contain one or contain no pods. */
export function synthesizeDnsPod(manifests: readonly Manifest[]): Manifest[] {
  const { endpoints } = buildInventory(manifests, '', []);
  return endpoints.length === 0 || endpoints.some(isDnsServer)
    ? []
    : readManifests([{ file: SYNTHETIC_FILE, text: DNS_POD_YAML }], 'kube-system', []);
}

export function isSyntheticDnsPod({ origin }: Manifest): boolean {
  return origin.file === SYNTHETIC_FILE;
}
