import { LRUCache } from 'lru-cache';
import { openByteSource } from '../../capture/byte-source.ts';
import type { OpenedInput } from '../../capture/inputs.ts';
import { readJsonLines } from '../../flows/hubble/json-lines.ts';
import {
  checkStrings,
  getRecordedVerdict,
  type HubbleFlow,
  isPreTranslation,
  parseLoggedRequest,
  parseTransport,
  unwrapFlow,
} from '../../flows/hubble/parser.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { normalizeDomain } from '../../policy/rules/model.ts';
import { BY_ADDRESS, IdentityTable } from './identities.ts';
import { type LoggedFlow, type PackedFlow, unpackFlow } from './logged-flow.ts';
import { Spool } from './spool.ts';

const MAX_ADDRESSES_WITH_NAMES = 1 << 14;
const MAX_NAMES = 64;

/**
 * A Hubble JSON log in one or more files. It is parsed once, and the fields that evaluation needs are spooled to disk.
 */
export class FlowLog {
  private readonly inputs: readonly OpenedInput[];
  readonly warnings: string[] = [];
  identities!: IdentityTable;
  private readonly progress = new Float64Array(1);
  private readonly spool = new Spool<PackedFlow>();
  /** FQDNs by address, from the log's DNS answers, for flows that have no name fields. */
  private readonly fqdnCache = new LRUCache<string, readonly string[]>({ max: MAX_ADDRESSES_WITH_NAMES });

  constructor(inputs: readonly OpenedInput[]) {
    this.inputs = inputs;
  }

  get bytesRead(): number {
    return this.progress[0]!;
  }

  /** Parses all inputs. `clusters` are those against which the flows will be evaluated. */
  async read(clusters: readonly Cluster[], signal?: AbortSignal, open = openByteSource): Promise<void> {
    this.identities = new IdentityTable(clusters);
    let flowCount = 0;
    let firstInvalidLine: string | undefined;
    for (const input of this.inputs) {
      const source = await open(input, this.progress);
      const skipped = { count: 0, first: 0, lost: 0 };
      const onInvalidLine = (line: number): void => {
        if (skipped.count++ === 0) skipped.first = line;
        firstInvalidLine ??= `${source.name}:${line}`;
      };
      this.spool.startList();
      const onValue = (record: unknown): void => {
        const flow =
          typeof record === 'object' && record !== null ? unwrapFlow(record as Record<string, unknown>) : undefined;
        if (flow && ++flowCount) this.spool.add(this.packFlow(flow));
        else
          skipped.lost +=
            Number(
              (record as { lost_events?: { num_events_lost?: string } } | null)?.lost_events?.num_events_lost ?? 0,
            ) || 0;
      };
      await readJsonLines(source, { onValue, onInvalidLine }, signal).finally(source.close);
      if (skipped.lost > 0)
        this.warnings.push(`${source.name}: Hubble lost ${skipped.lost} events, so the log is incomplete`);
      if (skipped.count > 0)
        this.warnings.push(
          `${source.name}:${skipped.first}: not JSON, or cut off; ${skipped.count} such line${skipped.count > 1 ? 's were' : ' was'} skipped`,
        );
    }
    if (flowCount > 0 || signal?.aborted) return;
    throw new Error(
      firstInvalidLine
        ? `${firstInvalidLine}: invalid or truncated JSON, and no other line has a Hubble flow`
        : `${this.inputs[0]!.path}: is JSON, but has no Hubble flows; pass manifests with -f`,
    );
  }

  /** Yields the flows of all files, merged by timestamp. The order within each file is preserved. */
  *readFlows(): Generator<LoggedFlow> {
    const readers = this.spool.createReaders().map((reader) => reader.map(unpackFlow));
    if (readers.length === 1) return yield* readers[0]!;
    const heads: { reader: Iterator<LoggedFlow>; flow: LoggedFlow; time: number }[] = [];
    const advanceReader = (reader: Iterator<LoggedFlow>): void => {
      const { done, value: flow } = reader.next();
      if (done) return;
      const time = Date.parse(flow.time) || 0;
      const index = heads.findIndex((head) => head.time > time);
      heads.splice(index < 0 ? heads.length : index, 0, { reader, flow, time });
    };
    readers.forEach(advanceReader);
    for (let next = heads.shift(); next; next = heads.shift()) {
      yield next.flow;
      advanceReader(next.reader);
    }
  }

  close(): void {
    this.spool.close();
  }

  private packFlow(flow: HubbleFlow): PackedFlow {
    try {
      const { protocol, srcPort, dstPort, isReply } = parseTransport(flow);
      const [src, dst] = this.identities.resolvePeerIds(flow);
      const { source = '', destination = '' } = flow.IP ?? {};
      const { query, ips = [] } = flow.l7?.dns ?? {};
      for (const ip of query ? ips : [])
        this.fqdnCache.set(
          ip,
          [...new Set([normalizeDomain(query!), ...(this.fqdnCache.get(ip) ?? [])])].slice(0, MAX_NAMES),
        );
      const [server, loggedNames, address] = isReply
        ? [flow.source, flow.source_names, source]
        : [flow.destination, flow.destination_names, destination];
      const labelNames = server?.namespace
        ? []
        : (server?.labels ?? []).flatMap((label) => /^fqdn:([^*]+)$/.exec(label)?.[1] ?? []);
      const names = server?.namespace
        ? []
        : (loggedNames?.map(normalizeDomain) ?? this.fqdnCache.get(address) ?? labelNames);
      const role = isPreTranslation(flow, isReply) ? 'translation' : isReply ? 'reply' : 'request';
      const isDelivered =
        isReply || flow.traffic_direction !== 'EGRESS' || flow.trace_observation_point === 'TO_ENDPOINT';
      const request = parseLoggedRequest(flow) ?? null;
      checkStrings([source, destination, request?.method, request?.host, request?.path]);
      return [
        this.inputs.length > 1 ? String(flow.time) : '',
        src,
        dst,
        source,
        destination,
        protocol,
        srcPort,
        dstPort,
        role,
        getRecordedVerdict(flow),
        isDelivered,
        names,
        request,
      ];
    } catch (error) {
      // A field of the wrong type invalidates only this flow, not the whole log.
      if (!(error instanceof TypeError)) throw error;
      return ['', BY_ADDRESS, BY_ADDRESS, '', '', -1, 0, 0, 'request', 'unknown', false, [], null];
    }
  }
}
