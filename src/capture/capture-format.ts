export const MAX_RECORD_BYTES = 16 << 20;

/** An incremental parser that consumes the complete records in a window of the file. */
export interface CaptureFormat {
  /** The window offset of the next record. The reader adjusts it when the window wraps. */
  position: number;
  /** The sum of the original lengths of the frames parsed so far. */
  wireBytes: number;
  /** The error message if the file is corrupt. `position` then points to the invalid record. */
  corruption?: string;
  /** Fills descriptors from `first`, until offset `end` or a non-frame record. Returns the next free descriptor. */
  readFrames(data: DataView, end: number, first: number): number;
  /** Consumes one non-frame record. Returns the bytes that a copy needs, or undefined if it is incomplete. */
  readMetadata(data: DataView, end: number): Uint8Array | undefined;
}

export function formatLengthError(length: number): string {
  return `record length ${length} exceeds the limit of ${MAX_RECORD_BYTES >> 20} MiB`;
}

export function copyBytes(data: DataView, offset: number, length: number): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset + offset, length).slice();
}
