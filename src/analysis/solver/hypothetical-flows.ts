import { isDeepStrictEqual } from 'node:util';
import { type Family, toPrefixKey } from '../../net/prefix.ts';
import { ICMPV6 } from '../../net/protocols.ts';
import type { Cluster } from '../../policy/cluster.ts';
import type { OrderedRule } from '../../policy/compiler/rule-order.ts';
import { ALLOW, RULE_SKIPS_TIER } from '../../policy/compiler/tables.ts';
import { NAMESPACE_LABEL_PREFIX } from '../../policy/inventory/labels.ts';
import { listCidrBlocks, type Peer } from '../../policy/rules/model.ts';
import { IS_POD, requireNamespace } from '../../policy/rules/selector.ts';
import {
  type ConnectionSide,
  type Constraint,
  createLabelConstraint,
  getRuleSides,
  isSatisfied,
  type RuleMatch,
  type SolverConnection,
} from './constraints.ts';
import { type EndpointSpec, POD_ENTITIES } from './endpoint-spec.ts';
import { isHypothetical } from './hypothetical-endpoints.ts';
import { KnownPeers } from './known-peers.ts';
import { RuleMatcher } from './rule-matcher.ts';
import {
  createAllowPredicate,
  createDifferencePredicate,
  createDnsVisibilityPredicate,
  findSolution,
  type SearchPredicate,
} from './search.ts';
import { WitnessGenerator } from './witness-generator.ts';

/** A witness that a rule matches more than the known endpoints. `src`, `dst` or both are hypothetical. */
export interface HypotheticalFlow {
  readonly src?: EndpointSpec;
  readonly dst?: EndpointSpec;
  /** The rule's selector for each side. */
  readonly peers: Readonly<Record<ConnectionSide, Peer>>;
  /** True if known endpoints are also a witness, but exist in only one manifest version. */
  readonly isWeak?: boolean;
}

export function listEndpointSpecs(flows: readonly HypotheticalFlow[]): EndpointSpec[] {
  return flows.flatMap(({ src, dst }) => [src, dst].filter((spec) => spec !== undefined));
}

/** The maximum number of label value combinations reported separately for one rule. */
const MAX_VARIANTS = 32;

/** Returns a key that is equal for semantically equal rules, regardless of their source location. */
export function computeRuleSignature({ policy, rule, actionFlags }: OrderedRule): string {
  const serializePeer = ({ selector, block }: Peer): unknown => [
    selector,
    block && [block.cidr, ...block.except].map(toPrefixKey),
  ];
  const order = policy.tier !== 'normal' && [policy.priority, policy.id, rule.path];
  return JSON.stringify([
    actionFlags,
    order,
    rule.direction,
    serializePeer(policy.subject),
    rule.peers.map(serializePeer),
    rule.ports,
    rule.domains,
    rule.l7,
  ]);
}

/** Synthetic IPv6 addresses are evaluated only if this is true. */
function hasIpv6Rules(clusters: readonly Cluster[]): boolean {
  return clusters.some(
    ({ activePolicies }) =>
      listCidrBlocks(activePolicies).some(({ cidr }) => cidr.family === 6) ||
      activePolicies.some(({ rules }) =>
        rules.some(
          ({ peers, ports }) =>
            ports?.some(({ protocol }) => protocol === ICMPV6) ||
            peers.some(({ selector }) => selector.some(({ key }) => key === 'world-ipv6')),
        ),
      ),
  );
}

/** Finds hypothetical flows that each allow rule matches. `namespaces` are searched besides those in rules. */
export function findAllowedFlows(cluster: Cluster, namespaces: readonly string[] = []): HypotheticalFlow[] {
  const finder = new FlowFinder([cluster], namespaces);
  const [matcher] = finder.matchers as [RuleMatcher];
  return matcher.orderedRules.flatMap((orderedRule, ruleIndex) =>
    orderedRule.policy.manifest && orderedRule.actionFlags & ALLOW
      ? finder.findFlows(0, ruleIndex, [createAllowPredicate(matcher, ruleIndex)])
      : [],
  );
}

/**
 * Finds hypothetical flows whose verdict is changed by a rule that exists in only one version. This is complete: a
 * verdict can change only through such a rule or through a change of namespace labels.
 */
