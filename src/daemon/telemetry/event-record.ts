import { LINK_ETHERNET } from '../../net/protocols.ts';
import { reserveDescriptor, setFrameBounds, toDataView } from '../../packet/batch.ts';
import { decodeInner } from '../../packet/decode.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { Frame } from '../../packet/frame.ts';
import type { EventRing } from './event-ring.ts';

// The record that carries an evaluated frame from the worker to the flow log: a header, the frame's first bytes, and
// any L7 metadata as JSON. FIELDS includes those that a non-first fragment inherits from the first.
const FIELDS = [
  Descriptor.SECONDS,
  Descriptor.NANOSECONDS,
  Descriptor.VERDICT,
  Descriptor.PORT,
  Descriptor.PROTOCOL_FAMILY,
  Descriptor.PORTS,
  Descriptor.ICMP_FIELDS,
];
const REVISION = FIELDS.length * 4;
const SRC_IPCACHE_INDEX = REVISION + 4;
const DST_IPCACHE_INDEX = REVISION + 8;
const WIRE_LENGTH = REVISION + 12;
const METADATA_LENGTH = REVISION + 16;
const HEADER_BYTES = REVISION + 20;
const EVENT_DESCRIPTOR = reserveDescriptor();

interface FrameEvent {
  readonly frame: Frame;
  readonly revision: number;
  readonly src: number;
  readonly dst: number;
}

export function writeEvent(ring: EventRing, { frame, revision, src, dst }: FrameEvent, snapLength: number): void {
  const capturedBytes = Math.min(snapLength, frame.end - frame.start);
  const metadataJson = frame.l7Metadata ? JSON.stringify(frame.l7Metadata) : '';
  const offset = ring.reserve(HEADER_BYTES + capturedBytes + Buffer.byteLength(metadataJson), frame.port);
  if (offset < 0) return;
  const { bytes } = ring;
  for (let i = 0; i < FIELDS.length; i++) bytes.writeInt32LE(frame.get(FIELDS[i]!), offset + i * 4);
  bytes.writeInt32LE(revision, offset + REVISION);
  bytes.writeInt32LE(src, offset + SRC_IPCACHE_INDEX);
  bytes.writeInt32LE(dst, offset + DST_IPCACHE_INDEX);
  bytes.writeInt32LE(frame.end - frame.start, offset + WIRE_LENGTH);
  frame.getBytes(frame.start, frame.start + capturedBytes).copy(bytes, offset + HEADER_BYTES);
  bytes.writeInt32LE(
    metadataJson ? bytes.write(metadataJson, offset + HEADER_BYTES + capturedBytes) : 0,
    offset + METADATA_LENGTH,
  );
  ring.commit();
}

export function readEventRevision(record: Buffer): number {
  return record.readInt32LE(REVISION);
}

export function readEvent(record: Buffer): FrameEvent {
  const end = record.length - record.readInt32LE(METADATA_LENGTH);
  const frame = new Frame(toDataView(record), EVENT_DESCRIPTOR);
  setFrameBounds(EVENT_DESCRIPTOR, HEADER_BYTES, HEADER_BYTES, end, record.readInt32LE(WIRE_LENGTH));
  decodeInner(frame.data, EVENT_DESCRIPTOR, HEADER_BYTES, LINK_ETHERNET);
  if (end < record.length) frame.l7Metadata = JSON.parse(record.toString('utf8', end));
  for (const [i, field] of FIELDS.entries()) frame.set(field, record.readInt32LE(i * 4));
  return {
    frame,
    revision: readEventRevision(record),
    src: record.readInt32LE(SRC_IPCACHE_INDEX),
    dst: record.readInt32LE(DST_IPCACHE_INDEX),
  };
}
