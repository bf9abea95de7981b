import * as Offload from '../../packet/virtio.ts';
import { type CopyQueue, GuestError, GuestMemory } from './guest-memory.ts';
import type { VhostMessage } from './messages.ts';
import { MAX_QUEUE_SIZE, type RingAddresses, Virtqueue } from './virtqueue.ts';

// The device state that a vhost-user front end configures: features, guest memory and two vrings.

const GET_FEATURES = 1;
const SET_FEATURES = 2;
const SET_OWNER = 3;
const RESET_OWNER = 4;
const SET_MEM_TABLE = 5;
const SET_LOG_BASE = 6;
const SET_LOG_FD = 7;
const SET_VRING_NUM = 8;
const SET_VRING_ADDR = 9;
const SET_VRING_BASE = 10;
const GET_VRING_BASE = 11;
const SET_VRING_KICK = 12;
const SET_VRING_CALL = 13;
const SET_VRING_ERR = 14;
const GET_PROTOCOL_FEATURES = 15;
const SET_PROTOCOL_FEATURES = 16;
const SET_VRING_ENABLE = 18;

/** Bit numbers (virtio 1.2, 5.1.3 and 6). */
const FEATURES = {
  checksum: 0,
  guestChecksum: 1,
  guestTso4: 7,
  guestTso6: 8,
  guestEcn: 9,
  hostTso4: 11,
  hostTso6: 12,
  hostEcn: 13,
  mergeableBuffers: 15,
  anyLayout: 27,
  indirectDescriptors: 28,
  eventIndex: 29,
  protocolFeatures: 30,
  version1: 32,
  inOrder: 35,
};
const OFFERED_FEATURES = Object.values(FEATURES).reduce((mask, bit) => mask | (1n << BigInt(bit)), 0n);
const LOG_ALL = 1n << 26n;
/** Only REPLY_ACK. Without MQ, front ends assume one queue pair. Without LOG_SHMFD, QEMU refuses to migrate. */
const PROTOCOL_FEATURES = 0b1000n;
const MIGRATION_ERROR = 'live migration is not supported';
const RING_IS_LOGGED = 1;
const REGION_BYTES = 32;
const HAS_NO_FD = 0x100;

export const TO_GUEST = 0;
export const FROM_GUEST = 1;

export interface Vring {
  size?: number;
  addresses?: RingAddresses;
  isEnabled?: boolean;
  /** The vring is started while it has a kick fd. */
  kick?: number;
  call?: number;
  error?: number;
  /** The available ring index at which it was last paused. */
  base: number;
  queue?: Virtqueue;
}

/** The frame format implied by the negotiated features. */
export interface NegotiatedFeatures {
  readonly headerBytes: number;
  readonly isMergeable: boolean;
  readonly sendsOffloads: boolean;
  /** The offloads that the guest accepts, as a bitmask of the flags in packet/virtio.ts. */
  readonly guestOffloads: number;
}

export class VhostBackend {
  readonly rings: readonly [Vring, Vring] = [{ base: 0 }, { base: 0 }];
  memory: GuestMemory | undefined;
  private readonly copyQueue: CopyQueue;
  private features = 0n;

  constructor(copyQueue: CopyQueue) {
    this.copyQueue = copyQueue;
  }

  get negotiated(): NegotiatedFeatures {
    const [isMergeable, acceptsChecksum] = [this.hasFeature('mergeableBuffers'), this.hasFeature('guestChecksum')];
    const getOffloadFlag = (feature: keyof typeof FEATURES, offload: number): number =>
      acceptsChecksum && this.hasFeature(feature) ? offload : 0;
    return {
      headerBytes: Offload.VIRTIO_HEADER_BYTES + (isMergeable || this.hasFeature('version1') ? 2 : 0),
      isMergeable,
      sendsOffloads: this.hasFeature('checksum'),
      guestOffloads:
        getOffloadFlag('guestChecksum', Offload.CHECKSUM_OFFLOAD) |
        getOffloadFlag('guestTso4', Offload.TSO4) |
        getOffloadFlag('guestTso6', Offload.TSO6) |
        getOffloadFlag('guestEcn', Offload.TSO_ECN),
    };
  }

  /** Returns the reply payload, if the request has one. Throws GuestError for an invalid or unsupported request. */
  handle(message: VhostMessage): bigint | undefined {
    try {
      const reply = this.executeRequest(message);
      for (const ring of this.rings) ring.queue ??= this.createQueue(ring);
      return reply;
    } catch (error) {
      if (error instanceof RangeError)
        throw new GuestError(`request ${message.request}: the ${message.payload.length}-byte payload is too short`);
      throw error;
    }
  }

  close(): void {
    for (const ring of this.rings) {
      this.pauseRing(ring);
      for (const fdName of ['kick', 'call', 'error'] as const) this.replaceFd(ring, fdName, undefined);
    }
    this.memory?.unmap();
    this.memory = undefined;
  }

