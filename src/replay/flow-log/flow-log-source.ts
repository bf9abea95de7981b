import { isYieldDue, yieldToEventLoop } from '../../capture/event-loop.ts';
import type { OpenedInput } from '../../capture/inputs.ts';
import { type ConnectionRecord, formatLoggedRequest } from '../../datapath/conntrack/record.ts';
import { FlowAggregator } from '../../flows/flow-aggregator.ts';
import type { RecordedVerdict } from '../../flows/hubble/parser.ts';
import { isIcmp } from '../../net/protocols.ts';
import * as Reason from '../../packet/reasons.ts';
import { groupConnections } from '../summary.ts';
import type {
  ClusterPair,
  ReplayOptions,
  ReplayPolicy,
  ReplayRun,
  ReplaySinks,
  RunSummary,
  TrafficSource,
} from '../traffic-source.ts';
import { ChangeCollector, type TrafficChanges } from '../verdict-changes.ts';
import { FlowLogEvaluator } from './evaluator.ts';
import { FlowLog } from './flow-log.ts';
import type { LoggedFlow } from './logged-flow.ts';

/** A connection is counted again if more than this many other connections occur between two of its flows. */
const MAX_TRACKED_CONNECTIONS = 1 << 15;
const CAPTURE_ONLY_OPTIONS = ['forwarded', 'dropped', 'responses', 'flows', 'loop'] as const;
/** How long evaluation continues after an abort during reading, which is how `hubble observe --follow |` ends. */
const ABORT_GRACE_MILLISECONDS = 500;

/** The aggregate of a connection's flows, or of one L7 request on it, including replies and all nodes' reports. */
interface LoggedConnection {
  readonly record: ConnectionRecord;
  readonly tuple: string;
  flowCount: number;
  isDelivered: boolean;
  readonly recorded: RecordedVerdict[];
}

/** Evaluates the flows of a Hubble log. */
export class FlowLogSource implements TrafficSource {
  readonly unit = 'flow';
  readonly inputs: readonly OpenedInput[];
  private readonly log: FlowLog;

  constructor(inputs: readonly OpenedInput[]) {
    this.inputs = inputs;
    this.log = new FlowLog(inputs);
  }

  async prepareReplay({ cluster, transform }: ReplayPolicy, options: ReplayOptions): Promise<ReplayRun> {
    const unsupportedOption = CAPTURE_ONLY_OPTIONS.find((name) => options[name]);
    if (unsupportedOption)
      throw new Error(`--${unsupportedOption} needs a capture, and ${this.inputs[0]!.path} is a flow log`);
    const startTime = performance.now();
    // The CIDRs of policies that `transform` replaces must not split the log's identities.
    await this.log.read(transform ? [] : [cluster], options.signal);
    const evaluator = new FlowLogEvaluator(this.log, cluster, options.auditMode, transform);
    return {
      compiled: evaluator.compiled,
      run: async (sinks) => ({ startTime, ...(await this.replayFlows(evaluator, sinks, options.signal)) }),
    };
  }

  async findChanges(clusters: ClusterPair, { signal }: ReplayOptions): Promise<TrafficChanges> {
    const { log } = this;
    await log.read(clusters, signal);
    signal?.throwIfAborted();
    const [before, after] = [new FlowLogEvaluator(log, clusters[0]), new FlowLogEvaluator(log, clusters[1])];
    const collector = new ChangeCollector([before.compiled, after.compiled]);
    await this.forEachFlow(signal, (flow) => {
      const [oldResult, newResult] = [before.evaluate(flow), after.evaluate(flow)];
      if (!collector.compareVerdicts(oldResult.verdict, newResult.verdict) || !oldResult.record || !newResult.record)
        return;
      const { srcAddress, dstAddress, role } = flow;
      collector.add(
        [oldResult.record, newResult.record],
        role === 'reply' ? [dstAddress, srcAddress] : [srcAddress, dstAddress],
      );
    });
    signal?.throwIfAborted();
    return collector.finish(log.warnings);
  }

  async close(): Promise<void> {
    this.log.close();
  }

