import { toAddressKey } from '../../net/address.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { generateSeed, mixHash } from '../../packet/flow-key.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../../packet/frame.ts';
import { FRAGMENT_LIMIT, FRAGMENT_ORPHANED, FRAGMENT_OVERLAP, QUEUED } from '../../packet/reasons.ts';
import { hasExpired } from '../limits/expiry.ts';
import { Quota, type QuotaPorts } from '../limits/quota.ts';
import { QuotaCache } from '../limits/quota-cache.ts';
import type { PendingVerdictQueue } from './pending-verdict-queue.ts';

const FRAGMENT_TIMEOUT_SECONDS = 30;
const MAX_DATAGRAMS = 8192;
const MAX_FRAGMENTS = 256;
const MAX_QUEUED_BYTES = 4 << 20;
/** The per-frame memory overhead that is charged in addition to its length. */
const FRAME_OVERHEAD_BYTES = 512;

interface FragmentRange {
  readonly from: number;
  readonly to: number;
  readonly digest: number;
}

interface FragmentPayload {
  readonly from: number;
  readonly bytes: Buffer;
}

export type DatagramHandler = (bytes: Buffer) => void;

interface Datagram {
  readonly port: number;
  readonly expires: number;
  readonly ranges: FragmentRange[];
  queued: Frame[];
  /** The payload bytes received so far, and the total length (-1 until the last fragment arrives). */
  receivedBytes: number;
  length: number;
  /** The fields that later fragments inherit from the first fragment. */
  first?: Pick<Frame, 'protocol' | 'srcPort' | 'dstPort' | 'verdict'>;
  /** Set while an inspector needs the reassembled datagram. `onDatagram` receives the IP payload. */
  reassembly?: { readonly onDatagram: DatagramHandler; readonly payloads: FragmentPayload[] };
  /** If nonzero, the drop reason for all of the datagram's fragments (RFC 5722). */
  dropReason: number;
}

/** Gives each fragment the verdict of its datagram's first fragment, queuing those that arrive before it. */
export class FragmentTracker {
  readonly queuedBytes: Quota;
  private readonly datagrams: QuotaCache<string, Datagram>;
  /** By port, the datagrams with queued frames, oldest first. */
  private readonly pending: Set<Datagram>[] = [];
  private readonly verdictQueue: PendingVerdictQueue;
  private readonly seed = generateSeed();

  constructor(verdictQueue: PendingVerdictQueue, ports: QuotaPorts) {
    this.verdictQueue = verdictQueue;
    this.queuedBytes = new Quota(MAX_QUEUED_BYTES, ports);
    this.datagrams = new QuotaCache({
      capacity: MAX_DATAGRAMS,
      ports,
      onEvict: (datagram) => this.release(datagram, FRAGMENT_LIMIT),
    });
  }

  /**
   * `getHandler` is called after the first fragment is evaluated. The datagram is reassembled, into a copy, only if
   * that returns a handler.
   */
  evaluate(
    frame: Frame,
    evaluateFirst: (frame: Frame) => number,
    getHandler: () => DatagramHandler | undefined = () => undefined,
  ): number {
    const range = this.computeRange(frame);
    const datagram = this.getDatagram(frame, range);
    datagram.dropReason ||= addRange(datagram, range, (frame.fragment & 1) === 0);
    if (datagram.dropReason !== 0) {
      this.release(datagram, datagram.dropReason);
      return datagram.dropReason;
    }
    if (range.from === 0) {
      const { protocol, srcPort, dstPort } = frame;
      const firstPayload = getPayload(frame);
      const verdict = evaluateFirst(frame);
      const onDatagram = getHandler();
      if (onDatagram && !datagram.reassembly && frame.fragment !== 0) {
        datagram.reassembly = { onDatagram, payloads: [] };
        this.reassemble(datagram, [firstPayload, ...datagram.queued.map(getPayload)]);
      }
      datagram.first = { protocol, srcPort, dstPort, verdict: verdict === QUEUED ? FRAGMENT_ORPHANED : verdict };
      this.release(datagram, datagram.first.verdict, datagram.first);
      return verdict;
    }
    const { first } = datagram;
    if (first) {
      if (datagram.reassembly) this.reassemble(datagram, [getPayload(frame)]);
      frame.setTransport(first.protocol, first.srcPort, first.dstPort);
      return first.verdict;
    }
    this.pending[frame.port] ??= new Set();
    const pending = this.pending[frame.port]!;
    for (const oldest of pending) {
      if (this.queuedBytes.hasCapacity(frame.port, getQueuedSize(frame))) break;
      oldest.dropReason = FRAGMENT_LIMIT;
      this.release(oldest, FRAGMENT_LIMIT);
    }
    if (!this.queuedBytes.hasCapacity(frame.port, getQueuedSize(frame))) datagram.dropReason = FRAGMENT_LIMIT;
    if (datagram.dropReason !== 0) return datagram.dropReason;
    datagram.queued.push(this.verdictQueue.enqueue(frame));
    this.queuedBytes.charge(frame.port, getQueuedSize(frame));
    pending.add(datagram);
    return QUEUED;
  }

  expire(nowSeconds: number): void {
    this.datagrams.deleteWhile(
      ({ expires }) => hasExpired(expires, nowSeconds),
      (datagram) => this.release(datagram, FRAGMENT_ORPHANED),
    );
  }

  removePort(port: number): void {
    this.datagrams.clear(port);
  }

