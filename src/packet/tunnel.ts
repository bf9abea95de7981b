import {
  ESP,
  ETHERTYPE_IPV4,
  ETHERTYPE_IPV6,
  GRE,
  GRE_HEADER_BYTES,
  IPIP,
  IPV6_IN_IP,
  LINK_ETHERNET,
  LINK_RAW,
  UDP,
  UDP_HEADER_BYTES,
} from '../net/protocols.ts';
import { decodeInner } from './decode.ts';
import * as Descriptor from './descriptor.ts';
import type { Frame } from './frame.ts';
import { MAX_DATAGRAM_BYTES } from './ip.ts';

const VXLAN_PORT = 4789;
/** The Linux default, which Cilium and Flannel use. */
const LINUX_VXLAN_PORT = 8472;
const GENEVE_PORT = 6081;
const TUNNEL_HEADER_BYTES = 8;
const VXLAN_HAS_VNI = 0x08;
const GENEVE_IS_CONTROL = 0x80;
const ETHERTYPE_BRIDGED = 0x6558;
const ETHERTYPE_ERSPAN = 0x88be;
const ETHERTYPE_ERSPAN_III = 0x22eb;
/** Each of these flags adds a word to the header: checksum, key, sequence number. */
const GRE_OPTION_FLAGS = [0x8000, 0x2000, 0x1000];
const GRE_HAS_SEQUENCE = 0x1000;
const GRE_ROUTING_AND_VERSION = 0x4007;
/** IPsec NAT traversal, and the WireGuard ports of Calico, Flannel and Cilium. */
const ENCRYPTED_PORTS = [4500, 51820, 51821, 51871];

export const NOT_A_TUNNEL = -1;

/** The offset and EtherType of the encapsulated packet. */
type InnerPacket = readonly [at: number, type: number];

function isTunnelPort(protocol: number, port: number): boolean {
  return (port === VXLAN_PORT || port === LINUX_VXLAN_PORT || port === GENEVE_PORT) && protocol === UDP;
}

export function mayBeTunnel(protocol: number, port: number): boolean {
  return protocol === UDP
    ? isTunnelPort(protocol, port)
    : protocol === IPIP || protocol === IPV6_IN_IP || protocol === GRE;
}

/** True if a packet of this connection, in either direction, may be encapsulated. */
export function mayCarryTunnel(protocol: number, srcPort: number, dstPort: number): boolean {
  return mayBeTunnel(protocol, dstPort) || isTunnelPort(protocol, srcPort);
}

export function mayBeEncrypted(protocol: number, port: number): boolean {
  return protocol === UDP ? port >= 4500 && ENCRYPTED_PORTS.includes(port) : protocol === ESP;
}

/** Overwrites the descriptor with the encapsulated packet. Returns the decoder's result, or NOT_A_TUNNEL. */
export function decodeTunnel(frame: Frame): number {
  const { data, descriptor, protocol, transport, wireEnd } = frame;
  const inner: InnerPacket | undefined =
    protocol === UDP ? parseUdpTunnel(frame) : protocol === GRE ? parseGre(frame) : [transport, ETHERTYPE_IPV4];
  if (!inner || ![ETHERTYPE_BRIDGED, ETHERTYPE_IPV4, ETHERTYPE_IPV6].includes(inner[1])) return NOT_A_TUNNEL;
  // If the outer packet is a first fragment, the inner packet continues in later fragments.
  if (frame.fragment !== 0) frame.set(Descriptor.WIRE_END, transport + MAX_DATAGRAM_BYTES);
  const result = decodeInner(data, descriptor, inner[0], inner[1] === ETHERTYPE_BRIDGED ? LINK_ETHERNET : LINK_RAW);
  frame.set(Descriptor.WIRE_END, wireEnd);
  return result;
}

/** VXLAN (RFC 7348) and Geneve (RFC 8926). */
function parseUdpTunnel({ data, transport, dstPort, end, packetEnd }: Frame): InnerPacket | undefined {
  const offset = transport + UDP_HEADER_BYTES;
  if (offset + TUNNEL_HEADER_BYTES > packetEnd) return undefined;
  if (offset + TUNNEL_HEADER_BYTES > end) return [offset + TUNNEL_HEADER_BYTES, ETHERTYPE_BRIDGED];
  const firstByte = data.getUint8(offset);
  if (dstPort !== GENEVE_PORT)
    return firstByte & VXLAN_HAS_VNI ? [offset + TUNNEL_HEADER_BYTES, ETHERTYPE_BRIDGED] : undefined;
  const isData = firstByte >>> 6 === 0 && !(data.getUint8(offset + 1) & GENEVE_IS_CONTROL);
  return isData ? [offset + TUNNEL_HEADER_BYTES + (firstByte & 63) * 4, data.getUint16(offset + 2)] : undefined;
}

/** GRE (RFC 2784, RFC 2890), and the three types of ERSPAN in it (draft-foschiano-erspan). */
function parseGre({ data, transport, end, packetEnd }: Frame): InnerPacket | undefined {
  if (transport + GRE_HEADER_BYTES > end)
    return transport + GRE_HEADER_BYTES > packetEnd ? undefined : [end, ETHERTYPE_IPV4];
  const [flags, type] = [data.getUint16(transport), data.getUint16(transport + 2)];
  if (flags & GRE_ROUTING_AND_VERSION) return undefined;
  const offset = transport + GRE_HEADER_BYTES + 4 * GRE_OPTION_FLAGS.filter((flag) => flags & flag).length;
  if (type === ETHERTYPE_ERSPAN) return [flags & GRE_HAS_SEQUENCE ? offset + 8 : offset, ETHERTYPE_BRIDGED];
  if (type !== ETHERTYPE_ERSPAN_III) return [offset, type];
  // The last word holds the frame type (Ethernet or IP) and the flag for a platform-specific subheader.
  const lastWord = offset + 12 <= end ? data.getUint16(offset + 10) : 0;
  return [offset + (lastWord & 1 ? 20 : 12), ((lastWord >> 10) & 31) === 2 ? ETHERTYPE_IPV4 : ETHERTYPE_BRIDGED];
}
