import { type ConnectionRecord, formatLoggedRequest, type RecordSink } from '../datapath/conntrack/record.ts';
import { type Address, isSameAddress } from '../net/address.ts';
import { mixHash } from '../packet/flow-key.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { lookUpAddress } from '../policy/compiler/ipcache.ts';
import { getEndpointIndex, getEquivalenceClass, isLocalNode, isSelf } from '../policy/evaluator/lookup.ts';

const MAX_AGGREGATES = 1 << 18;
/** Keeps hashes within V8's Smi range. */
const HASH_MASK = 0x3fffffff;

/** Connections with equal workloads (or world addresses), port and verdict. Other fields come from the first one. */
export interface FlowAggregate extends ConnectionRecord {
  readonly src: number;
  readonly dst: number;
  connections: number;
  frames: number;
  /** True if any of the connections has seen a reply. */
  hasSeenReply: boolean;
}

/**
 * Aggregates connection records. At MAX_AGGREGATES it evicts half of them, starting with those that have no reply and
 * the fewest frames, so that a port scan does not evict legitimate traffic.
 */
export class FlowAggregator implements RecordSink {
  readonly accepts: (verdict: number) => boolean;
  private readonly compiled: CompiledPolicy;
  /** Collisions are resolved by linear probing on the key. */
  private byHash = new Map<number, FlowAggregate>();
  private readonly groupIds: Int32Array;
  private readonly groupIdsByKey = new Map<string, number>();
  private readonly evicted = { frames: 0, hasReplies: false };

  constructor(compiled: CompiledPolicy, accepts: (verdict: number) => boolean) {
    this.compiled = compiled;
    this.accepts = accepts;
    this.groupIds = new Int32Array(compiled.selectorCache.entryCount).fill(-1);
  }

  get aggregates(): FlowAggregate[] {
    return [...this.byHash.values()];
  }

  get warnings(): string[] {
    const { frames, hasReplies } = this.evicted;
    const description = hasReplies ? 'connections, some with replies,' : 'connections without replies';
    return frames > 0
      ? [
          `distinct connections exceed the limit of ${MAX_AGGREGATES}: ${frames} frames of ${description} are in the totals only`,
        ]
      : [];
  }

  add(record: ConnectionRecord): void {
    if (record.frames === 0) return;
    const { tables } = this.compiled;
    const src = lookUpAddress(tables, record.client);
    const dst = lookUpAddress(tables, record.server);
    let hash = this.hashRecord(record, src, dst);
    for (let aggregate = this.byHash.get(hash); aggregate; aggregate = this.byHash.get(++hash)) {
      if (!this.matchesAggregate(aggregate, record, src, dst)) continue;
      aggregate.connections += record.connections;
      aggregate.frames += record.frames;
      aggregate.hasSeenReply ||= record.hasSeenReply;
      return;
    }
    const { client, server, protocol, clientPort, serverPort, names, verdict, hasSeenReply, connections, frames } =
      record;
    this.byHash.set(hash, {
      client,
      server,
      protocol,
      clientPort,
      serverPort,
      names,
      verdict,
      hasSeenReply,
      connections,
      frames,
      src,
      dst,
      request: record.request,
      isDropped: record.isDropped,
      deniedRequest: record.deniedRequest,
    });
    if (this.byHash.size >= MAX_AGGREGATES) this.evictHalf();
  }

  private evictHalf(): void {
    const { tables } = this.compiled;
    const getRank = ({ hasSeenReply, src, dst }: FlowAggregate): number =>
      hasSeenReply ? ((getEndpointIndex(tables, src) | getEndpointIndex(tables, dst)) < 0 ? 1 : 2) : 0;
    const aggregates = this.aggregates.sort((a, b) => getRank(b) - getRank(a) || b.frames - a.frames);
    for (const { frames, hasSeenReply } of aggregates.splice(MAX_AGGREGATES / 2)) {
      this.evicted.frames += frames;
      this.evicted.hasReplies ||= hasSeenReply;
    }
    this.byHash = new Map();
    for (const aggregate of aggregates) {
      let hash = this.hashRecord(aggregate, aggregate.src, aggregate.dst);
      while (this.byHash.has(hash)) hash++;
      this.byHash.set(hash, aggregate);
    }
  }

  private hashRecord(
    { client, server, protocol, serverPort, verdict, request }: ConnectionRecord,
    src: number,
    dst: number,
  ): number {
    let hash = mixHash(mixHash(this.hashPeer(src, client)) + this.hashPeer(dst, server));
    for (const character of request ? formatLoggedRequest(request) : '') hash = mixHash(hash + character.charCodeAt(0));
    return mixHash(mixHash(hash + verdict) + ((protocol << 16) | serverPort)) & HASH_MASK;
  }

  private hashPeer(ipcacheIndex: number, { words }: Address): number {
    if (getEndpointIndex(this.compiled.tables, ipcacheIndex) >= 0) return this.getGroupId(ipcacheIndex);
    return mixHash(mixHash(mixHash(words[0]) + words[1]) + words[2]) ^ words[3];
  }

  private matchesAggregate(aggregate: FlowAggregate, record: ConnectionRecord, src: number, dst: number): boolean {
    return (
      aggregate.verdict === record.verdict &&
      aggregate.protocol === record.protocol &&
      aggregate.isDropped === record.isDropped &&
      aggregate.request?.isIngress === record.request?.isIngress &&
      (!aggregate.request || formatLoggedRequest(aggregate.request) === formatLoggedRequest(record.request!)) &&
      aggregate.serverPort === record.serverPort &&
      this.isSamePeer(aggregate.src, aggregate.client, src, record.client) &&
      this.isSamePeer(aggregate.dst, aggregate.server, dst, record.server) &&
      this.getRelation(aggregate.src, aggregate.dst) === this.getRelation(src, dst) &&
      aggregate.names.length === record.names.length &&
      aggregate.names.every((name, i) => name === record.names[i])
    );
  }

  private isSamePeer(a: number, addressA: Address, b: number, addressB: Address): boolean {
    if (getEndpointIndex(this.compiled.tables, a) < 0) return isSameAddress(addressA, addressB);
    return this.getGroupId(a) === this.getGroupId(b);
  }

  /** Distinguishes pairs within the same two groups: 1 for the same endpoint, 2 for a pod and its node, otherwise 0. */
  private getRelation(src: number, dst: number): number {
    const { tables } = this.compiled;
    return isSelf(tables, src, dst) ? 1 : isLocalNode(tables, src, dst) || isLocalNode(tables, dst, src) ? 2 : 0;
  }

  /** Returns an ID shared by the entries with the same workload, address family and equivalence class. */
  private getGroupId(ipcacheIndex: number): number {
    if (this.groupIds[ipcacheIndex]! >= 0) return this.groupIds[ipcacheIndex]!;
    const { tables, selectorCache } = this.compiled;
    const { endpoint, prefix } = selectorCache.targets[ipcacheIndex]!;
    const key = `${endpoint?.workload.name ?? ipcacheIndex} ${prefix.family} ${getEquivalenceClass(tables, ipcacheIndex)}`;
    this.groupIds[ipcacheIndex] = this.groupIdsByKey.getOrInsert(key, ipcacheIndex);
    return this.groupIds[ipcacheIndex]!;
  }
}
