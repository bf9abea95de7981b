import { constants } from 'node:os';
// The global `performance` is an accessor, which would cost a call for each batch.
import { performance } from 'node:perf_hooks';
import { LINK_ETHERNET } from '../net/protocols.ts';
import { BATCH_WORDS, type Batch, LOCAL_BATCH, setFrameBounds, setTimestamp, toDataView } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { Frame } from '../packet/frame.ts';
import { MAX_SEGMENTS, segmentFrame } from '../packet/gso.ts';
import { BAD_OFFLOAD, EXCEEDS_MTU, PORT_DOWN, PORT_FULL, SEND_FAILED } from '../packet/reasons.ts';
import {
  CHECKSUM_OFFLOAD,
  completeChecksum,
  isTunnelGso,
  MAX_FRAME_BYTES,
  readOffloads,
  restoreVlanTag,
  VIRTIO_HEADER_BYTES,
} from '../packet/virtio.ts';
import { type Addon, checkErrno, DEVICE, SOCKET, URING_DEVICE } from './addon.ts';
import { CarrierMonitor } from './carrier-monitor.ts';
import { CLOCK_ORIGIN } from './clock.ts';
import { PORT_COUNTERS, RX_BYTES, RX_ERRORS, RX_FRAMES, TX_BYTES, TX_DROPS, TX_FRAMES } from './port-counters.ts';
import { VHOST_BYTES, VHOST_EVENT_FLAG, VhostPorts } from './vhost/ports.ts';

/** The maximum number of frames per addon `receive` call. */
const SLOT_COUNT = 64;
const HEADROOM = 4;
/** Not a power of two, so that slots map to different cache sets. */
const SLOT_BYTES = MAX_FRAME_BYTES + 64;
const SLOTS_BYTES = SLOT_BYTES * SLOT_COUNT;
/** Scratch space for frames outside the slots: responses, previously queued frames and GSO segments. */
const SCRATCH_BYTES = 4 * SLOT_BYTES;
const SCRATCH_END = SLOTS_BYTES + SCRATCH_BYTES;
const MAX_TX_DESCRIPTORS = 4 * MAX_SEGMENTS;
const MAX_FINISHED = 1024;
/** The completion index of a locally generated frame, whose result is discarded. */
const NO_COMPLETION = MAX_FINISHED;
const SENT = -1;
const LINK_EVENT = 0xfffe;
const WAKEUP_EVENT = 0xffff;
const CLOSED = -1;
const FD_KINDS = { tap: DEVICE, iface: SOCKET, vhost: -1 };
export type PortKind = keyof typeof FD_KINDS;

const { EAGAIN, EBADF, EINVAL, EIO, EMSGSIZE, ENETDOWN, ENOBUFS, ENODEV, ENXIO } = constants.errno;
/** Returned by a deleted TAP. Missing from Node's `constants.errno`. */
const EBADFD = 77;
const SEND_FAILURES = new Map([
  [EMSGSIZE, EXCEEDS_MTU],
  ...[ENETDOWN, ENXIO, ENODEV, EIO, EBADF, EBADFD].map((errno) => [errno, PORT_DOWN] as const),
  ...[EAGAIN, ENOBUFS].map((errno) => [errno, PORT_FULL] as const),
]);

/** TAP devices, packet sockets and vhost-user guests as one source and sink of batches. It never blocks on sending. */
export class LivePorts {
  /** The time of the last `receive`: close to the wall clock, but monotonic. */
  readonly time = { seconds: 0, nanoseconds: 0 };
  /** The byte count of recent batches, halved at each `receive`. */
  receivedBytes = 0;
  /** Set when the wakeup eventfd was signaled; the caller clears it. */
  hasWakeup = false;
  onDeviceLost: (port: number) => void = () => {};
  /** `failure` is the drop reason if every output port rejected the frame, and otherwise 0. */
  onFinished: (frame: Frame, failure: number) => void = () => {};
  readonly vhost: VhostPorts;
  private readonly verdicts: Float64Array;
  private readonly addon: Addon;
  private readonly carrierMonitor: CarrierMonitor;
  private readonly counters: Float64Array;
  private readonly poller: number;
  private readonly fds: Int32Array;
  private readonly kinds: Int32Array;
  private readonly buffer = new Uint8Array(SCRATCH_END + VHOST_BYTES);
  private readonly slots = this.buffer.subarray(0, SLOTS_BYTES);
  private readonly data = toDataView(this.buffer);
  private readonly rxDescriptors = new Int32Array(SLOT_COUNT * 3);
  private readonly txDescriptors = new Int32Array(MAX_TX_DESCRIPTORS * 4);
  private readonly txPorts = new Int32Array(MAX_TX_DESCRIPTORS);
  /** For each TX descriptor, the index of its frame in `finishedFrames`. */
  private readonly txCompletions = new Int32Array(MAX_TX_DESCRIPTORS);
  private txCount = 0;
  private readonly finishedFrames = new Array<Frame | undefined>(MAX_FINISHED).fill(undefined);
  /** Where `finishedFrames` has undefined, the descriptor that was passed to `forward`. */
  private readonly finishedDescriptors = new Int32Array(MAX_FINISHED);
  /** Parallel to `finishedFrames`: SENT if any port accepted the frame, else the last drop reason, or 0. */
  private readonly txResults = new Int32Array(MAX_FINISHED + 1);
  private finishedCount = 0;
  private scratchEnd = SLOTS_BYTES;

