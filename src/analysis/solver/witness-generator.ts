import {
  containsOrdinal,
  fromOrdinal,
  getFamilyInterval,
  type Interval,
  intersectIntervals,
  toInterval,
  toOrdinal,
} from '../../net/interval.ts';
import { type Family, type Prefix, parseCidr, toPrefixKey } from '../../net/prefix.ts';
import { SCTP, TCP, UDP } from '../../net/protocols.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { ICMP_KEYS, ICMPV6_KEYS, KEY_COUNT, OTHER_KEYS, SCTP_KEYS, UDP_KEYS } from '../../policy/compiler/tables.ts';
import { type ContainerPort, type Endpoint, listAllAddresses } from '../../policy/inventory/endpoints.ts';
import {
  CLUSTER_KEY,
  getLabelValue,
  NAMESPACE_KEY,
  NAMESPACE_LABEL_PREFIX,
  type SelectorTarget,
} from '../../policy/inventory/labels.ts';
import { assignSyntheticAddresses } from '../../policy/inventory/synthetic-addresses.ts';
import { IS_POD, matchesRequirement } from '../../policy/rules/selector.ts';
import {
  type ConnectionSide,
  type Constraint,
  createLabelConstraint,
  isSatisfied,
  type LabelConstraint,
  type SolverConnection,
} from './constraints.ts';
import {
  ANY_VALUE,
  createEntitySpec,
  createPodSpec,
  type EndpointSpec,
  type Entity,
  POD_ENTITIES,
  UNNAMED,
} from './endpoint-spec.ts';
import { isApiServerHost, isHypothetical, toEndpoint } from './hypothetical-endpoints.ts';

/** The ranges assumed to contain pod and node addresses if the manifests specify none. */
const CLUSTER_RANGES = [
  '10.0.0.0/8',
  '172.16.0.0/12',
  '192.168.0.0/16',
  '100.64.0.0/10',
  '198.18.0.0/15',
  '240.0.0.0/4',
  '::/0',
].map((text) => parseCidr(text)!);
/** A smaller range is assumed to identify existing hosts, so no hypothetical endpoint is allocated in it. */
const MIN_RANGE_SIZE = 4n;
/** The number assigned to a named port in a witness, unless a constraint excludes it. */
export const WITNESS_PORT = 65000;

export function getPodRanges({ podNetwork }: Cluster, family: Family): Prefix[] {
  const configured = podNetwork.filter((range) => range.family === family);
  return configured.length > 0 ? configured : CLUSTER_RANGES.filter((range) => range.family === family);
}

/** Generates a minimal connection that satisfies a set of constraints, in one or two manifest versions. */
export class WitnessGenerator {
  private readonly clusters: readonly Cluster[];
  private readonly family: Family;
  private readonly usedAddresses: Set<string>;
  private readonly defaultAddresses: Record<'pod' | 'other', Prefix>;

  constructor(clusters: readonly Cluster[], family: Family) {
    this.clusters = clusters;
    this.family = family;
    this.usedAddresses = new Set(
      clusters.flatMap(({ endpoints, frontends, apiServers }) =>
        [...endpoints.flatMap(listAllAddresses), ...frontends.map(({ address }) => address), ...apiServers].map(
          toPrefixKey,
        ),
      ),
    );
    const cluster = clusters.at(-1)!;
    const [podAddress, nodeAddress] = [createPodSpec(UNNAMED), createEntitySpec('host')].map((spec) => {
      const endpoint = toEndpoint(spec, cluster);
      assignSyntheticAddresses([endpoint], cluster.addressPlan);
      return endpoint.addresses.find((address) => address.family === family)!;
    });
    this.defaultAddresses = { pod: podAddress!, other: nodeAddress! };
  }

  /** Returns a connection that satisfies all `constraints`, or undefined if they are unsatisfiable. */
  generateConnection(constraints: readonly Constraint[]): SolverConnection | undefined {
    const key = this.solvePortKey(constraints);
    if (key === undefined) return undefined;
    const ports = listDeclaredPorts(constraints, key);
    const solveSide = (side: ConnectionSide, ...extra: Constraint[]): SelectorTarget[] | undefined =>
      this.solvePeer(
        [...constraints.filter((constraint) => constraint.side === side), ...extra],
        side === 'dst' ? ports : [],
        key,
      );
    let [src, dst] = [solveSide('src'), solveSide('dst')];
    // `host` is relative to a pod, so its peer must be a pod.
    if (dst?.[0]?.isLocal) src = solveSide('src', createLabelConstraint('src', IS_POD, 0));
    if (src?.[0]?.isLocal) dst = solveSide('dst', createLabelConstraint('dst', IS_POD, 0));
    return src && dst && { src, dst, key };
  }

