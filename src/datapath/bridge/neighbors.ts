import { type Address, isUnspecified, toAddressKey } from '../../net/address.ts';
import { IGMP } from '../../net/protocols.ts';
import { getSourceMac, getVlanId } from '../../packet/ethernet.ts';
import { type Frame, getSourceAddress } from '../../packet/frame.ts';
import { isLinkLocal, isLinkScopeMulticast } from '../../packet/ip.ts';
import { getEntryAddress } from '../../policy/compiler/ipcache.ts';
import {
  countIpcacheEntries,
  getEndpointIndex,
  getGlobalIdentity,
  isSubnetEntry,
  listRepresentatives,
} from '../../policy/evaluator/lookup.ts';
import { QuotaCache } from '../limits/quota-cache.ts';
import { NO_OWNER, type PortBindings } from './port-bindings.ts';

const MAX_NEIGHBORS = 1 << 16;

/** A MAC address on one VLAN. */
export interface Station {
  readonly mac: number;
  readonly vlan: number;
  /** The source address of its last link-scope multicast, which identifies a host that has sent no ARP. */
  readonly source?: Address;
}

export interface Neighbor extends Station {
  readonly address: Address;
  readonly port: number;
}

/** The ipcache indexes of known endpoints that have no port and may be on any uplink without having sent traffic. */
interface UnlocatedEndpoints {
  readonly all: readonly number[];
  /** A subset of `all` that covers every distinct verdict. */
  readonly representatives: readonly number[];
}

/** The neighbor table: on-link addresses learned from ARP and NDP on uplink ports. */
export class NeighborTable {
  /** Called when the addresses of a MAC change, which may change verdicts. */
  onChange: () => void = () => {};
  /** Incremented when the set of unlocated endpoints may have changed. */
  version = 0;
  private readonly ports: PortBindings;
  private readonly byAddress = new Map<number | string, Neighbor>();
  private readonly byMac = new Map<number, Set<Neighbor>>();
  /** By port, the neighbors that are known endpoints. */
  private readonly endpointsByPort: Set<Neighbor>[] = [];
  /** The neighbors that an address flood may evict: all except individual addresses of known endpoints. */
  private readonly evictable: QuotaCache<number | string, Neighbor>;
  private readonly stations: QuotaCache<string, Station>;
  private unlocated: UnlocatedEndpoints | undefined;
  private readonly worldIndexesByFamily = new Map<number, readonly number[]>();

  constructor(ports: PortBindings) {
    this.ports = ports;
    this.evictable = new QuotaCache({ capacity: MAX_NEIGHBORS, ports, onEvict: (previous) => this.remove(previous) });
    this.stations = new QuotaCache({ capacity: MAX_NEIGHBORS, ports });
  }

  /** Call after new tables are bound. */
  refresh(): void {
    this.invalidateUnlocated();
    this.worldIndexesByFamily.clear();
    while (this.endpointsByPort.length < this.ports.portCount) this.endpointsByPort.push(new Set());
    for (const neighbor of [...this.byAddress.values()]) {
      const { address, port } = neighbor;
      if (this.ports.isKnownEndpoint(address) || this.endpointsByPort[port]!.has(neighbor)) this.add(neighbor);
    }
  }

  find(address: Address): Neighbor | undefined {
    return this.byAddress.get(toAddressKey(address));
  }

  findByMac(mac: number): Iterable<Neighbor> {
    return this.byMac.get(mac) ?? [];
  }

  listAddresses(mac: number): Address[] {
    return Array.from(this.findByMac(mac), ({ address }) => address);
  }

  getUnlocated(): UnlocatedEndpoints {
    if (this.unlocated) return this.unlocated;
    const { tables } = this.ports;
    const isUnlocated = (ipcacheIndex: number): boolean =>
      getEndpointIndex(tables, ipcacheIndex) >= 0 &&
      this.ports.findOwnerPort(ipcacheIndex) === NO_OWNER &&
      (isSubnetEntry(tables, ipcacheIndex) || !this.find(getEntryAddress(tables, ipcacheIndex)));
    const all = this.listIpcacheIndexes().filter(isUnlocated);
    // Subnets get separate representatives, because they cannot be solicited.
    const representatives = [false, true].flatMap((isSubnet) =>
      listRepresentatives(
        tables,
        (ipcacheIndex) => isSubnetEntry(tables, ipcacheIndex) === isSubnet && isUnlocated(ipcacheIndex),
      ),
    );
    this.unlocated = { all, representatives };
    return this.unlocated;
  }

