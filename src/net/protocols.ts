// LINKTYPE values of pcap and pcapng files.
export const LINK_NULL = 0;
export const LINK_ETHERNET = 1;
export const LINK_RAW = 101;
export const LINK_LOOP = 108;
export const LINK_COOKED = 113;
export const LINK_IPV4 = 228;
export const LINK_IPV6 = 229;
export const LINK_NFLOG = 239;
export const LINK_COOKED_V2 = 276;

export const ETHERTYPE_IPV4 = 0x0800;
export const ETHERTYPE_ARP = 0x0806;
export const ETHERTYPE_IPV6 = 0x86dd;
export const ETHERTYPE_VLAN = 0x8100;
export const ETHERTYPE_QINQ = 0x88a8;
export const ETHERTYPE_OLD_QINQ = 0x9100;

export const ICMP = 1;
export const IGMP = 2;
export const IPIP = 4;
export const TCP = 6;
export const UDP = 17;
export const IPV6_IN_IP = 41;
export const GRE = 47;
export const ESP = 50;
export const AH = 51;
export const ICMPV6 = 58;
export const VRRP = 112;
export const SCTP = 132;
export const ETHERNET_IN_IP = 143;

export const ETHERNET_HEADER_BYTES = 14;
export const IPV4_HEADER_BYTES = 20;
export const IPV6_HEADER_BYTES = 40;
export const TCP_HEADER_BYTES = 20;
export const UDP_HEADER_BYTES = 8;
export const SCTP_HEADER_BYTES = 12;
export const ICMP_HEADER_BYTES = 8;
export const GRE_HEADER_BYTES = 4;

export const FIN = 1;
export const SYN = 2;
export const RST = 4;
export const PSH = 8;
export const ACK = 16;
export const URG = 32;

export function hasPorts(protocol: number): boolean {
  return protocol === TCP || protocol === UDP || protocol === SCTP;
}

export function isIcmp(protocol: number): boolean {
  return protocol === ICMP || protocol === ICMPV6;
}

/** Protocol numbers by name. These are the protocols that a policy rule can specify. */
export const PROTOCOLS = { ICMP, IGMP, IPIP, TCP, UDP, IPV6: IPV6_IN_IP, GRE, ESP, AH, ICMPV6, VRRP, SCTP } as const;
const PROTOCOL_NAMES = new Map<number, string>(Object.entries(PROTOCOLS).map(([name, protocol]) => [protocol, name]));

export function formatProtocol(protocol: number): string {
  return PROTOCOL_NAMES.get(protocol) ?? String(protocol);
}

/** Accepts a case-insensitive protocol name, or a number from 0 to 255. */
export function parseProtocol(text: string): number | undefined {
  const name = text.toUpperCase();
  if (Object.hasOwn(PROTOCOLS, name)) return PROTOCOLS[name as keyof typeof PROTOCOLS];
  return /^\d{1,3}$/.test(text) && Number(text) <= 255 ? Number(text) : undefined;
}
