import { containsPrefix, type Family } from '../../net/prefix.ts';
import type { Cluster } from '../../policy/cluster.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import {
  CLUSTER_KEY,
  DEFAULT_CLUSTER_NAME,
  NAMESPACE_LABEL_PREFIX,
  type SelectorTarget,
} from '../../policy/inventory/labels.ts';
import { DIRECTIONS, type Peer } from '../../policy/rules/model.ts';
import { IS_WORLD, matchesRequirement, requireLabel, requireNamespace } from '../../policy/rules/selector.ts';
import {
  type ConnectionSide,
  type Constraint,
  createLabelConstraint,
  getLabelKey,
  isSatisfied,
  type SolverConnection,
} from './constraints.ts';
import { ANY_VALUE } from './endpoint-spec.ts';
import { isHypothetical } from './hypothetical-endpoints.ts';
import { RuleMatcher } from './rule-matcher.ts';
import { findSolution, type SearchPredicate } from './search.ts';
import { getPodRanges, listDeclaredPorts, listLabelValues, WitnessGenerator } from './witness-generator.ts';

/** A default that is assumed for an endpoint property that the manifests do not specify. */
interface Assumption {
  /** True if the assumption can affect which endpoints `peer` selects. */
  affectsPeer(cluster: Cluster, peer: Peer): boolean;
  appliesTo(endpoint: Endpoint, cluster: Cluster): boolean;
  /** Returns `target` with the assumed property changed to satisfy `constraints`. */
  varyTarget(
    target: SelectorTarget & { endpoint: Endpoint },
    constraints: readonly Constraint[],
    context: { key: number; generator: WitnessGenerator },
  ): SelectorTarget | undefined;
  formatMessage(endpoints: readonly Endpoint[]): string;
}

const isNamespaceLabel = (labelKey: string | undefined): boolean => !!labelKey?.startsWith(NAMESPACE_LABEL_PREFIX);

function formatNames(names: readonly string[]): string {
  const distinct = [...new Set(names)];
  return distinct.slice(0, 3).join(', ') + (distinct.length > 3 ? ` and ${distinct.length - 3} more` : '');
}

/** Returns label values that satisfy `constraints`, for the label keys that `isVariable` accepts. */
function solveLabels(
  constraints: readonly Constraint[],
  isVariable: (labelKey: string | undefined) => boolean,
): Map<string, string> {
  const variable = constraints
    .filter((constraint) => constraint.type === 'label')
    .filter(({ labelKey }) => isVariable(labelKey));
  return new Map(
    variable.flatMap(({ labelKey }) => {
      const terms = variable.filter((constraint) => constraint.labelKey === labelKey);
      const value = [undefined, ...listLabelValues(terms), ANY_VALUE].find((candidate) =>
        terms.every(({ term }) => matchesRequirement(term, candidate)),
      );
      return value === undefined ? [] : [[labelKey!, value]];
    }),
  );
}

const ASSUMPTIONS: readonly Assumption[] = [
  {
    affectsPeer(cluster, { selector, block }) {
      if (!block || selector.includes(IS_WORLD)) return false;
      const ranges = getPodRanges(cluster, block.cidr.family);
      const cidrs = [block.cidr, ...block.except];
      const listContainment = (cidr: (typeof cidrs)[number]): Set<boolean> =>
        new Set(ranges.map((range) => containsPrefix(cidr, range)));
      return cidrs.some(
        (cidr) =>
          listContainment(cidr).size > 1 ||
          ranges.some((range) => containsPrefix(range, cidr) && !containsPrefix(cidr, range)),
      );
    },
    appliesTo: ({ hasSyntheticAddress }) => hasSyntheticAddress,
    varyTarget(target, constraints, { generator }) {
      const prefix = generator.solveAddress(constraints, target.endpoint.kind, target.prefix);
      return prefix && { ...target, prefix };
    },
    formatMessage: (endpoints) =>
      `the address assigned to ${formatNames(endpoints.map(({ name }) => name))}: the manifests give none, and whether it lies in a policy's CIDR decides; give --pod-cidr, a Node's podCIDR or the Pods`,
  },
  {
    affectsPeer: (_, { selector }) => selector.some((term) => isNamespaceLabel(getLabelKey(term))),
    appliesTo: ({ kind, namespace }, { namespaces }) => kind === 'pod' && !namespaces.has(namespace),
    varyTarget(target, constraints) {
      const required = [...solveLabels(constraints, isNamespaceLabel)].map(
        ([labelKey, value]) => [labelKey.slice(NAMESPACE_LABEL_PREFIX.length), value] as const,
      );
      return {
        ...target,
        endpoint: { ...target.endpoint, namespaceLabels: new Map([...required, ...target.endpoint.namespaceLabels]) },
      };
    },
    formatMessage: (endpoints) =>
      `the labels of Namespace ${formatNames(endpoints.map(({ namespace }) => namespace))}, which is not in the input and is taken to have none; add its manifest`,
  },
  {
    affectsPeer: ({ clusterName }, { selector }) =>
      !clusterName &&
      selector.some(({ key, values }) => key === CLUSTER_KEY && values.some((value) => value !== DEFAULT_CLUSTER_NAME)),
    appliesTo: ({ kind }) => kind === 'pod',
    varyTarget(target, constraints) {
      const required = constraints.filter((constraint) => constraint.type !== 'label' || !constraint.isNegated);
      const clusterName =
        solveLabels(required, (labelKey) => labelKey === CLUSTER_KEY).get(CLUSTER_KEY) ?? target.endpoint.clusterName;
      return { ...target, endpoint: { ...target.endpoint, clusterName } };
    },
    formatMessage: () => `the cluster's name, which is assumed to be "${DEFAULT_CLUSTER_NAME}"; give --cluster-name`,
  },
];

