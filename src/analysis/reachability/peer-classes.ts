import { formatSuggestion } from '../../manifests/suggest.ts';
import type { Family } from '../../net/prefix.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import { getEquivalenceClass } from '../../policy/evaluator/lookup.ts';
import { type Endpoint, formatNameWithKind } from '../../policy/inventory/endpoints.ts';
import { listCidrBlocks } from '../../policy/rules/model.ts';
import { describeEndpointSpec, UNNAMED } from '../solver/endpoint-spec.ts';
import { isHypothetical } from '../solver/hypothetical-endpoints.ts';

export const FAMILIES: readonly Family[] = [4, 6];

/** An endpoint's ipcache indexes. An equal `equivalenceClass` implies equal verdicts, unless the peer is a node. */
export interface EndpointAddresses {
  readonly endpoint: Endpoint;
  /** By family; -1 if the endpoint has no address in that family. */
  readonly ipcacheIndexes: Readonly<Record<Family, number>>;
  readonly equivalenceClass: string;
}

/** A matrix row or column: a workload, or a single pod. */
export interface MatrixWorkload {
  readonly name: string;
  /** The `check` argument. Includes the kind if the name alone is ambiguous. */
  readonly reference: string;
  /** `nodes` for a node. */
  readonly namespace: string;
  readonly isNode: boolean;
  /** True if absent from the manifests. It is then paired only with the peers that its rule selects. */
  readonly isHypothetical: boolean;
  readonly members: EndpointAddresses[];
}

export interface AnalysisScope {
  readonly by?: 'workload' | 'pod';
  /** `inNamespace` and `workload` restrict the result to connections whose source or destination matches. */
  readonly inNamespace?: readonly string[];
  readonly workload?: readonly string[];
}

export function listWorkloads({ cluster, tables }: CompiledPolicy, { by }: AnalysisScope): MatrixWorkload[] {
  const workloads = new Map<string, MatrixWorkload>();
  for (const endpoint of cluster.endpoints) {
    const { kind, name } =
      by === 'pod' && endpoint.workload.name !== endpoint.name
        ? { kind: 'Pod', name: endpoint.name }
        : endpoint.workload;
    const kinds = cluster.names.get(name);
    const reference = kinds && kinds.size > 1 && kinds.has(kind) ? formatNameWithKind(name, kind) : name;
    const workload: MatrixWorkload = workloads.get(reference) ?? {
      name: isHypothetical(endpoint) ? describeEndpointSpec(endpoint.spec) : reference,
      reference,
      isHypothetical: isHypothetical(endpoint),
      namespace: endpoint.namespace === UNNAMED ? 'other namespaces' : endpoint.namespace || 'nodes',
      isNode: endpoint.kind === 'node',
      members: [],
    };
    workloads.set(reference, workload);
    const [ipv4, ipv6] = FAMILIES.map((family) =>
      endpoint.addresses
        .filter((address) => address.family === family)
        .map((address) => lookUpAddress(tables, address)),
    );
    for (let i = 0; i < Math.max(ipv4!.length, ipv6!.length); i++) {
      const ipcacheIndexes = { 4: ipv4![i] ?? ipv4![0] ?? -1, 6: ipv6![i] ?? ipv6![0] ?? -1 };
      const familyClasses = Object.values(ipcacheIndexes).map((ipcacheIndex) =>
        ipcacheIndex < 0 ? '' : getEquivalenceClass(tables, ipcacheIndex),
      );
      workload.members.push({
        endpoint,
        ipcacheIndexes,
        equivalenceClass: `${endpoint.hasSyntheticAddress} ${familyClasses}`,
      });
    }
  }
  return [...workloads.values()].sort(compareWorkloads);
}

export function compareWorkloads(a: MatrixWorkload, b: MatrixWorkload): number {
  return Number(a.isHypothetical) - Number(b.isHypothetical) || (a.name < b.name ? -1 : 1);
}

/** Throws if a namespace or workload name matches nothing, because the result would look like no traffic. */
export function createScopeFilter(
  workloads: readonly MatrixWorkload[],
  { inNamespace = [], workload: workloadNames = [] }: AnalysisScope,
): (workload: MatrixWorkload) => boolean {
  const hasName = (workload: MatrixWorkload, name: string): boolean =>
    workload.reference === name || workload.members.some(({ endpoint }) => endpoint.workload.name === name);
  for (const name of inNamespace) {
    if (!workloads.some(({ namespace }) => namespace === name))
      throw new Error(
        `no workload is in the namespace "${name}"${formatSuggestion(
          name,
          workloads.map(({ namespace }) => namespace),
        )}`,
      );
  }
  for (const name of workloadNames) {
    if (!workloads.some((workload) => hasName(workload, name)))
      throw new Error(
        `unknown workload "${name}"${formatSuggestion(
          name,
          workloads.map((workload) => workload.reference),
        )}`,
      );
  }
  const selected = new Set(
    workloads.filter(
      (workload) => inNamespace.includes(workload.namespace) || workloadNames.some((name) => hasName(workload, name)),
    ),
  );
  return (workload) => inNamespace.length + workloadNames.length === 0 || selected.has(workload);
}

/** As in `check`, a synthetic IPv6 address is used between endpoints only if one of them lacks IPv4. */
export function sharesFamily(a: EndpointAddresses, b: EndpointAddresses, family: Family): boolean {
  if (a.ipcacheIndexes[family] < 0 || b.ipcacheIndexes[family] < 0) return false;
  return (
    family === 4 ||
    !(a.endpoint.hasSyntheticAddress || b.endpoint.hasSyntheticAddress) ||
    a.ipcacheIndexes[4] < 0 ||
    b.ipcacheIndexes[4] < 0
  );
}

/** A synthetic IPv6 address is evaluated against world addresses only if some policy has an IPv6 CIDR. */
export function createWorldFamilyFilter(
  clusters: readonly CompiledPolicy[],
): (member: EndpointAddresses, family: Family) => boolean {
  const hasIpv6Cidr = clusters.some(({ cluster }) =>
    listCidrBlocks(cluster.activePolicies).some(({ cidr }) => cidr.family === 6),
  );
  return ({ ipcacheIndexes, endpoint }, family) =>
    ipcacheIndexes[family] >= 0 && (family === 4 || !endpoint.hasSyntheticAddress || hasIpv6Cidr);
}

/** Returns the first item for each key. */
export function dedupeByKey<T>(items: readonly T[], getKey: (item: T) => string): T[] {
  return [...Map.groupBy(items, getKey).values()].map(([first]) => first!);
}

/** True if the workload has at least two pods, so traffic within it is possible. */
export function hasReplicas({ members }: MatrixWorkload): boolean {
  return members.some(({ endpoint }) => endpoint.isReplicated || endpoint !== members[0]!.endpoint);
}
