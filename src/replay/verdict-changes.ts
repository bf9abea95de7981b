import type { ConnectionRecord } from '../datapath/conntrack/record.ts';
import { formatSocket } from '../net/port.ts';
import { formatProtocol, hasPorts } from '../net/protocols.ts';
import { describeVerdict, isForwarded, isUnevaluated } from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { resolveNamedPeers } from './summary.ts';

const MAX_CHANGES = 100_000;

/** A connection in a capture that is forwarded under one policy and dropped under the other. */
export interface CapturedVerdictChange {
  readonly src: string;
  readonly dst: string;
  readonly proto: string;
  /** Addresses, with ports where the protocol has them. */
  readonly client: string;
  readonly server: string;
  readonly isNowAllowed: boolean;
  readonly before: string;
  readonly after: string;
  frames: number;
}

type RecordPair = readonly [before: ConnectionRecord, after: ConnectionRecord];

export interface TrafficChanges {
  /** Maps each change to the records of its first frame under the two policies. */
  readonly changes: ReadonlyMap<CapturedVerdictChange, RecordPair>;
  readonly compiled: readonly [before: CompiledPolicy, after: CompiledPolicy];
  readonly warnings: readonly string[];
}

/** Collects the connections that are forwarded under one policy and dropped under the other. */
export class ChangeCollector {
  private readonly compiled: TrafficChanges['compiled'];
  private readonly changes = new Map<string, [CapturedVerdictChange, RecordPair]>();
  private frameCount = 0;
  private unevaluatedCount = 0;
  private isTruncated = false;

  constructor(compiled: TrafficChanges['compiled']) {
    this.compiled = compiled;
  }

  /** Counts a frame, and returns true if exactly one of the two verdicts forwards it. */
  compareVerdicts(oldVerdict: number, newVerdict: number): boolean {
    this.frameCount++;
    if (isUnevaluated(oldVerdict) && isUnevaluated(newVerdict)) this.unevaluatedCount++;
    return isForwarded(oldVerdict) !== isForwarded(newVerdict);
  }

  /** Records a frame whose verdict changed. `addresses` is [client, server]. */
  add(records: RecordPair, addresses: readonly string[]): void {
    const [oldRecord, record] = records;
    const client = formatPeerSocket(addresses[0]!, record.protocol, record.clientPort);
    const server = formatPeerSocket(addresses[1]!, record.protocol, record.serverPort);
    const [proto, isNowAllowed] = [formatProtocol(record.protocol), isForwarded(record.verdict)];
    const key = `${client} ${server} ${proto} ${isNowAllowed}`;
    const [existing] = this.changes.get(key) ?? [];
    if (existing) existing.frames++;
    else if (this.changes.size >= MAX_CHANGES) this.isTruncated = true;
    else {
      const [src, dst] = resolveNamedPeers(this.compiled[1], record).map(({ name }) => name) as [string, string];
      const [before, after] = [describeVerdict(oldRecord.verdict), describeVerdict(record.verdict)];
      this.changes.set(key, [{ src, dst, proto, client, server, isNowAllowed, before, after, frames: 1 }, records]);
    }
  }

  finish(inputWarnings: readonly string[]): TrafficChanges {
    const { compiled, frameCount, unevaluatedCount } = this;
    if (unevaluatedCount > 0 && unevaluatedCount === frameCount)
      throw new Error('no frame could be evaluated; run "replay" for the reasons');
    const warnings = [
      ...(this.isTruncated ? [`only the first ${MAX_CHANGES} connections whose verdict changes are listed`] : []),
      ...(unevaluatedCount > 0 ? [`${unevaluatedCount} of ${frameCount} frames could not be evaluated`] : []),
      ...new Set(inputWarnings),
    ];
    return { changes: new Map(this.changes.values()), compiled, warnings };
  }
}

function formatPeerSocket(address: string, protocol: number, port: number): string {
  return hasPorts(protocol) ? formatSocket(address, port) : address;
}