  private executeRequest(message: VhostMessage): bigint | undefined {
    const { request, payload } = message;
    switch (request) {
      case GET_FEATURES:
        return OFFERED_FEATURES;
      case GET_PROTOCOL_FEATURES:
        return PROTOCOL_FEATURES;
      case SET_OWNER:
      case SET_PROTOCOL_FEATURES:
        break;
      case RESET_OWNER:
        for (const ring of this.rings) this.stopRing(ring);
        break;
      case SET_FEATURES:
        this.setFeatures(payload.readBigUInt64LE());
        break;
      case SET_MEM_TABLE:
        this.setMemory(message);
        break;
      case SET_LOG_BASE:
      case SET_LOG_FD:
        throw new GuestError(MIGRATION_ERROR);
      case SET_VRING_KICK:
      case SET_VRING_CALL:
      case SET_VRING_ERR:
        this.setDescriptor(message);
        break;
      case SET_VRING_NUM:
      case SET_VRING_ADDR:
      case SET_VRING_BASE:
      case GET_VRING_BASE:
      case SET_VRING_ENABLE:
        return this.configureRing(message);
      default:
        throw new GuestError(`request ${request} is for a feature that was not offered`);
    }
    return undefined;
  }

  private setFeatures(features: bigint): void {
    if (features & LOG_ALL) throw new GuestError(MIGRATION_ERROR);
    if (features & ~OFFERED_FEATURES)
      throw new GuestError(`the features 0x${(features & ~OFFERED_FEATURES).toString(16)} were not offered`);
    this.features = features;
    for (const ring of this.rings) this.pauseRing(ring);
  }

  private setMemory({ payload, fds }: VhostMessage): void {
    if (payload.readUInt32LE() !== fds.length)
      throw new GuestError(`SET_MEM_TABLE has ${fds.length} fds; expected one per region (${payload.readUInt32LE()})`);
    const specs = fds.map((fd, i) => {
      const readField = (fieldIndex: number): number =>
        Number(payload.readBigUInt64LE(8 + i * REGION_BYTES + fieldIndex * 8));
      return {
        guestAddress: readField(0),
        size: readField(1),
        userAddress: readField(2),
        fileOffset: readField(3),
        fd,
      };
    });
    const memory = new GuestMemory(this.copyQueue, specs);
    for (const ring of this.rings) this.pauseRing(ring);
    this.memory?.unmap();
    this.memory = memory;
  }

  private setDescriptor({ request, payload, fds }: VhostMessage): void {
    const word = payload.readUInt32LE();
    const ring = this.getRing(word & 255);
    if (!fds.every((fd) => this.copyQueue.addon.isEventDescriptor(fd)))
      throw new GuestError(`the descriptor of request ${request} is not an eventfd, a pipe or a socket`);
    const fd = word & HAS_NO_FD ? undefined : fds.shift();
    if (fd === undefined && request === SET_VRING_KICK)
      throw new GuestError('SET_VRING_KICK has no fd; polling mode is not supported');
    this.replaceFd(ring, request === SET_VRING_KICK ? 'kick' : request === SET_VRING_CALL ? 'call' : 'error', fd);
  }

  private configureRing({ request, payload }: VhostMessage): bigint | undefined {
    const [index, value] = [payload.readUInt32LE(), payload.readUInt32LE(4)];
    const ring = this.getRing(index);
    this.pauseRing(ring);
    if (request === GET_VRING_BASE) {
      this.stopRing(ring);
      return (BigInt(ring.base) << 32n) | BigInt(index);
    }
    if (request === SET_VRING_BASE) ring.base = value & 0xffff;
    else if (request === SET_VRING_ENABLE) ring.isEnabled = value !== 0;
    else if (request === SET_VRING_NUM) {
      if (value === 0 || value > MAX_QUEUE_SIZE || value & (value - 1))
        throw new GuestError(`vring size is ${value}; expected a power of two up to ${MAX_QUEUE_SIZE}`);
      ring.size = value;
    } else {
      if (value & RING_IS_LOGGED) throw new GuestError(MIGRATION_ERROR);
      const [descriptors = 0, used = 0, available = 0] = [8, 16, 24].map((offset) =>
        Number(payload.readBigUInt64LE(offset)),
      );
      ring.addresses = { descriptors, available, used };
    }
    return undefined;
  }

  private createQueue({ size, addresses, kick, isEnabled }: Vring): Virtqueue | undefined {
    const isReady = size && addresses && kick !== undefined && (isEnabled || !this.hasFeature('protocolFeatures'));
    return isReady && this.memory
      ? new Virtqueue(this.memory, size, addresses, this.hasFeature('eventIndex'))
      : undefined;
  }

  /** Releases the virtqueue's memory views. `handle` recreates it with the new settings after the current message. */
  private pauseRing(ring: Vring): void {
    ring.base = ring.queue?.nextIndex ?? ring.base;
    ring.queue = undefined;
  }

  private stopRing(ring: Vring): void {
    this.pauseRing(ring);
    this.replaceFd(ring, 'kick', undefined);
  }

  private replaceFd(ring: Vring, fdName: 'kick' | 'call' | 'error', fd: number | undefined): void {
    if (ring[fdName] !== undefined) this.copyQueue.addon.closeInBackground(ring[fdName]);
    ring[fdName] = fd;
  }

  private getRing(index: number): Vring {
    const ring = this.rings[index];
    if (!ring) throw new GuestError(`vring index ${index} is out of range: a port has one queue pair`);
    return ring;
  }

  private hasFeature(feature: keyof typeof FEATURES): boolean {
    return ((this.features >> BigInt(FEATURES[feature])) & 1n) === 1n;
  }
}
