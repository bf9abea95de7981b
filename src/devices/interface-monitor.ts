import { type Addon, checkErrno, DEVICE } from './addon.ts';
import { HostNetwork } from './host.ts';
import { HostIsolationError } from './host-isolation.ts';
import { type CloseMode, Interface, type PacketSocket } from './interface.ts';
import { isTapwallChange, NETLINK_HEADER, NETLINK_NETFILTER, NETLINK_ROUTE, TYPE_OFFSET } from './netlink/netlink.ts';
import { TABLE_NAME } from './netlink/nftables.ts';
import { INTERFACE_INDEX, readLink } from './netlink/rtnetlink.ts';

const RTMGRP_LINK = 1;
const RTMGRP_TC = 8;
const NFNLGRP_NFTABLES = 1 << 6;
/** Ends an nftables transaction's notifications, and is the only one that always has its sequence number. */
const NFT_MSG_NEWGEN = 0xa0f;
/** Tags for the poller's descriptors. */
const [ROUTE_EVENT, NFTABLES_EVENT, WAKEUP_EVENT] = [0, 1, 2];
const MAX_EVENTS = 64;
const EVENT_BYTES = 1 << 15;
/** The addon's offset of a message within its slot. */
const HEADROOM = 4;
/** Attaching a BPF program causes no notification, so programs are polled, PORTS_PER_POLL ports at a time. */
const POLL_MILLISECONDS = 100;
const PORTS_PER_POLL = 16;

export type InterfaceEvent =
  | { readonly type: 'log'; readonly message: string }
  /** The port's previous socket, if any, is no longer in use. */
  | { readonly type: 'socket'; readonly name: string; readonly socket: PacketSocket | undefined };

/** Keeps `iface:` devices isolated and attached as they are created, changed and deleted. */
export class InterfaceMonitor {
  private readonly host: HostNetwork;
  private readonly allowsTakeOver: boolean;
  private readonly emit: (event: InterfaceEvent) => void;
  private readonly poller: number;
  private readonly interfaces = new Map<string, Interface>();
  private readonly lastErrors = new WeakMap<Interface, string>();
  private readonly buffer = Buffer.alloc(MAX_EVENTS * EVENT_BYTES);
  private readonly events = new Int32Array(MAX_EVENTS * 3);
  private pollQueue: string[] = [];
  private nextPollTime = 0;
  private areTablesInstalled = false;
  private transactionAffectsTables = false;

  constructor(addon: Addon, wakeupFd: number, allowsTakeOver: boolean, emit: (event: InterfaceEvent) => void) {
    this.host = new HostNetwork(addon, (message) => emit({ type: 'log', message }));
    this.allowsTakeOver = allowsTakeOver;
    this.emit = emit;
    this.poller = checkErrno(addon.openPoller(), 'create an epoll instance');
    addon.watch(this.poller, wakeupFd, WAKEUP_EVENT, DEVICE);
  }

  /** If the device is unusable, rolls back and throws; with `shouldRetry`, retries later instead. */
  add(name: string, shouldRetry: boolean): PacketSocket | undefined {
    if (!this.areTablesInstalled) {
      this.host.nameFilter.installTables();
      this.subscribe(NETLINK_ROUTE, RTMGRP_LINK | RTMGRP_TC, ROUTE_EVENT);
      this.subscribe(NETLINK_NETFILTER, NFNLGRP_NFTABLES, NFTABLES_EVENT);
      this.areTablesInstalled = true;
    }
    const device = new Interface(this.host, name, this.allowsTakeOver);
    try {
      device.open();
      if (!device.socket)
        this.log(`iface:${name}: no such device yet, so the port waits for it; to create a TAP, use tap:${name}`);
    } catch (error) {
      if (!shouldRetry) {
        device.close('rollback');
        throw error;
      }
      this.handleFailure(device, error as Error);
    }
    this.interfaces.set(name, device);
    return device.socket;
  }

  remove(name: string, mode: CloseMode): void {
    const device = this.interfaces.get(name)!;
    this.interfaces.delete(name);
    device.close(mode);
  }

