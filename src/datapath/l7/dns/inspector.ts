// @ts-expect-error dns-packet's type declarations omit this module.
import recordTypes from 'dns-packet/types.js';
import { formatAddress } from '../../../net/address.ts';
import { toDataView } from '../../../packet/batch.ts';
import { getSourceAddress } from '../../../packet/frame.ts';
import { ALLOWED, isForwarded, L7_UNINSPECTABLE } from '../../../packet/reasons.ts';
import { evaluateL7Rules } from '../../../policy/evaluator/l7-rules.ts';
import type { DatagramHandler } from '../../conntrack/fragments.ts';
import type { ConnectionTable } from '../../conntrack/table.ts';
import { type DnsServer, type FqdnCache, isSameServer } from '../../fqdn/fqdn-cache.ts';
import { FingerprintSet } from '../../limits/fingerprint-set.ts';
import type { L7Policy } from '../l7-policy.ts';
import type { FrameContext } from '../session.ts';
import type { Denial } from '../stream-parser.ts';
import { DnsMessageReader, type DnsResolution } from './message.ts';

export interface DnsOptions {
  /** The response code for a denied query. */
  readonly refusal: 'refused' | 'nxdomain';
  readonly minTtl: number;
}

/** In a smaller cache, renewing an expired entry is cheaper than freeing and recreating it. */
const MIN_COLLECTED_ADDRESSES = 1 << 14;
const RCODES = { refused: 5, nxdomain: 3 };

/** Evaluates the DNS queries of all connections, over UDP or TCP, and inserts their answers into the FQDN cache. */
export class DnsInspector {
  /** Keyed by connection and question. The response to an evicted query is not cached. */
  readonly pendingQueries = new FingerprintSet();
  private readonly reader = new DnsMessageReader();
  private readonly context: FrameContext;
  private readonly connections: ConnectionTable;
  private readonly fqdnCache: FqdnCache;
  private readonly options: DnsOptions;
  private lastResolver: DnsServer | undefined;

  constructor(context: FrameContext, connections: ConnectionTable, fqdnCache: FqdnCache, options: DnsOptions) {
    this.context = context;
    this.connections = connections;
    this.fqdnCache = fqdnCache;
    this.options = options;
  }

  handleQuery(policy: L7Policy, data: DataView, start: number, end: number): Denial | undefined {
    const { reader, context, connections } = this;
    if (!reader.readQuestion(data, start, end, false)) {
      const verdict = evaluateL7Rules(policy.l7Rules, () => L7_UNINSPECTABLE);
      if (context.countMessage(verdict)) context.addRecord({ kind: 'dns', query: '', type: 'unreadable', verdict });
      return isForwarded(verdict) ? undefined : { verdict };
    }
    const verdict = this.evaluateQuestion(policy);
    if (context.countMessage(verdict))
      context.addRecord({ kind: 'dns', query: reader.name, type: recordTypes.toString(reader.type), verdict });
    const { connection } = context;
    this.pendingQueries.add(connections.getOwnerPort(connection), connections.getHash(connection), reader.questionHash);
    if (isForwarded(verdict)) return undefined;
    return { verdict, response: reader.buildErrorResponse(data, start, RCODES[this.options.refusal]) };
  }

  /**
   * Caches the response to an allowed query. A response to a denied query, possible in a capture, gets that query's
   * verdict. `onCached` receives a function that caches the reassembled message, for a first fragment.
   */
  handleResponse(
    policy: L7Policy,
    data: DataView,
    start: number,
    end: number,
    onCached?: (cacheResponse: DatagramHandler) => void,
  ): number {
    const { reader, context, connections, pendingQueries } = this;
    const port = connections.getOwnerPort(context.connection);
    const flowHash = connections.getHash(context.connection);
    if (!reader.readQuestion(data, start, end, true) || !pendingQueries.has(port, flowHash, reader.questionHash))
      return ALLOWED;
    // The name is evaluated again, so not even a fingerprint collision can cache a denied one.
    const verdict = this.evaluateQuestion(policy);
    if (!isForwarded(verdict)) return verdict;
    pendingQueries.delete(port, flowHash, reader.questionHash);
    const resolution = reader.readResolution(data, start, end);
    if (context.countMessage(ALLOWED)) this.recordResponse(resolution);
    if (!policy.canCacheFqdns || (resolution.addresses.length === 0 && !onCached)) return ALLOWED;
    const resolver = this.getResolver();
    const nowSeconds = context.frame.seconds;
    this.cacheResolution(resolution, resolver, port, nowSeconds);
    if (reader.rcode === 0) onCached?.(this.createReassemblyHandler(resolver, port, nowSeconds));
    return ALLOWED;
  }

  private evaluateQuestion(policy: L7Policy): number {
    return policy.allowsAnyName ? ALLOWED : policy.evaluateName(this.reader.name);
  }

  private createReassemblyHandler(resolver: DnsServer, port: number, nowSeconds: number): DatagramHandler {
    const { reader } = this;
    const { name } = reader;
    return (message) => {
      const data = toDataView(message);
      if (reader.readQuestion(data, 0, message.length, true) && reader.name === name)
        this.cacheResolution(reader.readResolution(data, 0, message.length), resolver, port, nowSeconds);
    };
  }

  private recordResponse({ addresses, aliases, ttl }: DnsResolution): void {
    const { name, type, rcode } = this.reader;
    const answer = { rcode, addresses: addresses.map(formatAddress), aliases, ttl };
    this.context.addRecord({ kind: 'dns', query: name, type: recordTypes.toString(type), answer, verdict: ALLOWED });
  }

  /** The sender of the current frame. Consecutive entries of the FQDN cache share the object. */
  private getResolver(): DnsServer {
    const { frame } = this.context;
    const resolver = { address: getSourceAddress(frame), protocol: frame.protocol, port: frame.srcPort };
    if (!this.lastResolver || !isSameServer(this.lastResolver, resolver)) this.lastResolver = resolver;
    return this.lastResolver;
  }

  private cacheResolution(resolution: DnsResolution, resolver: DnsServer, port: number, nowSeconds: number): void {
    const expires = (nowSeconds + Math.max(this.options.minTtl, resolution.ttl)) | 0;
    const { fqdnCache } = this;
    for (const address of resolution.addresses)
      fqdnCache.insert(address, { name: this.reader.name, expires, resolver }, port);
    if (fqdnCache.size > MIN_COLLECTED_ADDRESSES) fqdnCache.collectExpired(nowSeconds, resolution.addresses.length);
  }
}
