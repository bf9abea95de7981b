import { constants } from 'node:os';
import * as Descriptor from '../../packet/descriptor.ts';
import { PORT_DOWN } from '../../packet/reasons.ts';
import { MAX_FRAME_BYTES } from '../../packet/virtio.ts';
import { FROM_GUEST, type NegotiatedFeatures, TO_GUEST, VhostBackend, type Vring } from './backend.ts';
import { type CopyQueue, GuestError } from './guest-memory.ts';
import { VhostConnection } from './messages.ts';
import { dequeueFrame, enqueueFrame, normalizeHeader } from './virtio-net.ts';
import type { Virtqueue } from './virtqueue.ts';

const MAX_MESSAGES_PER_EVENT = 16;
const EVENT_BYTES = 8;
const CACHE_LINE = 64;
export const FRAME_SLOT_BYTES = MAX_FRAME_BYTES + 2 * CACHE_LINE;
const MEMORY_FAULT = 'SIGBUS in guest memory: its file was truncated, or its file system is full';

export interface VhostStatus {
  readonly state: 'waiting' | 'attached' | 'stopped';
  /** The error that stopped the port or disconnected its last front end. */
  readonly fault?: string;
  /** The rings start from index 0, so this is a newly booted guest and not one that has reconnected. */
  readonly isNewGuest?: boolean;
}

/** The services that the forwarding thread provides to a port. */
export interface VhostPortContext {
  readonly copyQueue: CopyQueue;
  readonly data: DataView;
  watch(fd: number): void;
  unwatch(fd: number): void;
  reportStatus(status: VhostStatus): void;
}

/** A vhost-user port: a listening socket that serves one front end at a time, and its guest's virtqueues. */
export class VhostPort {
  negotiated: NegotiatedFeatures;
  /** The number of frames with an invalid length. The caller resets it. */
  rxErrorCount = 0;
  /** The time of the last received frame, or undefined while the port is not polled. */
  lastRxMilliseconds: number | undefined;
  /** True if frames are queued that `flush` has not yet published. */
  needsFlush = false;
  private readonly context: VhostPortContext;
  private readonly listener: number;
  private backend: VhostBackend;
  private connection: VhostConnection | undefined;
  /** Both are unset while the port is stopped. */
  private fromGuest: Virtqueue | undefined;
  private toGuest: Virtqueue | undefined;
  private kickFd: number | undefined;
  /** The cached number of available guest receive buffers. */
  private availableBuffers = 0;
  private fault: string | undefined;
  private hasStarted = false;

  constructor(context: VhostPortContext, listener: number) {
    this.context = context;
    this.listener = listener;
    this.backend = new VhostBackend(context.copyQueue);
    this.negotiated = this.backend.negotiated;
    context.watch(listener);
  }

  get hasMemoryFault(): boolean {
    return this.backend.memory?.hasFaulted === true;
  }

  /** Call when `fd` is readable, and poll the port afterwards. */
  handleReadable(fd: number): void {
    if (fd === this.connection?.fd) this.readMessages(this.connection);
    else if (fd === this.kickFd) this.readKick(fd);
    else if (fd === this.listener && !this.connection) this.accept();
  }

  /** Fills descriptors from `first`, and copies their frames to `startOffset` onward. Returns the end descriptor. */
  receive(first: number, descriptorLimit: number, startOffset: number, maxOffset: number): number {
    const { fromGuest: queue, negotiated } = this;
    let descriptor = first | 0;
    try {
      const frameCount = Math.min(queue?.countAvailable() ?? 0, (descriptorLimit - descriptor) >> Descriptor.SHIFT);
      for (let i = 0, offset = startOffset | 0; i < frameCount && offset <= maxOffset; i++) {
        const start = (offset + CACHE_LINE - 1) & -CACHE_LINE;
        if (dequeueFrame(queue!, negotiated, descriptor, start)) {
          offset = Descriptor.END[descriptor]!;
          descriptor = (descriptor + Descriptor.SIZE) | 0;
        } else this.rxErrorCount++;
      }
    } catch (error) {
      this.stop(error);
    }
    // Frames are evaluated only in this private copy, which the guest cannot modify.
    this.context.copyQueue.flush();
    this.publishOrStop(FROM_GUEST);
    if (this.hasMemoryFault) return first;
    for (let current = first | 0; current < descriptor; current = (current + Descriptor.SIZE) | 0)
      normalizeHeader(this.context.data, negotiated, current);
    return descriptor;
  }

  /** Returns 0, or the drop reason if the guest cannot accept `record`. Never waits for buffers. */
  send(record: number, length: number, headerOffset: number): number {
    const queue = this.toGuest;
    if (!queue) return PORT_DOWN;
    try {
      if (!this.needsFlush) this.availableBuffers = queue.countAvailable();
      const usedBuffers = enqueueFrame(
        queue,
        this.negotiated,
        this.availableBuffers,
        this.context.data,
        record,
        length,
        headerOffset,
      );
      if (usedBuffers < 0) return this.hasMemoryFault ? PORT_DOWN : -usedBuffers;
      this.availableBuffers -= usedBuffers;
      return 0;
    } catch (error) {
      this.stop(error);
      return PORT_DOWN;
    }
  }

