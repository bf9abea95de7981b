import { closeSync, openSync, readSync, statSync, truncateSync } from 'node:fs';
import { MAX_RECORD_BYTES } from './capture-format.ts';
import { renameAsUnused } from './output-file.ts';
import { buildPcapHeader, CAPTURED_LENGTH_OFFSET, RECORD_HEADER_BYTES } from './pcap.ts';

const CHUNK_BYTES = 1 << 20;

/** Makes an existing file safe to append records to: truncates a partial last record, or renames other content. */
export function preparePcapAppend(path: string, log: (message: string) => void): void {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile() || stats.size === 0) return;
  const fd = openSync(path, 'r');
  const end = findLastRecordEnd(fd, stats.size);
  closeSync(fd);
  if (end === undefined) log(`${path} is not a capture that can be appended to; it is renamed ${renameAsUnused(path)}`);
  else if (end < stats.size) truncateSync(path, end);
}

/** The offset after the last complete record, or undefined if the file is corrupt or has another format. */
function findLastRecordEnd(fd: number, fileSize: number): number | undefined {
  const header = buildPcapHeader();
  const chunk = Buffer.alloc(CHUNK_BYTES);
  let chunkStart = 0;
  let chunkEnd = readSync(fd, chunk, 0, CHUNK_BYTES, 0);
  if (chunkEnd < header.length || !chunk.subarray(0, header.length).equals(header)) return undefined;
  let offset = header.length;
  while (offset + RECORD_HEADER_BYTES <= fileSize) {
    if (offset + RECORD_HEADER_BYTES > chunkEnd) {
      chunkStart = offset;
      chunkEnd = offset + readSync(fd, chunk, 0, CHUNK_BYTES, offset);
    }
    const capturedLength = chunk.readUInt32LE(offset - chunkStart + CAPTURED_LENGTH_OFFSET);
    if (capturedLength > MAX_RECORD_BYTES) return undefined;
    if (offset + RECORD_HEADER_BYTES + capturedLength > fileSize) break;
    offset += RECORD_HEADER_BYTES + capturedLength;
  }
  return offset;
}
