import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import { formatAddress } from '../net/address.ts';
import { checkErrno } from './addon.ts';
import type { HostNetwork } from './host.ts';
import { SOCKET_MARK } from './host-isolation.ts';
import { findUpperLink, type LinkState, readAddresses, readLink, setLinkUp } from './netlink/rtnetlink.ts';

/** A packet socket on these link kinds receives only host traffic, not frames switched between member ports. */
const SWITCH_KINDS = ['bridge', 'openvswitch'];

export interface PacketSocket {
  readonly fd: number;
  /** The ifindex of its device. */
  readonly index: number;
}

/**
 * - `stop`: the device, and any later device of the same name, stays isolated from the host.
 * - `delete`: the device stays isolated, and its name is removed from the nftables filter.
 * - `rollback`: the port never forwarded, so the device's original state is restored.
 */
export type CloseMode = 'stop' | 'delete' | 'rollback';

/** The device of an `iface:` port, which is isolated from the host and attached through a packet socket. */
export class Interface {
  readonly name: string;
  /** The caller closes the fd after this field is cleared or replaced. */
  socket: PacketSocket | undefined;
  private readonly host: HostNetwork;
  private readonly allowsTakeOver: boolean;
  private readonly wasIsolated: boolean;
  private isNameFiltered = false;

  constructor(host: HostNetwork, name: string, allowsTakeOver: boolean) {
    this.host = host;
    this.name = name;
    this.allowsTakeOver = allowsTakeOver;
    this.wasIsolated = host.isIsolated(name);
  }

  /** Adds `name` to the nftables filter, and opens `socket` if the device exists. */
  open(): void {
    const { host, name } = this;
    const link = host.findLink(name);
    if (link) this.checkUsable(link);
    if (!this.isNameFiltered) host.nameFilter.add(name);
    this.isNameFiltered = true;
    if (!link) return;
    host.isolation.apply(link);
    if (!link.isUp) setLinkUp(host.rtnetlink, link.index, true);
    const fd = checkErrno(host.addon.openPacketSocket(link.index, SOCKET_MARK), `attach to ${name}`, {
      EPERM: 'Run tapwall as root, or with CAP_NET_RAW and CAP_NET_ADMIN',
    });
    this.socket = { fd, index: link.index };
  }

  /** The device that `socket` is bound to, or undefined if it has been deleted, renamed or moved. */
  findBoundLink(): LinkState | undefined {
    const link = this.host.findLink(this.name);
    return this.socket && link?.index === this.host.addon.getBoundIndex(this.socket.fd) ? link : undefined;
  }

  restoreNameFilter(): void {
    if (this.isNameFiltered) this.host.nameFilter.add(this.name);
  }

  /** Sets the link down, which isolates the device regardless of its programs. `open` sets it up again. */
  shutDown(): void {
    const link = this.host.findLink(this.name);
    if (link?.isUp) setLinkUp(this.host.rtnetlink, link.index, false);
  }

  close(mode: CloseMode): void {
    const { host, name } = this;
    if (!this.isNameFiltered) return;
    const link = host.findLink(name);
    if (link && host.isolation.wasLinkDown(link.index)) {
      this.shutDown();
      host.isolation.setFilters(link.index, false);
    }
    if (mode === 'delete') host.nameFilter.delete(name);
    else if (mode === 'rollback' && !this.wasIsolated) host.release(name);
  }

  private checkUsable({ index, kind, isEthernet, master }: LinkState): void {
    const { name, host } = this;
    if (!isEthernet) throw new Error(`iface:${name}: not an Ethernet device`);
    if (SWITCH_KINDS.includes(kind))
      throw new Error(
        `iface:${name} is a bridge, and traffic between its members would not be filtered. Give each member as an iface: port instead, with --take-over`,
      );
    if (this.allowsTakeOver) return;
    const addresses = readAddresses(host.rtnetlink, index).map(formatAddress);
    const upperLink = findUpperLink(host.rtnetlink, index);
    const conflict =
      addresses.length > 0
        ? `carries the host's own address ${addresses.join(', ')}`
        : master
          ? `is a port of ${readLink(host.rtnetlink, master)?.name}`
          : upperLink && `carries ${upperLink.name}`;
    if (conflict)
      throw new Error(`iface:${name} ${conflict}, which attaching would disconnect. To attach anyway, add --take-over`);
  }
}

/** The lock is an abstract socket: scoped to the network namespace, like the device, and released on exit. */
export async function lockInterface(name: string): Promise<Server> {
  const server = createServer((socket) => socket.destroy())
    .listen(`\0tapwall/iface/${name}`)
    .unref();
  await once(server, 'listening').catch(() =>
    Promise.reject(new Error(`iface:${name}: another tapwall is attached to it`)),
  );
  return server;
}