  /** `verdicts` counts the frames that `forward` has sent. */
  constructor(addon: Addon, wakeupFd: number, counters: Float64Array, verdicts: Float64Array) {
    this.verdicts = verdicts;
    this.addon = addon;
    this.counters = counters;
    this.fds = new Int32Array(counters.length / PORT_COUNTERS).fill(CLOSED);
    this.kinds = new Int32Array(this.fds.length);
    this.poller = checkErrno(addon.openPoller(), 'create an epoll instance');
    checkErrno(addon.watch(this.poller, wakeupFd, WAKEUP_EVENT, DEVICE), 'watch the wakeup eventfd');
    this.vhost = new VhostPorts(
      { addon, poller: this.poller, buffer: this.buffer, data: this.data, counters },
      SCRATCH_END,
    );
    this.carrierMonitor = new CarrierMonitor(addon, this.fds.length);
    checkErrno(
      addon.watch(this.poller, this.carrierMonitor.notificationFd, LINK_EVENT, DEVICE),
      'watch for link changes',
    );
  }

  /** The caller still owns `fd`, because closing it can block for tens of milliseconds. */
  attach(port: number, fd: number, kind: PortKind): void {
    this.detach(port);
    this.fds[port] = fd;
    const usesIoUring = kind === 'tap' && process.env.TAPWALL_IO_URING !== '0' && this.addon.probeIoUring(fd) === 1;
    this.kinds[port] = usesIoUring ? URING_DEVICE : FD_KINDS[kind];
    if (kind === 'vhost') this.vhost.attach(port, fd);
    else checkErrno(this.addon.watch(this.poller, fd, port, this.kinds[port]!), 'watch a port');
    if (kind === 'iface') this.carrierMonitor.trackPort(port, this.addon.getBoundIndex(fd));
  }

  detach(port: number): void {
    if (this.fds[port] !== CLOSED) this.addon.unwatch(this.poller, this.fds[port]!);
    this.vhost.detach(port);
    this.fds[port] = CLOSED;
    this.kinds[port] = DEVICE;
    this.carrierMonitor.untrackPort(port);
  }

