import { createRequire } from 'node:module';
import { getSystemErrorMap } from 'node:util';

/** The functions in native/. Those that open a resource return a file descriptor or a negated errno. */
export interface Addon {
  openTap(name: string): number;
  /** Frames sent through the socket carry `mark`. */
  openPacketSocket(ifindex: number, mark: number): number;
  /** Returns the ifindex, or 0 if no device has this `name`. */
  getInterfaceIndex(name: string): number;
  /** Returns the ifindex that packet socket `fd` is bound to, or -1 if that device was deleted. */
  getBoundIndex(fd: number): number;
  /** `groups` is a bitmask of the multicast groups to subscribe to. */
  openNetlink(protocol: number, groups: number): number;
  /** Returns the number of BPF programs attached at `attachType` (see bpf(2)), or a negated errno. */
  countPrograms(ifindex: number, attachType: number): number;
  close(fd: number): number;
  /** Takes an exclusive flock(2) without blocking. Returns 0 or a negated errno. */
  lockFile(fd: number): number;
  /** Requests transparent huge pages for the memory of `words`. */
  adviseHugePages(words: Int32Array): number;
  /** Opens an eventfd, which another thread writes to wake a blocked `receive`. */
  openEventFd(): number;
  openPoller(): number;
  /** `kind` is DEVICE, URING_DEVICE, SOCKET or SIGNAL. */
  watch(poller: number, fd: number, port: number, kind: number): number;
  unwatch(poller: number, fd: number): number;
  /** Returns SO_NETNS_COOKIE, which is unique to the network namespace since boot; 0 before Linux 5.14. */
  getNamespaceCookie(): number;
  /** Returns 1 if this thread can use the TAP `fd` as a URING_DEVICE, and otherwise 0. */
  probeIoUring(fd: number): number;
  /** `slots` has one slot per RX descriptor: (port, length, VLAN tag). Returns the number of frames received. */
  receive(
    poller: number,
    slots: Uint8Array,
    rxDescriptors: Int32Array,
    spinMicroseconds: number,
    timeoutMilliseconds: number,
  ): number;
  /** Each TX descriptor is (fd, kind, offset, length). A kind other than DEVICE, URING_DEVICE or SOCKET is skipped. */
  send(buffer: Uint8Array, txDescriptors: Int32Array, count: number): void;
  /** Listens on a Unix socket with mode 0600. */
  listenUnix(path: string): number;
  acceptUnix(listener: number): number;
  /** Returns the byte count or a negated errno. `descriptors` has 8 elements; unused ones are set to -1. */
  receiveMessage(fd: number, bytes: Uint8Array, descriptors: Int32Array): number;
  isEventDescriptor(fd: number): number;
  /** These return 8, the bytes transferred. A call that blocks is interrupted within 2 ms, and returns less. */
  readEvent(fd: number): number;
  writeEvent(fd: number): number;
  closeInBackground(fd: number): void;
  /** Rejects new connections and closes the backlog, whose queued descriptors could make `close` block. */
  shutDownListener(listener: number): void;
  /** Returns the region's id or a negated errno. After SIGBUS in the region, it holds zeros and `faultFlag[0]` is 1. */
  mapRegion(fd: number, size: number, faultFlag: Uint8Array): number;
  /** No view of the region may be used afterwards. */
  unmapRegion(region: number): void;
  viewRegion(region: number, offset: number, length: number): ArrayBuffer;
  /** Each element of `copies` is (region, region offset, buffer offset, length). */
  copy(buffer: Uint8Array, copies: Float64Array, count: number, isToGuest: number): void;
}

// How `receive` reads an fd. A SIGNAL fd is not read: its RX descriptor has the fd in the length field.
export const DEVICE = 0;
export const SOCKET = 1;
export const SIGNAL = 2;
/** A DEVICE whose reads and writes are batched through io_uring. */
export const URING_DEVICE = 3;

export function loadAddon(): Addon {
  if (process.platform !== 'linux')
    throw new Error('live ports need Linux; replay, check and the other offline commands work here');
  try {
    return createRequire(import.meta.url)(`#prebuilds/linux-${process.arch}/tapwall.node`);
  } catch (error) {
    const [cause] = (error as Error).message.split('\n');
    throw new Error(
      `live ports need tapwall's native addon, which could not be loaded (${cause}).\n` +
        "Install a C compiler, make and python3, then run `npm run build:addon` in tapwall's directory. The offline commands work without it.",
    );
  }
}

/** Replay is faster with huge pages, and works without the addon. */
export function adviseHugePages(words: Int32Array): void {
  try {
    loadAddon().adviseHugePages(words);
  } catch {
    // Fall back to the default page size.
  }
}

/** Returns `result`, or throws if it is a negated errno. `hints` maps errno codes to remedies. */
export function checkErrno(result: number, action: string, hints: Record<string, string> = {}): number {
  if (result >= 0) return result;
  const [code = '', text = `error ${-result}`] = getSystemErrorMap().get(result) ?? [];
  throw new Error(`cannot ${action}: ${text}${hints[code] ? `. ${hints[code]}` : ''}`);
}
