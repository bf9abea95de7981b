import { createHash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import type { Addon } from './addon.ts';
import { HostIsolation } from './host-isolation.ts';
import { NETLINK_ROUTE, NetlinkSocket } from './netlink/netlink.ts';
import { NameFilter } from './netlink/nftables.ts';
import { type LinkState, readLink } from './netlink/rtnetlink.ts';

/** One thread's access to this network namespace: its devices, and the two layers that isolate them from the host. */
export class HostNetwork {
  readonly addon: Addon;
  readonly rtnetlink: NetlinkSocket;
  readonly isolation: HostIsolation;
  readonly nameFilter: NameFilter;

  constructor(addon: Addon, warn: (message: string) => void) {
    this.addon = addon;
    this.rtnetlink = new NetlinkSocket(addon, NETLINK_ROUTE);
    this.isolation = new HostIsolation(addon, this.rtnetlink, warn);
    this.nameFilter = new NameFilter(addon);
  }

  findLink(name: string): LinkState | undefined {
    const index = this.addon.getInterfaceIndex(name);
    return index > 0 ? readLink(this.rtnetlink, index) : undefined;
  }

  isIsolated(name: string): boolean {
    const link = this.findLink(name);
    return this.nameFilter.has(name) || (link !== undefined && this.isolation.isApplied(link.index));
  }

  /** Removes a device's host isolation. Returns false if it was not isolated. */
  release(name: string): boolean {
    const wasIsolated = this.isIsolated(name);
    const link = this.findLink(name);
    this.nameFilter.delete(name);
    if (link) this.isolation.remove(link.index);
    return wasIsolated;
  }
}

/** Returns an id for this network namespace that is unique across machines and reboots. */
export function computeNamespaceId(addon: Addon): string {
  const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8');
  const parts = [bootId, statSync('/proc/self/ns/net').ino, addon.getNamespaceCookie()];
  return createHash('sha256').update(parts.join()).digest('hex').slice(0, 16);
}
