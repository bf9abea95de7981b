import type { Address } from '../net/address.ts';
import type { BridgePortSnapshot } from './bridge/state.ts';
import { SIZE } from './conntrack/layout.ts';
import type { FqdnEntry } from './fqdn/fqdn-cache.ts';
import type { ConnectionNames } from './l7/inspector.ts';
import { hasExpired } from './limits/expiry.ts';
import type { LiveFilter } from './live-filter.ts';

// Dumps a live filter's dynamic state in small slices, to bound forwarding pauses, and restores it per port.

const SLICE_ITEMS = 256;

export interface NamedAddress {
  readonly address: Address;
  readonly names: readonly FqdnEntry[];
}

export interface SerializedConnections {
  readonly words: Int32Array;
  /** The FQDNs of each connection that has any, keyed by its entry index in `words`. */
  readonly fqdns: readonly (readonly [number, ConnectionNames])[];
}

export interface PortSnapshot {
  readonly knowledge: BridgePortSnapshot;
  /** The connections that this port initiated. */
  readonly connections: readonly SerializedConnections[];
  readonly names: readonly NamedAddress[];
}

export interface SnapshotSlices {
  readonly knowledge: readonly (readonly [port: number, BridgePortSnapshot])[];
  readonly connections: readonly (readonly [port: number, SerializedConnections])[];
  readonly names: readonly (readonly [port: number, NamedAddress])[];
}

export type TableName = keyof SnapshotSlices;

export const TABLE_DUMPERS: {
  [T in TableName]: (liveFilter: LiveFilter, nowSeconds: number) => Generator<SnapshotSlices[T]>;
} = {
  *knowledge({ bridge }) {
    let slice: [number, BridgePortSnapshot][] = [];
    let itemCount = 0;
    for (const port of bridge.ports.bindings.keys()) {
      slice.push([port, bridge.createSnapshot(port)]);
      itemCount += 1 + slice.at(-1)![1].neighbours.length;
      if (itemCount < SLICE_ITEMS) continue;
      yield slice;
      [slice, itemCount] = [[], 0];
    }
    yield slice;
  },

  *connections({ filter: { connections, inspector } }, nowSeconds) {
    for (const slice of connections.iterateSlices(nowSeconds)) {
      yield Array.from(slice, ([port, portConnections]) => {
        const fqdns: [number, ConnectionNames][] = [];
        portConnections.forEach((connection, i) => {
          const connectionFqdns = inspector.getNamesToSave(connection);
          if (connectionFqdns) fqdns.push([i, connectionFqdns]);
        });
        return [port, { words: connections.serialize(portConnections), fqdns }] as const;
      });
    }
  },

  *names({ filter: { inspector } }, nowSeconds) {
    let slice: [number, NamedAddress][] = [];
    let visitedCount = 0;
    for (const { port, address, names } of inspector.fqdnCache.entries()) {
      const unexpired = names.filter(({ expires }) => !hasExpired(expires, nowSeconds));
      if (unexpired.length > 0) slice.push([port, { address, names: unexpired }]);
      if (++visitedCount % SLICE_ITEMS > 0) continue;
      yield slice;
      slice = [];
    }
    yield slice;
  },
};

/** Each restored connection is revalidated at its next packet. */
export function restorePortSnapshot(
  { bridge, filter }: LiveFilter,
  port: number,
  snapshot: PortSnapshot,
  nowSeconds: number,
): void {
  bridge.restore(port, snapshot.knowledge);
  for (const { address, names } of snapshot.names)
    for (const name of names) filter.inspector.fqdnCache.insert(address, name, port);
  for (const { words, fqdns } of snapshot.connections) {
    const fqdnsByIndex = new Map(fqdns);
    for (let offset = 0; offset < words.length; offset += SIZE) {
      const connection = filter.connections.restore(words.subarray(offset, offset + SIZE), port, nowSeconds);
      const connectionFqdns = fqdnsByIndex.get(offset / SIZE);
      if (connection !== 0 && connectionFqdns) filter.inspector.restore(connection, connectionFqdns);
    }
  }
}
