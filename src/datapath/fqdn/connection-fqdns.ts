import { hashAddressPair } from '../../packet/flow-key.ts';
import type { Frame } from '../../packet/frame.ts';
import { isForwarded } from '../../packet/reasons.ts';
import { NO_NAMES } from '../../policy/evaluator/trace.ts';
import { SHIFT } from '../conntrack/layout.ts';
import { ConnectionLists, ConnectionMap } from '../conntrack/side-tables.ts';
import type { ConnectionTable } from '../conntrack/table.ts';
import { Quota, type QuotaPorts } from '../limits/quota.ts';

const MAX_FQDN_BYTES = 64 << 20;
const ENTRY_OVERHEAD_BYTES = 32;
const BUCKET_COUNT = 1 << 16;

/**
 * The FQDNs that each connection was evaluated with. They remain valid past their TTL for that connection and, while it
 * is open, for new connections between the same client and server addresses.
 */
export class ConnectionFqdns {
  private readonly connections: ConnectionTable;
  private readonly quota: Quota;
  private readonly names = new ConnectionMap<readonly string[]>();
  /** The connections that share their FQDNs, in one list for each bucket of `hashAddressPair` values. */
  private readonly sharers: ConnectionLists;
  private readonly heads = new Int32Array(BUCKET_COUNT);
  private readonly buckets: Uint16Array;

  constructor(connections: ConnectionTable, ports: QuotaPorts) {
    this.connections = connections;
    this.quota = new Quota(MAX_FQDN_BYTES, ports);
    this.sharers = new ConnectionLists(connections.capacity);
    this.buckets = new Uint16Array(connections.capacity + 1);
  }

  get isEmpty(): boolean {
    return this.quota.total === 0;
  }

  get(connection: number): readonly string[] {
    return this.names.get(connection) ?? NO_NAMES;
  }

  /** Returns the FQDNs of the oldest open connection between the client and server of `frame`. */
  findInherited({ descriptor, seconds }: Frame, isReply: boolean): readonly string[] {
    const { connections, heads, sharers } = this;
    const bucket = getBucket(descriptor);
    for (let connection = heads[bucket]!; connection !== 0;) {
      const next = sharers.getNext(connection);
      const isLast = next === heads[bucket];
      if (!connections.isOpen(connection, seconds)) this.stopSharing(connection);
      else if (connections.hasAddresses(connection, descriptor, isReply)) return this.get(connection);
      connection = isLast ? 0 : next;
    }
    return NO_NAMES;
  }

  /** A port at its quota retains no further names, which can only deny. */
  set(connection: number, names: readonly string[]): void {
    const port = this.connections.getOwnerPort(connection);
    const addedBytes = countBytes(names) - countBytes(this.get(connection));
    if (addedBytes > 0 && !this.quota.hasCapacity(port, addedBytes)) return;
    this.quota.charge(port, addedBytes);
    this.names.set(connection, names);
  }

  /** Stores the FQDNs that `frame` was evaluated with. If `isShared` is set, new connections may inherit them. */
  track(frame: Frame, connection: number, names: readonly string[], isShared: boolean): void {
    if (names.length > 0) this.set(connection, names);
    if (!isShared || names.length === 0 || !isForwarded(this.connections.getVerdict(connection)))
      this.stopSharing(connection);
    else if (this.get(connection).length > 0 && this.sharers.getNext(connection) === 0) {
      const bucket = getBucket(frame.descriptor);
      this.buckets[connection >> SHIFT] = bucket;
      this.heads[bucket] = this.sharers.append(this.heads[bucket]!, connection);
    }
  }

  remove(connection: number): void {
    if (this.get(connection).length === 0) return;
    this.stopSharing(connection);
    this.set(connection, NO_NAMES);
  }

  stopSharing(connection: number): void {
    if (this.isEmpty || this.sharers.getNext(connection) === 0) return;
    const bucket = this.buckets[connection >> SHIFT]!;
    this.heads[bucket] = this.sharers.remove(this.heads[bucket]!, connection);
  }
}

function getBucket(descriptor: number): number {
  return hashAddressPair(descriptor) & (BUCKET_COUNT - 1);
}

function countBytes(names: readonly string[]): number {
  let byteCount = names.length > 0 ? ENTRY_OVERHEAD_BYTES : 0;
  for (let i = 0; i < names.length; i++) byteCount += names[i]!.length;
  return byteCount;
}
