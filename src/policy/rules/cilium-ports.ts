import type { FieldPath } from '../../manifests/diagnostic.ts';
import type { CiliumEntry } from '../../manifests/schemas/cilium.ts';
import { type DomainSelector, type HttpRule, parseIcmpType } from '../../manifests/schemas/cilium-ports.ts';
import { createPortRange, MAX_PORT, type PortName, type PortRange } from '../../net/port.ts';
import { hasPorts, ICMP, ICMPV6, PROTOCOLS } from '../../net/protocols.ts';
import { type HeaderMatch, type HttpMatch, type L7, normalizeDomain, type Rule } from './model.ts';

type PortRule = CiliumEntry['toPorts'][number];
export type PortConditions = Pick<Rule, 'ports' | 'l7' | 'unenforceable'>;

const TRANSPORTS = ['TCP', 'UDP', 'SCTP'] as const;

const PROXY_ONLY_FIELDS = {
  terminatingTLS: 'tapwall does not terminate TLS',
  originatingTLS: 'tapwall does not originate TLS',
  listener: 'tapwall runs no Envoy listeners',
} as const;

export function getDomainPattern({ matchName, matchPattern }: DomainSelector): string {
  return normalizeDomain(matchName ?? matchPattern!);
}

/** Returns one item for each `toPorts` rule, or one for all `icmps`. Undefined if both lists are empty. */
export function toPortConditions({ toPorts, icmps }: CiliumEntry, path: FieldPath): PortConditions[] | undefined {
  if (icmps.length > 0) {
    const types = icmps.flatMap(({ fields }) => fields);
    return [
      {
        ports: types.map((field) => createPortRange(field.family === 'IPv4' ? ICMP : ICMPV6, parseIcmpType(field)!)),
      },
    ];
  }
  return toPorts.length === 0 ? undefined : toPorts.map((rule, i) => translatePortRule(rule, [...path, 'toPorts', i]));
}

function translatePortRule(rule: PortRule, path: FieldPath): PortConditions {
  const ports = rule.ports.flatMap(toPorts);
  const markUnenforceable = (field: string, reason: string): PortConditions => ({
    ports,
    unenforceable: { path: [...path, field], reason, part: 'condition' },
  });
  for (const [field, reason] of Object.entries(PROXY_ONLY_FIELDS))
    if (rule[field as keyof typeof PROXY_ONLY_FIELDS]) return markUnenforceable(field, reason);
  return { ports, l7: toL7(rule) };
}

function toPorts({ port, endPort = 0, protocol }: PortRule['ports'][number]): (PortRange | PortName)[] {
  if (typeof port === 'string') return [{ name: port, protocol: protocol === 'ANY' ? undefined : PROTOCOLS[protocol] }];
  const lastPort = port === 0 ? MAX_PORT : Math.max(port, endPort);
  return (protocol === 'ANY' ? TRANSPORTS : [protocol]).map((name) =>
    createPortRange(PROTOCOLS[name], port, hasPorts(PROTOCOLS[name]) ? lastPort : 0),
  );
}

function toL7({ rules, serverNames }: PortRule): L7 | undefined {
  if (rules?.http?.length) return { kind: 'http', requests: rules.http.map(toHttpMatch) };
  if (rules?.dns?.length) return { kind: 'dns', names: rules.dns.map(getDomainPattern) };
  return serverNames && { kind: 'tls', names: serverNames.map(normalizeDomain) };
}

function toHttpMatch({ method, path, host, headers, headerMatches }: HttpRule): HttpMatch {
  const simpleMatches = headers.map((header): HeaderMatch => {
    // Cilium splits at the first space, not at the colon: `X-Key:true` is parsed as a header name with no value.
    const spaceIndex = header.indexOf(' ');
    if (spaceIndex < 0) return { name: header.toLowerCase(), value: undefined };
    return { name: header.slice(0, spaceIndex).replace(/:+$/, '').toLowerCase(), value: header.slice(spaceIndex + 1) };
  });
  // With `mismatch: LOG` the request is forwarded either way, so that header match is omitted.
  const detailedMatches = headerMatches
    .filter(({ mismatch }) => mismatch !== 'LOG')
    .map(
      ({ name, value, secret, mismatch }): HeaderMatch => ({
        name: name.toLowerCase(),
        value: value || undefined,
        needs: secret ? 'secret' : mismatch && 'rewrite',
      }),
    );
  return {
    method: method || undefined,
    path: path || undefined,
    host: host || undefined,
    headers: [...simpleMatches, ...detailedMatches],
  };
}