  /** Call after the copy queue has been flushed. */
  flush(): void {
    this.needsFlush = false;
    this.publishOrStop(TO_GUEST);
  }

  /** Suppresses the guest's kicks while the port is being polled. */
  startPolling(): void {
    this.fromGuest?.setKicksEnabled(false);
  }

  /** Re-enables guest kicks. Returns false, with kicks still suppressed, if a frame is pending. */
  tryStopPolling(): boolean {
    try {
      this.fromGuest?.setKicksEnabled(true);
      if (!this.fromGuest?.countAvailable()) return true;
      this.startPolling();
      return false;
    } catch (error) {
      this.stop(error);
      return true;
    }
  }

  close(): void {
    this.disconnect();
    this.context.unwatch(this.listener);
    this.context.copyQueue.addon.shutDownListener(this.listener);
  }

  /** A second front end stays in the listen backlog until the first disconnects. */
  private accept(): void {
    const { addon } = this.context.copyQueue;
    const fd = addon.acceptUnix(this.listener);
    if (fd < 0) return;
    this.connection = new VhostConnection(addon, fd);
    this.context.unwatch(this.listener);
    this.context.watch(fd);
  }

  private readMessages(connection: VhostConnection): void {
    // A message may close the kick fd or unmap the vrings.
    this.releaseRings();
    try {
      for (let i = 0; i < MAX_MESSAGES_PER_EVENT; i++) {
        const message = connection.read();
        if (message === 'ended') throw new GuestError();
        if (message === 'incomplete') break;
        const reply = this.backend.handle(message) ?? (message.needsReply ? 0n : undefined);
        if (reply !== undefined) connection.sendReply(message, reply);
        // A device reset clears the error.
        if (this.backend.rings.every(({ kick }) => kick === undefined)) this.fault = undefined;
      }
      this.startRings();
    } catch (error) {
      if (!(error instanceof GuestError)) throw error;
      const fault = error.message || undefined;
      this.context.reportStatus({ state: fault && this.hasStarted ? 'stopped' : 'waiting', fault });
      this.disconnect();
    }
  }

  private startRings(): void {
    if (this.fault) return;
    const [rxRing, txRing] = this.backend.rings;
    this.negotiated = this.backend.negotiated;
    this.toGuest = rxRing.queue;
    this.toGuest?.setKicksEnabled(false);
    this.fromGuest = txRing.queue;
    if (!this.fromGuest) return;
    this.kickFd = txRing.kick!;
    this.context.watch(this.kickFd);
    this.context.reportStatus({ state: 'attached', isNewGuest: !this.hasStarted && this.fromGuest.nextIndex === 0 });
    this.hasStarted = true;
  }

  private releaseRings(): void {
    if (this.kickFd !== undefined) this.context.unwatch(this.kickFd);
    this.fromGuest = this.toGuest = this.kickFd = undefined;
  }

  private readKick(fd: number): void {
    const result = this.context.copyQueue.addon.readEvent(fd);
    if (result !== EVENT_BYTES && result !== -constants.errno.EAGAIN)
      this.stop(new GuestError('the kick descriptor blocks or is closed'));
  }

  /** Returns false if the guest requested a notification and it could not be written. */
  private publish({ queue, call }: Vring): boolean {
    return !queue?.publish() || call === undefined || this.context.copyQueue.addon.writeEvent(call) === EVENT_BYTES;
  }

  private publishOrStop(ringIndex: typeof TO_GUEST | typeof FROM_GUEST): void {
    if (this.fault) return;
    if (!this.publish(this.backend.rings[ringIndex])) this.stop(new GuestError('a call descriptor is full or closed'));
    else if (this.hasMemoryFault) this.stop(new GuestError(MEMORY_FAULT));
  }

  private stop(error: unknown): void {
    if (!(error instanceof GuestError)) throw error;
    // Publish the buffers that were processed before the error.
    this.context.copyQueue.flush();
    for (const ring of this.backend.rings) {
      this.publish(ring);
      if (ring.error !== undefined) this.context.copyQueue.addon.writeEvent(ring.error);
    }
    this.releaseRings();
    // A memory fault zeroes the rings, so it is the cause of any other error.
    this.fault = this.hasMemoryFault ? MEMORY_FAULT : error.message;
    this.context.reportStatus({ state: 'stopped', fault: this.fault });
  }

  private disconnect(): void {
    const { connection, context } = this;
    if (!connection) return;
    this.releaseRings();
    this.backend.close();
    this.backend = new VhostBackend(context.copyQueue);
    context.unwatch(connection.fd);
    connection.close();
    context.watch(this.listener);
    this.connection = this.fault = undefined;
    this.hasStarted = false;
  }
}
