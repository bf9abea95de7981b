import { CLIENT, SERVER } from './objects.ts';
import {
  buildEthernet,
  buildIp,
  buildTcp,
  buildUdp,
  computeChecksum,
  concatBytes,
  encodeAddress,
  encodeUint16,
  encodeUint32,
} from './packets.ts';

// Tunneled packets from the client to the server, both segmented and as GSO frames.

const INNER_ADDRESSES = { 4: ['192.0.2.1', '192.0.2.2'], 6: ['2001:db8::1', '2001:db8::2'] };
const encodeEthertype = (packet) => encodeUint16(packet[0] >>> 4 === 6 ? 0x86dd : 0x0800);
const encapsulateInVxlan = (packet) =>
  concatBytes(encodeUint32(0x08000000), encodeUint32(42 << 8), buildEthernet(packet));

function encapsulateInUdp(family, port, body, hasChecksum = true) {
  const packet = buildUdp(CLIENT[family], 9, SERVER[family], port, body);
  const datagram = packet.subarray(-8 - body.length);
  if (!hasChecksum) datagram.writeUInt16BE(0, 6);
  return [17, datagram];
}

function encapsulateInChecksummedGre(packet) {
  const body = concatBytes(
    encodeUint16(0xa000),
    encodeUint16(0x6558),
    encodeUint32(0),
    encodeUint32(42),
    buildEthernet(packet),
  );
  body.writeUInt16BE(computeChecksum(body), 4);
  return [47, body];
}

/** Each function returns the outer protocol and payload for an inner packet. */
export const TUNNELS = {
  vxlan: (packet, family) => encapsulateInUdp(family, 4789, encapsulateInVxlan(packet)),
  'vxlan on any port, with no checksum': (packet, family) =>
    encapsulateInUdp(family, 999, encapsulateInVxlan(packet), false),
  geneve: (packet, family) =>
    encapsulateInUdp(
      family,
      6081,
      concatBytes(
        [2, 0],
        encodeEthertype(packet),
        encodeUint32(42 << 8),
        encodeUint32(0x01020301),
        encodeUint32(7),
        packet,
      ),
    ),
  'udp with a header of odd length': (packet, family) => encapsulateInUdp(family, 999, concatBytes([1, 2, 3], packet)),
  gre: (packet) => [47, concatBytes(encodeUint16(0), encodeEthertype(packet), packet)],
  'gretap with a key and a checksum': encapsulateInChecksummedGre,
  'ip-in-ip': (packet) => [packet[0] >>> 4 === 6 ? 41 : 4, packet],
};

/** Segment number `index` of a GSO frame, whose payload starts at byte `offset`. */
export function buildTunneledFrame(
  { tunnel, outer, inner, protocol },
  data,
  { flags = 'PA', index = 0, offset = 0 } = {},
) {
  const [src, dst] = INNER_ADDRESSES[inner];
  const transport =
    protocol === 6 ? buildTcp(src, 1, dst, 2, flags, { seq: 1000 + offset, data }) : buildUdp(src, 1, dst, 2, data);
  const packet = buildIp(src, dst, protocol, transport.subarray(inner === 4 ? 20 : 40), { id: 1 + index });
  return buildEthernet(buildIp(CLIENT[outer], SERVER[outer], ...TUNNELS[tunnel](packet, outer), { id: 1 + index }));
}

/** A virtio-net header and a frame, with a gso_size of `size`. */
export function buildGsoRecord(kind, data, size) {
  const frame = buildTunneledFrame(kind, data);
  const [header, field] = kind.protocol === 6 ? [20, 16] : [8, 6];
  const start = frame.length - data.length - header;
  const pseudoHeader = concatBytes(
    ...INNER_ADDRESSES[kind.inner].map(encodeAddress),
    [0, kind.protocol],
    encodeUint16(header + data.length),
  );
  frame.writeUInt16BE(0xffff - computeChecksum(pseudoHeader), start + field);
  const type = kind.protocol === 17 ? 5 : kind.inner === 4 ? 1 : 4;
  return concatBytes(
    [1, type],
    ...[start + header, size, start, field].map((value) => encodeUint16(value).reverse()),
    frame,
  );
}

export const KINDS = Object.keys(TUNNELS).flatMap((tunnel) =>
  [4, 6].flatMap((outer) => [4, 6].flatMap((inner) => [6, 17].map((protocol) => ({ tunnel, outer, inner, protocol })))),
);
