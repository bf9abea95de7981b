import { LRUCache } from 'lru-cache';
import { L7_AMBIGUOUS, L7_HTTP_DENIED, L7_UNINSPECTABLE } from '../../packet/reasons.ts';
import type { HeaderMatch, HttpMatch, L7 } from '../rules/model.ts';
import { getPathForms } from './http-path.ts';
import { evaluateL7Rules, type L7Rules } from './l7-rules.ts';
import { type ByteSpan, PatternAutomaton } from './pattern-automaton.ts';

export interface HttpPolicyRequest {
  readonly method: string;
  readonly target: string;
  readonly version: string;
  /** Keyed by lowercase name. Repeated fields are joined with commas. */
  readonly headers: ReadonlyMap<string, string>;
  /** Set by a parser that found nothing to normalize or reject, so that the strings above need not be created. */
  readonly fields?: RequestFields;
}

/** The values that rules match. */
export interface RequestFields {
  readonly method: string;
  readonly host: string | ByteSpan;
  readonly path: string | ByteSpan;
  /** See `PathForms.alternatives`. */
  readonly alternativePaths: readonly string[] | undefined;
  /** If `value` is undefined, any value matches. */
  hasHeader(name: string, value: string | undefined): boolean;
}

/** Matches Upgrade protocols that carry further requests in a form that cannot be inspected. */
export const OPAQUE_UPGRADES = /h2|http|tls/i;
/** Characters that would make the host a list, or terminate the authority early in a URL built by a proxy. */
export const INVALID_HOST_CHARACTERS = /[,@/?#\\\s]/;

/** Returns undefined if a server might parse the request differently. */
function resolveFields({ method, target, headers, version }: HttpPolicyRequest): RequestFields | undefined {
  const [, authority, rest] = /^https?:\/\/([^/?]*)(.*)$/i.exec(target) ?? [];
  const isConnect = method === 'CONNECT';
  const host = isConnect ? target : (authority ?? headers.get('host') ?? '');
  const path = getPathForms(isConnect ? '' : rest === undefined ? target : rest.startsWith('/') ? rest : `/${rest}`);
  const transferEncoding = headers.get('transfer-encoding');
  const hasAmbiguousFraming =
    transferEncoding !== undefined && (version === '1.0' || transferEncoding.toLowerCase() !== 'chunked');
  if (
    path === undefined ||
    hasAmbiguousFraming ||
    INVALID_HOST_CHARACTERS.test(host) ||
    (!isConnect && host !== (headers.get('host') ?? host))
  )
    return undefined;
  return {
    method,
    host,
    path: path.normalized,
    alternativePaths: path.alternatives,
    hasHeader: (name, value) => (value === undefined ? headers.has(name) : headers.get(name) === value),
  };
}

const FIELD_BY_PSEUDO_HEADER = new Map<string, 'method' | 'path' | 'host'>([
  [':method', 'method'],
  [':path', 'path'],
  [':authority', 'host'],
]);

function matchesHeader({ name, value, needs }: HeaderMatch, fields: RequestFields): boolean {
  if (needs === 'secret') return false;
  const field = FIELD_BY_PSEUDO_HEADER.get(name);
  return field ? value === undefined || String(fields[field]) === value : fields.hasHeader(name, value);
}

/** A compiled rule set. One automaton for each field finds the matching rules, however many there are. */
class HttpMatcher {
  private readonly matches: readonly HttpMatch[];
  private readonly methods: PatternAutomaton;
  private readonly hosts: PatternAutomaton;
  private readonly paths: PatternAutomaton;

  constructor(matches: readonly HttpMatch[]) {
    this.matches = matches;
    this.methods = new PatternAutomaton(matches.map(({ method }) => method));
    this.hosts = new PatternAutomaton(matches.map(({ host }) => host));
    this.paths = new PatternAutomaton(matches.map(({ path }) => path));
  }

  /** Returns 0 if a rule allows the request. */
  getDenyReason(fields: RequestFields): number {
    const methods = this.methods.match(fields.method);
    const hosts = this.hosts.match(fields.host);
    const paths = this.paths.match(fields.path);
    const { alternativePaths } = fields;
    const alternatives = alternativePaths?.length ? this.matchPaths(alternativePaths) : paths.bits;
    let { words } = paths;
    if (hosts.words.length < words.length) words = hosts.words;
    if (methods.words.length < words.length) words = methods.words;
    let reason = L7_HTTP_DENIED;
    for (const word of words) {
      for (let bits = methods.bits[word]! & hosts.bits[word]! & paths.bits[word]!; bits !== 0; bits &= bits - 1) {
        const bit = bits & -bits;
        const { path, headers } = this.matches[word * 32 + 31 - Math.clz32(bit)]!;
        const isAmbiguous = path !== undefined && !(alternativePaths && alternatives[word]! & bit);
        const matchReason = isAmbiguous ? L7_AMBIGUOUS : getHeaderDenyReason(headers, fields);
        if (matchReason === 0) return 0;
        if (matchReason !== L7_HTTP_DENIED) reason = matchReason;
      }
    }
    return reason;
  }

  /** Returns a bitset of the rules that match all of `paths`. */
  private matchPaths(paths: readonly string[]): Int32Array {
    return paths.map((path) => this.paths.match(path).bits).reduce((a, b) => a.map((bits, word) => bits & b[word]!));
  }
}

function getHeaderDenyReason(headers: readonly HeaderMatch[], fields: RequestFields): number {
  let reason = 0;
  for (const header of headers) {
    if (matchesHeader(header, fields)) continue;
    if (!header.needs) return L7_HTTP_DENIED;
    reason = L7_UNINSPECTABLE;
  }
  return reason;
}

const matcherByRules = new WeakMap<readonly L7[], HttpMatcher>();
const keyByRule = new WeakMap<L7, string>();
/** Lets equal rule sets share a matcher, across endpoints and reloads. */
const matcherByKey = new LRUCache<string, HttpMatcher>({ max: 1 << 10 });

function compileMatcher(rules: readonly L7[]): HttpMatcher {
  const key = rules.map((rule) => keyByRule.getOrInsertComputed(rule, () => JSON.stringify(rule))).join();
  const matcher =
    matcherByKey.get(key) ?? new HttpMatcher(rules.flatMap((rule) => (rule.kind === 'http' ? rule.requests : [])));
  matcherByKey.set(key, matcher);
  matcherByRules.set(rules, matcher);
  return matcher;
}

function getDenyReason(rules: readonly L7[], fields: RequestFields | undefined): number {
  return fields ? (matcherByRules.get(rules) ?? compileMatcher(rules)).getDenyReason(fields) : L7_AMBIGUOUS;
}

export function evaluateHttpRequest(l7Rules: readonly L7Rules[], request: HttpPolicyRequest): number {
  return evaluateL7Rules(l7Rules, getDenyReason, request.fields ?? resolveFields(request));
}
