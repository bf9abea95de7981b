import { formatLocation, type SourceLocation } from '../manifests/diagnostic.ts';
import type { Explanation, RuleReference } from '../policy/evaluator/explain.ts';
import type { HttpMatch, L7 } from '../policy/rules/model.ts';

export function formatRuleReference(reference: RuleReference): string {
  const { policy, file, field, name } = reference;
  const rule = [field, name && `"${name}"`].filter(Boolean).join(' ');
  return `${policy}${rule ? `, ${rule}` : ''}${file ? ` (${formatLocation(reference as SourceLocation)})` : ''}`;
}

/** One sentence of an explanation, without capitalization or a period. The CLI and the HTML report render these. */
export interface Statement {
  readonly outcome: 'allows' | 'denies' | 'isolates' | 'note';
  readonly text: string;
  readonly rule?: RuleReference;
  /** True if `rule` matched the connection and decided it, or was passed over. */
  readonly isMatch?: boolean;
}

export function createStatement(
  outcome: Statement['outcome'],
  prefix: string,
  rule: RuleReference,
  suffix = '',
): Statement {
  // A default deny is implied by its policy, and has no field of its own.
  const reference = formatRuleReference(rule.action === 'isolate' ? { ...rule, field: undefined } : rule);
  return { outcome, rule, text: `${prefix} ${reference}${suffix}` };
}

/** The first statement gives the verdict. `subject` names the endpoint whose policy is explained. */
export function listStatements(
  { verdict, decidedBy, isolatedBy, passedOver, nearestMiss, audit }: Explanation,
  subject = 'it',
): Statement[] {
  const isAllowed = verdict === 'allow';
  const outcome = isAllowed ? 'allows' : 'denies';
  const statements: (Statement | undefined)[] = [
    decidedBy
      ? { ...createStatement(outcome, isAllowed ? 'allowed by' : 'denied by', decidedBy), isMatch: true }
      : {
          outcome,
          text: isAllowed ? `allowed: no policy isolates ${subject}` : 'denied by default: no rule allows it',
        },
    ...isolatedBy.map((policy) => createStatement('isolates', 'isolated by', policy)),
    ...passedOver.map((rule) => ({
      ...createStatement('note', rule.unenforceable ? 'not allowed by' : 'passed on by', rule),
      isMatch: true,
    })),
    nearestMiss && createStatement('note', 'nearest miss:', nearestMiss, `: ${nearestMiss.why}`),
    audit &&
      createStatement(isAllowed ? 'denies' : 'note', `audit: would be ${isAllowed ? 'denied' : 'allowed'} by`, audit),
  ];
  return statements.filter((statement) => statement !== undefined);
}

/** The requests that `rules` accept, sorted and deduplicated so that rule order and grouping do not matter. */
export function listL7Alternatives(rules: readonly L7[]): string[] {
  const texts = rules.flatMap((rule) =>
    rule.kind === 'http'
      ? rule.requests.map(formatHttpMatch)
      : rule.names.map((name) => `${rule.kind === 'dns' ? 'DNS for' : 'TLS to'} ${name}`),
  );
  return texts.includes(ANY_REQUEST) ? [ANY_REQUEST] : [...new Set(texts)].sort();
}

const ANY_REQUEST = 'HTTP';

function formatHttpMatch({ method, path, host, headers }: HttpMatch): string {
  const fields = headers.map(({ name, value }) => `header ${name}${value ? `: ${value}` : ''}`).sort();
  return [ANY_REQUEST, method, path && `path ${path}`, host && `host ${host}`, ...fields].filter(Boolean).join(' ');
}