/** A hypothetical pod can declare any name for any port. */
const PORT_NAMES: Pick<Assumption, 'appliesTo' | 'varyTarget'> = {
  appliesTo: isHypothetical,
  varyTarget: (target, constraints, { key }) => ({
    ...target,
    endpoint: { ...target.endpoint, ports: [...target.endpoint.ports, ...listDeclaredPorts(constraints, key)] },
  }),
};

/** Finds the assumptions about unspecified properties that a verdict depends on. */
export class Assumptions {
  private readonly cluster: Cluster;
  private readonly applicable: readonly Assumption[];
  private readonly generators = new Map<Family, WitnessGenerator>();
  private matcher: RuleMatcher | undefined;

  constructor(cluster: Cluster) {
    const peers = cluster.activePolicies.flatMap(({ subject, rules }) => [
      subject,
      ...rules.flatMap((rule) => rule.peers),
    ]);
    this.cluster = cluster;
    this.applicable = ASSUMPTIONS.filter(({ affectsPeer }) => peers.some((peer) => affectsPeer(cluster, peer)));
  }

  get hasAny(): boolean {
    return this.applicable.length > 0;
  }

  /** Notes for a result that covers all connections, such as a matrix or a diff. */
  listNotes(): string[] {
    return this.applicable.flatMap(({ appliesTo, formatMessage }) => {
      const endpoints = this.cluster.endpoints.filter(
        (endpoint) => !isHypothetical(endpoint) && appliesTo(endpoint, this.cluster),
      );
      return endpoints.length > 0 ? `some rows may depend on ${formatMessage(endpoints)}` : [];
    });
  }

  /** One note for each assumption that can reverse the verdict from `src` to `dst` on port key `key`. */
  listConnectionNotes(src: SelectorTarget, dst: SelectorTarget, key: number): string[] {
    return this.applicable.flatMap((assumption) => {
      const changed = this.findReversal(assumption, { src: [src], dst: [dst], key });
      return changed
        ? `this verdict depends on ${assumption.formatMessage(changed.map(({ endpoint }) => endpoint!))}`
        : [];
    });
  }

  /** The port name that would reverse the verdict, if the destination declared it. */
  findDecidingPortName(src: SelectorTarget, dst: SelectorTarget, key: number): string | undefined {
    return isHypothetical(dst.endpoint)
      ? this.findReversal(PORT_NAMES, { src: [src], dst: [dst], key })
          ?.at(-1)
          ?.endpoint?.ports.at(-1)?.name
      : undefined;
  }

  /** Returns the peers with the assumed property changed so that the verdict reverses, or undefined if it cannot. */
  private findReversal(
    { appliesTo, varyTarget }: typeof PORT_NAMES,
    original: SolverConnection,
  ): SelectorTarget[] | undefined {
    const isVariable = (side: ConnectionSide): boolean =>
      !!original[side][0]!.endpoint && appliesTo(original[side][0]!.endpoint!, this.cluster);
    const sides = (['src', 'dst'] as const).filter(isVariable);
    if (sides.length === 0) return undefined;
    const { family } = original.src[0]!.prefix;
    const generator = this.generators.getOrInsertComputed(family, () => new WitnessGenerator([this.cluster], family));
    this.matcher ??= new RuleMatcher(this.cluster, 0);
    const [matcher, context] = [this.matcher, { key: original.key, generator }];
    const generateWitness = (constraints: readonly Constraint[]): SolverConnection | undefined => {
      const [src, dst] = (['src', 'dst'] as const).map((side) => {
        const sideConstraints = constraints.filter((constraint) => constraint.side === side);
        return sides.includes(side)
          ? varyTarget(original[side][0] as SelectorTarget & { endpoint: Endpoint }, sideConstraints, context)
          : original[side][0];
      });
      const connection = src && dst && { src: [src], dst: [dst], key: original.key };
      return connection && constraints.every((constraint) => isSatisfied(constraint, connection))
        ? connection
        : undefined;
    };
    const wasAllowed = DIRECTIONS.every((direction) => matcher.evaluate(original, direction).isAllowed);
    const predicate: SearchPredicate = (connection) => {
      const evaluations = DIRECTIONS.map((direction) => matcher.evaluate(connection, direction));
      const denying = evaluations.find(({ isAllowed }) => !isAllowed);
      if (!!denying === wasAllowed) return undefined;
      return (denying ? [denying] : evaluations).flatMap((evaluation) =>
        matcher.listRefinements(evaluation, !wasAllowed, buildEqualityConstraints(connection)),
      );
    };
    const solution = findSolution([], generateWitness, predicate);
    const changedSides = sides.filter((side) =>
      solution?.constraints.some((constraint) => constraint.side === side && !isSatisfied(constraint, original)),
    );
    return solution && changedSides.map((side) => solution.connection[side][0]!);
  }
}

/** Equality constraints for both endpoints' namespaces and labels, which prune rules that select other endpoints. */
function buildEqualityConstraints(connection: SolverConnection): Constraint[] {
  return (['src', 'dst'] as const).flatMap((side) => {
    const { endpoint } = connection[side][0]!;
    const terms = endpoint
      ? [
          requireNamespace(endpoint.namespace),
          ...[...endpoint.labels].map(([key, value]) => requireLabel('pod', key, value)),
        ]
      : [];
    return terms.map((term) => createLabelConstraint(side, term, 0));
  });
}