  /** Drops the queued fragments of `frame`'s datagram as orphaned. */
  dropQueued(frame: Frame): void {
    const key = buildDatagramKey(frame);
    if (this.datagrams.peek(frame.port, key)?.queued.includes(frame))
      this.release(this.datagrams.delete(frame.port, key)!, FRAGMENT_ORPHANED);
  }

  private getDatagram(frame: Frame, range: FragmentRange): Datagram {
    const { port, seconds } = frame;
    const key = buildDatagramKey(frame);
    const existing = this.datagrams.peek(port, key);
    if (existing) {
      // Senders reuse an identifier once its datagram is complete.
      const isReused =
        existing.receivedBytes === existing.length &&
        existing.dropReason === 0 &&
        !existing.ranges.some((previous) => isDuplicate(previous, range));
      if (!isReused && !hasExpired(existing.expires, seconds)) return existing;
      this.release(existing, FRAGMENT_ORPHANED);
    }
    const datagram: Datagram = {
      port,
      expires: seconds + FRAGMENT_TIMEOUT_SECONDS,
      ranges: [],
      queued: [],
      receivedBytes: 0,
      length: -1,
      dropReason: 0,
    };
    if (!this.datagrams.set(port, key, datagram)) datagram.dropReason = FRAGMENT_LIMIT;
    return datagram;
  }

  private reassemble(datagram: Datagram, payloads: readonly FragmentPayload[]): void {
    const { port, reassembly } = datagram;
    for (const { from, bytes } of payloads) {
      if (!this.queuedBytes.hasCapacity(port, bytes.length + FRAME_OVERHEAD_BYTES)) {
        this.stopReassembly(datagram);
        return;
      }
      if (reassembly!.payloads.some((payload) => payload.from === from)) continue;
      this.queuedBytes.charge(port, bytes.length + FRAME_OVERHEAD_BYTES);
      reassembly!.payloads.push({ from, bytes: Buffer.from(new Uint8Array(bytes).buffer) });
    }
    if (datagram.receivedBytes !== datagram.length) return;
    const reassembled = Buffer.concat(reassembly!.payloads.sort((a, b) => a.from - b.from).map(({ bytes }) => bytes));
    if (reassembled.length === datagram.length) reassembly!.onDatagram(reassembled);
    this.stopReassembly(datagram);
  }

  private stopReassembly(datagram: Datagram): void {
    for (const { bytes } of datagram.reassembly?.payloads ?? [])
      this.queuedBytes.charge(datagram.port, -bytes.length - FRAME_OVERHEAD_BYTES);
    datagram.reassembly = undefined;
  }

  private computeRange(frame: Frame): FragmentRange {
    const { data, fragment, packetEnd, end } = frame;
    const fragmentData = frame.get(Descriptor.FRAGMENT_DATA);
    const dataEnd = Math.min(end, packetEnd);
    let digest = this.seed + (fragment & 1);
    let offset = fragmentData;
    for (; offset + 4 <= dataEnd; offset += 4) digest = mixHash(digest + data.getInt32(offset));
    for (; offset < dataEnd; offset++) digest = mixHash(digest + data.getUint8(offset));
    const from = fragment & ~1;
    return { from, to: from + packetEnd - fragmentData, digest };
  }

  private release(datagram: Datagram, verdict: number, first?: Datagram['first']): void {
    if (!first) this.stopReassembly(datagram);
    if (!this.pending[datagram.port]?.delete(datagram)) return;
    for (const frame of datagram.queued.splice(0)) {
      this.queuedBytes.charge(datagram.port, -getQueuedSize(frame));
      if (first) frame.setTransport(first.protocol, first.srcPort, first.dstPort);
      frame.verdict = verdict;
      this.verdictQueue.release(frame);
    }
  }
}

/** The reassembly key (RFC 791, RFC 8200 4.5). Only the IPv4 key includes the protocol. */
function buildDatagramKey(frame: Frame): string {
  const addresses = `${toAddressKey(getSourceAddress(frame))} ${toAddressKey(getDestinationAddress(frame))}`;
  return `${frame.hasFlag(Descriptor.IS_FLOODED)} ${frame.get(Descriptor.FRAGMENT_ID)} ${addresses} ${frame.family === 4 && frame.protocol}`;
}

function getPayload(frame: Frame): FragmentPayload {
  const end = Math.min(frame.end, frame.packetEnd);
  return { from: frame.fragment & ~1, bytes: frame.getBytes(Math.min(frame.get(Descriptor.FRAGMENT_DATA), end), end) };
}

function getQueuedSize(frame: Frame): number {
  return frame.recordEnd - frame.recordStart + FRAME_OVERHEAD_BYTES;
}

function isDuplicate(a: FragmentRange, b: FragmentRange): boolean {
  return a.from === b.from && a.to === b.to && a.digest === b.digest;
}

/** Returns the drop reason that `range` causes, or 0. */
function addRange(datagram: Datagram, range: FragmentRange, isLast: boolean): number {
  if (datagram.length >= 0 && range.to > datagram.length) return FRAGMENT_OVERLAP;
  for (const previous of datagram.ranges) {
    if (isDuplicate(previous, range)) return 0;
    if (previous.to > range.from && (isLast || range.to > previous.from)) return FRAGMENT_OVERLAP;
  }
  if (datagram.ranges.push(range) > MAX_FRAGMENTS) return FRAGMENT_LIMIT;
  datagram.receivedBytes += range.to - range.from;
  if (isLast) datagram.length = range.to;
  return 0;
}
