import { getPathForms } from '../../policy/evaluator/http-path.ts';
import { isLiteralDomain } from '../../policy/rules/domains.ts';
import type { AllowRule } from './allow-rules.ts';

// Generates L7 rules from the requests recorded in a flow log.

/** With more distinct names or paths than this, the set is assumed to be unbounded and the rule is widened. */
const MAX_RULES = 64;
const ANY_NAME = [{ matchPattern: '*' }];
/** A numeric or UUID path segment is generalized to a pattern. */
const ID_SEGMENT_PATTERNS: readonly [RegExp, string][] = [
  [/^\d+$/, '[0-9]+'],
  [/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i, '[-0-9a-fA-F]+'],
];

/** Undefined if the pods need no DNS rule. */
export function buildDnsRules(rules: readonly AllowRule[]): object[] | undefined {
  const domains = rules.flatMap(({ peer }) => (peer.type === 'domain' ? peer.value : []));
  const queriedNames = rules.flatMap(({ request }) => request?.query ?? []);
  // Search domains add query names, so allow all names if no DNS query was recorded.
  if (queriedNames.length === 0) return domains.length > 0 ? ANY_NAME : undefined;
  const names = [...new Set([...queriedNames, ...domains])].sort();
  return names.length > MAX_RULES || names.some((name) => !isLiteralDomain(name))
    ? ANY_NAME
    : names.map((matchName) => ({ matchName }));
}

/** `rules` share one peer and port. Returns undefined if none has an HTTP request. */
export function buildHttpRules(rules: readonly AllowRule[]): object[] | undefined {
  const requests = rules.flatMap(({ request }) => (request?.method ? [request] : []));
  const texts = [
    ...new Set(requests.map(({ method, path }) => `${escapeRegExp(method!)} ${toPathPattern(path!)}`)),
  ].sort();
  const minimal = texts.filter((text) => !texts.includes(text + OPTIONAL_QUERY));
  if (minimal.length === 0) return undefined;
  if (minimal.length <= MAX_RULES)
    return minimal.map((text) => ({
      method: text.slice(0, text.indexOf(' ')),
      path: text.slice(text.indexOf(' ') + 1),
    }));
  return [...new Set(requests.map(({ method }) => escapeRegExp(method!)))].sort().map((method) => ({ method }));
}

/** True if only a rule with no `path` can allow `target`. Such a target is usually a probe, so it widens no rule. */
export function isAmbiguousPath(target: string): boolean {
  const forms = getPathForms(target);
  return forms !== undefined && forms.alternatives === undefined;
}

const OPTIONAL_QUERY = '(\\?.*)?';

function escapeRegExp(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}

function toPathPattern(target: string): string {
  const [path = ''] = target.split('?');
  const { normalized = path, alternatives = [] } = getPathForms(path) ?? {};
  const patterns = [...new Set([normalized, ...alternatives].map(generalizePath))];
  return (patterns.length > 1 ? `(${patterns.join('|')})` : patterns[0]) + (path === target ? '' : OPTIONAL_QUERY);
}

function generalizePath(path: string): string {
  return path
    .split('/')
    .map((segment) => ID_SEGMENT_PATTERNS.find(([pattern]) => pattern.test(segment))?.[1] ?? escapeRegExp(segment))
    .join('/');
}
