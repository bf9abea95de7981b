import type { Batch } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { Frame } from '../packet/frame.ts';
import type { L7Metadata } from '../packet/l7-metadata.ts';

interface VerdictComparator {
  /** Called once for each frame. Returns true if it must be passed to `onChange`. */
  compareVerdicts(oldVerdict: number, newVerdict: number): boolean;
}

/** Receives a frame with its verdict under the new policy, and its verdict and L7 metadata under the old one. */
type ChangeListener = (frame: Frame, oldVerdict: number, oldL7Metadata: L7Metadata | undefined) => void;

/** Pairs the results of two passive filters by frame index. Buffers them, because either filter may delay frames. */
export class VerdictPairer {
  private readonly comparator: VerdictComparator;
  private readonly onChange: ChangeListener;
  private readonly oldVerdicts: number[] = [];
  private readonly oldL7Metadata: (L7Metadata | undefined)[] = [];
  private readonly newFrames: Frame[] = [];
  /** The number of frames that each filter has emitted since the two counts were last equal. */
  private oldCount = 0;
  private newCount = 0;

  constructor(comparator: VerdictComparator, onChange: ChangeListener) {
    this.comparator = comparator;
    this.onChange = onChange;
  }

  addOldBatch({ data, first, end }: Batch): void {
    for (let descriptor = first; descriptor < end; descriptor += Descriptor.SIZE) {
      const verdict = Descriptor.VERDICT[descriptor]!;
      const hasL7Metadata = Descriptor.FLAGS[descriptor]! & Descriptor.HAS_L7_METADATA;
      const l7Metadata = hasL7Metadata ? new Frame(data, descriptor).l7Metadata : undefined;
      const index = this.oldCount++;
      this.oldVerdicts[index] = verdict;
      this.oldL7Metadata[index] = l7Metadata;
      if (index < this.newCount && this.comparator.compareVerdicts(verdict, this.newFrames[index]!.verdict))
        this.onChange(this.newFrames[index]!, verdict, l7Metadata);
    }
    this.resetIfSynchronized();
  }

  addNewBatch({ data, first, end }: Batch): void {
    for (let descriptor = first; descriptor < end; descriptor += Descriptor.SIZE) {
      const index = this.newCount++;
      if (index >= this.oldCount) this.newFrames[index] = new Frame(data, descriptor).clone();
      else if (this.comparator.compareVerdicts(this.oldVerdicts[index]!, Descriptor.VERDICT[descriptor]!))
        this.onChange(new Frame(data, descriptor), this.oldVerdicts[index]!, this.oldL7Metadata[index]);
    }
    this.resetIfSynchronized();
  }

  private resetIfSynchronized(): void {
    if (this.oldCount === this.newCount) this.oldCount = this.newCount = this.newFrames.length = 0;
  }
}
