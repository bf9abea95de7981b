import { formatProtocol } from '../../net/protocols.ts';
import type { CompiledPolicy } from '../compiler/compile.ts';
import type { OrderedRule } from '../compiler/rule-order.ts';
import { ALLOW, RULE_TERMINAL } from '../compiler/tables.ts';
import { getLabelValue } from '../inventory/labels.ts';
import type { Peer, Rule } from '../rules/model.ts';
import { formatRequirement } from '../rules/selector.ts';
import { type Explanation, explainDirection, getRuleReference } from './explain.ts';
import { isLocalNode } from './lookup.ts';
import { type DirectionTrace, forEachClause, type PolicyKey } from './trace.ts';

/** Like `explainDirection`, but adds the nearest miss for a default deny, which scans all of the subject's rules. */
export function explainWithNearestMiss(compiled: CompiledPolicy, trace: DirectionTrace): Explanation {
  const explanation = explainDirection(compiled, trace);
  const nearestMiss = explanation.isolatedBy.length > 0 ? findNearestMiss(compiled, trace.policyKey) : undefined;
  return { ...explanation, nearestMiss };
}

/** Returns the allow rule with the fewest mismatches. The port counts as one mismatch, as does each label. */
function findNearestMiss(compiled: CompiledPolicy, policyKey: PolicyKey): Explanation['nearestMiss'] {
  const matchesByRule = new Map<number, { hasPeer: boolean; hasPort: boolean; hasBoth: boolean }>();
  forEachClause(compiled.tables, policyKey, (ruleIndex, hasPeer, hasPort) => {
    const previous = matchesByRule.get(ruleIndex);
    matchesByRule.set(ruleIndex, {
      hasPeer: hasPeer || !!previous?.hasPeer,
      hasPort: hasPort || !!previous?.hasPort,
      hasBoth: (hasPeer && hasPort) || !!previous?.hasBoth,
    });
  });
  const isLocal = isLocalNode(compiled.tables, policyKey.subject, policyKey.peer);
  const target = isLocal ? compiled.selectorCache.localTargets.get(policyKey.peer)! : policyKey.peer;
  let best: { orderedRule: OrderedRule; mismatches: string[] } | undefined;
  for (const [ruleIndex, { hasPeer, hasPort, hasBoth }] of matchesByRule) {
    const orderedRule = compiled.orderedRules[ruleIndex]!;
    const { rule, policy, actionFlags } = orderedRule;
    if (
      !policy.manifest ||
      policy.audited ||
      policy.tier !== 'normal' ||
      !(actionFlags & ALLOW && actionFlags & RULE_TERMINAL)
    )
      continue;
    const peerMismatches = rule.peers
      .map((peer) => listMismatches(compiled, target, peer))
      .sort((a, b) => a.length - b.length);
    const mismatches = hasPeer ? [] : [...(peerMismatches[0] ?? ['it lists no peers'])];
    if (rule.domains) mismatches.push(`it allows only the names ${rule.domains.join(', ')}`);
    if (!hasPort || (!hasBoth && mismatches.length === 0)) mismatches.push(`it allows only ${formatPorts(rule)}`);
    // On a tie, prefer a rule that matches the peer but not the port: it is more likely the intended rule.
    if (!best || mismatches.length < best.mismatches.length + (hasPeer && !rule.domains ? 1 : 0))
      best = { orderedRule, mismatches };
  }
  return best && { ...getRuleReference(best.orderedRule), why: best.mismatches.join('; ') };
}

function listMismatches({ selectorCache }: CompiledPolicy, target: number, { selector, block }: Peer): string[] {
  const isInBlock = !block || selectorCache.select({ selector: [], block }).includes(target);
  const failed = selector.filter((requirement) => !selectorCache.satisfies(target, requirement));
  const mismatches = failed.map((requirement) => {
    if (block) return 'a CIDR matches only addresses outside the cluster';
    if (requirement.source === 'fact')
      return requirement.key === 'kind'
        ? `the peer is not a ${requirement.values}`
        : `the peer is not in namespace ${requirement.values}`;
    const actual = getLabelValue(selectorCache.targets[target]!, requirement.source, requirement.key);
    const actualText = actual ? ` (it has ${requirement.key}=${actual})` : '';
    return `the peer${requirement.source === 'namespace' ? "'s namespace" : ''} does not match ${formatRequirement(requirement)}${actualText}`;
  });
  if (isInBlock) return mismatches;
  const exceptText = block.except.length > 0 ? ` except ${block.except.map(({ text }) => text).join(', ')}` : '';
  return [...mismatches, `the address is not in ${block.cidr.text}${exceptText}`];
}

function formatPorts({ ports = [] }: Rule): string {
  const texts = ports.map((port) =>
    'name' in port
      ? `the port named ${port.name}`
      : `${port.first}${port.last > port.first ? `-${port.last}` : ''}/${formatProtocol(port.protocol)}`,
  );
  return texts.join(', ');
}
