import { readSync, writeSync } from 'node:fs';
import { type Addon, checkErrno } from '../addon.ts';

// Netlink (RFC 3549), which is much faster than spawning `ip` or `tc`.

export const NETLINK_ROUTE = 0;
export const NETLINK_NETFILTER = 12;
export const NETLINK_HEADER = 16;
/** NLM_F_REQUEST with NLM_F_ACK, and with NLM_F_DUMP. In both cases the final reply has the status. */
export const REQUEST_ACK = 0x5;
export const REQUEST_DUMP = 0x301;
/** REQUEST_ACK with NLM_F_CREATE and NLM_F_REPLACE. */
export const REQUEST_CREATE = 0x505;

export const TYPE_OFFSET = 4;

const SEQUENCE_OFFSET = 8;
/** The sequence number of every request, which the kernel echoes in the notifications that it causes. */
const REQUEST_SEQUENCE = 0x74617077;
const NLM_F_REQUEST = 1;
const NFNL_MSG_BATCH_BEGIN = 16;
const NFNL_MSG_BATCH_END = 17;
/** An nfgenmsg whose res_id is NFNL_SUBSYS_NFTABLES. */
const NFTABLES_BATCH_BODY = Buffer.of(0, 0, 0, 10);
const NLMSG_ERROR = 2;
const NLMSG_DONE = 3;
const ATTRIBUTE_HEADER = 4;
const ATTRIBUTE_TYPE = 0x3fff;

const alignLength = (length: number): number => (length + 3) & ~3;

export interface NetlinkRequest {
  readonly type: number;
  readonly flags: number;
  readonly body: Buffer;
}

function encodeRequest({ type, flags, body }: NetlinkRequest): Buffer {
  const message = Buffer.concat([Buffer.alloc(NETLINK_HEADER), body]);
  message.writeUInt32LE(message.length, 0);
  message.writeUInt16LE(type, TYPE_OFFSET);
  message.writeUInt16LE(flags, 6);
  message.writeUInt32LE(REQUEST_SEQUENCE, SEQUENCE_OFFSET);
  return message;
}

/** A synchronous netlink socket. It is opened on the first request and stays open. */
export class NetlinkSocket {
  private readonly addon: Addon;
  private readonly protocol: number;
  private fd = -1;
  private readonly buffer = Buffer.alloc(1 << 16);

  constructor(addon: Addon, protocol: number) {
    this.addon = addon;
    this.protocol = protocol;
  }

  /** Returns the reply bodies, or a negated errno. */
  sendRequest(type: number, flags: number, body: Buffer): Buffer[] | number {
    return this.send([{ type, flags, body }]) || this.receiveReplies();
  }

  /** Applies nftables requests as one transaction. Returns 0, or the first negated errno. */
  commit(requests: readonly NetlinkRequest[]): number {
    const delimiter = { flags: NLM_F_REQUEST, body: NFTABLES_BATCH_BODY };
    let errno = this.send([
      { ...delimiter, type: NFNL_MSG_BATCH_BEGIN },
      ...requests,
      { ...delimiter, type: NFNL_MSG_BATCH_END },
    ]);
    if (errno < 0) return errno;
    try {
      // A rejected batch has fewer acknowledgements than requests, so the socket is drained.
      for (;;) {
        const replies = this.receiveReplies();
        if (typeof replies === 'number') errno ||= replies;
      }
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') throw error;
    }
    return errno;
  }

  private send(requests: readonly NetlinkRequest[]): number {
    if (this.fd < 0) this.fd = this.addon.openNetlink(this.protocol, 0);
    if (this.fd < 0) return this.fd;
    writeSync(this.fd, Buffer.concat(requests.map(encodeRequest)));
    return 0;
  }

  private receiveReplies(): Buffer[] | number {
    const replies: Buffer[] = [];
    for (;;) {
      const messages = Buffer.from(this.buffer.subarray(0, readSync(this.fd, this.buffer)));
      for (let offset = 0; offset < messages.length; offset += alignLength(messages.readUInt32LE(offset))) {
        const messageType = messages.readUInt16LE(offset + TYPE_OFFSET);
        const reply = messages.subarray(offset + NETLINK_HEADER, offset + messages.readUInt32LE(offset));
        if (messageType === NLMSG_ERROR || messageType === NLMSG_DONE)
          return reply.readInt32LE(0) < 0 ? reply.readInt32LE(0) : replies;
        replies.push(reply);
      }
    }
  }
}

/** True if a tapwall process caused the notification. */
export function isTapwallChange(notification: Buffer): boolean {
  return notification.readUInt32LE(SEQUENCE_OFFSET) === REQUEST_SEQUENCE;
}

/** Returns `replies`, or throws if it is a negated errno. */
export function checkNetlinkReply(replies: Buffer[] | number, action: string): Buffer[] {
  if (typeof replies === 'number') checkErrno(replies, action, { EPERM: 'Run tapwall as root, or with CAP_NET_ADMIN' });
  return replies as Buffer[];
}

/** Each attribute's type and value, in order. */
export function listAttributes(bytes: Buffer = Buffer.alloc(0)): [number, Buffer][] {
  const attributes: [number, Buffer][] = [];
  for (
    let offset = 0;
    offset < bytes.length;
    offset += alignLength(Math.max(ATTRIBUTE_HEADER, bytes.readUInt16LE(offset)))
  )
    attributes.push([
      bytes.readUInt16LE(offset + 2) & ATTRIBUTE_TYPE,
      bytes.subarray(offset + ATTRIBUTE_HEADER, offset + bytes.readUInt16LE(offset)),
    ]);
  return attributes;
}

export function parseAttributes(bytes: Buffer | undefined): Map<number, Buffer> {
  return new Map(listAttributes(bytes));
}

export function buildAttribute(type: number, ...parts: Buffer[]): Buffer {
  const value = Buffer.concat(parts);
  const bytes = Buffer.alloc(ATTRIBUTE_HEADER + alignLength(value.length));
  value.copy(bytes, bytes.writeUInt16LE(type, bytes.writeUInt16LE(ATTRIBUTE_HEADER + value.length)));
  return bytes;
}

/** Returns the first attribute of `type` from `startOffset`, without parsing the others. */
export function findAttribute(bytes: Buffer, startOffset: number, type: number): Buffer | undefined {
  for (
    let offset = startOffset;
    offset < bytes.length;
    offset += alignLength(Math.max(ATTRIBUTE_HEADER, bytes.readUInt16LE(offset)))
  )
    if ((bytes.readUInt16LE(offset + 2) & ATTRIBUTE_TYPE) === type)
      return bytes.subarray(offset + ATTRIBUTE_HEADER, offset + bytes.readUInt16LE(offset));
  return undefined;
}

export function encodeUint32(value: number): Buffer {
  return Buffer.from(Uint32Array.of(value).buffer);
}

export function buildStringAttribute(type: number, text: string): Buffer {
  return buildAttribute(type, Buffer.from(`${text}\0`));
}

export function decodeString(bytes: Buffer | undefined): string {
  return bytes?.toString().split('\0')[0] ?? '';
}
