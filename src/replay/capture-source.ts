import { Capture } from '../capture/capture.ts';
import type { OpenedInput } from '../capture/inputs.ts';
import { createFrameRecord, findDeniedRequest } from '../datapath/conntrack/record.ts';
import { createCounters } from '../flows/totals.ts';
import { formatAddress } from '../net/address.ts';
import type { Batch } from '../packet/batch.ts';
import { decodeBatch } from '../packet/decode.ts';
import { REPLY } from '../packet/reasons.ts';
import { type CompiledPolicy, compilePolicy } from '../policy/compiler/compile.ts';
import { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { PassiveFilter } from './passive-filter.ts';
import type {
  ClusterPair,
  ReplayOptions,
  ReplayPolicy,
  ReplayRun,
  ReplaySinks,
  RunSummary,
  TrafficSource,
} from './traffic-source.ts';
import { ChangeCollector, type TrafficChanges } from './verdict-changes.ts';
import { VerdictPairer } from './verdict-pairer.ts';

const PROGRESS_INTERVAL_MILLISECONDS = 100;

/** Evaluates the frames of a capture with the passive filter. */
export class CaptureSource implements TrafficSource {
  readonly unit = 'frame';
  readonly inputs: readonly OpenedInput[];
  private readonly capture: Capture;

  constructor(inputs: readonly OpenedInput[]) {
    this.inputs = inputs;
    this.capture = new Capture(inputs);
  }

  async prepareReplay(policy: ReplayPolicy, options: ReplayOptions): Promise<ReplayRun> {
    if ((options.loop ?? 1) > 1 && this.capture.size === 0)
      throw new Error('--loop needs a regular file, because a pipe cannot be reread');
    const { cluster, transform, compiled = compilePolicy(transform?.(cluster) ?? cluster) } = policy;
    return { compiled, run: (sinks) => this.replayFrames(compiled, sinks, options) };
  }

  async findChanges(clusters: ClusterPair, options: ReplayOptions): Promise<TrafficChanges> {
    const [before, after] = [compilePolicy(clusters[0]), compilePolicy(clusters[1])];
    const collector = new ChangeCollector([before, after]);
    const pairer = new VerdictPairer(collector, (frame, verdict, l7Metadata) => {
      if (frame.family === 0) return;
      const record = createFrameRecord(frame, ((verdict | frame.verdict) & REPLY) !== 0);
      const oldRecord = {
        ...record,
        verdict: verdict & ~REPLY,
        names: l7Metadata?.names ?? [],
        deniedRequest: findDeniedRequest(l7Metadata),
      };
      collector.add([oldRecord, record], [record.client, record.server].map(formatAddress));
    });
    const createFilter = (compiled: CompiledPolicy, onBatch: (batch: Batch) => void): PassiveFilter =>
      new PassiveFilter(
        PolicyEvaluator.createWithServices(compiled),
        { sinks: [{ onBatch }], counters: createCounters() },
        options,
      );
    const oldFilter = createFilter(before, (batch) => pairer.addOldBatch(batch));
    const newFilter = createFilter(after, (batch) => pairer.addNewBatch(batch));
    const onBatch = (batch: Batch): void => {
      oldFilter.onBatch(batch);
      // The first filter modified the descriptors, so they are decoded again.
      decodeBatch(batch);
      newFilter.onBatch(batch);
    };
    const { warning } = await this.capture.read({ onBatch }, options.signal);
    options.signal?.throwIfAborted();
    oldFilter.finish();
    newFilter.finish();
    return collector.finish([...(warning?.split('\n') ?? []), ...oldFilter.warnings, ...newFilter.warnings]);
  }

  close(): Promise<void> {
    return this.capture.close();
  }

  private async replayFrames(
    compiled: CompiledPolicy,
    { outputs, records, counters }: ReplaySinks,
    options: ReplayOptions,
  ): Promise<RunSummary> {
    const { capture } = this;
    const { loop = 1, signal, onProgress } = options;
    const evaluator = PolicyEvaluator.createWithServices(compiled, options.auditMode);
    const warnings = new Set<string>();
    let bytes = 0;
    let endTime = 0;
    using _progressTimer =
      onProgress &&
      setInterval(() => onProgress(capture.bytesRead, loop * capture.size), PROGRESS_INTERVAL_MILLISECONDS);
    const startTime = performance.now();
    for (let pass = 0; pass < loop && !signal?.aborted; pass++) {
      // Only the first pass writes the output files.
      const listeners =
        pass === 0 ? { sinks: outputs.sinks, onResponse: outputs.writeResponse.bind(outputs) } : { sinks: [] };
      const filter = new PassiveFilter(evaluator, { ...listeners, records, counters }, options);
      const { wireBytes, warning } = await capture.read(filter, signal).finally(() => filter.finish());
      bytes += wireBytes;
      for (const message of [...(warning?.split('\n') ?? []), ...filter.warnings]) warnings.add(message);
      endTime = filter.nowSeconds;
    }
    return { startTime, bytes, endTime, warnings: [...warnings] };
  }
}
