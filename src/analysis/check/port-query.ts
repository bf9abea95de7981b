import { isPortName } from '../../manifests/schemas/schema.ts';
import { getMaxPort } from '../../net/port.ts';
import { parseProtocol, TCP } from '../../net/protocols.ts';

/** A parsed port argument. A name without a protocol uses the protocol that the destination declares. */
export type PortQuery =
  { readonly protocol: number; readonly port: number } | { readonly protocol?: number; readonly name: string };

export const ECHO_TYPES = [
  { 4: 8, 6: 128 },
  { 4: 0, 6: 129 },
];

/** Parses `80`, `53/udp`, `8/icmp`, `http`, `dns/udp`, or `0/gre` for a protocol without ports. */
export function parsePortQuery(text: string): PortQuery {
  const [port = '', protocolName, ...extra] = text.toLowerCase().split('/');
  const protocol = protocolName === undefined ? undefined : parseProtocol(protocolName);
  if (extra.length > 0 || (protocolName !== undefined && protocol === undefined)) {
    throw new Error(
      `"${text}" has no known protocol after the "/"; expected a port such as 80, 53/udp, 8/icmp or http`,
    );
  }
  const isPortless = protocol !== undefined && getMaxPort(protocol) === 0;
  if (isPortless && /^[-0*]?$/.test(port)) return { protocol, port: 0 };
  if (isPortless) throw new Error(`"${text}": protocol ${protocolName} has no ports; expected 0/${protocolName}`);
  const max = getMaxPort(protocol ?? TCP);
  if (/^\d+(\.0+)?$/.test(port) && Number(port) <= max) return { protocol: protocol ?? TCP, port: Number(port) };
  if (max > 255 && isPortName(port)) return { protocol, name: port };
  throw new Error(
    `"${port}" is not ${max > 255 ? 'a port: a number up to 65535, or a name' : 'an ICMP type: a number up to 255'}`,
  );
}
