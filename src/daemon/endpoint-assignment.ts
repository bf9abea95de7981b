import type { PortBinding } from '../datapath/bridge/port-bindings.ts';
import { type Prefix, toPrefixKey } from '../net/prefix.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { lookUpAddress } from '../policy/compiler/ipcache.ts';
import { assignAddress, type Endpoint, type Inventory } from '../policy/inventory/endpoints.ts';
import { createUnknownNameError, findEndpoints } from '../policy/inventory/names.ts';
import { GENERATED_VALUE } from '../policy/inventory/workloads.ts';
import { formatPortName, type PortSpec } from './port-spec.ts';

/** One port of a running firewall. */
export interface PortConfig {
  readonly spec: PortSpec;
  /** The addresses that its endpoint obtained through DHCP or SLAAC. */
  readonly leases: readonly Prefix[];
  /** The name of the bound replica, which stays stable when other ports are added or deleted. */
  readonly replica?: string;
}

/** Indexed by port number. A deleted port leaves undefined, and the next added port reuses its number. */
export type PortConfigs = readonly (PortConfig | undefined)[];

/** The assignment of endpoints to ports, for one set of manifests. */
export class EndpointAssignment {
  /** Indexed by port. */
  readonly endpoints: (Endpoint | undefined)[] = [];
  /**
   * Maps a port to the reason that its spec cannot be satisfied. A new port is rejected; an existing port drops all
   * frames.
   */
  readonly errors = new Map<number, string>();
  readonly ignoredLeases: string[] = [];
  private readonly nodes: Endpoint[][] = [];
  private readonly boundEndpoints = new Set<Endpoint>();
  private readonly owners = new Map<string, Endpoint>();

  constructor(inventory: Inventory, portConfigs: PortConfigs, namespace: string) {
    const activePorts = portConfigs.flatMap((config, port) => (config ? { ...config, port } : []));
    const tryAssign = (port: number, assign: () => void): void => {
      try {
        assign();
      } catch (error) {
        this.endpoints[port] = undefined;
        this.errors.set(port, `--port ${formatPortName(portConfigs[port]!.spec)}: ${(error as Error).message}`);
      }
    };
    activePorts.sort((a, b) => Number(!a.replica) - Number(!b.replica));
    for (const { spec, replica, port } of activePorts) {
      tryAssign(port, () => {
        this.nodes[port] = spec.nodes.map((name) => resolveEndpoints(inventory, `node/${name}`, namespace)[0]!);
        if (spec.endpoint)
          this.bindEndpoint(port, this.selectEndpoint(inventory, spec, replica, namespace), spec.addresses);
      });
    }
    for (const endpoint of inventory.endpoints)
      for (const address of [...endpoint.addresses, ...(endpoint.subnets ?? [])])
        this.owners.set(toPrefixKey(address), endpoint);
    for (const { spec, port } of activePorts) {
      tryAssign(port, () => {
        const conflict = spec.addresses.map((address) => this.assignAddress(address, port)).find(Boolean);
        if (conflict) throw new Error(conflict);
      });
    }
    for (const { spec, leases, port } of activePorts) {
      const boundEndpoint = this.endpoints[port];
      if (!boundEndpoint || leases.length === 0) continue;
      boundEndpoint.needsSyntheticIpv4 =
        boundEndpoint.addresses.length === 0 && !boundEndpoint.subnets && leases.every(({ family }) => family === 6);
      for (const conflict of leases.map((address) => this.assignAddress(address, port)))
        if (conflict) this.ignoredLeases.push(`ignoring the DHCP lease on ${spec.device}: ${conflict}`);
    }
  }

  buildBindings(compiled: CompiledPolicy, portConfigs: PortConfigs): PortBinding[] {
    const endpointIndexes = new Map(compiled.cluster.endpoints.map((endpoint, index) => [endpoint, index]));
    return portConfigs.map((config, port): PortBinding => {
      if (!config) return { role: 'unused' };
      const boundEndpoint = this.endpoints[port];
      const { endpoint, mac } = config.spec;
      if (!endpoint)
        return { role: 'uplink', nodes: (this.nodes[port] ?? []).map((node) => endpointIndexes.get(node)!) };
      if (!boundEndpoint) return { role: 'unbound', mac };
      const getIpcacheIndex = (family: number): number =>
        lookUpAddress(
          compiled.tables,
          boundEndpoint.addresses.find((address) => address.family === family) ?? boundEndpoint.addresses[0]!,
        );
      return {
        role: 'endpoint',
        endpoint: endpointIndexes.get(boundEndpoint)!,
        ipv4Index: getIpcacheIndex(4),
        ipv6Index: getIpcacheIndex(6),
        mac,
      };
    });
  }

