import type { PortSpec } from '../daemon/port-spec.ts';
import type { Diagnostic } from '../manifests/diagnostic.ts';
import type { Manifest } from '../manifests/schemas/kinds.ts';
import { isSubdomain } from '../manifests/schemas/metadata.ts';
import { type Prefix, parseAddress, toPrefixKey } from '../net/prefix.ts';
import { type CompiledPolicy, compilePolicy } from '../policy/compiler/compile.ts';
import { resolvePeerAddress } from '../policy/compiler/service-map.ts';
import { type Endpoint, formatNameWithKind, type Inventory } from '../policy/inventory/endpoints.ts';
import type { Service } from '../policy/inventory/services.ts';
import { assembleCluster, type LoadOptions, throwOnErrors } from '../policy/load.ts';
import { assignClusterIps } from './cluster-ips.ts';

const MAX_LAB_HOSTS = 1024;
const MAX_REPLICAS = 8;
const FIRST_MAC = 0x027461000010;

/** One network namespace, behind one port. */
export interface LabHost {
  /** The names that `lab exec` accepts. The first is the primary name. */
  readonly names: readonly string[];
  /** Undefined for an external host. */
  readonly pod?: Endpoint;
  readonly addresses: readonly Prefix[];
  readonly mac: number;
  readonly spec: PortSpec;
}

export interface LabPlan {
  /** Has one endpoint per replica. */
  readonly compiled: CompiledPolicy;
  readonly hosts: readonly LabHost[];
  /** Each has a ClusterIP, unless it is headless or an ExternalName. */
  readonly services: readonly Service[];
  /** The number of hosts ever created, so that no device name or MAC is reused. */
  readonly hostCount: number;
}

/**
 * Plans a host for each pod and replica, and for each `ADDRESS[=NAME]` in `externalSpecs`. A host that is in `previous`
 * keeps its port and its synthetic addresses.
 */
export function planLab(
  manifests: readonly Manifest[],
  options: LoadOptions,
  externalSpecs: readonly string[],
  previous?: LabPlan,
): LabPlan {
  const previousHosts = new Map(previous?.hosts.map((host) => [getHostKey(host), host]));
  const diagnostics: Diagnostic[] = [];
  const reassignedPods = new Set<Endpoint>();
  const cluster = assembleCluster(manifests, options, diagnostics, {
    isLive: true,
    assignEndpoints(inventory) {
      addReplicas(inventory);
      const usedAddresses = new Set(inventory.endpoints.flatMap(({ addresses }) => addresses.map(toPrefixKey)));
      for (const pod of inventory.endpoints.filter(({ addresses }) => addresses.length === 0)) {
        const previousHost = previousHosts.get(getHostKey({ names: [pod.name], pod }));
        if (
          previousHost?.pod?.hasSyntheticAddress &&
          !previousHost.addresses.some((address) => usedAddresses.has(toPrefixKey(address)))
        )
          reassignedPods.add(Object.assign(pod, { addresses: [...previousHost.addresses] }));
      }
    },
  });
  throwOnErrors(diagnostics);
  for (const pod of reassignedPods) pod.hasSyntheticAddress = true;
  const pods = cluster.endpoints.filter(({ kind }) => kind === 'pod');
  if (pods.length + externalSpecs.length > MAX_LAB_HOSTS)
    throw new Error(`a lab is limited to ${MAX_LAB_HOSTS} hosts, and these manifests have ${pods.length}`);
  const compiled = compilePolicy(cluster);

  let hostCount = previous?.hostCount ?? 0;
  const assignPort = (host: Pick<LabHost, 'names' | 'pod' | 'addresses'>, binding: Partial<PortSpec>): LabHost => {
    const previousHost = previousHosts.get(getHostKey(host));
    const isUnchanged =
      previousHost &&
      previousHost.spec.endpoint === binding.endpoint &&
      previousHost.addresses.map(toPrefixKey).join() === host.addresses.map(toPrefixKey).join();
    if (isUnchanged) return { ...previousHost, ...host };
    const [device, mac] = [`lab${hostCount}`, FIRST_MAC + hostCount++];
    // The addresses are pinned to the port, so that a reload cannot assign a running host different ones.
    const pinned = host.pod && { mac, addresses: host.addresses };
    return { ...host, mac, spec: { kind: 'tap', device, nodes: [], addresses: [], ...pinned, ...binding } };
  };
  const aliases = groupAliasesByPod(cluster);
  const podHosts = pods.map((pod) => {
    const [baseName = '', ordinal] = pod.name.split('@');
    const podAliases = aliases.get(
      ordinal ? pods.find(({ name, workload }) => name === baseName && workload === pod.workload)! : pod,
    )!;
    const endpoint = podAliases.find(({ name, isUnique }) => name === baseName && isUnique)!.kindName;
    const names = [pod.name, ...(ordinal ? [] : podAliases.flatMap(({ name, kindName }) => [name, kindName]))];
    return assignPort({ names, pod, addresses: pod.addresses }, { endpoint, replica: ordinal ? pod.name : undefined });
  });
  const externals = externalSpecs.map((text) => {
    const [addressText = '', ...domains] = text.split('=');
    const address = parseAddress(addressText);
    if (!address || !domains.every(isSubdomain)) throw new Error(`--outside ${text}: expected ADDRESS or ADDRESS=NAME`);
    const { endpoint } = resolvePeerAddress(compiled, address);
    if (endpoint?.kind === 'pod') throw new Error(`--outside ${text}: the address belongs to ${endpoint.name}`);
    return { address, domains, nodes: endpoint ? [endpoint.name.slice('node/'.length)] : [] };
  });
  const externalHosts = Array.from(
    Map.groupBy(externals, ({ address }) => toPrefixKey(address)).values(),
    (entries) => {
      const { address, nodes } = entries[0]!;
      const names = [address.text, ...new Set(entries.flatMap(({ domains }) => domains))];
      return assignPort({ names, addresses: [address] }, { nodes });
    },
  );
  const hosts = [...podHosts, ...externalHosts];
  const services = assignClusterIps(
    cluster,
    hosts.flatMap(({ addresses }) => addresses),
    previous?.services,
  );
  return { compiled, hosts, services, hostCount };
}

/** Identifies a host across plans. Includes the kind, because workloads of different kinds may share a name. */
function getHostKey({ names, pod }: Pick<LabHost, 'names' | 'pod'>): string {
  return `${pod?.workload.kind} ${names[0]}`;
}

/** The second replica of shop/web is shop/web@2. */
function addReplicas({ endpoints, members }: Inventory): void {
  for (const member of [...members]) {
    const { endpoint } = member;
    // Each host is a single pod, so traffic to its own address is loopback traffic.
    endpoint.isReplicated = false;
    for (let ordinal = 2; ordinal <= Math.min(endpoint.replicas ?? 1, MAX_REPLICAS); ordinal++) {
      const replica = { ...endpoint, name: `${endpoint.name}@${ordinal}`, addresses: [] };
      endpoints.push(replica);
      members.push({ ...member, endpoint: replica });
    }
  }
}

/** A workload's name is an alias of its first pod. */
function groupAliasesByPod({
  names,
}: Inventory): Map<Endpoint, { name: string; kindName: string; isUnique: boolean }[]> {
  const aliases = [...names].flatMap(([name, kinds]) =>
    Array.from(kinds, ([kind, [first, ...others]]) => ({
      first: first!,
      name,
      kindName: formatNameWithKind(name, kind),
      isUnique: others.length === 0,
    })),
  );
  return Map.groupBy(aliases, ({ first }) => first);
}
