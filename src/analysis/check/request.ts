import { isForwarded, L7_DNS_DENIED, L7_SERVER_NAME_DENIED } from '../../packet/reasons.ts';
import { evaluateHttpRequest } from '../../policy/evaluator/http-rules.ts';
import { evaluateDomainName, type L7Rules } from '../../policy/evaluator/l7-rules.ts';
import { normalizeDomain } from '../../policy/rules/model.ts';

/** The L7 fields of a connection. An L7 rule is applied only if a field that it matches is given. */
export interface Request {
  readonly method?: string;
  readonly path?: string;
  readonly host?: string;
  /** Each is `Name: value`. */
  readonly headers?: readonly string[];
  readonly serverName?: string;
  /** The name in a DNS query. */
  readonly query?: string;
}

/** Returns the verdict of `l7Rules` for `request`. `domain` is the default Host header and TLS server name. */
export function evaluateL7Request(l7Rules: readonly L7Rules[], request: Request, domain: string | undefined): number {
  const { method, path, host, headers, serverName = domain, query } = request;
  const filterByKind = (kind: L7Rules['kind']): L7Rules[] => l7Rules.filter((rules) => rules.kind === kind);
  const fields = new Map<string, string>();
  for (const header of headers ?? []) {
    const [name, value] = [header.split(':')[0]!.trim().toLowerCase(), header.replace(/^[^:]*:?/, '').trim()];
    // As on the wire, a repeated header is one comma-separated list (RFC 9110, section 5.3).
    fields.set(name, fields.has(name) ? `${fields.get(name)},${value}` : value);
  }
  fields.set('host', host ?? fields.get('host') ?? domain ?? '');
  const verdicts = [
    (method ?? path ?? host ?? headers)
      ? evaluateHttpRequest(filterByKind('http'), {
          method: method?.toUpperCase() ?? 'GET',
          target: path ?? '/',
          headers: fields,
          version: '1.1',
        })
      : 0,
    serverName ? evaluateDomainName(filterByKind('tls'), normalizeDomain(serverName), L7_SERVER_NAME_DENIED) : 0,
    query ? evaluateDomainName(filterByKind('dns'), normalizeDomain(query), L7_DNS_DENIED) : 0,
  ];
  return verdicts.find((verdict) => !isForwarded(verdict)) ?? Math.max(...verdicts);
}
