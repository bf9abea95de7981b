import { resolve } from 'node:path';
import { EXPIRES, SIZE } from '../../datapath/conntrack/layout.ts';
import type { PortSnapshot, SerializedConnections } from '../../datapath/snapshot.ts';
import { getBootSeconds } from '../../devices/clock.ts';
import type { PortSpec } from '../port-spec.ts';

// A port's state file. A device belongs to one firewall at a time, so the file is keyed by device. It is restored only
// if the device, the network namespace and the binding are unchanged.

export interface PortIdentity {
  readonly namespace: string;
  /** The ifindex of an `iface:` device, which changes if the device is recreated; 0 for other kinds. */
  readonly index: number;
  readonly binding: string;
}

export interface SavedPort extends Omit<PortSnapshot, 'connections'> {
  readonly identity: PortIdentity;
  readonly replica?: string;
  /** The boot time on the clock of this file's expiry times. If absent, the reader's clock is assumed. */
  readonly bootSeconds?: number;
  /** `cells` holds little-endian words in base64. `grounds` is the serialized key for the connections' FQDNs. */
  readonly connections: readonly { readonly cells: string; readonly grounds: SerializedConnections['fqdns'] }[];
}

export interface RestoredPort {
  readonly replica: string | undefined;
  readonly snapshot: PortSnapshot;
}

export function getPortStateName({ kind, device }: PortSpec): string {
  return `${kind}-${kind === 'vhost' ? encodeURIComponent(resolve(device)).slice(-200) : device}`;
}

export function formatBinding({ endpoint, addresses, mac }: PortSpec, defaultNamespace: string): string {
  const name = endpoint && (endpoint.includes('/') ? endpoint : `${defaultNamespace}/${endpoint}`);
  return [name, mac, ...addresses.map(({ text }) => text).sort()].join(' ').trim();
}

export function encodePort(identity: PortIdentity, replica: string | undefined, snapshot: PortSnapshot): SavedPort {
  const connections = snapshot.connections.map(({ words, fqdns }) => ({
    cells: Buffer.from(words.buffer, words.byteOffset, words.byteLength).toString('base64'),
    grounds: fqdns,
  }));
  return { identity, replica, bootSeconds: getBootSeconds(), ...snapshot, connections };
}

/** Converts expiry times to this process's clock, which differs from the writer's if the wall clock has stepped. */
export function decodePort({ knowledge, names, connections, bootSeconds }: SavedPort): PortSnapshot {
  const offsetSeconds = bootSeconds === undefined ? 0 : getBootSeconds() - bootSeconds;
  const shiftExpiry = <T extends { readonly expires: number }>(item: T): T => ({
    ...item,
    expires: (item.expires + offsetSeconds) | 0,
  });
  return {
    knowledge: {
      ...knowledge,
      leases: knowledge.leases.map(shiftExpiry),
      prefixes: knowledge.prefixes.map(shiftExpiry),
    },
    names: names.map((entry) => ({ ...entry, names: entry.names.map(shiftExpiry) })),
    connections: connections.map((saved) => {
      const words = new Int32Array(Uint8Array.from(Buffer.from(saved.cells, 'base64')).buffer);
      for (let offset = EXPIRES; offset < words.length; offset += SIZE) words[offset]! += offsetSeconds;
      return { words, fqdns: saved.grounds };
    }),
  };
}
