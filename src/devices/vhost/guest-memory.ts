import { fstatSync } from 'node:fs';
import { type Addon, checkErrno } from '../addon.ts';

/** A protocol violation by a guest or its front end. It stops only that port. */
export class GuestError extends Error {}

export interface RegionSpec {
  readonly guestAddress: number;
  readonly size: number;
  /** The region's address in the front end's process. Vring addresses use this address space. */
  readonly userAddress: number;
  readonly fileOffset: number;
  readonly fd: number;
}

interface Region extends RegionSpec {
  readonly id: number;
}

const MAX_COPIES = 4096;
const COPY_REQUESTS = new Float64Array(MAX_COPIES * 4);

/** Batches copies between guest memory and the frame buffer into one addon call. */
export class CopyQueue {
  readonly buffer: Uint8Array;
  readonly addon: Addon;
  private count = 0;
  private isToGuest = 0;

  constructor(addon: Addon, buffer: Uint8Array) {
    this.addon = addon;
    this.buffer = buffer;
  }

  add(region: number, offset: number, bufferOffset: number, length: number, isToGuest: number): void {
    if (this.count === MAX_COPIES || isToGuest !== this.isToGuest) this.flush();
    const base = this.count++ << 2;
    this.isToGuest = isToGuest;
    COPY_REQUESTS[base] = region;
    COPY_REQUESTS[base | 1] = offset;
    COPY_REQUESTS[base | 2] = bufferOffset;
    COPY_REQUESTS[base | 3] = length;
  }

  flush(): void {
    if (this.count > 0) this.addon.copy(this.buffer, COPY_REQUESTS, this.count, this.isToGuest);
    this.count = 0;
  }
}

/** A guest's mapped memory regions. Bounds-checks every guest-supplied address. */
export class GuestMemory {
  private readonly copyQueue: CopyQueue;
  private readonly regions: Region[] = [];
  /** The last region used: start address, end address, id, and the delta from address to file offset. */
  private readonly lastRegion = new Float64Array(4);
  private readonly faultFlag = new Uint8Array(1);

  constructor(copyQueue: CopyQueue, specs: readonly RegionSpec[]) {
    this.copyQueue = copyQueue;
    try {
      for (const spec of specs) this.regions.push({ ...spec, id: this.mapRegion(spec) });
    } catch (error) {
      this.unmap();
      throw new GuestError((error as Error).message);
    }
  }

  /** True once an access has raised SIGBUS. Since then, reads may have returned zeros and writes may have been lost. */
  get hasFaulted(): boolean {
    return this.faultFlag[0] !== 0;
  }

  /** Queues a copy of `length` bytes between guest `address` and `bufferOffset` in the frame buffer. */
  copy(address: number, bufferOffset: number, length: number, isToGuest: number): void {
    const { lastRegion } = this;
    if (address >= lastRegion[0]! && address + length <= lastRegion[1]!)
      this.copyQueue.add(lastRegion[2]!, address + lastRegion[3]!, bufferOffset, length, isToGuest);
    else this.copyAcrossRegions(address, bufferOffset, length, isToGuest);
  }

  /** Copies from guest `address` into `target` immediately. */
  read(address: number, target: Uint8Array): void {
    const { id, fileOffset, guestAddress } = this.findRegion(
      address,
      target.length,
      'guestAddress',
      'an indirect table',
    );
    this.copyQueue.addon.copy(target, Float64Array.of(id, fileOffset + address - guestAddress, 0, target.length), 1, 0);
  }

  viewRing(address: number, length: number, alignment: number): ArrayBuffer {
    const { id, fileOffset, userAddress } = this.findRegion(address, length, 'userAddress', 'a ring');
    const offset = fileOffset + address - userAddress;
    if (offset % alignment !== 0) throw new GuestError(`vring offset ${offset} is not a multiple of ${alignment}`);
    return this.copyQueue.addon.viewRegion(id, offset, length);
  }

  unmap(): void {
    this.copyQueue.flush();
    this.lastRegion.fill(0);
    for (const { id } of this.regions.splice(0)) this.copyQueue.addon.unmapRegion(id);
  }

  /** Splits a copy that may span adjacent regions. */
  private copyAcrossRegions(address: number, bufferOffset: number, length: number, isToGuest: number): void {
    for (let copied = 0; copied < length;) {
      const { id, fileOffset, guestAddress, size } = this.findRegion(address + copied, 1, 'guestAddress', 'a buffer');
      const chunkBytes = Math.min(length - copied, guestAddress + size - address - copied);
      this.lastRegion.set([guestAddress, guestAddress + size, id, fileOffset - guestAddress]);
      this.copyQueue.add(
        id,
        fileOffset + (address + copied - guestAddress),
        bufferOffset + copied,
        chunkBytes,
        isToGuest,
      );
      copied += chunkBytes;
    }
  }

  private findRegion(address: number, length: number, space: 'guestAddress' | 'userAddress', label: string): Region {
    const region = this.regions.find(
      (candidate) => address >= candidate[space] && address + length <= candidate[space] + candidate.size,
    );
    if (!region) throw new GuestError(`${label} at 0x${address.toString(16)} is outside guest memory`);
    return region;
  }

  private mapRegion({ guestAddress, userAddress, fileOffset, size, fd }: RegionSpec): number {
    if (size === 0 || Math.max(guestAddress, userAddress) + fileOffset + size > Number.MAX_SAFE_INTEGER)
      throw new Error(`a memory region of ${size} bytes is empty or ends above 2^53`);
    const file = fstatSync(fd);
    if (!file.isFile() || file.size < fileOffset + size)
      throw new Error(
        `a memory region (offset ${fileOffset}, size ${size}) is larger than its file (${file.size} bytes)`,
      );
    // A hugetlbfs mapping can be unmapped only in multiples of its page size.
    const length = Math.ceil((fileOffset + size) / file.blksize) * file.blksize;
    return checkErrno(this.copyQueue.addon.mapRegion(fd, length, this.faultFlag), "map the guest's memory");
  }
}
