import { createStatement, listL7Alternatives, listStatements, type Statement } from '../analysis/format.ts';
import { formatFieldPath } from '../manifests/diagnostic.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import type { OrderedRule } from '../policy/compiler/rule-order.ts';
import { RULE_TERMINAL } from '../policy/compiler/tables.ts';
import { explainDirection, getRuleReference } from '../policy/evaluator/explain.ts';
import { listL7Rules } from '../policy/evaluator/l7-rules.ts';
import { explainWithNearestMiss } from '../policy/evaluator/nearest-miss.ts';
import type { DirectionTrace } from '../policy/evaluator/trace.ts';
import type { ReportBuilder } from './builder.ts';
import type { PolicyStatement } from './data.ts';

const MAX_EXCERPT_LINES = 60;

export const NO_POLICY_STATEMENTS: readonly PolicyStatement[] = [
  { outcome: 'note', text: 'No policy applies in this direction.' },
];

/** Formats one direction's policy trace as sentences, each with the YAML of its rule. */
export class RuleExplainer {
  private readonly compiled: CompiledPolicy;
  private readonly report: ReportBuilder;
  private readonly rulesByKey: Map<string, OrderedRule>;
  private readonly excerpts = new Map<OrderedRule, number | undefined>();

  constructor(compiled: CompiledPolicy, report: ReportBuilder) {
    this.compiled = compiled;
    this.report = report;
    this.rulesByKey = new Map(
      compiled.orderedRules.map((orderedRule) => [
        `${orderedRule.policy.id} ${formatFieldPath(orderedRule.rule.path)} ${orderedRule.rule.action}`,
        orderedRule,
      ]),
    );
  }

  /** `denial` is the message to show if this direction's L7 rules denied the request. */
  buildStatements(
    trace: DirectionTrace | undefined,
    { denial = '', hasNearestMiss = true } = {},
  ): readonly PolicyStatement[] {
    if (!trace) return NO_POLICY_STATEMENTS;
    const explanation = (hasNearestMiss ? explainWithNearestMiss : explainDirection)(this.compiled, trace);
    const statements = listStatements(explanation);
    const l7Statements = this.buildL7Statements(trace, denial);
    if (l7Statements.length > 0) statements.splice(0, 1, ...l7Statements);
    return statements.map((statement) => this.renderStatement(statement));
  }

  /** Describes the L7 rules that restrict an allowed connection. */
  private buildL7Statements(trace: DirectionTrace, denial: string): Statement[] {
    const { tables, orderedRules } = this.compiled;
    const ruleSets = listL7Rules(tables, trace).filter(({ rules, isAudited }) => rules && (denial || !isAudited));
    const kinds = ruleSets.map(({ kind }) => kind);
    const rules = trace[denial ? 'withAudited' : 'enforced'].matched
      .map((ruleIndex) => orderedRules[ruleIndex]!)
      .filter(({ rule, actionFlags }) => actionFlags & RULE_TERMINAL && rule.l7 && kinds.includes(rule.l7.kind))
      .map((orderedRule) =>
        createStatement(
          denial ? 'note' : 'allows',
          `only ${listL7Alternatives([orderedRule.rule.l7!]).join(' or ')} is allowed by`,
          getRuleReference(orderedRule),
        ),
      );
    return denial && rules.length > 0 ? [{ outcome: 'denies', text: denial }, ...rules] : rules;
  }

  private renderStatement({ outcome, text, rule, isMatch }: Statement): PolicyStatement {
    const orderedRule = rule && this.rulesByKey.get(`${rule.policy} ${rule.field} ${rule.action}`);
    const detail = isMatch && rule?.unenforceable ? `: ${rule.unenforceable}` : '';
    return {
      outcome,
      policy: rule?.policy,
      text: `${text[0]!.toUpperCase()}${text.slice(1)}${detail}.`,
      excerpt: orderedRule && this.excerpts.getOrInsertComputed(orderedRule, () => this.internExcerpt(orderedRule)),
    };
  }

  /** A default deny has no source lines, so its excerpt is the whole spec that implies it. */
  private internExcerpt({ policy, rule }: OrderedRule): number | undefined {
    const excerpt = policy.manifest?.origin.getExcerpt?.(
      rule.action === 'isolate' ? rule.path.slice(0, -1) : rule.path,
    );
    if (!excerpt) return undefined;
    const { firstLine, lines } = excerpt;
    const omittedCount = lines.length - MAX_EXCERPT_LINES;
    return this.report.excerpts.intern({
      firstLine,
      lines: omittedCount > 1 ? [...lines.slice(0, MAX_EXCERPT_LINES), `# and ${omittedCount} more lines`] : lines,
    });
  }
}
