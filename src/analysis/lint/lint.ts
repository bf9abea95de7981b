import { createWarning, type Diagnostic } from '../../manifests/diagnostic.ts';
import { filterByKind } from '../../manifests/schemas/kinds.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { compilePolicy } from '../../policy/compiler/compile.ts';
import { SelectorCache } from '../../policy/compiler/selector-cache.ts';
import type { Policy } from '../../policy/rules/model.ts';
import { IS_NODE, MATCH_NONE } from '../../policy/rules/selector.ts';
import { findCiliumDifferences, lintCiliumPolicy } from './cilium-compatibility.ts';
import { lintDnsRules } from './dns.ts';
import { findShadowedRules } from './shadowed-rules.ts';
import { addWitnessEndpoints } from './witnesses.ts';

export function lintCluster(cluster: Cluster): Diagnostic[] {
  const witnessPolicy = compilePolicy(addWitnessEndpoints(cluster));
  const targets = new SelectorCache(cluster, cluster.policies);
  return [
    ...cluster.policies.flatMap((policy) => findEmptySelectors(policy, cluster, targets)),
    ...filterByKind(cluster.manifests, 'NetworkPolicy').flatMap((manifest) => findCiliumDifferences(manifest, targets)),
    ...filterByKind(cluster.manifests, 'CiliumNetworkPolicy', 'CiliumClusterwideNetworkPolicy').flatMap(
      lintCiliumPolicy,
    ),
    ...findEqualPriorities(cluster.policies, witnessPolicy.selectorCache),
    ...lintDnsRules(witnessPolicy),
    ...findShadowedRules(witnessPolicy),
  ];
}

/** Reports nothing if the manifests have no endpoints, because every selector would then be empty. */
function findEmptySelectors(
  { manifest, subject, rules }: Policy,
  { endpoints }: Cluster,
  targets: SelectorCache,
): Diagnostic[] {
  return [...new Set([subject, ...rules.flatMap(({ peers }) => peers)])]
    .filter((peer) => peer.path && endpoints.length > 0 && targets.select(peer).length === 0)
    .map(({ path, selector }) => {
      const reason =
        selector === MATCH_NONE
          ? 'the object that it refers to is missing or empty'
          : `no ${selector.includes(IS_NODE) ? 'node' : 'pod'} in the manifests has these labels`;
      return createWarning(manifest!, path!, 'selects-nothing', `this selector matches nothing: ${reason}`);
    });
}

function findEqualPriorities(policies: readonly Policy[], targets: SelectorCache): Diagnostic[] {
  const ordered = policies.filter(({ tier }) => tier !== 'normal');
  return ordered.flatMap((policy, i) => {
    const overlapsSubject = ({ subject }: Policy): boolean =>
      targets.select({ selector: [...subject.selector, ...policy.subject.selector] }).length > 0;
    const conflicting = ordered
      .slice(0, i)
      .find(
        (earlier) => earlier.tier === policy.tier && earlier.priority === policy.priority && overlapsSubject(earlier),
      );
    const message = `${conflicting?.id} has the same priority and some of the same pods; the API leaves their order undefined, and tapwall goes by name`;
    return conflicting ? createWarning(policy.manifest!, ['spec', 'priority'], 'equal-priority', message) : [];
  });
}