export function findChangedFlows(
  clusters: readonly [Cluster, Cluster],
  namespaces: readonly string[] = [],
): HypotheticalFlow[] {
  const finder = new FlowFinder(clusters, namespaces);
  const signatures = finder.matchers.map(({ orderedRules }) => orderedRules.map(computeRuleSignature));
  return finder.matchers.flatMap((matcher, version) => {
    const otherMatcher = finder.matchers[1 - version]!;
    const shared = new Set(signatures[1 - version]);
    return matcher.orderedRules.flatMap((orderedRule, ruleIndex) => {
      const [canAllow, canRestrict] = [
        orderedRule.actionFlags & (ALLOW | RULE_SKIPS_TIER),
        !(orderedRule.actionFlags & ALLOW) || orderedRule.rule.l7,
      ];
      const predicates = [
        ...(canAllow ? [createDifferencePredicate(matcher, ruleIndex, matcher, otherMatcher)] : []),
        ...(canRestrict ? [createDifferencePredicate(matcher, ruleIndex, otherMatcher, matcher)] : []),
      ];
      if (!shared.has(signatures[version]![ruleIndex]!)) return finder.findFlows(version, ruleIndex, predicates);
      return finder.relabeled.flatMap((namespace) => finder.findFlows(version, ruleIndex, predicates, namespace));
    });
  });
}

class FlowFinder {
  readonly matchers: readonly RuleMatcher[];
  /** The namespaces whose labels differ between the versions. */
  readonly relabeled: readonly string[];
  private readonly namespaces: readonly string[];
  private readonly generators: readonly WitnessGenerator[];
  private readonly knownPeers: KnownPeers;
  private readonly dnsVisibilityPredicates: readonly SearchPredicate[];

  constructor(clusters: readonly Cluster[], namespaces: readonly string[]) {
    const names = new Set(clusters.flatMap((cluster) => [...cluster.namespaces.keys()]));
    this.relabeled = [...names].filter(
      (name) => !isDeepStrictEqual(clusters[0]!.namespaces.get(name), clusters.at(-1)!.namespaces.get(name)),
    );
    this.matchers = clusters.map(
      (cluster, version) => new RuleMatcher(cluster, this.relabeled.length > 0 ? version : 0),
    );
    this.dnsVisibilityPredicates = this.matchers.map(createDnsVisibilityPredicate);
    this.namespaces = namespaces;
    const hasIpv6 = clusters.some(({ endpoints }) =>
      endpoints.some(
        ({ addresses, hasSyntheticAddress }) => !hasSyntheticAddress && addresses.some(({ family }) => family === 6),
      ),
    );
    const families: Family[] = hasIpv6 || hasIpv6Rules(clusters) ? [4, 6] : [4];
    this.generators = families.map((family) => new WitnessGenerator(clusters, family));
    this.knownPeers = new KnownPeers(clusters);
  }

