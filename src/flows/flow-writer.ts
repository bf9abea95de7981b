import type { Batch, BatchSink } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { Frame } from '../packet/frame.ts';
import { isForwarded } from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { type Flow, FlowBuilder, shouldLogFrame } from './flow.ts';
import { writeTextFlow } from './flow-text.ts';
import { formatLostEvents, writeHubbleFlow } from './hubble/writer.ts';
import { TextBuffer } from './text-buffer.ts';

/** A forwarded frame with neither flag is never logged. */
const LOGGED_FLAGS = Descriptor.IS_EVALUATED | Descriptor.HAS_L7_METADATA;
const SCRATCH_OUTPUT = new TextBuffer();

export const FLOW_FORMATS = {
  json: { writeFlow: writeHubbleFlow, formatLostEvents },
  text: {
    writeFlow: writeTextFlow,
    formatLostEvents: (count: number): string =>
      `${count} events were lost, because they came faster than they were read`,
  },
};
export type FlowFormat = keyof typeof FLOW_FORMATS;

export function formatFlow(format: FlowFormat, flow: Flow): string {
  SCRATCH_OUTPUT.length = 0;
  FLOW_FORMATS[format].writeFlow(SCRATCH_OUTPUT, flow);
  return SCRATCH_OUTPUT.bytes.toString('utf8', 0, SCRATCH_OUTPUT.length);
}

/** Receives whole lines in the first `length` bytes of `bytes`, which it must not retain. */
type LineConsumer = (bytes: Buffer, length: number) => void;

/** Writes the flow log of a replay or monitor. Unlike a live firewall's log, it is synchronous and loses no events. */
export class FlowWriter implements BatchSink {
  readonly readsL7Records = true;
  private readonly builder: FlowBuilder;
  private readonly writeFlow: (output: TextBuffer, flow: Flow) => void;
  private readonly writeLines: LineConsumer;
  private readonly matchesFilter: ((flow: Flow) => boolean) | undefined;
  private readonly output = new TextBuffer();

  constructor(
    compiled: CompiledPolicy,
    format: FlowFormat,
    writeLines: LineConsumer,
    matchesFilter?: (flow: Flow) => boolean,
  ) {
    this.builder = new FlowBuilder(compiled, PolicyEvaluator.createWithServices(compiled));
    this.writeFlow = FLOW_FORMATS[format].writeFlow;
    this.writeLines = writeLines;
    this.matchesFilter = matchesFilter;
  }

  onBatch({ data, first, end }: Batch): void {
    const { output } = this;
    output.length = 0;
    for (let descriptor = first; descriptor < end; descriptor += Descriptor.SIZE)
      if (Descriptor.FLAGS[descriptor]! & LOGGED_FLAGS || !isForwarded(Descriptor.VERDICT[descriptor]!))
        this.writeFrame(new Frame(data, descriptor));
    if (output.length > 0) this.writeLines(output.bytes, output.length);
  }

  private writeFrame(frame: Frame): void {
    if (!shouldLogFrame(frame)) return;
    for (const flow of this.builder.buildFlows(frame))
      if (this.matchesFilter?.(flow) ?? true) this.writeFlow(this.output, flow);
  }
}
