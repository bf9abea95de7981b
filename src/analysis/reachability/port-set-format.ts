import { getMaxPort } from '../../net/port.ts';
import { hasPorts, ICMP, ICMPV6, isIcmp, parseProtocol, SCTP, TCP, UDP } from '../../net/protocols.ts';
import { ICMP_KEYS, ICMPV6_KEYS, KEY_COUNT, OTHER_KEYS, toPortKey } from '../../policy/compiler/tables.ts';
import { ECHO_TYPES, parsePortQuery } from '../check/port-query.ts';
import { getL7Constraint, listPortRuns, type PortSet, type PortSets } from './port-set.ts';

// Converts between port sets and the `proto` and `port` columns of a table.

const RANGE = /^(\d+) *[-–] *(\d+)$/;

export function isPortSetSyntax(proto: string, port: string): boolean {
  return proto === '*' || RANGE.test(port) || (port === '*' && !isPortless(parseProtocol(proto) ?? TCP));
}

const isPortless = (protocol: number): boolean => !hasPorts(protocol) && !isIcmp(protocol);

const PORTLESS = [...Array(256).keys()].filter(isPortless);

export function fromKeyRanges(sets: PortSets, ranges: readonly (readonly [first: number, last: number])[]): PortSet {
  const starts = [0, ...ranges.flatMap(([first, last]) => [first, last + 1])];
  return sets.create(starts, (key) => (ranges.some(([first, last]) => first <= key && key <= last) ? '' : undefined));
}

/** Returns the set that `proto` and `port` denote, or a port name to resolve for each destination. */
export function parsePortSet(
  sets: PortSets,
  proto: string,
  port: string,
): PortSet | { name: string; protocol?: number } {
  if (proto === '*' && /^[-*]?$/.test(port)) return sets.all;
  const protocols = proto === '*' ? [TCP, UDP, SCTP] : [parseProtocol(proto)!];
  if (port === '*' && protocols[0] === ICMP) return fromKeyRanges(sets, [[ICMP_KEYS, OTHER_KEYS - 1]]);
  const bounds = port === '*' ? ['0', String(getMaxPort(protocols[0]!))] : RANGE.exec(port)?.slice(1);
  const [from, to = from] = (bounds ?? [port]).map((text) => parsePortQuery(`${text}/${protocols[0]}`));
  if ('name' in from! || 'name' in to!)
    return { name: port.toLowerCase(), protocol: proto === '*' ? undefined : protocols[0] };
  if (from!.port > to!.port) throw new Error(`invalid port range "${port}": the first port is greater than the last`);
  // An ICMP echo type also denotes the corresponding ICMPv6 type.
  const echo = !bounds && protocols[0] === ICMP ? ECHO_TYPES.find((types) => types[4] === from!.port) : undefined;
  const ranges = protocols.map((protocol) => [toPortKey(protocol, from!.port), toPortKey(protocol, to!.port)] as const);
  return fromKeyRanges(sets, echo ? [...ranges, [toPortKey(ICMPV6, echo[6]), toPortKey(ICMPV6, echo[6])]] : ranges);
}

/** Returns rows that allow exactly `set`, in a table whose final rows deny everything else. */
export function formatPortRows(
  sets: PortSets,
  set: PortSet,
  isLiteral: boolean,
): [proto: string, port: string, verdict: string][] {
  const isDefaultAllow = getL7Constraint(set, KEY_COUNT - 1) !== undefined;
  const exceptions = sets.create(set.starts, (key) =>
    (getL7Constraint(set, key) === undefined) === isDefaultAllow ? '' : undefined,
  );
  const verdict = isDefaultAllow ? 'deny' : 'allow';
  const rows = listPortRuns(exceptions).flatMap(({ proto, first, last }): [string, string, string][] => {
    if (proto === 'IP')
      return PORTLESS.filter((protocol) => first <= protocol && protocol <= last).map((protocol) => [
        String(protocol),
        '0',
        verdict,
      ]);
    // A range is literal, whereas a single number may denote echo in both families, or a NodePort.
    const isSingle = first === last && !isLiteral && !proto.startsWith('ICMP');
    return [[proto, isSingle ? String(first) : `${first}-${last}`, verdict]];
  });
  return isDefaultAllow ? [...rows, ['*', '*', 'allow']] : rows;
}

/** The keys valid in `family`: all ports, that family's ICMP types, and the protocols without ports. */
export function getFamilyKeys(sets: PortSets, family: number): PortSet {
  const icmp = family === 4 ? ICMP_KEYS : ICMPV6_KEYS;
  return fromKeyRanges(sets, [
    [0, ICMP_KEYS - 1],
    [icmp, icmp + 255],
    ...PORTLESS.map((protocol) => [OTHER_KEYS + protocol, OTHER_KEYS + protocol] as const),
  ]);
}
