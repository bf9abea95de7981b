import { EXPIRES, SIZE, STATUS } from '../../datapath/conntrack/layout.ts';
import type { ConnectionRecord } from '../../datapath/conntrack/record.ts';
import { readConnectionRecord } from '../../datapath/conntrack/serialization.ts';
import { ASSURED, CLOSED } from '../../datapath/conntrack/state.ts';
import { type FqdnEntry, isTrustedResolver } from '../../datapath/fqdn/fqdn-cache.ts';
import { getNowSeconds } from '../../devices/clock.ts';
import { compileFlowFilter, type FlowFilter } from '../../flows/flow-filter.ts';
import { type Address, type AddressKey, formatAddress, toAddressKey } from '../../net/address.ts';
import { formatProtocol } from '../../net/protocols.ts';
import { getDisposition, isForwarded } from '../../packet/reasons.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import type { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import type { ControlPlane } from '../control-plane.ts';
import type { PolicyStore } from '../policy-store.ts';
import { formatPortName } from '../port-spec.ts';
import type { Forwarder } from '../worker/forwarder.ts';

// Queries on a running firewall's connection table and FQDN cache.

export interface ConnectionPeer {
  readonly endpoint?: string;
  readonly address: string;
  readonly port: number;
}

interface ConnectionListing {
  readonly proto: string;
  readonly client: ConnectionPeer;
  readonly server: ConnectionPeer;
  readonly state: 'opening' | 'answered' | 'established' | 'closed';
  /** The latest verdict. The connection is re-evaluated on its first packet after a policy change. */
  readonly verdict: string;
  readonly frames: number;
  readonly expiresInSeconds: number;
  /** The port on which the connection was initiated. */
  readonly from?: string;
  readonly names: readonly string[];
}

interface NameListing {
  readonly name: string;
  readonly address: string;
  readonly expiresInSeconds: number;
  readonly resolver: string;
  /** The port on which the DNS query was received, and its endpoint. */
  readonly from?: string;
  readonly endpoint?: string;
}

/** `items` is truncated to the query's `limit`; `total` is not. */
export interface ListResult<T> {
  readonly total: number;
  readonly items: readonly T[];
}

export interface ListQuery {
  readonly filter: FlowFilter;
  readonly limit: number;
}

const getSecondsUntil = (time: number): number => Math.max(0, (time - getNowSeconds()) | 0);

function findPortName(policyStore: PolicyStore, port: number): string | undefined {
  const spec = policyStore.getPortSpec(port);
  return spec && formatPortName(spec);
}

function visitConnections(
  forwarder: Forwarder,
  visit: (record: ConnectionRecord, state: ConnectionListing['state'], expires: number, port: number) => void,
): Promise<void> {
  return forwarder.dumpTable('connections', (port, { words, fqdns }) => {
    const fqdnsByIndex = new Map(fqdns);
    for (let offset = 0; offset < words.length; offset += SIZE) {
      const record = readConnectionRecord(words, offset, fqdnsByIndex.get(offset / SIZE)?.names ?? []);
      const status = words[offset | STATUS]!;
      const state =
        status & CLOSED ? 'closed' : status & ASSURED ? 'established' : record.hasSeenReply ? 'answered' : 'opening';
      visit(record, state, words[offset | EXPIRES]!, port);
    }
  });
}

export async function listConnections(
  { policyStore, forwarder }: ControlPlane,
  { filter, limit }: ListQuery,
): Promise<ListResult<ConnectionListing>> {
  const { tables, selectorCache, cluster } = policyStore.state.compiled;
  const matchesFilter = compileFlowFilter(filter, cluster.endpoints);
  const resolvePeer = (address: Address, port: number) => ({
    address: formatAddress(address),
    port,
    owner: selectorCache.targets[lookUpAddress(tables, address)]!,
  });
  const listing = { total: 0, items: [] as ConnectionListing[] };
  await visitConnections(forwarder, (record, state, expires, port) => {
    const { verdict, frames, names } = record;
    const [src, dst] = [resolvePeer(record.client, record.clientPort), resolvePeer(record.server, record.serverPort)];
    if (!matchesFilter({ src, dst, verdict }) || ++listing.total > limit) return;
    const [client, server] = [src, dst].map(({ owner, ...peer }) => ({ endpoint: owner.endpoint?.name, ...peer }));
    listing.items.push({
      proto: formatProtocol(record.protocol),
      client: client!,
      server: server!,
      state,
      verdict: getDisposition(verdict),
      frames,
      expiresInSeconds: getSecondsUntil(expires),
      from: findPortName(policyStore, port),
      names,
    });
  });
  return listing;
}

export async function listNames(
  { policyStore, forwarder }: ControlPlane,
  { filter, limit }: ListQuery,
): Promise<ListResult<NameListing>> {
  const { compiled, assignment } = policyStore.state;
  const matchesFilter = compileFlowFilter(filter, compiled.cluster.endpoints);
  const listing = { total: 0, items: [] as NameListing[] };
  await forwarder.dumpTable('names', (port, entry) => {
    const [endpoint, address] = [assignment.endpoints[port], formatAddress(entry.address)];
    if (!matchesFilter({ src: { port: 0, owner: { endpoint } }, dst: { address, port: 0, owner: {} }, verdict: 0 }))
      return;
    // The listing omits the resolver's protocol and port, so entries that differ only in those share one row.
    const rows = Map.groupBy(entry.names, ({ name, resolver }) => `${name} ${formatAddress(resolver.address)}`);
    for (const entries of rows.values()) {
      const { name, resolver } = entries[0]!;
      if (++listing.total > limit) continue;
      listing.items.push({
        name,
        address,
        expiresInSeconds: Math.max(...entries.map(({ expires }) => getSecondsUntil(expires))),
        resolver: formatAddress(resolver.address),
        from: findPortName(policyStore, port),
        endpoint: endpoint?.name,
      });
    }
  });
  listing.items.sort((a, b) => a.name.localeCompare(b.name));
  return listing;
}

/** Returns the runtime state with which a check gives the datapath's verdict, including the FQDNs that it has learned. */
export async function getLiveCheckInputs({ policyStore, forwarder, options }: ControlPlane) {
  const cachedFqdns = new Map<AddressKey, FqdnEntry[]>();
  await forwarder.dumpTable('names', (_, { address, names }) =>
    cachedFqdns.getOrInsert(toAddressKey(address), []).push(...names),
  );
  const connectionFqdns = new Map<string, readonly string[]>();
  await visitConnections(forwarder, ({ client, server, names, verdict }, state) => {
    if (names.length > 0 && state !== 'closed' && isForwarded(verdict))
      connectionFqdns.set([client, server].map(toAddressKey).join(), names);
  });
  type Peer = { readonly address: Address; readonly ipcacheIndex: number };
  const getFqdns = (evaluator: PolicyEvaluator, client: Peer, server: Peer): string[] => [
    ...(connectionFqdns.get([client.address, server.address].map(toAddressKey).join()) ?? []),
    ...(cachedFqdns.get(toAddressKey(server.address)) ?? [])
      .filter(({ resolver }) => isTrustedResolver(evaluator, client.ipcacheIndex, resolver))
      .map(({ name }) => name),
  ];
  const { auditMode, deniesUnknown } = forwarder.evaluatorOptions;
  const { compiled } = policyStore.state;
  return { compiled, namespace: options.namespace, auditMode, live: { deniesUnknown, getFqdns } };
}
