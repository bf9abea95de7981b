import { hasPorts, isIcmp } from './protocols.ts';

export const MAX_PORT = 65535;
const MAX_ICMP_TYPE = 255;

/** An inclusive range of destination ports or ICMP types. */
export interface PortRange {
  readonly protocol: number;
  readonly first: number;
  readonly last: number;
}

/** A named container port of the destination. Without `protocol`, the container port's protocol applies. */
export interface PortName {
  readonly name: string;
  readonly protocol?: number;
}

export function createPortRange(protocol: number, first: number, last: number = first): PortRange {
  return { protocol, first, last };
}

/** Returns the highest port or ICMP type of `protocol`, or 0 if it has neither. */
export function getMaxPort(protocol: number): number {
  return hasPorts(protocol) ? MAX_PORT : isIcmp(protocol) ? MAX_ICMP_TYPE : 0;
}

/** Formats `address:port`, with an IPv6 address in brackets. */
export function formatSocket(address: string, port: number): string {
  return address.includes(':') ? `[${address}]:${port}` : `${address}:${port}`;
}
