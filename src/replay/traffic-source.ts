import type { OpenedInput } from '../capture/inputs.ts';
import type { RecordSink } from '../datapath/conntrack/record.ts';
import type { DenyResponse } from '../datapath/reject-responder.ts';
import type { Cluster } from '../policy/cluster.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import type { OutputOptions, ReplayOutputs } from './outputs.ts';
import type { PassiveOptions } from './passive-filter.ts';
import type { ConnectionGroup } from './summary.ts';
import type { TrafficChanges } from './verdict-changes.ts';

/** The input that `replay`, `learn` and `diff` evaluate: captures or flow logs. */
export interface TrafficSource {
  readonly inputs: readonly OpenedInput[];
  /** What the totals count. */
  readonly unit: 'frame' | 'flow';
  /** Compiles `policy` for this traffic, because a flow log adds the endpoints that it names. */
  prepareReplay(policy: ReplayPolicy, options: ReplayOptions): Promise<ReplayRun>;
  /** Finds the connections that only one of `clusters` forwards. Rejects if `options.signal` aborts. */
  findChanges(clusters: ClusterPair, options: ReplayOptions): Promise<TrafficChanges>;
  close(): Promise<void>;
}

export type ClusterPair = readonly [before: Cluster, after: Cluster];

export interface ReplayOptions extends PassiveOptions, OutputOptions {
  readonly policyDenyResponse?: DenyResponse;
  readonly ingressDenyResponse?: DenyResponse;
  /** How many times to read the capture. */
  readonly loop?: number;
  /** How many groups of connections to list. */
  readonly top?: number;
  /** Counts the hits on each rule. */
  readonly coverage?: boolean;
  /** Stops the replay. The result covers the frames evaluated so far, and the output files remain valid. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (bytesDone: number, bytesTotal: number) => void;
}

export interface ReplayPolicy {
  readonly cluster: Cluster;
  /** The tables of `cluster`, if the caller has them. They are reused if the traffic adds no endpoints. */
  readonly compiled?: CompiledPolicy;
  /** Replaces the policies of `cluster` before it is compiled. */
  readonly transform?: (cluster: Cluster) => Cluster;
}

export interface ReplayRun {
  readonly compiled: CompiledPolicy;
  /** Evaluates the traffic. Resolves early if the replay's `signal` aborts. */
  run(sinks: ReplaySinks): Promise<RunSummary>;
}

export interface ReplaySinks {
  readonly outputs: ReplayOutputs;
  readonly records: RecordSink;
  /** Frame counts, indexed by verdict. */
  readonly counters: Float64Array;
}

export interface RunSummary {
  readonly bytes: number;
  /** The timestamp of the capture's last frame, in seconds. */
  readonly endTime?: number;
  /** For a flow log, the connections whose verdict differs from the recorded one, by descending flow count. */
  readonly differences?: readonly (ConnectionGroup & { readonly recorded: 'forwarded' | 'dropped' })[];
  readonly warnings: readonly string[];
  /** The value of `performance.now()` when reading began. */
  readonly startTime: number;
}
