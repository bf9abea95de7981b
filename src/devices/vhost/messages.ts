import { writeSync } from 'node:fs';
import { constants } from 'node:os';
import type { Addon } from '../addon.ts';
import { GuestError } from './guest-memory.ts';

// The framing of vhost-user messages, as in QEMU's docs/interop/vhost-user.rst.

const HEADER = 12;
const VERSION = 1;
const VERSION_MASK = 3;
const IS_REPLY = 4;
const NEEDS_REPLY = 8;
const MAX_DESCRIPTORS = 8;
/** SET_MEM_TABLE has the largest payload. */
const MAX_PAYLOAD = 512;

export interface VhostMessage {
  readonly request: number;
  readonly needsReply: boolean;
  readonly payload: Buffer;
  /** Removing an fd transfers its ownership. The remaining fds are closed before the next message is read. */
  readonly fds: number[];
}

/** A front end's connection. Its socket is non-blocking, and may deliver a message in several reads. */
export class VhostConnection {
  readonly fd: number;
  private readonly addon: Addon;
  private readonly bytes = Buffer.alloc(HEADER + MAX_PAYLOAD);
  private readonly fds: number[] = [];
  private length = 0;

  constructor(addon: Addon, fd: number) {
    this.addon = addon;
    this.fd = fd;
  }

  read(): VhostMessage | 'incomplete' | 'ended' {
    const { bytes, fds } = this;
    const receivedFds = new Int32Array(MAX_DESCRIPTORS);
    if (this.length === 0) this.closeUnusedFds();
    for (
      let expectedLength = this.getExpectedLength();
      this.length < expectedLength;
      expectedLength = this.getExpectedLength()
    ) {
      const count = this.addon.receiveMessage(this.fd, bytes.subarray(this.length, expectedLength), receivedFds);
      if (count <= 0) return count === -constants.errno.EAGAIN ? 'incomplete' : 'ended';
      this.length += count;
      if (fds.push(...receivedFds.filter((fd) => fd >= 0)) > MAX_DESCRIPTORS)
        throw new GuestError(`a message has ${fds.length} fds; expected at most ${MAX_DESCRIPTORS}`);
    }
    const payload = bytes.subarray(HEADER, this.length);
    this.length = 0;
    return { request: bytes.readUInt32LE(0), needsReply: (bytes[4]! & NEEDS_REPLY) !== 0, payload, fds };
  }

  /** Every reply is 64 bits. If the peer has closed the socket, the next `read` reports it. */
  sendReply({ request }: VhostMessage, value: bigint): void {
    const bytes = Buffer.from(Uint32Array.of(request, VERSION | IS_REPLY, 8, 0, 0).buffer);
    bytes.writeBigUInt64LE(value, HEADER);
    try {
      writeSync(this.fd, bytes);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'EAGAIN')
        throw new GuestError('the socket is full of unread replies');
    }
  }

  close(): void {
    this.closeUnusedFds();
    this.addon.closeInBackground(this.fd);
  }

  private closeUnusedFds(): void {
    for (const fd of this.fds.splice(0)) this.addon.closeInBackground(fd);
  }

  private getExpectedLength(): number {
    if (this.length < HEADER) return HEADER;
    const size = this.bytes.readUInt32LE(8);
    if ((this.bytes[4]! & VERSION_MASK) !== VERSION || size > MAX_PAYLOAD)
      throw new GuestError(`the message header (flags ${this.bytes[4]}, size ${size}) is not vhost-user version 1`);
    return HEADER + size;
  }
}
