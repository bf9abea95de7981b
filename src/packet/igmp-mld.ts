import {
  type Address,
  isMulticastAddress,
  isSameAddress,
  isUnspecified,
  readIpv6Address,
  toIpv4Address,
} from '../net/address.ts';
import { ICMPV6, IGMP, IPV4_HEADER_BYTES, IPV6_HEADER_BYTES } from '../net/protocols.ts';
import { computeChecksum } from './checksum.ts';
import { trimFrame, writeMac } from './ethernet.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from './frame.ts';
import { isLinkLocal } from './ip.ts';
import { finalizeIpv6, toMulticastMac } from './ndp.ts';

// IGMP (RFC 2236, RFC 3376) and MLD (RFC 2710, RFC 3810), which have the same messages.

const HEADER_BYTES = 8;
const RECORD_COUNT = 6;
const RECORD_HEADER_BYTES = 4;
const LAST_RECORD_TYPE = 6;
const MAX_RECORDS = 64;
const ROUTER_ALERT_V4 = 0x94040000 | 0;
/** The hop-by-hop header: next header ICMPv6, a Router Alert option for MLD, and padding. */
const ROUTER_ALERT_V6 = Buffer.of(ICMPV6, 0, 5, 2, 0, 0, 1, 0);

type MessageKind = 'query' | 'join' | 'leave' | 'report';
const IGMP_KINDS: Readonly<Record<number, MessageKind>> = {
  17: 'query',
  18: 'join',
  22: 'join',
  23: 'leave',
  34: 'report',
};
const MLD_KINDS: Readonly<Record<number, MessageKind>> = { 130: 'query', 131: 'join', 132: 'leave', 143: 'report' };

export interface IgmpMldMessage {
  readonly kind: MessageKind;
  readonly groupCount: number;
}

/** Returns undefined unless the message is well-formed, link-scoped, and lists only multicast addresses. */
export function parseIgmpMld(frame: Frame): IgmpMldMessage | undefined {
  const { data, family, transport, packetEnd } = frame;
  if (frame.protocol !== (family === 4 ? IGMP : ICMPV6) || frame.fragment !== 0) return undefined;
  if (transport + HEADER_BYTES > packetEnd || packetEnd > frame.end) return undefined;
  const kind = (family === 4 ? IGMP_KINDS : MLD_KINDS)[data.getUint8(transport)];
  if (!kind || !isLinkScoped(frame)) return undefined;
  const addressBytes = family === 4 ? 4 : 16;
  const readGroup = (offset: number): Address =>
    family === 4 ? toIpv4Address(data.getInt32(offset)) : readIpv6Address(data, offset);
  const hasDestination = (address: Address): boolean => isSameAddress(getDestinationAddress(frame), address);
  if (kind === 'report') {
    const groupCount = data.getUint16(transport + RECORD_COUNT);
    const size = RECORD_HEADER_BYTES + addressBytes;
    if (groupCount === 0 || groupCount > MAX_RECORDS || transport + HEADER_BYTES + groupCount * size !== packetEnd)
      return undefined;
    for (let offset = transport + HEADER_BYTES; offset < packetEnd; offset += size) {
      // The rest of a record's header is its auxiliary data length and source count.
      const [type, counts] = [data.getUint8(offset), data.getUint32(offset) & 0xffffff];
      if (
        type === 0 ||
        type > LAST_RECORD_TYPE ||
        counts !== 0 ||
        !isMulticastAddress(readGroup(offset + RECORD_HEADER_BYTES))
      )
        return undefined;
    }
    return hasDestination(getLinkScopeGroup(family, 22)) ? { kind, groupCount } : undefined;
  }
  const end = transport + (family === 4 ? HEADER_BYTES : HEADER_BYTES + addressBytes);
  const isNewerQuery = kind === 'query' && packetEnd === end + 4 && data.getUint16(end + 2) === 0;
  if (packetEnd !== end && !isNewerQuery) return undefined;
  const group = readGroup(end - addressBytes);
  const isValid =
    kind === 'query' && isUnspecified(group)
      ? hasDestination(getLinkScopeGroup(family, 1))
      : isMulticastAddress(group) && hasDestination(kind === 'leave' ? getLinkScopeGroup(family, 2) : group);
  return isValid ? { kind, groupCount: 1 } : undefined;
}

/** Clears every unused or unconstrained field, to close covert channels. */
export function sanitizeIgmpMld(frame: Frame, { kind }: IgmpMldMessage): void {
  const { data, network, transport, packetEnd } = frame;
  if (kind !== 'query' || frame.family === 6) data.setUint8(transport + 1, 0);
  if (kind === 'report') data.setUint16(transport + 4, 0);
  if (frame.family === 6) {
    if (kind !== 'report')
      data.setUint32(transport + 4, kind === 'query' ? data.getUint16(transport + 4) * 0x10000 : 0);
    frame.getBytes(network + IPV6_HEADER_BYTES, transport).set(ROUTER_ALERT_V6);
    writeMac(data, frame.start, toMulticastMac(getDestinationAddress(frame)));
    finalizeIpv6(data, network, transport, packetEnd);
  } else {
    // DSCP CS6 (network control), identification 0, and the DF flag.
    data.setUint8(network + 1, 0xc0);
    data.setUint32(network + 4, 0x4000);
    for (const [offset, from, to] of [
      [network + 10, network, transport],
      [transport + 2, transport, packetEnd],
    ] as const) {
      data.setUint16(offset, 0);
      data.setUint16(offset, computeChecksum(data, from, to));
    }
    writeMac(data, frame.start, 0x01005e000000 + (frame.dst3 & 0x7fffff));
  }
  trimFrame(frame, packetEnd);
}

/** True if the TTL or hop limit is 1, and the only IP option, if any, is Router Alert. */
function isLinkScoped(frame: Frame): boolean {
  const { data, network, transport } = frame;
  if (frame.family === 6)
    return (
      data.getUint16(network + 6) === 1 &&
      transport === network + IPV6_HEADER_BYTES + ROUTER_ALERT_V6.length &&
      (isLinkLocal(frame.src0) || isUnspecified(getSourceAddress(frame)))
    );
  const optionBytes = transport - network - IPV4_HEADER_BYTES;
  return (
    data.getUint8(network + 8) === 1 &&
    (optionBytes === 0 || (optionBytes === 4 && data.getInt32(transport - 4) === ROUTER_ALERT_V4))
  );
}

/** Returns 224.0.0.`groupId` or ff02::`groupId`. */
function getLinkScopeGroup(family: number, groupId: number): Address {
  return family === 4 ? toIpv4Address(0xe0000000 | groupId) : { family, words: [0xff020000 | 0, 0, 0, groupId] };
}
