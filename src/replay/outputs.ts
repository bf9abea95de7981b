import { CaptureCopy } from '../capture/capture-copy.ts';
import { OutputFile } from '../capture/output-file.ts';
import { buildPcapHeader, buildPcapRecord } from '../capture/pcap.ts';
import type { RejectResponder } from '../datapath/reject-responder.ts';
import { type FlowFormat, FlowWriter } from '../flows/flow-writer.ts';
import { VerdictTableWriter } from '../flows/verdict-table.ts';
import type { BatchSink } from '../packet/batch.ts';
import { type Frame, forEachFrame } from '../packet/frame.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';

/** Output file paths. `-` is standard output. */
export interface OutputOptions {
  readonly forwarded?: string;
  readonly dropped?: string;
  readonly responses?: string;
  readonly verdicts?: string;
  readonly flows?: string;
  readonly flowsFormat?: FlowFormat;
}

export function listOutputPaths({ forwarded, dropped, responses, verdicts, flows }: OutputOptions): string[] {
  return [forwarded, dropped, responses, verdicts, flows].filter((path) => path !== undefined);
}

/** The output files of a replay, and the sinks that write them. */
export class ReplayOutputs {
  readonly sinks: BatchSink[] = [];
  readonly verdictTable: VerdictTableWriter | undefined;
  responseCount = 0;
  private readonly responseFile: OutputFile | undefined;
  private readonly files: OutputFile[] = [];

  constructor(
    compiled: CompiledPolicy,
    { forwarded, dropped, responses, verdicts, flows, flowsFormat = 'json' }: OutputOptions,
    responder: RejectResponder,
  ) {
    if (forwarded) this.sinks.push(new CaptureCopy(this.openFile(forwarded), 'forwarded'));
    if (dropped) this.sinks.push(new CaptureCopy(this.openFile(dropped), 'dropped'));
    this.verdictTable = verdicts ? new VerdictTableWriter(this.openFile(verdicts)) : undefined;
    if (this.verdictTable) this.sinks.push(this.verdictTable);
    const flowLogFile = flows ? this.openFile(flows) : undefined;
    if (flowLogFile)
      this.sinks.push(new FlowWriter(compiled, flowsFormat, (bytes, length) => flowLogFile.copy(bytes, 0, length)));
    this.responseFile = responses ? this.openFile(responses) : undefined;
    this.responseFile?.write(buildPcapHeader());
    if (responder.isDisabled) return;
    this.sinks.push({
      onBatch: (batch) =>
        forEachFrame(batch, (frame) => {
          const response = responder.buildResponse(frame);
          if (response) this.writeResponse(response, frame);
        }),
    });
  }

  writeResponse(bytes: Buffer, trigger: Frame): void {
    this.responseCount++;
    this.responseFile?.write(buildPcapRecord(bytes, trigger));
  }

  close(shouldDiscard: boolean): void {
    for (const file of this.files)
      if (shouldDiscard) file.discard();
      else file.close();
  }

  private openFile(path: string): OutputFile {
    this.files.push(new OutputFile(path));
    return this.files.at(-1)!;
  }
}
