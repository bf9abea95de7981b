import type { Address } from '../../net/address.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import type { PolicyTables } from '../../policy/compiler/tables.ts';
import { countIpcacheEntries, getEndpointIndex, getNodeIndex } from '../../policy/evaluator/lookup.ts';

/** A port's role. Its indexes refer to one revision of the policy tables. */
export type PortBinding =
  | { readonly role: 'uplink'; readonly nodes: readonly number[]; readonly mac?: undefined }
  | {
      readonly role: 'endpoint';
      readonly endpoint: number;
      readonly ipv4Index: number;
      readonly ipv6Index: number;
      readonly mac?: number;
    }
  /** `unbound`: the port's endpoint was removed from the manifests. `unused`: the port was deleted. */
  | { readonly role: 'unbound' | 'unused'; readonly mac?: number };

export const NO_OWNER = -1;
export const NO_MAC = -1;

/** The endpoint and MAC address bound to each port of one bridge. */
export class PortBindings {
  tables!: PolicyTables;
  bindings: readonly PortBinding[] = [];
  /** Indexed by port, in memory shared with the control thread. */
  macs: Float64Array;
  portCount = 1;
  private readonly allMacs: Float64Array;
  private portByEndpoint = new Int32Array(0);

  /** `macs` must contain NO_MAC for every possible port. */
  constructor(macs: Float64Array) {
    this.allMacs = macs;
    this.macs = macs.subarray(0, 0);
  }

  bind(tables: PolicyTables, bindings: readonly PortBinding[]): void {
    this.tables = tables;
    this.bindings = bindings;
    this.portCount = Math.max(1, bindings.length);
    this.macs = this.allMacs.subarray(0, bindings.length);
    // Indexed by endpoint index + 1. Every endpoint has an ipcache entry, so the entry count bounds the size.
    this.portByEndpoint = new Int32Array(countIpcacheEntries(tables) + 1).fill(NO_OWNER);
    bindings.forEach((binding, port) => {
      if (binding.role === 'endpoint') this.portByEndpoint[binding.endpoint + 1] = port;
    });
  }

  getConfiguredMac(port: number): number {
    return this.bindings[port]!.mac ?? NO_MAC;
  }

  isEndpointPort(port: number): boolean {
    return this.bindings[port]!.role !== 'uplink';
  }

  /** Returns the ipcache index of the endpoint on `port`, or -1. Used for frames that lack the endpoint's address. */
  getIpcacheIndex(port: number, family: number): number {
    const binding = this.bindings[port]!;
    return binding.role !== 'endpoint' ? -1 : family === 4 ? binding.ipv4Index : binding.ipv6Index;
  }

  lookup(address: Address): number {
    return lookUpAddress(this.tables, address);
  }

  isKnownEndpoint(address: Address): boolean {
    return getEndpointIndex(this.tables, this.lookup(address)) >= 0;
  }

  /** Returns the endpoint port that owns `ipcacheIndex`, or NO_OWNER. */
  findOwnerPort(ipcacheIndex: number): number {
    return this.portByEndpoint[getEndpointIndex(this.tables, ipcacheIndex) + 1]!;
  }

  /** True if `ipcacheIndex` belongs to a node that is not configured on `port`. */
  isForeignNode(port: number, ipcacheIndex: number): boolean {
    const node = getNodeIndex(this.tables, ipcacheIndex);
    const binding = this.bindings[port]!;
    return node >= 0 && !(binding.role === 'uplink' && binding.nodes.includes(node));
  }

  /** True if `port` may use the addresses of `ipcacheIndex` as a source. */
  canUseAddress(port: number, ipcacheIndex: number): boolean {
    return this.isEndpointPort(port)
      ? this.findOwnerPort(ipcacheIndex) === port
      : this.findOwnerPort(ipcacheIndex) === NO_OWNER && !this.isForeignNode(port, ipcacheIndex);
  }
}