  /** Returns a copy with `port` added, or undefined if a new endpoint or address requires recompilation. */
  tryAddPort(
    inventory: Inventory,
    port: number,
    { spec, leases, replica }: PortConfig,
    namespace: string,
  ): EndpointAssignment | undefined {
    const [boundEndpoint, ...otherMatches] =
      (spec.endpoint && findEndpoints(inventory, spec.endpoint, namespace)) || [];
    const isFree =
      boundEndpoint?.kind === 'pod' &&
      otherMatches.length === 0 &&
      !this.boundEndpoints.has(boundEndpoint) &&
      (replica ?? boundEndpoint.name) === boundEndpoint.name;
    if ((spec.endpoint && !isFree) || spec.nodes.length + spec.addresses.length + leases.length > 0) return undefined;
    const endpoints = Object.assign([...this.endpoints], { [port]: boundEndpoint });
    return Object.assign(Object.create(EndpointAssignment.prototype), this, {
      endpoints,
      boundEndpoints: new Set(endpoints),
    });
  }

  /** The port's `ip=` addresses replace the manifest's addresses of the same family. */
  private bindEndpoint(port: number, boundEndpoint: Endpoint, overrides: readonly Prefix[]): void {
    const isRetained = ({ family }: Prefix): boolean => !overrides.some((address) => address.family === family);
    this.endpoints[port] = boundEndpoint;
    this.boundEndpoints.add(boundEndpoint);
    boundEndpoint.addresses = boundEndpoint.addresses.filter(isRetained);
    boundEndpoint.subnets = boundEndpoint.subnets?.filter(isRetained);
  }

  /** Returns an error message if another endpoint owns `address`. */
  private assignAddress(address: Prefix, port: number): string | undefined {
    const [boundEndpoint, owner] = [this.endpoints[port], this.owners.get(toPrefixKey(address))];
    if (!boundEndpoint || owner === boundEndpoint) return undefined;
    if (owner) return `${address.text} already belongs to ${owner.name}`;
    this.owners.set(toPrefixKey(address), boundEndpoint);
    assignAddress(boundEndpoint, address);
    return undefined;
  }

  /** A workload can be bound to several ports, each as a replica with its own addresses. */
  private selectEndpoint(
    inventory: Inventory,
    { endpoint: name, device }: PortSpec,
    previousReplica: string | undefined,
    namespace: string,
  ): Endpoint {
    const [first, ...otherMatches] = resolveEndpoints(inventory, name!, namespace) as [Endpoint, ...Endpoint[]];
    if (first.kind === 'node')
      throw new Error(`${name} has a node's addresses; declare the port with node=${first.name.slice('node/'.length)}`);
    // The synthetic pods of a StatefulSet are assigned in ordinal order.
    const areSynthetic = [first, ...otherMatches].every(
      ({ labels }) => labels.get('controller-revision-hash') === GENERATED_VALUE,
    );
    const unbound = [first, ...otherMatches].filter((endpoint) => !this.boundEndpoints.has(endpoint));
    const replicaName = previousReplica?.startsWith(`${first.name}@`) ? previousReplica : `${first.name}@${device}`;
    if (otherMatches.length > 0 && !areSynthetic)
      throw new Error(`${name} matches ${otherMatches.length + 1} pods; specify one, such as ${first.name}`);
    if (unbound.length > 0 && (previousReplica !== replicaName || first.workload.kind === 'Pod'))
      return unbound.find((endpoint) => endpoint.name === previousReplica) ?? unbound[0]!;
    if (first.workload.kind === 'Pod') throw new Error(`another port is already bound to ${first.name}`);
    const replica = { ...first, name: replicaName, addresses: [], subnets: undefined };
    inventory.endpoints.push(replica);
    return replica;
  }
}

function resolveEndpoints(inventory: Inventory, name: string, namespace: string): readonly Endpoint[] {
  const endpoints = findEndpoints(inventory, name, namespace);
  if (!endpoints) throw createUnknownNameError(inventory, name, namespace);
  return endpoints;
}
