import { type Address, readIpv6Address, toIpv4Address } from '../net/address.ts';
import { IPV4_HEADER_BYTES, IPV6_HEADER_BYTES } from '../net/protocols.ts';
import type { Frame } from './frame.ts';
import { LOOSE_SOURCE_ROUTE, NO_OPERATION, ROUTING, STRICT_SOURCE_ROUTE, V6_NEXT_HEADER } from './ip.ts';

const V4_ROUTE_OPTIONS = [LOOSE_SOURCE_ROUTE, STRICT_SOURCE_ROUTE];
/** The routing types with uncompressed addresses: type 0 (RFC 2460), Mobile IPv6 and segment routing. */
const UNCOMPRESSED_TYPES = [0, 2, 4];

/** Returns a source route's addresses, or undefined if it is unparsable or other headers could list more. */
export function parseSourceRoute(frame: Frame): Address[] | undefined {
  const { data, family, network, transport } = frame;
  const offset = network + (family === 4 ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES);
  if (transport > frame.end) return undefined;
  if (family === 4) {
    const option = data.getUint8(offset) === NO_OPERATION ? offset + 1 : offset;
    const length = data.getUint8(option + 1);
    if (!V4_ROUTE_OPTIONS.includes(data.getUint8(option)) || (transport - option - length) >>> 0 > 1) return undefined;
    return Array.from({ length: (length - 3) >> 2 }, (_, i) => toIpv4Address(data.getInt32(option + 3 + i * 4)));
  }
  const units = data.getUint8(offset + 1);
  const isUncompressed =
    data.getUint8(network + V6_NEXT_HEADER) === ROUTING && UNCOMPRESSED_TYPES.includes(data.getUint8(offset + 2));
  if (!isUncompressed || offset + 8 + units * 8 !== transport) return undefined;
  return Array.from({ length: units >> 1 }, (_, i) => readIpv6Address(data, offset + 8 + i * 16));
}
