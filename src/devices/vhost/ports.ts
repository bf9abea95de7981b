import { LINK_ETHERNET } from '../../net/protocols.ts';
import { setTimestamp } from '../../packet/batch.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { type Addon, SIGNAL } from '../addon.ts';
import { PORT_COUNTERS, RX_BYTES, RX_ERRORS, RX_FRAMES } from '../port-counters.ts';
import { CopyQueue } from './guest-memory.ts';
import { FRAME_SLOT_BYTES, VhostPort, type VhostStatus } from './port.ts';
import { MAX_HEADER } from './virtio-net.ts';

/** A port is polled until it has been idle for this long, and then waits for a kick. */
const POLL_MILLISECONDS = 0.2;
const BURST_WORDS = 64 * Descriptor.SIZE;
/** A larger batch would evict its first frames from the CPU cache. */
const BATCH_BYTES = 192 << 10;
const MAX_HEADERS = 1024;
/** The buffer space reserved for frames from guests and for virtio-net headers to guests. */
export const VHOST_BYTES = BATCH_BYTES + FRAME_SLOT_BYTES + MAX_HEADERS * MAX_HEADER;
/** Set in the port number of a poller event that belongs to a vhost-user port. */
export const VHOST_EVENT_FLAG = 0x8000;

export interface VhostResources {
  readonly addon: Addon;
  readonly poller: number;
  readonly buffer: Uint8Array;
  readonly data: DataView;
  readonly counters: Float64Array;
}

/** All vhost-user ports. The active ones are polled round-robin. */
export class VhostPorts {
  onStatus: (port: number, status: VhostStatus) => void = () => {};
  private readonly resources: VhostResources;
  private readonly copyQueue: CopyQueue;
  private readonly ports: (VhostPort | undefined)[] = [];
  private readonly polledPorts: number[] = [];
  private readonly unflushedPorts: VhostPort[] = [];
  private readonly framesOffset: number;
  private readonly headersOffset: number;
  private headerCount = 0;

  /** Uses VHOST_BYTES of the buffer, starting at `offset`. */
  constructor(resources: VhostResources, offset: number) {
    this.resources = resources;
    this.copyQueue = new CopyQueue(resources.addon, resources.buffer);
    this.framesOffset = offset;
    this.headersOffset = offset + BATCH_BYTES + FRAME_SLOT_BYTES;
  }

  get isPolling(): boolean {
    return this.polledPorts.length > 0;
  }

  getGuestOffloads(port: number): number {
    return this.ports[port]!.negotiated.guestOffloads;
  }

  attach(port: number, listener: number): void {
    const { addon, poller, data } = this.resources;
    this.ports[port] = new VhostPort(
      {
        copyQueue: this.copyQueue,
        data,
        watch: (fd) => addon.watch(poller, fd, VHOST_EVENT_FLAG | port, SIGNAL),
        unwatch: (fd) => addon.unwatch(poller, fd),
        reportStatus: (status) => this.onStatus(port, status),
      },
      listener,
    );
  }

  detach(port: number): void {
    this.ports[port]?.close();
    this.ports[port] = undefined;
    if (this.polledPorts.includes(port)) this.polledPorts.splice(this.polledPorts.indexOf(port), 1);
  }

  handleReadable(portIndex: number, fd: number, nowMilliseconds: number): void {
    const port = this.ports[portIndex];
    if (!port) return;
    port.handleReadable(fd);
    port.startPolling();
    if (port.lastRxMilliseconds === undefined) this.polledPorts.push(portIndex);
    port.lastRxMilliseconds = nowMilliseconds;
  }

  /** Fills descriptors from `first` and returns their end. Ports that were not polled go first in the next call. */
  receive(
    first: number,
    descriptorLimit: number,
    nowMilliseconds: number,
    seconds: number,
    nanoseconds: number,
  ): number {
    const { polledPorts, framesOffset } = this;
    let descriptor = first;
    let offset = framesOffset;
    for (
      let remaining = polledPorts.length;
      remaining > 0 && descriptor < descriptorLimit && offset <= framesOffset + BATCH_BYTES;
      remaining--
    ) {
      const portIndex = polledPorts.shift()!;
      const port = this.ports[portIndex]!;
      const end = port.receive(
        descriptor,
        Math.min(descriptorLimit, descriptor + BURST_WORDS),
        offset,
        framesOffset + BATCH_BYTES,
      );
      this.recordReceived(portIndex, descriptor, end, seconds, nanoseconds);
      if (end > descriptor) {
        port.lastRxMilliseconds = nowMilliseconds;
        offset = Descriptor.END[end - Descriptor.SIZE]!;
        descriptor = end;
      }
      if (nowMilliseconds - port.lastRxMilliseconds! > POLL_MILLISECONDS && port.tryStopPolling())
        port.lastRxMilliseconds = undefined;
      else polledPorts.push(portIndex);
    }
    return descriptor;
  }

  /** Returns 0 or a drop reason. `record` must stay in the buffer until `flush`. */
  send(portIndex: number, record: number, length: number): number {
    const port = this.ports[portIndex]!;
    if (this.headerCount === MAX_HEADERS) this.flush();
    const failure = port.send(record, length, (this.headersOffset + this.headerCount++ * MAX_HEADER) | 0);
    if (!port.needsFlush) this.unflushedPorts.push(port);
    port.needsFlush = true;
    return failure;
  }

  flush(): void {
    this.copyQueue.flush();
    this.headerCount = 0;
    while (this.unflushedPorts.length > 0) this.unflushedPorts.pop()!.flush();
  }

  /** If true after `flush`, the records that `send` accepted were not delivered. */
  hasMemoryFault(port: number): boolean {
    return this.ports[port]!.hasMemoryFault;
  }

  private recordReceived(portIndex: number, first: number, end: number, seconds: number, nanoseconds: number): void {
    const { counters } = this.resources;
    const port = this.ports[portIndex]!;
    let bytes = 0;
    for (let descriptor = first | 0; descriptor < end; descriptor = (descriptor + Descriptor.SIZE) | 0) {
      setTimestamp(descriptor, LINK_ETHERNET, seconds, nanoseconds);
      Descriptor.PORT[descriptor] = portIndex;
      bytes = (bytes + Descriptor.END[descriptor]! - Descriptor.START[descriptor]!) | 0;
    }
    counters[portIndex * PORT_COUNTERS + RX_FRAMES]! += (end - first) >> Descriptor.SHIFT;
    counters[portIndex * PORT_COUNTERS + RX_BYTES]! += bytes;
    counters[portIndex * PORT_COUNTERS + RX_ERRORS]! += port.rxErrorCount;
    port.rxErrorCount = 0;
  }
}
