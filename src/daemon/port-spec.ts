import { MAX_PORTS } from '../datapath/limits/constants.ts';
import type { PortKind } from '../devices/live-ports.ts';
import { formatSuggestion } from '../manifests/suggest.ts';
import { type Prefix, parseAddressOrSubnet } from '../net/prefix.ts';
import { isGroupMac, parseMac } from '../packet/ethernet.ts';

export interface PortSpec {
  readonly kind: PortKind;
  /** A device's name, or a socket's path. */
  readonly device: string;
  readonly endpoint?: string;
  /** The nodes whose addresses may arrive on this port. */
  readonly nodes: readonly string[];
  readonly addresses: readonly Prefix[];
  readonly mac?: number;
  /** The endpoint name to use if the port is bound to an additional replica. */
  readonly replica?: string;
  /** The original spec text, if the port was added at run time. */
  readonly added?: string;
}

const SETTING_KEYS = ['endpoint', 'node', 'ip', 'mac'];

export function formatPortName({ kind, device }: PortSpec): string {
  return `${kind}:${device}`;
}

export function parsePortSpecs(texts: readonly string[]): PortSpec[] {
  const specs: PortSpec[] = [];
  for (const text of texts) specs.push(parsePortSpec(text, specs, '--port'));
  return specs;
}

/** Throws if `text` is invalid or conflicts with `existingSpecs`. */
export function parsePortSpec(text: string, existingSpecs: readonly PortSpec[], option: string): PortSpec {
  const rejectSpec = (reason: string): never => {
    throw new Error(`${option} ${text}: ${reason}`);
  };
  if (existingSpecs.length >= MAX_PORTS) rejectSpec(`a firewall has at most ${MAX_PORTS} ports`);
  const [head = '', ...settings] = text.split(',').map((part) => part.trim());
  const [, kind, device = ''] =
    /^(tap|iface|vhost):(.+)$/.exec(head) ?? rejectSpec('must start with tap:NAME, iface:NAME or vhost:PATH');
  if (kind !== 'vhost' && !/^\w[-\w.@+]{0,14}$/.test(device))
    rejectSpec('a device name is 1 to 15 letters, digits and "_-.@+"');
  const pairs = settings.map((setting) => {
    const [, key = '', value = ''] = /^([^=]+)=(.+)$/.exec(setting) ?? rejectSpec(`"${setting}" is not KEY=VALUE`);
    return SETTING_KEYS.includes(key)
      ? { key, value }
      : rejectSpec(
          `unknown setting "${key}"${formatSuggestion(key, SETTING_KEYS) || `; the settings are ${SETTING_KEYS.join(', ')}`}`,
        );
  });
  const getValues = (key: string): string[] => pairs.filter((pair) => pair.key === key).map(({ value }) => value);
  const getSingleValue = (key: string): string | undefined =>
    getValues(key).length > 1 ? rejectSpec(`${key}= is specified more than once`) : getValues(key)[0];
  const [endpoint, macText] = [getSingleValue('endpoint'), getSingleValue('mac')];
  const mac =
    macText === undefined ? undefined : (parseMac(macText) ?? rejectSpec(`"${macText}" is not a MAC address`));
  if (mac !== undefined && (isGroupMac(mac) || mac === 0)) rejectSpec(`${macText} is not a unicast MAC address`);
  if (existingSpecs.some((spec) => spec.device === device)) rejectSpec('another port has the same device');
  if (mac !== undefined && existingSpecs.some((spec) => spec.mac === mac)) rejectSpec('another port has the same mac');
  const addresses = getValues('ip').map(
    (ip) => parseAddressOrSubnet(ip) ?? rejectSpec(`"${ip}" is not an IP address or a subnet`),
  );
  if (!endpoint && (mac !== undefined || addresses.length > 0)) rejectSpec('ip= and mac= require endpoint=');
  if (endpoint && getValues('node').length > 0) rejectSpec('endpoint= and node= are mutually exclusive');
  return { kind: kind as PortSpec['kind'], device, endpoint, nodes: getValues('node'), addresses, mac };
}