  /** Returns the next batch from all ports. Busy-polls for `spinMicroseconds` before blocking. */
  receive(spinMicroseconds: number, timeoutMilliseconds: number): Batch {
    const { rxDescriptors, counters } = this;
    // While vhost ports are being polled, never block: only yield the CPU after an empty batch.
    const isPolling = this.vhost.isPolling;
    const spin = isPolling ? Number(spinMicroseconds === 0) : spinMicroseconds;
    const rxCount = checkErrno(
      this.addon.receive(this.poller, this.slots, rxDescriptors, spin, isPolling ? 0 : timeoutMilliseconds),
      'receive',
    );
    const nowMilliseconds = performance.now();
    const { seconds, nanoseconds } = this.updateTime(nowMilliseconds);
    let descriptor = LOCAL_BATCH;
    this.receivedBytes >>= 1;
    for (let i = 0; i < rxCount; i++) {
      const port = rxDescriptors[i * 3]!;
      const length = rxDescriptors[i * 3 + 1]!;
      if (port === WAKEUP_EVENT) this.hasWakeup = true;
      else if (port === LINK_EVENT) this.carrierMonitor.handleLinkEvent(this.data, i * SLOT_BYTES + HEADROOM, length);
      else if (port & VHOST_EVENT_FLAG) this.vhost.handleReadable(port & ~VHOST_EVENT_FLAG, length, nowMilliseconds);
      else if (length < VIRTIO_HEADER_BYTES || length >= SLOT_BYTES - HEADROOM) this.handleReceiveError(port, -length);
      else {
        const offset = i * SLOT_BYTES + HEADROOM;
        setFrameBounds(descriptor, offset, offset + VIRTIO_HEADER_BYTES, offset + length, length - VIRTIO_HEADER_BYTES);
        setTimestamp(descriptor, LINK_ETHERNET, seconds, nanoseconds);
        Descriptor.PORT[descriptor] = port;
        if (rxDescriptors[i * 3 + 2] !== 0) restoreVlanTag(new Frame(this.data, descriptor), rxDescriptors[i * 3 + 2]!);
        this.receivedBytes += length;
        counters[port * PORT_COUNTERS + RX_FRAMES]!++;
        counters[port * PORT_COUNTERS + RX_BYTES]! += offset + length - Descriptor.START[descriptor]!;
        descriptor += Descriptor.SIZE;
      }
    }
    return {
      data: this.data,
      first: LOCAL_BATCH,
      end: this.vhost.receive(descriptor, LOCAL_BATCH + BATCH_WORDS, nowMilliseconds, seconds, nanoseconds),
    };
  }

  /** Sends `descriptor` to its single output port. Calls `onFinished` only on failure. */
  forward(descriptor: number): void {
    const port = Descriptor.OUT_PORT[descriptor]!;
    const record = Descriptor.RECORD_START[descriptor]!;
    if (this.getMissingOffloads(port, this.data, record) !== 0) this.send(port, new Frame(this.data, descriptor));
    else this.enqueue(port, record, (Descriptor.RECORD_END[descriptor]! - record) | 0, this.finishedCount);
    this.finishedDescriptors[this.finishedCount++] = descriptor;
    if (this.finishedCount === MAX_FINISHED) this.flush();
  }

  /** Call once per output port, then call `finish` before sending another frame. */
  send(port: number, frame: Frame): void {
    const completion = this.finishedCount;
    const missingOffloads = this.getMissingOffloads(port, frame.data, frame.recordStart);
    if (isTunnelGso(frame) || missingOffloads > CHECKSUM_OFFLOAD) this.sendSegments(port, frame, completion);
    else if (missingOffloads !== 0 && !completeChecksum(frame)) this.recordTxResult(port, 0, BAD_OFFLOAD, completion);
    else if (frame.data === this.data)
      this.enqueue(port, frame.recordStart, frame.recordEnd - frame.recordStart, completion);
    else this.sendCopy(port, frame.getBytes(frame.recordStart, frame.recordEnd), 0, completion);
  }

  /** Sends a complete Ethernet frame that needs no offload. */
  sendBytes(port: number, bytes: Uint8Array): void {
    this.sendCopy(port, bytes, VIRTIO_HEADER_BYTES, NO_COMPLETION);
  }

  /** Queues `frame`, sent or not, for `onFinished` at the next `flush`, when its result is known. */
  finish(frame: Frame): void {
    this.finishedFrames[this.finishedCount++] = frame;
    if (this.finishedCount === MAX_FINISHED) this.flush();
  }

  flush(): void {
    const { finishedFrames, txResults } = this;
    this.transmit();
    for (let i = 0; i < this.finishedCount; i++) {
      const frame = finishedFrames[i];
      if (frame === undefined && txResults[i] === SENT)
        this.verdicts[Descriptor.VERDICT[this.finishedDescriptors[i]!]!]!++;
      else {
        this.onFinished(frame ?? new Frame(this.data, this.finishedDescriptors[i]!), Math.max(0, txResults[i]!));
        finishedFrames[i] = undefined;
      }
      txResults[i] = 0;
    }
    this.finishedCount = 0;
  }

  /** Returns the offloads that `record` requires and `port` lacks. Kernel devices support all of them. */
  private getMissingOffloads(port: number, data: DataView, record: number): number {
    return this.kinds[port] === FD_KINDS.vhost ? readOffloads(data, record) & ~this.vhost.getGuestOffloads(port) : 0;
  }

