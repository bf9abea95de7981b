import { type Address, isSameAddress, toAddressKey } from '../../net/address.ts';
import type { Frame } from '../../packet/frame.ts';
import { DHCP, QUEUED } from '../../packet/reasons.ts';
import { hasExpired } from '../limits/expiry.ts';
import { NO_OWNER } from './port-bindings.ts';

/** About 34 years. Longer leases are clamped to this, and are effectively infinite. */
const MAX_LEASE_SECONDS = 2 ** 30;
const MAX_LEASES = { dhcp: 1, dhcpv6: 8, slaac: 16 };

/** An address that an endpoint obtained by DHCP, DHCPv6 or SLAAC. Its keys are part of the saved state format. */
export interface Lease {
  readonly address: Address;
  readonly source: keyof typeof MAX_LEASES;
  readonly expires: number;
  /** For DHCP, the server identifier. `sender` is the source address of the DHCPACK: the relay or the server. */
  readonly server?: number;
  readonly sender?: number;
}

export function computeLeaseExpiry(nowSeconds: number, durationSeconds: number): number {
  return (nowSeconds + Math.min(durationSeconds, MAX_LEASE_SECONDS)) | 0;
}

/**
 * The leases of endpoint ports. The control thread adds them to the policy tables asynchronously, so a server's reply
 * is queued until then. Otherwise the endpoint's first packet from the address would be dropped as spoofed.
 */
export class LeaseTable {
  /** The listener must call `releaseReplies` once `addresses` are in the policy tables. */
  onChange: (port: number, addresses: Address[]) => void = () => {};
  onRemove: (port: number, address: Address) => void = () => {};
  private readonly byPort = new Map<number, readonly Lease[]>();
  private readonly ownerByAddress = new Map<number | string, number>();
  /** By port, the queued replies and the number of table updates that they wait for. */
  private readonly queuedReplies = new Map<number, { frames: Frame[]; pendingUpdates: number }>();

  listByPort(port: number): readonly Lease[] {
    return this.byPort.get(port) ?? [];
  }

  findOwnerPort(address: Address): number {
    return this.ownerByAddress.get(toAddressKey(address)) ?? NO_OWNER;
  }

  /** Adds or renews `lease`, and revokes it from any previous owner. */
  grant(port: number, lease: Lease): void {
    const isSame = ({ address }: Lease): boolean => isSameAddress(address, lease.address);
    const ownerPort = this.findOwnerPort(lease.address);
    if (ownerPort === port) {
      this.byPort.set(
        port,
        this.listByPort(port).map((existing) => (isSame(existing) ? lease : existing)),
      );
      return;
    }
    if (ownerPort !== NO_OWNER) this.removeMatching(ownerPort, isSame);
    // At the limit, the oldest quarter is not evicted: a host configures stable addresses before temporary ones.
    const sameSourceLeases = this.listByPort(port).filter(({ source }) => source === lease.source);
    const evicted =
      sameSourceLeases.length >= MAX_LEASES[lease.source] && sameSourceLeases[sameSourceLeases.length >> 2];
    this.updateLeases(port, [...this.listByPort(port).filter((existing) => existing !== evicted), lease]);
  }

  removeMatching(port: number, predicate: (lease: Lease) => boolean): void {
    if (this.listByPort(port).some(predicate))
      this.updateLeases(
        port,
        this.listByPort(port).filter((lease) => !predicate(lease)),
      );
  }

  /** Sets the expiry time of every lease to the result of `getExpiry`. */
  updateExpiry(getExpiry: (lease: Lease) => number): void {
    for (const [port, leases] of this.byPort)
      this.byPort.set(
        port,
        leases.map((lease) => ({ ...lease, expires: getExpiry(lease) })),
      );
  }

  expire(nowSeconds: number): void {
    for (const port of this.byPort.keys()) this.removeMatching(port, ({ expires }) => hasExpired(expires, nowSeconds));
  }

  /** Queues `reply` if the addresses of `port` are being updated. Returns the verdict for `reply`. */
  queueReplyIfPending(port: number, reply: Frame): number {
    return this.queuedReplies.get(port)?.frames.push(reply.clone()) ? QUEUED : DHCP;
  }

  releaseReplies(port: number): Frame[] {
    const queue = this.queuedReplies.get(port);
    if (!queue || --queue.pendingUpdates > 0) return [];
    this.queuedReplies.delete(port);
    return queue.frames.map((frame) => Object.assign(frame, { verdict: DHCP }));
  }

  /** Sets `leases` without calling listeners, for leases already in the policy tables or for a deleted port. */
  setLeases(port: number, leases: readonly Lease[]): void {
    for (const { address } of this.listByPort(port)) this.ownerByAddress.delete(toAddressKey(address));
    for (const { address } of leases) this.ownerByAddress.set(toAddressKey(address), port);
    this.byPort.set(port, leases);
    if (leases.length === 0) this.byPort.delete(port);
  }

  removePort(port: number): void {
    this.setLeases(port, []);
    this.queuedReplies.delete(port);
  }

  private updateLeases(port: number, leases: readonly Lease[]): void {
    for (const existing of this.listByPort(port)) if (!leases.includes(existing)) this.onRemove(port, existing.address);
    this.setLeases(port, leases);
    const { frames = [], pendingUpdates = 0 } = this.queuedReplies.get(port) ?? {};
    this.queuedReplies.set(port, { frames, pendingUpdates: pendingUpdates + 1 });
    this.onChange(
      port,
      leases.map(({ address }) => address),
    );
  }
}
