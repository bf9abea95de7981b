import { ETHERTYPE_ARP, ETHERTYPE_IPV4, ETHERTYPE_IPV6 } from '../net/protocols.ts';
import { getDestinationMac, getEthertype, VLAN_TAG_TYPES } from './ethernet.ts';
import type { Frame } from './frame.ts';

/** STP has no EtherType, so it is identified by destination MAC: the IEEE group or Cisco's PVST+ group. */
export const STP = -1;
const STP_GROUPS = [0x0180c2000000, 0x01000ccccccd];
const FIRST_ETHERTYPE = 0x600;

const EVALUATED_TYPES = { IPv4: ETHERTYPE_IPV4, ARP: ETHERTYPE_ARP, IPv6: ETHERTYPE_IPV6 };
const PASSTHROUGH_TYPES = { LLDP: 0x88cc, LACP: 0x8809, STP };

/** Returns the frame's EtherType, or STP. */
export function getLinkProtocol(frame: Frame): number {
  const type = getEthertype(frame);
  return type < FIRST_ETHERTYPE && STP_GROUPS.includes(getDestinationMac(frame)) ? STP : type;
}

export function formatEthertype(type: number): string {
  const [name] = Object.entries({ ...EVALUATED_TYPES, ...PASSTHROUGH_TYPES }).find(([, value]) => value === type) ?? [];
  if (type < FIRST_ETHERTYPE) return name ?? '802.3 LLC';
  return `${name ?? 'ethertype'} 0x${type.toString(16).padStart(4, '0')}`;
}

/** Accepts `lldp`, `stp`, `lacp`, or a number from 0x0600 to 0xffff. */
export function parseEthertype(text: string): number {
  const [, namedType] = Object.entries(PASSTHROUGH_TYPES).find(([name]) => name === text.toUpperCase()) ?? [];
  if (namedType) return namedType;
  const type = /^(0x[\da-f]+|\d+)$/i.test(text) ? Number(text) : 0;
  if (type < FIRST_ETHERTYPE || type > 0xffff)
    throw new Error(`--pass-ethertype ${text}: expected lldp, stp, lacp, or a number from 0x0600 to 0xffff`);
  if ([...Object.values(EVALUATED_TYPES), ...VLAN_TAG_TYPES].includes(type))
    throw new Error(`--pass-ethertype ${text}: IP, ARP and VLAN tags are always evaluated against policy`);
  return type;
}
