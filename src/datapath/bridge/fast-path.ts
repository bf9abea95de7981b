import { ETHERNET_HEADER_BYTES, TCP, UDP } from '../../net/protocols.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { DHCP_CLIENT_PORT, DHCP_SERVER_PORT } from '../../packet/dhcp.ts';
import { DHCPV6_CLIENT_PORT, DHCPV6_SERVER_PORT } from '../../packet/dhcpv6.ts';
import { isLinkLocal } from '../../packet/ip.ts';
import { hasFastPathOffload } from '../../packet/virtio.ts';
import { lookUpIpv4, lookUpIpv6 } from '../../policy/compiler/ipcache.ts';
import { UNKNOWN_PORT } from './mac-table.ts';
import { NO_OWNER } from './port-bindings.ts';
import type { BridgeState } from './state.ts';

/**
 * Validates the source and selects the output port without allocating, for untagged unicast TCP or UDP whose
 * destination MAC matches its destination address. It never drops: for any other frame it returns false, and the caller
 * must use `checkSource` and `selectOutputPort`.
 */
export function tryFastPathForward({ ports, fdb }: BridgeState, data: DataView, descriptor: number): boolean {
  if (!isFastPathEligible(data, descriptor)) return false;
  const { tables, macs } = ports;
  const port = Descriptor.PORT[descriptor]!;
  const start = Descriptor.START[descriptor]!;
  const isIpv6 = (Descriptor.PROTOCOL_FAMILY[descriptor]! & Descriptor.IS_IPV6) !== 0;
  const srcIndex = isIpv6
    ? lookUpIpv6(
        tables,
        Descriptor.SRC_0[descriptor]!,
        Descriptor.SRC_1[descriptor]!,
        Descriptor.SRC_2[descriptor]!,
        Descriptor.SRC[descriptor]!,
      )
    : lookUpIpv4(tables.ipv4Trie, Descriptor.SRC[descriptor]!);
  const srcMac = data.getUint16(start + 6) * 2 ** 32 + data.getUint32(start + 8);
  const isSourceValid =
    ports.findOwnerPort(srcIndex) === port
      ? macs[port] === srcMac
      : !ports.isEndpointPort(port) && ports.canUseAddress(port, srcIndex) && fdb.admitSourceMac(port, srcMac);
  if (!isSourceValid) return false;

  const dstIndex = isIpv6
    ? lookUpIpv6(
        tables,
        Descriptor.DST_0[descriptor]!,
        Descriptor.DST_1[descriptor]!,
        Descriptor.DST_2[descriptor]!,
        Descriptor.DST[descriptor]!,
      )
    : lookUpIpv4(tables.ipv4Trie, Descriptor.DST[descriptor]!);
  const dstMac = data.getUint16(start) * 2 ** 32 + data.getUint32(start + 2);
  const ownerPort = ports.findOwnerPort(dstIndex);
  const outPort = ownerPort === NO_OWNER ? fdb.findPort(dstMac) : ownerPort;
  if (
    outPort === port ||
    (ownerPort === NO_OWNER ? outPort === UNKNOWN_PORT || ports.isEndpointPort(outPort) : macs[ownerPort] !== dstMac)
  )
    return false;
  Descriptor.OUT_PORT[descriptor] = outPort;
  Descriptor.FLAGS[descriptor]! |= Descriptor.IS_SWITCHED;
  return true;
}

function isFastPathEligible(data: DataView, descriptor: number): boolean {
  const protocolFamily = Descriptor.PROTOCOL_FAMILY[descriptor]!;
  const dstPort = Descriptor.PORTS[descriptor]! & 0xffff;
  const mayBeDhcp =
    dstPort === DHCP_SERVER_PORT ||
    dstPort === DHCP_CLIENT_PORT ||
    dstPort === DHCPV6_SERVER_PORT ||
    dstPort === DHCPV6_CLIENT_PORT;
  const isGlobalUnicast =
    protocolFamily & Descriptor.IS_IPV6
      ? Descriptor.DST_0[descriptor]! >>> 24 !== 0xff &&
        !isLinkLocal(Descriptor.SRC_0[descriptor]!) &&
        !isLinkLocal(Descriptor.DST_0[descriptor]!)
      : Descriptor.DST[descriptor]! >>> 29 !== 7;
  return (
    (Descriptor.VERDICT[descriptor]! | (Descriptor.FLAGS[descriptor]! & Descriptor.IS_FRAGMENT)) === 0 &&
    ((protocolFamily & 255) === TCP || ((protocolFamily & 255) === UDP && !mayBeDhcp)) &&
    Descriptor.NETWORK[descriptor] === Descriptor.START[descriptor]! + ETHERNET_HEADER_BYTES &&
    isGlobalUnicast &&
    hasFastPathOffload(data, descriptor)
  );
}
