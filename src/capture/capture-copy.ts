import type { Batch, BatchSink } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { isForwarded } from '../packet/reasons.ts';
import type { OutputFile } from './output-file.ts';

/** Copies a capture's forwarded or dropped records verbatim, so the output has the input's format. */
export class CaptureCopy implements BatchSink {
  private readonly file: OutputFile;
  private readonly selectsForwarded: boolean;

  constructor(file: OutputFile, disposition: 'forwarded' | 'dropped') {
    this.file = file;
    this.selectsForwarded = disposition === 'forwarded';
  }

  onPreamble(bytes: Uint8Array): void {
    this.file.write(bytes);
  }

  onBatch({ data, first, end }: Batch): void {
    const bytes = Buffer.from(data.buffer, data.byteOffset, data.byteLength);
    const isSelected = (descriptor: number): boolean =>
      isForwarded(Descriptor.VERDICT[descriptor]!) === this.selectsForwarded;
    for (let descriptor = first; descriptor < end; descriptor += Descriptor.SIZE) {
      if (!isSelected(descriptor)) continue;
      const start = Descriptor.RECORD_START[descriptor]!;
      // A batch's records are contiguous, so consecutive selected records are copied together.
      while (descriptor + Descriptor.SIZE < end && isSelected(descriptor + Descriptor.SIZE))
        descriptor += Descriptor.SIZE;
      this.file.copy(bytes, start, Descriptor.RECORD_END[descriptor]!);
    }
  }
}
