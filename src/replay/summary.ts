import { type ConnectionRecord, formatLoggedRequest } from '../datapath/conntrack/record.ts';
import type { FlowAggregate } from '../flows/flow-aggregator.ts';
import { formatFqdns } from '../flows/flow-text.ts';
import { sumCounts, type Totals } from '../flows/totals.ts';
import { getQualifiedName } from '../manifests/schemas/kinds.ts';
import { type Address, formatAddress } from '../net/address.ts';
import { formatProtocol } from '../net/protocols.ts';
import {
  BACKENDS_DIFFER,
  type Disposition,
  describeVerdict,
  getDisposition,
  isDenial,
  REASON_MASK,
} from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { lookUpAddress } from '../policy/compiler/ipcache.ts';
import { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';

/** Connections between two workloads, to one port, with one verdict. */
export interface ConnectionGroup {
  readonly src: string;
  readonly dst: string;
  readonly proto: string;
  readonly port: number;
  readonly verdict: Disposition;
  readonly reason: string;
  readonly connections: number;
  readonly frames: number;
  /** The L7 request, for a flow log only. */
  readonly request?: string;
  /** If a Service's backends have different verdicts, the denied backends. */
  readonly deniedBackends?: readonly string[];
}

/** A workload, Service or address. `namespace` is undefined for a world address, and empty for a node. */
export interface NamedPeer {
  readonly name: string;
  readonly namespace?: string;
}

export function resolveNamedPeers(
  compiled: CompiledPolicy,
  { client, server, names }: ConnectionRecord,
): [NamedPeer, NamedPeer] {
  return [resolveNamedPeer(compiled, client, []), resolveNamedPeer(compiled, server, names)];
}

function resolveNamedPeer(
  { tables, services, selectorCache }: CompiledPolicy,
  address: Address,
  names: readonly string[],
): NamedPeer {
  const ipcacheIndex = lookUpAddress(tables, address);
  const { endpoint } = selectorCache.targets[ipcacheIndex]!;
  if (endpoint)
    return { name: endpoint.workload.name, namespace: endpoint.kind === 'external' ? undefined : endpoint.namespace };
  const frontend = services.get(ipcacheIndex)?.frontend;
  const { manifest } = frontend?.clusterIpService ?? frontend?.ports[0]?.service ?? {};
  if (manifest) return { name: `service ${getQualifiedName(manifest)}`, namespace: manifest.namespace };
  return { name: names.length > 0 ? `${formatFqdns(names)} (${formatAddress(address)})` : formatAddress(address) };
}

/** Splits `totals` into disjoint counts of forwarded, dropped and unevaluated frames. */
export function countOutcomes(
  totals: Totals,
): Record<'forwarded' | 'dropped' | 'unevaluated', number> & { reasons: [string, number][] } {
  const reasons = Object.entries(totals.reasons).filter(([reason]) => !(reason in totals.unjudged));
  const [dropped, unevaluated] = [sumCounts(Object.fromEntries(reasons)), sumCounts(totals.unjudged)];
  return { forwarded: totals.frames - dropped - unevaluated, dropped, unevaluated, reasons };
}

/** Merges `rows` by workload, and returns the `limit` groups with the most frames. */
export function groupConnections(
  compiled: CompiledPolicy,
  rows: readonly FlowAggregate[],
  limit: number,
): ConnectionGroup[] {
  return groupRows(compiled, rows)
    .slice(0, limit)
    .map((row) => describeGroup(compiled, row));
}

/** Returns one row per workload pair, port and verdict, sorted by descending frame count. */
export function groupRows(compiled: CompiledPolicy, rows: readonly FlowAggregate[]): FlowAggregate[] {
  const groups = new Map<string, FlowAggregate>();
  for (const row of rows) {
    const [src, dst] = resolveNamedPeers(compiled, row);
    const key = `${src.name} ${dst.name} ${row.protocol} ${row.serverPort} ${row.verdict} ${row.request ? formatLoggedRequest(row.request) : ''}`;
    const group = groups.getOrInsert(key, row);
    if (group !== row)
      groups.set(key, { ...row, connections: group.connections + row.connections, frames: group.frames + row.frames });
  }
  return [...groups.values()].sort((a, b) => b.frames - a.frames);
}

export function describeGroup(compiled: CompiledPolicy, row: FlowAggregate): ConnectionGroup {
  const [src, dst] = resolveNamedPeers(compiled, row);
  return {
    src: src.name,
    dst: dst.name,
    proto: formatProtocol(row.protocol),
    port: row.serverPort,
    verdict: getDisposition(row.verdict),
    reason: describeVerdict(row.verdict),
    connections: Math.max(1, row.connections),
    frames: row.frames,
    request: row.request && formatLoggedRequest(row.request),
    deniedBackends: (row.verdict & REASON_MASK) === BACKENDS_DIFFER ? listDeniedBackends(compiled, row) : undefined,
  };
}

export function formatGroupReason({ reason, deniedBackends, request }: ConnectionGroup): string {
  return `${reason}${deniedBackends ? `; denied to ${deniedBackends.join(', ')}` : ''}${request ? `: ${request}` : ''}`;
}

function listDeniedBackends(
  compiled: CompiledPolicy,
  { src, dst, protocol, serverPort, names }: FlowAggregate,
): string[] {
  return PolicyEvaluator.createWithServices(compiled)
    .getDecision(src, dst, protocol, serverPort, names)
    .paths.filter(({ verdict }) => isDenial(verdict))
    .map(({ backend }) => compiled.selectorCache.targets[backend.ipcacheIndex]!)
    .map(({ endpoint, prefix }) => endpoint?.name ?? prefix.text);
}