  private updateTime(nowMilliseconds: number): LivePorts['time'] {
    const milliseconds = CLOCK_ORIGIN + nowMilliseconds;
    this.time.seconds = (milliseconds / 1000) | 0;
    this.time.nanoseconds = ((milliseconds % 1000) * 1e6) | 0;
    return this.time;
  }

  private sendCopy(port: number, bytes: Uint8Array, headerBytes: number, completion: number): void {
    const length = headerBytes + bytes.length;
    if (this.scratchEnd + length > SCRATCH_END) this.transmit();
    const offset = this.scratchEnd;
    this.buffer.fill(0, offset, offset + headerBytes).set(bytes, offset + headerBytes);
    this.scratchEnd += length;
    this.enqueue(port, offset, length, completion);
  }

  /** Transmits the segments as a separate batch. They count as one frame, which fails if any segment fails. */
  private sendSegments(port: number, frame: Frame, completion: number): void {
    const { txDescriptors } = this;
    this.transmit();
    const isVhost = this.kinds[port] === FD_KINDS.vhost;
    let failure = 0;
    const count = segmentFrame(frame, this.data, SLOTS_BYTES, (i, offset, length) => {
      if (isVhost) failure ||= this.vhost.send(port, offset, length);
      else this.setTxDescriptor(i, port, offset, length);
    });
    if (isVhost) this.vhost.flush();
    else this.addon.send(this.buffer, txDescriptors, count);
    if (count === 0) failure = BAD_OFFLOAD;
    for (let i = 0; i < count; i++) failure ||= this.getSendFailure(port, txDescriptors[i * 4 + 3]!);
    this.recordTxResult(port, frame.end - frame.start, failure, completion);
  }

  private enqueue(port: number, offset: number, length: number, completion: number): void {
    const failure = this.kinds[port] === FD_KINDS.vhost ? this.vhost.send(port, offset, length) : 0;
    if (failure !== 0) {
      this.recordTxResult(port, 0, failure, completion);
      return;
    }
    const i = this.txCount++;
    this.setTxDescriptor(i, port, offset, length);
    this.txPorts[i] = port;
    this.txCompletions[i] = completion;
    if (this.txCount === MAX_TX_DESCRIPTORS) this.transmit();
  }

  private setTxDescriptor(txIndex: number, port: number, offset: number, length: number): void {
    const { txDescriptors } = this;
    const base = txIndex * 4;
    txDescriptors[base] = this.fds[port]!;
    txDescriptors[base + 1] = this.kinds[port]!;
    txDescriptors[base + 2] = offset;
    txDescriptors[base + 3] = length;
  }

  private transmit(): void {
    const { txDescriptors, txCount } = this;
    this.vhost.flush();
    if (txCount > 0) this.addon.send(this.buffer, txDescriptors, txCount);
    for (let i = 0; i < txCount; i++) {
      const port = this.txPorts[i]!;
      const result = txDescriptors[i * 4 + 3]!;
      this.recordTxResult(
        port,
        result - VIRTIO_HEADER_BYTES,
        this.getSendFailure(port, result),
        this.txCompletions[i]!,
      );
    }
    this.txCount = 0;
    this.scratchEnd = SLOTS_BYTES;
  }

  private getSendFailure(port: number, result: number): number {
    if (this.kinds[port] === FD_KINDS.vhost) return this.vhost.hasMemoryFault(port) ? PORT_DOWN : 0;
    if (this.carrierMonitor.isCarrierDown[port]) return PORT_DOWN;
    return result >= 0 ? 0 : (SEND_FAILURES.get(-result) ?? SEND_FAILED);
  }

  private recordTxResult(port: number, bytes: number, failure: number, completion: number): void {
    const { counters, txResults } = this;
    const base = port * PORT_COUNTERS;
    if (failure === 0) {
      counters[base + TX_FRAMES]!++;
      counters[base + TX_BYTES]! += bytes;
      txResults[completion] = SENT;
    } else {
      counters[base + TX_DROPS]!++;
      if (txResults[completion] !== SENT) txResults[completion] = failure;
    }
  }

  private handleReceiveError(port: number, errno: number): void {
    // A packet socket returns ENETDOWN once when its link goes down, and recovers automatically.
    if (errno === ENETDOWN) return;
    if (this.kinds[port] === SOCKET || errno <= 0 || errno === EINVAL) {
      this.counters[port * PORT_COUNTERS + RX_ERRORS]!++;
      return;
    }
    this.detach(port);
    this.onDeviceLost(port);
  }
}
