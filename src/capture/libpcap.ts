import type { EventEmitter } from 'node:events';
import { createRequire } from 'node:module';
import { LINK_COOKED, LINK_ETHERNET, LINK_NULL, LINK_RAW } from '../net/protocols.ts';
import { type BatchSink, LOCAL_BATCH, setFrameBounds, setTimestamp, toDataView } from '../packet/batch.ts';
import { decodeBatch } from '../packet/decode.ts';
import * as Descriptor from '../packet/descriptor.ts';

interface Cap extends EventEmitter {
  open(device: string, filter: string, bufferSize: number, buffer: Buffer): string;
  close(): void;
}

const LINK_TYPES: Record<string, number> = {
  ETHERNET: LINK_ETHERNET,
  LINKTYPE_LINUX_SLL: LINK_COOKED,
  RAW: LINK_RAW,
  NULL: LINK_NULL,
};
const KERNEL_BUFFER_BYTES = 32 << 20;
/** Hard-coded in `cap`, which does not report a truncated frame's original length. Loopback frames can exceed it. */
const SNAP_LENGTH = 65535;
const MAX_FRAME_BYTES = 1 << 19;

function loadCap(): Cap {
  try {
    return new (createRequire(import.meta.url)('cap').Cap)();
  } catch {
    throw new Error(
      'monitor needs the optional package "cap", which is not installed or not built. Install libpcap\'s headers (libpcap-dev), then run: npm install cap',
    );
  }
}

/** Passes each frame that libpcap captures on `device` to `sink`. Returns a function that stops the capture. */
export function startLiveCapture(device: string, filter: string, sink: BatchSink): () => void {
  const cap = loadCap();
  const buffer = Buffer.alloc(SNAP_LENGTH);
  let linkName: string;
  try {
    linkName = cap.open(device, filter, KERNEL_BUFFER_BYTES, buffer);
  } catch (error) {
    const { message } = error as Error;
    throw new Error(
      `cannot capture on ${device}: ${message}${/permi/i.test(message) ? '. Run tapwall as root, or with CAP_NET_RAW' : ''}`,
    );
  }
  if (LINK_TYPES[linkName] === undefined)
    throw new Error(`cannot capture on ${device}: its link type, ${linkName}, is not supported`);
  const batch = { data: toDataView(buffer), first: LOCAL_BATCH, end: LOCAL_BATCH + Descriptor.SIZE };
  cap.on('packet', (length: number) => {
    const nowMilliseconds = Date.now();
    setFrameBounds(LOCAL_BATCH, 0, 0, length, length < SNAP_LENGTH ? length : MAX_FRAME_BYTES);
    setTimestamp(LOCAL_BATCH, LINK_TYPES[linkName]!, nowMilliseconds / 1000, (nowMilliseconds % 1000) * 1e6);
    decodeBatch(batch);
    sink.onBatch(batch);
  });
  return () => cap.close();
}