  /** Returns one ipcache index for each identity that a non-endpoint address of `family` can have. */
  listWorldIndexes(family: number): readonly number[] {
    const { tables } = this.ports;
    return this.worldIndexesByFamily.getOrInsertComputed(family, () => {
      const indexes = this.listIpcacheIndexes().filter(
        (ipcacheIndex) =>
          getEndpointIndex(tables, ipcacheIndex) < 0 && getEntryAddress(tables, ipcacheIndex).family === family,
      );
      return [
        ...new Map(indexes.map((ipcacheIndex) => [getGlobalIdentity(tables, ipcacheIndex), ipcacheIndex])).values(),
      ];
    });
  }

  listEndpoints(port: number): Iterable<Neighbor> {
    return this.endpointsByPort[port]!;
  }

  /** Known endpoints are last. */
  listByPort(port: number): Neighbor[] {
    return [
      ...this.evictable.listValues(port).filter((neighbor) => !this.endpointsByPort[port]!.has(neighbor)),
      ...this.endpointsByPort[port]!,
    ];
  }

  /** Ordered from least to most recently seen. */
  listStations(port: number): Station[] {
    return this.stations.listValues(port);
  }

  hasStation(port: number, { mac, vlan }: Station): boolean {
    return !!this.stations.peek(port, `${mac} ${vlan}`);
  }

  /** Records the sender of a frame with a group MAC. */
  learnStation(frame: Frame): void {
    const source = getSourceAddress(frame);
    const isOnLink = isLinkScopeMulticast(frame) || frame.protocol === IGMP;
    const isIdentifying = isOnLink && !isUnspecified(source) && !isLinkLocal(frame.src0);
    this.addStation(frame.port, {
      mac: getSourceMac(frame),
      vlan: getVlanId(frame),
      source: isIdentifying ? source : undefined,
    });
  }

  /** Records that the sender of `frame` has `address`. */
  learn(frame: Frame, address: Address): void {
    const neighbor = { address, mac: getSourceMac(frame), port: frame.port, vlan: getVlanId(frame) };
    const previous = this.find(address);
    this.add(neighbor);
    if (previous ? previous.mac !== neighbor.mac : this.endpointsByPort[frame.port]!.has(neighbor)) this.onChange();
  }

  add(neighbor: Neighbor): void {
    const { ports } = this;
    const { address, mac, port } = neighbor;
    const previous = this.find(address);
    if (previous) this.remove(previous);
    if (ports.isKnownEndpoint(address)) this.endpointsByPort[port]!.add(neighbor);
    if (isSubnetEntry(ports.tables, ports.lookup(address)) || !ports.isKnownEndpoint(address))
      this.evictable.set(port, toAddressKey(address), neighbor);
    this.byAddress.set(toAddressKey(address), neighbor);
    this.byMac.getOrInsert(mac, new Set()).add(neighbor);
    this.addStation(port, { mac, vlan: neighbor.vlan });
    if (!previous && ports.isKnownEndpoint(address)) this.invalidateUnlocated();
  }

  removePort(port: number): void {
    for (const neighbor of this.listByPort(port)) this.remove(neighbor);
    this.stations.clear(port);
    this.invalidateUnlocated();
  }

  private listIpcacheIndexes(): number[] {
    return Array.from({ length: countIpcacheEntries(this.ports.tables) }, (_, ipcacheIndex) => ipcacheIndex);
  }

  private invalidateUnlocated(): void {
    this.unlocated = undefined;
    this.version++;
  }

  private addStation(port: number, station: Station): void {
    const key = `${station.mac} ${station.vlan}`;
    if (!this.stations.get(port, key) || station.source) this.stations.set(port, key, station);
  }

  private remove(neighbor: Neighbor): void {
    const { address, mac, port } = neighbor;
    this.endpointsByPort[port]!.delete(neighbor);
    this.evictable.delete(port, toAddressKey(address));
    this.byAddress.delete(toAddressKey(address));
    if (this.byMac.get(mac)!.delete(neighbor) && this.byMac.get(mac)!.size === 0) this.byMac.delete(mac);
  }
}
