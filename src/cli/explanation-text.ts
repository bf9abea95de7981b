import type { CheckResult, Path, PathPeer } from '../analysis/check/check.ts';
import type { TestFailure } from '../analysis/check/test-table.ts';
import { listL7Alternatives, listStatements, type Statement } from '../analysis/format.ts';
import type { Explanation, RuleReference } from '../policy/evaluator/explain.ts';
import type { L7 } from '../policy/rules/model.ts';
import { formatNotes } from './terminal.ts';

export function formatCheckResult({ notes, paths }: CheckResult): string[] {
  return [...formatNotes(notes), ...paths.flatMap(formatPathResult)];
}

export function formatTestRow({ src, dst, proto, port }: Pick<TestFailure, 'src' | 'dst' | 'proto' | 'port'>): string {
  return `${src} -> ${dst} ${port}/${proto}`;
}

export function formatTestFailure(file: string, failure: TestFailure): string[] {
  const { line, expected, actual, connection, result } = failure;
  const example = connection ? ` for ${connection.src} -> ${connection.dst} ${connection.port}` : '';
  return [
    `${file}:${line}: ${formatTestRow(failure)}: expected ${expected}, got ${actual}${example}`,
    ...formatCheckResult(result).map((text) => `  ${text}`),
  ];
}

function formatPathResult({ src, dst, proto, port, verdict, conditions, egress, ingress }: Path): string[] {
  const formatPeer = ({ name, address, isInvented }: PathPeer): string =>
    name ? `${name} (${address}${isInvented ? ', assigned' : ''})` : address;
  const formatDirection = (label: string, subject: PathPeer, explanation: Explanation | undefined): string[] => {
    const skipReason = subject.name
      ? 'an endpoint always reaches itself'
      : `${subject.address} is no known endpoint, so it has no policy`;
    const [first, ...rest] = explanation
      ? listStatements(explanation, subject.name).flatMap(formatStatement)
      : [skipReason];
    return [`  ${label} ${first}`, ...rest.map((line) => `           ${line}`)];
  };
  return [
    `${formatPeer(src)} -> ${formatPeer(dst)} ${port}/${proto}: ${verdict}`,
    ...formatDirection('egress: ', src, egress),
    ...formatDirection('ingress:', dst, ingress),
    ...conditions.flatMap(formatL7Conditions),
  ];
}

function formatL7Conditions(rules: readonly L7[]): string[] {
  return listL7Alternatives(rules).map((text, i) => `  ${i === 0 ? 'only:   ' : '     or '} ${text}`);
}

function formatStatement({ text, rule, isMatch }: Statement): string[] {
  return [text, ...(isMatch ? formatRuleDetails(rule!) : [])];
}

function formatRuleDetails({ description, labels, unenforceable }: RuleReference): string[] {
  return [
    ...(unenforceable ? [`cannot be enforced: ${unenforceable}`] : []),
    ...(description ? [`description: ${description.trim().replace(/\s+/g, ' ')}`] : []),
    ...(listExplicitLabels(labels).length > 0 ? [`labels: ${labels.join(', ')}`] : []),
  ];
}

/** Omits the rule labels that are derived from the policy's kind, name and namespace. */
export function listExplicitLabels(labels: readonly string[]): string[] {
  return labels.filter((label) => !label.includes('io.cilium.k8s.policy.'));
}
