import { constants } from 'node:os';
import { type Address, readIpv6Address, toIpv4Address } from '../../net/address.ts';
import { toDataView } from '../../packet/batch.ts';
import {
  buildAttribute,
  checkNetlinkReply,
  decodeString,
  encodeUint32,
  findAttribute,
  type NetlinkSocket,
  parseAttributes,
  REQUEST_ACK,
  REQUEST_DUMP,
} from './netlink.ts';

// Link and address requests; see rtnetlink(7).

const RTM_GETLINK = 18;
const RTM_SETLINK = 19;
const IFINFOMSG = 16;
const IFI_TYPE = 2;
/** The offset of the ifindex in ifinfomsg, ifaddrmsg and tcmsg. */
export const INTERFACE_INDEX = 4;
const IFI_FLAGS = 8;
const IFI_CHANGE = 12;
const ARPHRD_ETHER = 1;
const IFF_UP = 1;
const IFF_LOWER_UP = 0x10000;
const IFLA_ADDRESS = 1;
const IFLA_IFNAME = 3;
const IFLA_LINK = 5;
const IFLA_MASTER = 10;
const IFLA_LINKINFO = 18;
const IFLA_EXT_MASK = 29;
const IFLA_LINK_NETNSID = 37;
const IFLA_XDP = 43;
const IFLA_INFO_KIND = 1;
const IFLA_XDP_ATTACHED = 2;
const XDP_MODES = [undefined, 'native', 'generic', 'offloaded'];
const SKIP_STATISTICS = 8;

const RTM_GETADDR = 22;
const IFADDRMSG = 8;
const IFA_SCOPE = 3;
const IFA_ADDRESS = 1;
const IFA_LOCAL = 2;
const SCOPE_LINK = 253;

export interface LinkState {
  readonly index: number;
  readonly name: string;
  readonly kind: string;
  readonly isEthernet: boolean;
  readonly isUp: boolean;
  readonly hasCarrier: boolean;
  /** The ifindex of its master bridge or bond. */
  readonly master: number | undefined;
  /** Set if an XDP program is attached. */
  readonly xdpMode: string | undefined;
}

/** Returns undefined if no device has this `index`. */
export function readLink(rtnetlink: NetlinkSocket, index: number): LinkState | undefined {
  const replies = rtnetlink.sendRequest(RTM_GETLINK, REQUEST_ACK, buildLinkHeader(index));
  return replies === -constants.errno.ENODEV
    ? undefined
    : parseLink(checkNetlinkReply(replies, "read a device's state")[0]!);
}

/** Returns a device stacked on ifindex `index`, such as a VLAN. */
export function findUpperLink(rtnetlink: NetlinkSocket, index: number): LinkState | undefined {
  const request = Buffer.concat([buildLinkHeader(0), buildAttribute(IFLA_EXT_MASK, encodeUint32(SKIP_STATISTICS))]);
  return checkNetlinkReply(rtnetlink.sendRequest(RTM_GETLINK, REQUEST_DUMP, request), 'list the devices')
    .filter((link) => findAttribute(link, IFINFOMSG, IFLA_LINK)?.readInt32LE() === index)
    .filter((link) => !findAttribute(link, IFINFOMSG, IFLA_LINK_NETNSID))
    .map(parseLink)
    .find(({ kind }) => kind !== 'veth');
}

/** Returns the device's addresses, excluding IPv6 link-local ones, which every device has. */
export function readAddresses(rtnetlink: NetlinkSocket, index: number): Address[] {
  return checkNetlinkReply(
    rtnetlink.sendRequest(RTM_GETADDR, REQUEST_DUMP, Buffer.alloc(IFADDRMSG)),
    'list the addresses',
  ).flatMap((message): Address[] => {
    if (message.readInt32LE(INTERFACE_INDEX) !== index) return [];
    const bytes = findAttribute(message, IFADDRMSG, IFA_LOCAL) ?? findAttribute(message, IFADDRMSG, IFA_ADDRESS);
    if (bytes?.length === 4) return [toIpv4Address(bytes.readInt32BE())];
    if (bytes?.length !== 16 || message[IFA_SCOPE] === SCOPE_LINK) return [];
    return [readIpv6Address(toDataView(bytes), 0)];
  });
}

export function setLinkUp(rtnetlink: NetlinkSocket, index: number, isUp: boolean): void {
  const request = buildLinkHeader(index);
  request.writeUInt32LE(isUp ? IFF_UP : 0, IFI_FLAGS);
  request.writeUInt32LE(IFF_UP, IFI_CHANGE);
  checkNetlinkReply(rtnetlink.sendRequest(RTM_SETLINK, REQUEST_ACK, request), `set a link ${isUp ? 'up' : 'down'}`);
}

export function setLinkMac(rtnetlink: NetlinkSocket, index: number, mac: number): void {
  const bytes = Buffer.alloc(6);
  bytes.writeUIntBE(mac, 0, 6);
  checkNetlinkReply(
    rtnetlink.sendRequest(
      RTM_SETLINK,
      REQUEST_ACK,
      Buffer.concat([buildLinkHeader(index), buildAttribute(IFLA_ADDRESS, bytes)]),
    ),
    "set a device's MAC",
  );
}

function buildLinkHeader(index: number): Buffer {
  const header = Buffer.alloc(IFINFOMSG);
  header.writeInt32LE(index, INTERFACE_INDEX);
  return header;
}

function parseLink(link: Buffer): LinkState {
  const flags = link.readUInt32LE(IFI_FLAGS);
  const attributes = parseAttributes(link.subarray(IFINFOMSG));
  const xdp = parseAttributes(attributes.get(IFLA_XDP)).get(IFLA_XDP_ATTACHED)?.[0] ?? 0;
  return {
    index: link.readInt32LE(INTERFACE_INDEX),
    name: decodeString(attributes.get(IFLA_IFNAME)),
    kind: decodeString(parseAttributes(attributes.get(IFLA_LINKINFO)).get(IFLA_INFO_KIND)),
    isEthernet: link.readUInt16LE(IFI_TYPE) === ARPHRD_ETHER,
    isUp: (flags & IFF_UP) !== 0,
    hasCarrier: (flags & IFF_LOWER_UP) !== 0,
    master: attributes.get(IFLA_MASTER)?.readInt32LE(),
    xdpMode: xdp < XDP_MODES.length ? XDP_MODES[xdp] : 'several modes',
  };
}