  /** Returns `preferred` if it satisfies `constraints`, or else an unused address that does. */
  solveAddress(
    constraints: readonly Constraint[],
    kind: Endpoint['kind'] | undefined,
    preferred?: Prefix,
  ): Prefix | undefined {
    const allowed = intersectRanges(constraints, getFamilyInterval(this.family));
    if (preferred && containsOrdinal(allowed, toOrdinal(preferred))) return preferred;
    const pools =
      kind === 'pod' ? getPodRanges(this.clusters.at(-1)!, this.family) : kind === 'node' ? CLUSTER_RANGES : undefined;
    for (const { first, last } of pools?.map((pool) => intersectIntervals(allowed, toInterval(pool))) ?? [allowed]) {
      if (kind && last - first + 1n < MIN_RANGE_SIZE) continue;
      for (let ordinal = last > first ? last - 1n : last; ordinal >= first; ordinal--) {
        const address = fromOrdinal(ordinal);
        if (!this.usedAddresses.has(toPrefixKey(address))) return address;
      }
    }
    return undefined;
  }

  private solvePortKey(constraints: readonly Constraint[]): number | undefined {
    const range = intersectRanges(
      constraints.filter(({ side }) => side === 'key'),
      { first: 0n, last: BigInt(KEY_COUNT - 1) },
    );
    const [first, last] = [Number(range.first), Number(range.last)];
    const witnessKey = first - (first % UDP_KEYS) + WITNESS_PORT;
    if (
      constraints.some((constraint) => constraint.type === 'portName' && constraint.isDeclared) &&
      first <= witnessKey &&
      witnessKey <= last
    )
      return witnessKey;
    const otherIcmpBase = this.family === 4 ? ICMPV6_KEYS : ICMP_KEYS;
    const key =
      first >= otherIcmpBase && first < otherIcmpBase + (OTHER_KEYS - ICMPV6_KEYS)
        ? otherIcmpBase + (OTHER_KEYS - ICMPV6_KEYS)
        : first;
    return key <= last ? key : undefined;
  }

  private solvePeer(
    constraints: readonly Constraint[],
    ports: readonly ContainerPort[],
    key: number,
  ): SelectorTarget[] | undefined {
    const labels = constraints.filter((constraint) => constraint.type === 'label');
    for (const baseSpec of listCandidateSpecs(labels)) {
      const spec = baseSpec && this.solveLabels({ ...baseSpec, ports: baseSpec.namespace ? ports : [] }, labels);
      if (baseSpec && !spec) continue;
      const endpoints = this.clusters.map((cluster) => spec && toEndpoint(spec, cluster));
      const kind = endpoints[0]?.kind;
      const defaultAddress = kind && this.defaultAddresses[kind === 'pod' ? kind : 'other'];
      const prefix = this.solveAddress(constraints, kind, defaultAddress);
      if (!prefix) continue;
      const targets = endpoints.map((endpoint) => createTarget(endpoint, prefix));
      if (!constraints.every((constraint) => isSatisfied(constraint, { src: targets, dst: targets, key }))) continue;
      // An IPv6 address must be stored in the spec, or the endpoint would be evaluated over IPv4.
      if (!spec || (prefix === defaultAddress && this.family === 4)) return targets;
      return this.clusters.map((cluster) => createTarget(toEndpoint({ ...spec, address: prefix }, cluster), prefix));
    }
    return undefined;
  }

