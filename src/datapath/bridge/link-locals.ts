import { type Address, toAddressKey } from '../../net/address.ts';
import type { Frame } from '../../packet/frame.ts';
import { isLinkLocal } from '../../packet/ip.ts';
import { extractEui64Mac } from '../../packet/ndp.ts';
import { getEndpointIndex, listRepresentatives } from '../../policy/evaluator/lookup.ts';
import type { NeighborTable } from './neighbors.ts';
import { NO_MAC, NO_OWNER, type PortBindings } from './port-bindings.ts';

const MAX_CLAIMS_PER_PORT = 8;

/**
 * Tracks the owners of IPv6 link-local addresses, which manifests do not list. An endpoint owns its EUI-64 address, and
 * any address that it uses first. First-use ownership is provisional: a host on an uplink port can reclaim it.
 */
export class LinkLocalTable {
  /** Called when the owner of an address changes, which may change verdicts. */
  onChange: () => void = () => {};
  private readonly ports: PortBindings;
  private readonly neighbors: NeighborTable;
  private readonly ownerByAddress = new Map<number | string, number>();
  private readonly claimsByPort: Address[][] = [];
  private portlessIndexes: readonly number[] | undefined;

  constructor(ports: PortBindings, neighbors: NeighborTable) {
    this.ports = ports;
    this.neighbors = neighbors;
  }

  /** Call after new tables are bound. */
  refresh(): void {
    this.portlessIndexes = undefined;
    while (this.claimsByPort.length < this.ports.portCount) this.claimsByPort.push([]);
  }

  /** True if this table, rather than the ipcache, determines the owner of `address`. */
  isManaged(address: Address): boolean {
    return isLinkLocal(address.words[0]) && !this.ports.isKnownEndpoint(address);
  }

  /** Returns the endpoint port that owns `address`, which need not be link-local, or NO_OWNER. */
  findOwnerPort(address: Address): number {
    return this.ownerByAddress.get(toAddressKey(address)) ?? this.ports.findOwnerPort(this.ports.lookup(address));
  }

  isProvisional(address: Address): boolean {
    return this.ownerByAddress.has(toAddressKey(address)) && extractEui64Mac(address) < 0;
  }

  listProvisional(port: number): Address[] {
    return this.claimsByPort[port]!.filter((address) => extractEui64Mac(address) < 0);
  }

  /** True if the sender of `frame` may use `address`. An unowned address is assigned to the sender. */
  admitSource(frame: Frame, address: Address): boolean {
    const { ports, neighbors } = this;
    const { port } = frame;
    const ownerPort = this.ownerByAddress.get(toAddressKey(address));
    if (ownerPort !== undefined) return ownerPort === port;
    const eui64Mac = extractEui64Mac(address);
    if (!ports.isEndpointPort(port)) {
      if (eui64Mac >= 0 && ports.macs.includes(eui64Mac)) return false;
      if (!neighbors.find(address)) neighbors.learn(frame, address);
      return true;
    }
    const hasConflict = eui64Mac >= 0 ? eui64Mac !== ports.macs[port] : neighbors.find(address);
    if (hasConflict || this.claimsByPort[port]!.length >= MAX_CLAIMS_PER_PORT) return false;
    this.assign(port, address);
    return true;
  }

  listClaims(port: number): readonly Address[] {
    return this.claimsByPort[port]!;
  }

  /** Assigns `address` to `port`, unless it already has an owner. */
  assign(port: number, address: Address): void {
    if (this.ownerByAddress.has(toAddressKey(address))) return;
    this.claimsByPort[port]!.push(address);
    this.ownerByAddress.set(toAddressKey(address), port);
    this.onChange();
  }

  revoke(address: Address): void {
    const key = toAddressKey(address);
    const port = this.ownerByAddress.get(key)!;
    this.claimsByPort[port] = this.claimsByPort[port]!.filter((claimed) => toAddressKey(claimed) !== key);
    this.ownerByAddress.delete(key);
    this.onChange();
  }

  revokeAll(port: number): void {
    for (const address of this.claimsByPort[port]!) this.revoke(address);
  }

  /** Returns the possible ipcache indexes of `address`. On an uplink, a link-local address is resolved by its MAC. */
  resolveAddress(address: Address): readonly number[] {
    const { ports, neighbors } = this;
    const defaultIndex = ports.lookup(address);
    if (!this.isManaged(address)) return [defaultIndex];
    const ownerPort = this.ownerByAddress.get(toAddressKey(address));
    if (ownerPort !== undefined)
      return ports.getIpcacheIndex(ownerPort, 6) < 0 ? [defaultIndex] : [ports.getIpcacheIndex(ownerPort, 6)];
    return this.resolveHost(neighbors.listAddresses(neighbors.find(address)?.mac ?? NO_MAC), defaultIndex, 6);
  }

  /**
   * Returns the ipcache indexes of the endpoints among one MAC's `addresses`, preferring `family`. Other addresses,
   * such as VRRP's, are ignored. If none is an endpoint's, returns `defaultIndex`, plus the endpoints that have no port
   * if the MAC has no routable address.
   */
  resolveHost(addresses: readonly Address[], defaultIndex: number, family: number): readonly number[] {
    const { ports } = this;
    const byEndpoint = new Map<number, number>();
    for (const address of addresses) {
      const ipcacheIndex = ports.lookup(address);
      const endpoint = getEndpointIndex(ports.tables, ipcacheIndex);
      if (endpoint >= 0 && (address.family === family || !byEndpoint.has(endpoint)))
        byEndpoint.set(endpoint, ipcacheIndex);
    }
    if (byEndpoint.size > 0) return [...byEndpoint.values()];
    if (!addresses.every(isLinkLocalAddress)) return [defaultIndex];
    this.portlessIndexes ??= listRepresentatives(
      ports.tables,
      (ipcacheIndex) => ports.findOwnerPort(ipcacheIndex) === NO_OWNER,
    );
    return [defaultIndex, ...this.portlessIndexes];
  }
}

/** True for fe80::/10 and 169.254.0.0/16, which do not identify an endpoint. */
function isLinkLocalAddress({ family, words }: Address): boolean {
  return family === 6 ? isLinkLocal(words[0]) : words[3] >>> 16 === 0xa9fe;
}
