import { Quota, type QuotaPorts } from '../limits/quota.ts';

const MAX_BUFFERED_BYTES = 128 << 20;
const MAX_OUT_OF_ORDER_BYTES = 64 << 20;

/** One port's quotas. They are separate so that queued segments cannot keep out the segment that would release them. */
export interface StreamQuotas {
  /** For parsers' buffers and unacknowledged data. */
  readonly buffers: PortMemoryQuota;
  readonly outOfOrder: PortMemoryQuota;
}

/** The memory that TCP reassembly and parsers may hold, divided among ports. */
export class StreamMemory {
  private readonly buffers: Quota;
  private readonly outOfOrder: Quota;
  private readonly quotasByPort: StreamQuotas[] = [];

  constructor(ports: QuotaPorts) {
    this.buffers = new Quota(MAX_BUFFERED_BYTES, ports);
    this.outOfOrder = new Quota(MAX_OUT_OF_ORDER_BYTES, ports);
  }

  get usedBytes(): number {
    return this.buffers.total + this.outOfOrder.total;
  }

  getQuotas(port: number): StreamQuotas {
    this.quotasByPort[port] ??= {
      buffers: new PortMemoryQuota(this.buffers, port),
      outOfOrder: new PortMemoryQuota(this.outOfOrder, port),
    };
    return this.quotasByPort[port];
  }
}

/** One port's share of a quota in bytes. */
class PortMemoryQuota {
  private readonly quota: Quota;
  private readonly port: number;

  constructor(quota: Quota, port: number) {
    this.quota = quota;
    this.port = port;
  }

  get usedBytes(): number {
    return this.quota.getUsage(this.port);
  }

  hasCapacity(byteCount: number): boolean {
    return this.quota.hasCapacity(this.port, byteCount);
  }

  charge(byteCount: number): void {
    this.quota.charge(this.port, byteCount);
  }
}

export const EMPTY_BUFFER: Buffer = Buffer.alloc(0);

/** Concatenates into an unpooled buffer. A slice of Node's pool could retain 8 KiB while 1 byte is charged. */
export function copyUnpooled(head: Buffer, tail: Buffer = EMPTY_BUFFER): Buffer {
  const copy = Buffer.allocUnsafeSlow(head.length + tail.length);
  copy.set(head);
  copy.set(tail, head.length);
  return copy;
}