  /** Returns `baseSpec` with the fewest labels that satisfy `constraints`. Each key is solved independently. */
  private solveLabels(baseSpec: EndpointSpec, constraints: readonly LabelConstraint[]): EndpointSpec | undefined {
    const isDeclared = this.clusters.some(({ namespaces }) => namespaces.has(baseSpec.namespace));
    const labels = new Map<string, string>();
    const satisfiesAll = (terms: readonly LabelConstraint[], candidateLabels: EndpointSpec['labels']): boolean =>
      terms.every(({ term, version }) => {
        const target = createTarget(
          toEndpoint({ ...baseSpec, labels: candidateLabels }, this.clusters[version]!),
          this.defaultAddresses.pod,
        );
        return matchesRequirement(term, getLabelValue(target, term.source, term.key));
      });
    if (
      !satisfiesAll(
        constraints.filter(({ labelKey }) => !labelKey || labelKey === NAMESPACE_KEY),
        labels,
      )
    )
      return undefined;
    for (const labelKey of new Set(
      constraints.flatMap(({ labelKey }) => (labelKey && labelKey !== NAMESPACE_KEY ? labelKey : [])),
    )) {
      const terms = constraints.filter((constraint) => constraint.labelKey === labelKey);
      if (satisfiesAll(terms, new Map())) continue;
      const isFixed = baseSpec.entity
        ? baseSpec.namespace || baseSpec.entity === 'kube-apiserver'
        : isDeclared && labelKey.startsWith(NAMESPACE_LABEL_PREFIX);
      // Use a remote cluster name only if a non-negated constraint requires one.
      const required = labelKey === CLUSTER_KEY ? terms.filter(({ isNegated }) => !isNegated) : terms;
      const allowsAnyValue = labelKey !== CLUSTER_KEY || required.some(({ term }) => term.operator === 'NotIn');
      const value = isFixed
        ? undefined
        : [...listLabelValues(required), ...(allowsAnyValue ? [ANY_VALUE] : [])].find((text) =>
            satisfiesAll(terms, new Map([[labelKey, text]])),
          );
      if (value === undefined) return undefined;
      labels.set(labelKey, value);
    }
    return { ...baseSpec, labels };
  }
}

export function listLabelValues(constraints: readonly LabelConstraint[]): string[] {
  return [...new Set(constraints.flatMap(({ term }) => (term.operator === 'In' ? term.values : [])))];
}

/** Candidate specs, simplest first. Undefined represents a world address. */
function listCandidateSpecs(constraints: readonly LabelConstraint[]): (EndpointSpec | undefined)[] {
  const namespaces = listLabelValues(constraints.filter(({ labelKey }) => labelKey === NAMESPACE_KEY));
  if (
    namespaces.length > 0 &&
    !constraints.some(({ term }) => term.source === 'reserved' && term.operator === 'Exists')
  )
    return namespaces.map(createPodSpec);
  // Reserved Cilium endpoints are candidates only if a constraint references their entity.
  const isReferenced = (entity: Entity): boolean =>
    constraints.some(({ term }) => term.key === entity && term.operator === 'Exists' && term.source !== 'pod');
  const nodes = [createEntitySpec('remote-node'), createEntitySpec('host')];
  return [
    undefined,
    ...[...namespaces, UNNAMED].map(createPodSpec),
    ...[...POD_ENTITIES, 'kube-apiserver' as const].filter(isReferenced).map(createEntitySpec),
    ...nodes,
    ...(isReferenced('kube-apiserver') ? nodes.map((node) => ({ ...node, hasApiServer: true })) : []),
  ];
}

function createTarget(endpoint: Endpoint | undefined, prefix: Prefix): SelectorTarget {
  if (!isHypothetical(endpoint)) return { prefix };
  return {
    prefix,
    endpoint,
    isLocal: endpoint.spec.entity === 'host',
    isApiServer: isApiServerHost(endpoint.spec),
  };
}

function intersectRanges(constraints: readonly Constraint[], bounds: Interval): Interval {
  return constraints.reduce(
    (range: Interval, constraint) => (constraint.type === 'range' ? intersectIntervals(range, constraint) : range),
    bounds,
  );
}

export function listDeclaredPorts(constraints: readonly Constraint[], key: number): ContainerPort[] {
  const protocol = key < UDP_KEYS ? TCP : key < SCTP_KEYS ? UDP : SCTP;
  const names = new Set(
    constraints.flatMap((constraint) =>
      constraint.type === 'portName' && constraint.isDeclared ? constraint.name : [],
    ),
  );
  return [...names].map((name) => ({ name, protocol, port: key % UDP_KEYS }));
}