  /** If `relabeled` is given, searches only that namespace, on the sides that the rule selects by namespace labels. */
  findFlows(
    version: number,
    ruleIndex: number,
    predicates: readonly SearchPredicate[],
    relabeled?: string,
  ): HypotheticalFlow[] {
    const matcher = this.matchers[version]!;
    const orderedRule = matcher.orderedRules[ruleIndex]!;
    const [subjectSide, peerSide] = getRuleSides(orderedRule);
    const flows: HypotheticalFlow[] = [];
    const reported = new Set<string>();
    /** Searches with each predicate that has no flow for `name` yet. Returns true if any predicate has one. */
    const trySeed = (match: RuleMatch, name: string, seed: readonly Constraint[]): boolean => {
      const peers = { [subjectSide]: orderedRule.policy.subject, [peerSide]: match.peer } as HypotheticalFlow['peers'];
      for (const [i, predicate] of predicates.entries()) {
        const flow = reported.has(`${i} ${name}`)
          ? undefined
          : this.findFlow(seed, orderedRule.rule.domains ? this.dnsVisibilityPredicates[version]! : predicate, peers);
        if (flow && reported.add(`${i} ${name}`)) flows.push(flow);
      }
      return predicates.some((_, i) => reported.has(`${i} ${name}`));
    };
    const constrainNamespace = (side: ConnectionSide, namespace: string): Constraint =>
      createLabelConstraint(side, requireNamespace(namespace), 0);
    for (const match of matcher.matches[ruleIndex]!) {
      const { peer, constraints } = match;
      const isReservedEntity =
        orderedRule.rule.peers.length > POD_ENTITIES.length &&
        POD_ENTITIES.some((name) => peer.selector[0]?.key === name);
      // The `cluster` entity includes reserved Cilium endpoints. Report them only if the rule has no other witness.
      if (isReservedEntity && reported.size > 0) continue;
      const seeds = !relabeled
        ? expandVariants(constraints)
        : (['src', 'dst'] as const)
            .filter((side) =>
              constraints.some(
                (constraint) =>
                  constraint.type === 'label' &&
                  constraint.side === side &&
                  constraint.labelKey?.startsWith(NAMESPACE_LABEL_PREFIX),
              ),
            )
            .map((side) => [...constraints, constrainNamespace(side, relabeled)]);
      for (const [i, seed] of seeds.entries()) {
        const name = `${orderedRule.rule.peers.indexOf(peer)} ${i}`;
        if (!trySeed(match, name, seed)) continue;
        // The minimal witness of a match-all peer is a world address, so also search for a pod.
        if (peer.selector.length === 0 && !peer.block)
          trySeed(match, `${name} pod`, [...seed, createLabelConstraint(peerSide, IS_POD, 0)]);
        for (const namespace of peer.block ? [] : this.namespaces)
          for (const side of [subjectSide, peerSide])
            trySeed(match, `${name} ${side} ${namespace}`, [...seed, constrainNamespace(side, namespace)]);
      }
    }
    return flows.filter(({ src, dst }) => src ?? dst);
  }

  private findFlow(
    seed: readonly Constraint[],
    predicate: SearchPredicate,
    peers: HypotheticalFlow['peers'],
  ): HypotheticalFlow | undefined {
    for (const generator of this.generators) {
      const solution = findSolution(seed, (constraints) => generator.generateConnection(constraints), predicate);
      if (!solution) continue;
      const isWitness = (connection: SolverConnection): boolean =>
        seed.every((constraint) => isSatisfied(constraint, connection)) && !predicate(connection, seed);
      const strict = getHypotheticalPeers(this.knownPeers.substitute(solution, isWitness, true));
      if (this.matchers.length === 1 || !(strict.src ?? strict.dst)) return { ...strict, peers };
      const relaxed = getHypotheticalPeers(this.knownPeers.substitute(solution, isWitness, false));
      return (relaxed.src ?? relaxed.dst) ? { ...relaxed, peers } : { ...strict, peers, isWeak: true };
    }
    return undefined;
  }
}

function getHypotheticalPeers(connection: SolverConnection): Pick<HypotheticalFlow, ConnectionSide> {
  const [src, dst] = [connection.src, connection.dst].map(([target]) =>
    isHypothetical(target!.endpoint) ? target!.endpoint.spec : undefined,
  );
  const isConstrainedHost = (spec: EndpointSpec | undefined): boolean =>
    spec?.entity === 'host' && (spec.labels.size > 0 || !!spec.hasApiServer || !!spec.address);
  return {
    src: src && isConstrainedHost(dst) ? { ...src, host: dst } : src,
    dst: dst && isConstrainedHost(src) ? { ...dst, host: src } : dst,
  };
}

/** Expands multi-valued `In` constraints into one constraint set per combination of values. */
function expandVariants(constraints: readonly Constraint[]): (readonly Constraint[])[] {
  let variants = [constraints];
  for (const constraint of constraints) {
    if (constraint.type !== 'label' || constraint.term.operator !== 'In' || constraint.term.values.length < 2) continue;
    if (variants.length * constraint.term.values.length > MAX_VARIANTS) continue;
    const narrowed = constraint.term.values.map((value) =>
      createLabelConstraint(constraint.side, { ...constraint.term, values: [value] }, constraint.version),
    );
    variants = variants.flatMap((variant) => narrowed.map((equality) => [...variant, equality]));
  }
  return variants;
}
