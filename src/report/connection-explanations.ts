import { evaluateL7Request } from '../analysis/check/request.ts';
import { type ConnectionRecord, formatLoggedRequest } from '../datapath/conntrack/record.ts';
import * as Reason from '../packet/reasons.ts';
import type { CompiledPolicy } from '../policy/compiler/compile.ts';
import { lookUpAddress } from '../policy/compiler/ipcache.ts';
import type { BackendDecision } from '../policy/evaluator/decision.ts';
import { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import type { ReportBuilder } from './builder.ts';
import type { RowExplanation } from './data.ts';
import { RuleExplainer } from './rule-explainer.ts';

const MAX_BACKENDS = 8;

/** Explains the verdict of a connection from a capture or a flow log. */
export class ConnectionExplainer {
  private readonly compiled: CompiledPolicy;
  private readonly report: ReportBuilder;
  private readonly explainer: RuleExplainer;
  private readonly evaluator: PolicyEvaluator;

  constructor(compiled: CompiledPolicy, report: ReportBuilder) {
    this.compiled = compiled;
    this.report = report;
    this.explainer = new RuleExplainer(compiled, report);
    this.evaluator = PolicyEvaluator.createWithServices(compiled);
  }

  explainConnection(record: ConnectionRecord, prefix = ''): RowExplanation[] {
    const { tables, selectorCache } = this.compiled;
    const { client, server, protocol, serverPort, names, verdict } = record;
    const { paths } = this.evaluator.getDecision(
      lookUpAddress(tables, client),
      lookUpAddress(tables, server),
      protocol,
      serverPort,
      names,
    );
    const formatTitle = (...parts: string[]): string => [prefix, ...parts].filter(Boolean).join(': ');
    if (paths.length === 0 || !Reason.isPolicyVerdict(verdict))
      return [{ title: formatTitle(`No rule decided this. The reason is ${Reason.describeVerdict(verdict)}.`) }];
    const deniedFirst = paths.toSorted(
      (a, b) => Number(Reason.isDenial(b.verdict)) - Number(Reason.isDenial(a.verdict)),
    );
    const explanations = deniedFirst.slice(0, MAX_BACKENDS).map((path): RowExplanation => {
      const { endpoint, prefix: address } = selectorCache.targets[path.backend.ipcacheIndex]!;
      const explainDirection = (isIngress: boolean): number =>
        this.report.sides.intern(
          this.explainer.buildStatements(isIngress ? path.ingress : path.egress, {
            denial: describeL7Denial(isIngress, record, path),
          }),
        );
      const backend =
        verdict & Reason.VIA_SERVICE ? `Backend ${endpoint?.name ?? address.text}, port ${path.backend.port}` : '';
      return { title: formatTitle(backend), sides: [explainDirection(false), explainDirection(true)] };
    });
    return paths.length > MAX_BACKENDS
      ? [...explanations, { title: `The Service has ${paths.length} backends in all.` }]
      : explanations;
  }
}

/** Returns the message for the direction `isIngress` if its L7 rules denied the request, and otherwise ''. */
function describeL7Denial(isIngress: boolean, record: ConnectionRecord, { l7Rules }: BackendDecision): string {
  const reason = record.verdict & Reason.REASON_MASK;
  if (!Reason.isL7Denial(reason)) return '';
  if (!Reason.isL7RuleDenial(reason))
    return `denied as ${Reason.getReasonName(reason)}, because these rules could not be applied`;
  const { deniedRequest, request = deniedRequest } = record;
  const directionRules = l7Rules.filter((ruleSet) => ruleSet.isIngress === isIngress);
  const isOnlyDirection = l7Rules.every((ruleSet) => ruleSet.isIngress === isIngress || !ruleSet.rules);
  if (!request) return isOnlyDirection ? 'denied: no rule allows the request' : 'denied at egress or at ingress';
  // The record has no HTTP headers, so use the recorded direction instead of re-evaluating the request.
  const isDeniedHere = deniedRequest?.method
    ? deniedRequest.isIngress === isIngress
    : Reason.isDenial(evaluateL7Request(directionRules, request, undefined));
  return isOnlyDirection || isDeniedHere ? `denied: no rule allows ${formatLoggedRequest(request)}` : '';
}