  /** Blocks until a notification, a wakeup or the next poll, and handles it. */
  processEvents(): void {
    const { host, buffer, events, interfaces } = this;
    const count = checkErrno(
      host.addon.receive(this.poller, buffer, events, 0, POLL_MILLISECONDS),
      'read netlink events',
    );
    const changedIndexes = new Set<number>();
    let shouldCheckAll = false;
    let shouldRepairTables = false;
    for (let i = 0; i < count; i++) {
      const [source, length] = [events[i * 3]!, events[i * 3 + 1]!];
      if (source === WAKEUP_EVENT) continue;
      // A negative length is ENOBUFS: notifications were lost, so anything may have changed.
      const message = length < 0 ? undefined : buffer.subarray(i * EVENT_BYTES + HEADROOM).subarray(0, length);
      if (!message) shouldCheckAll = shouldRepairTables = true;
      else if (source === ROUTE_EVENT) {
        if (!isTapwallChange(message)) changedIndexes.add(message.readInt32LE(NETLINK_HEADER + INTERFACE_INDEX));
      } else if (message.readUInt16LE(TYPE_OFFSET) !== NFT_MSG_NEWGEN)
        this.transactionAffectsTables ||= message.includes(`${TABLE_NAME}\0`);
      else {
        shouldCheckAll ||= !isTapwallChange(message);
        shouldRepairTables ||= !isTapwallChange(message) && this.transactionAffectsTables;
        this.transactionAffectsTables = false;
      }
    }
    if (shouldRepairTables) this.repairTables();
    if (shouldCheckAll) host.isolation.preTcHooks.invalidateChains();
    if (shouldCheckAll || changedIndexes.size > 0) {
      const changedNames = new Set(Array.from(changedIndexes, (index) => readLink(host.rtnetlink, index)?.name));
      for (const device of interfaces.values())
        if (shouldCheckAll || changedNames.has(device.name) || changedIndexes.has(device.socket?.index ?? 0))
          this.reconcileDevice(device);
    }
    if (performance.now() >= this.nextPollTime) this.pollDevices();
  }

  private subscribe(protocol: number, groups: number, tag: number): void {
    const { addon } = this.host;
    const fd = checkErrno(addon.openNetlink(protocol, groups), 'subscribe to netlink notifications');
    checkErrno(addon.watch(this.poller, fd, tag, DEVICE), 'watch a netlink socket');
  }

  private repairTables(): void {
    this.host.nameFilter.installTables();
    for (const device of this.interfaces.values()) device.restoreNameFilter();
  }

  private pollDevices(): void {
    this.nextPollTime = performance.now() + POLL_MILLISECONDS;
    if (this.pollQueue.length === 0) this.pollQueue = [...this.interfaces.keys()];
    for (const name of this.pollQueue.splice(0, PORTS_PER_POLL)) {
      const device = this.interfaces.get(name);
      if (device) this.reconcileDevice(device, true);
    }
  }

  private reconcileDevice(device: Interface, isPoll = false): void {
    const previousSocket = device.socket;
    try {
      const link = device.findBoundLink();
      if (link && isPoll) this.host.isolation.verifyPrograms(link);
      else if (link) this.host.isolation.verify(link);
      else {
        if (previousSocket) this.log(`iface:${device.name} was removed`);
        device.socket = undefined;
        device.open();
        this.lastErrors.delete(device);
      }
    } catch (error) {
      this.handleFailure(device, error as Error);
    }
    if (device.socket !== previousSocket) this.emit({ type: 'socket', name: device.name, socket: device.socket });
  }

  private handleFailure(device: Interface, error: Error): void {
    let { message } = error;
    device.socket = undefined;
    if (error instanceof HostIsolationError) {
      try {
        device.shutDown();
        message += '. Its link is down until it can be isolated';
      } catch (linkError) {
        message += `. It is detached, but its link could not be taken down: ${(linkError as Error).message}`;
      }
    }
    if (message !== this.lastErrors.get(device)) this.log(message);
    this.lastErrors.set(device, message);
  }

  private log(message: string): void {
    this.emit({ type: 'log', message });
  }
}