  private async forEachFlow(signal: AbortSignal | undefined, visit: (flow: LoggedFlow) => void): Promise<void> {
    const graceEndTime = signal?.aborted ? performance.now() + ABORT_GRACE_MILLISECONDS : 0;
    for (const flow of this.log.readFlows()) {
      visit(flow);
      if (!isYieldDue()) continue;
      await yieldToEventLoop();
      if (signal?.aborted && performance.now() >= graceEndTime) return;
    }
  }

  private async replayFlows(
    evaluator: FlowLogEvaluator,
    { outputs, records, counters }: ReplaySinks,
    signal: AbortSignal | undefined,
  ): Promise<Omit<RunSummary, 'startTime'>> {
    const mismatches = new FlowAggregator(evaluator.compiled, () => true);
    const finalizeConnection = ({ record, flowCount, isDelivered, recorded }: LoggedConnection): void => {
      const isDropped = recorded.includes('dropped');
      const wasForwarded =
        recorded.includes('forwarded') || recorded.includes('audited') || recorded.includes('unknown');
      const finalRecord = Object.assign(record, {
        frames: flowCount,
        hasSeenReply: wasForwarded && !isDropped,
        isDropped,
      });
      if (records.accepts(record.verdict)) records.add(finalRecord);
      const wasDenied = isDropped || recorded.includes('audited');
      // A flow that only the client's node forwarded does not show that the server's ingress policy allowed it.
      const isConclusive =
        wasDenied || (recorded.includes('forwarded') && (isDelivered || !Reason.isIngressDrop(record.verdict)));
      if (isConclusive && wasDenied !== Reason.isDenial(record.verdict) && !Reason.isUnevaluated(record.verdict))
        mismatches.add(finalRecord);
    };
    let [current, previous] = [new Map<string, LoggedConnection>(), new Map<string, LoggedConnection>()];
    /** The tracked connections that have had no L7 request yet. */
    const awaitingRequest = new Set<string>();
    await this.forEachFlow(signal, (flow) => {
      const { verdict, record } = evaluator.evaluate(flow);
      counters[verdict]!++;
      outputs.verdictTable?.writeFlow(flow, verdict);
      if (!record) return;
      const tuple = formatTuple(flow, record);
      const key = `${tuple} ${record.verdict} ${record.request ? formatLoggedRequest(record.request) : ''}`;
      let connection = current.get(key);
      if (!connection) {
        connection = previous.get(key);
        if (connection) previous.delete(key);
        else {
          connection = { record, flowCount: 0, isDelivered: false, recorded: [], tuple };
          if (!record.request && Reason.isForwarded(record.verdict)) awaitingRequest.add(tuple);
          else if (record.request && awaitingRequest.delete(tuple) && Reason.isL7Denial(record.verdict))
            Object.assign(record, { isFirstRequestDenied: true });
        }
        current.set(key, connection);
      }
      connection.flowCount++;
      const { recorded, isDelivered } = flow;
      connection.isDelivered ||= isDelivered;
      if (!connection.recorded.includes(recorded)) connection.recorded.push(recorded);
      if (current.size < MAX_TRACKED_CONNECTIONS) return;
      previous.forEach(finalizeConnection);
      for (const finalized of previous.values()) awaitingRequest.delete(finalized.tuple);
      [current, previous] = [new Map(), current];
    });
    for (const connections of [previous, current]) connections.forEach(finalizeConnection);
    return {
      bytes: this.log.bytesRead,
      differences: groupConnections(evaluator.compiled, mismatches.aggregates, Infinity).map((group) => ({
        ...group,
        recorded: group.verdict === 'forwarded' ? 'dropped' : 'forwarded',
      })),
      warnings: [...this.log.warnings, ...mismatches.warnings],
    };
  }
}

function formatTuple({ src, dst, srcAddress, dstAddress, role }: LoggedFlow, record: ConnectionRecord): string {
  const peers =
    role === 'reply' ? `${dst} ${dstAddress} ${src} ${srcAddress}` : `${src} ${srcAddress} ${dst} ${dstAddress}`;
  const { protocol, clientPort, serverPort } = record;
  return `${peers} ${protocol} ${isIcmp(protocol) ? 0 : clientPort} ${serverPort}`;
}
