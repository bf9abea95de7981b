import { ConnectionLists, ConnectionMap } from '../conntrack/side-tables.ts';
import type { ConnectionTable } from '../conntrack/table.ts';
import { MAX_PORTS } from '../limits/constants.ts';
import { Quota, type QuotaPorts } from '../limits/quota.ts';
import type { Inspection } from './inspection.ts';

const MAX_INSPECTIONS = 1 << 16;
const EVICTION_SCAN_LIMIT = 256;

/** The bounded table of inspected TCP connections. A port at its quota can displace only its own. */
export class InspectionTable {
  private readonly connections: ConnectionTable;
  private readonly inspections = new ConnectionMap<Inspection>();
  private readonly quota: Quota;
  /** Each port's connections, in the order in which eviction considers them. */
  private readonly lists: ConnectionLists;
  private readonly headByPort = new Int32Array(MAX_PORTS);

  constructor(connections: ConnectionTable, ports: QuotaPorts) {
    this.connections = connections;
    this.quota = new Quota(MAX_INSPECTIONS, ports);
    this.lists = new ConnectionLists(connections.capacity);
  }

  get size(): number {
    return this.quota.total;
  }

  get(connection: number): Inspection | undefined {
    return this.inspections.get(connection);
  }

  hasCapacity(port: number): boolean {
    return this.quota.hasCapacity(port, 1);
  }

  add(connection: number, inspection: Inspection): void {
    const port = this.connections.getOwnerPort(connection);
    this.inspections.set(connection, inspection);
    this.headByPort[port] = this.lists.append(this.headByPort[port]!, connection);
    this.quota.charge(port, 1);
  }

  delete(connection: number): void {
    const port = this.connections.getOwnerPort(connection);
    this.inspections.set(connection, undefined);
    this.headByPort[port] = this.lists.remove(this.headByPort[port]!, connection);
    this.quota.charge(port, -1);
  }

  /**
   * Returns a connection of `port` to evict, or 0. It prefers one with no active stream, and then the idlest whose
   * inspection is complete. An active stream cannot be parsed after eviction, so it is a candidate only if `evictsActive`.
   */
  findEvictable(port: number, evictsActive: boolean): number {
    let idlest = 0;
    let idlestSeconds = 0;
    for (let count = Math.min(EVICTION_SCAN_LIMIT, this.quota.getUsage(port)); count > 0; count--) {
      const connection = this.headByPort[port]!;
      const { reassembler, lastUsedSeconds } = this.inspections.get(connection)!;
      if (!reassembler.isActive || this.connections.isClosed(connection)) return connection;
      if ((evictsActive || reassembler.isBypassed) && (idlest === 0 || ((lastUsedSeconds - idlestSeconds) | 0) < 0))
        [idlest, idlestSeconds] = [connection, lastUsedSeconds];
      this.headByPort[port] = this.lists.getNext(connection);
    }
    return idlest;
  }
}
