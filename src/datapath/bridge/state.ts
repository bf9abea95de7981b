import type { Address } from '../../net/address.ts';
import type { Frame } from '../../packet/frame.ts';
import type { PolicyTables } from '../../policy/compiler/tables.ts';
import { RateLimiter } from '../limits/rate-limit.ts';
import { ForwardingDatabase } from './forwarding-database.ts';
import { type Lease, LeaseTable } from './leases.ts';
import { LinkLocalTable } from './link-locals.ts';
import { type Neighbor, NeighborTable } from './neighbors.ts';
import { NO_MAC, NO_OWNER, type PortBinding, PortBindings } from './port-bindings.ts';
import { type AdvertisedPrefix, Slaac } from './slaac.ts';

const MAX_SAVED_NEIGHBORS = 4096;

/** The learned state of one bridge port. Its keys are part of the saved state format. */
export interface BridgePortSnapshot {
  readonly mac: number;
  readonly linkLocals: readonly Address[];
  readonly leases: readonly Lease[];
  readonly neighbours: readonly Omit<Neighbor, 'port'>[];
  readonly prefixes: readonly Omit<AdvertisedPrefix, 'port'>[];
}

/** A bridge's port bindings, forwarding database, neighbor table, leases and control-traffic rate limits. */
export class BridgeState {
  readonly ports: PortBindings;
  readonly fdb: ForwardingDatabase;
  readonly neighbors: NeighborTable;
  readonly linkLocals: LinkLocalTable;
  readonly leases = new LeaseTable();
  readonly slaac: Slaac;
  private readonly endpointRateLimit = new RateLimiter({ burst: 200, perSecond: 50 });
  private readonly uplinkRateLimit = new RateLimiter({ burst: 1000, perSecond: 500 });

  /** `onChange` is called when the owner of an address may have changed. */
  constructor(macs: Float64Array, onChange: () => void) {
    this.ports = new PortBindings(macs);
    this.fdb = new ForwardingDatabase(this.ports);
    this.neighbors = new NeighborTable(this.ports);
    this.linkLocals = new LinkLocalTable(this.ports, this.neighbors);
    this.slaac = new Slaac(this.ports, this.neighbors, this.leases);
    this.neighbors.onChange = this.linkLocals.onChange = onChange;
  }

  bind(tables: PolicyTables, bindings: readonly PortBinding[]): void {
    const { ports } = this;
    ports.bind(tables, bindings);
    this.neighbors.refresh();
    this.linkLocals.refresh();
    for (const [port, { mac }] of bindings.entries()) {
      if (mac === undefined || ports.macs[port] === mac) continue;
      // A configured MAC takes precedence over the same MAC learned on another endpoint port.
      const conflictingPort = ports.macs.indexOf(mac);
      if (conflictingPort >= 0) this.resetPort(conflictingPort);
      ports.macs[port] = mac;
    }
    this.fdb.refresh();
  }

  /** Clears the MAC and link-local addresses learned on the endpoint port `port`. */
  resetPort(port: number): void {
    this.ports.macs[port] = this.ports.getConfiguredMac(port);
    this.fdb.refresh();
    this.linkLocals.revokeAll(port);
  }

  /** Removes all state of a deleted port. The caller must then call `bind`. */
  removePort(port: number): void {
    this.ports.macs[port] = NO_MAC;
    this.linkLocals.revokeAll(port);
    for (const table of [this.fdb, this.neighbors, this.leases, this.slaac]) table.removePort(port);
    for (const rateLimit of [this.endpointRateLimit, this.uplinkRateLimit])
      rateLimit.removeWhere((key) => key >>> 16 === port);
  }

  createSnapshot(port: number): BridgePortSnapshot {
    return {
      mac: this.ports.macs[port]!,
      linkLocals: this.linkLocals.listClaims(port),
      leases: this.leases.listByPort(port),
      neighbours: this.neighbors.listByPort(port).slice(-MAX_SAVED_NEIGHBORS),
      prefixes: [...this.slaac.prefixes.values()].filter((prefix) => prefix.port === port),
    };
  }

  /** Skips any MAC or address that another port has acquired since the snapshot. */
  restore(port: number, { mac, linkLocals, leases, neighbours: neighbors, prefixes }: BridgePortSnapshot): void {
    if (mac !== NO_MAC) this.fdb.admitSourceMac(port, mac);
    for (const address of linkLocals) this.linkLocals.assign(port, address);
    this.leases.setLeases(
      port,
      leases.filter(({ address }) => this.leases.findOwnerPort(address) === NO_OWNER),
    );
    for (const neighbor of neighbors)
      if (!this.neighbors.find(neighbor.address)) this.neighbors.add({ ...neighbor, port });
    for (const prefix of prefixes) this.slaac.prefixes.set(prefix.prefix, { ...prefix, port });
  }

  /**
   * Rate-limits traffic that is exempt from policy. Each port has one bucket per `peerPort`, and one for floods (a
   * negative `peerPort`), so an endpoint that triggers many responses from a port cannot starve other endpoints.
   */
  checkRateLimit(frame: Frame, peerPort: number): boolean {
    const rateLimit = this.ports.isEndpointPort(frame.port) ? this.endpointRateLimit : this.uplinkRateLimit;
    return rateLimit.tryAcquire((frame.port << 16) | (Math.max(-1, peerPort) + 1), frame);
  }

  expire(nowSeconds: number): void {
    this.endpointRateLimit.expire(nowSeconds);
    this.uplinkRateLimit.expire(nowSeconds);
    this.leases.expire(nowSeconds);
    this.slaac.expire(nowSeconds);
  }
}
