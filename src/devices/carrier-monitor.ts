import { type Addon, checkErrno } from './addon.ts';
import { NETLINK_HEADER, NETLINK_ROUTE, NetlinkSocket } from './netlink/netlink.ts';
import { INTERFACE_INDEX, readLink } from './netlink/rtnetlink.ts';

const RTMGRP_LINK = 1;

/** Tracks each port's carrier state, because the kernel silently discards frames sent without a carrier. */
export class CarrierMonitor {
  /** Indexed by port: 1 if its device has no carrier. */
  readonly isCarrierDown: Uint8Array;
  /** A netlink socket whose messages the caller passes to `handleLinkEvent`. */
  readonly notificationFd: number;
  private readonly rtnetlink: NetlinkSocket;
  /** Indexed by port: the ifindex, or 0. */
  private readonly ifindexes: Int32Array;

  constructor(addon: Addon, portCount: number) {
    this.isCarrierDown = new Uint8Array(portCount);
    this.ifindexes = new Int32Array(portCount);
    this.rtnetlink = new NetlinkSocket(addon, NETLINK_ROUTE);
    this.notificationFd = checkErrno(addon.openNetlink(NETLINK_ROUTE, RTMGRP_LINK), 'subscribe to link notifications');
  }

  trackPort(port: number, index: number): void {
    this.ifindexes[port] = index;
    this.isCarrierDown[port] = index > 0 && readLink(this.rtnetlink, index)?.hasCarrier ? 0 : 1;
  }

  untrackPort(port: number): void {
    this.ifindexes[port] = this.isCarrierDown[port] = 0;
  }

  /** A negative `length` means that notifications were lost, so any device may have changed. */
  handleLinkEvent(data: DataView, offset: number, length: number): void {
    const changedIndex = data.getInt32(offset + NETLINK_HEADER + INTERFACE_INDEX, true);
    for (const [port, index] of this.ifindexes.entries())
      if (index > 0 && (length < 0 || index === changedIndex)) this.trackPort(port, index);
  }
}
