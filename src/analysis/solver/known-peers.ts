import { toPrefixKey } from '../../net/prefix.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { SelectorCache } from '../../policy/compiler/selector-cache.ts';
import { toPortKey } from '../../policy/compiler/tables.ts';
import type { SelectorTarget } from '../../policy/inventory/labels.ts';
import type { ConnectionSide, LabelConstraint, SolverConnection } from './constraints.ts';
import { splitLabels, UNNAMED } from './endpoint-spec.ts';
import { isHypothetical } from './hypothetical-endpoints.ts';
import type { Solution } from './search.ts';

/** The maximum number of candidate workloads for each side of a connection. */
const MAX_CANDIDATES = 8;

/** Replaces a hypothetical endpoint with a known one that is an equally valid witness, to avoid an extra row. */
export class KnownPeers {
  private readonly targets: readonly SelectorCache[];
  /** One map per manifest version, keyed by endpoint name and address family. */
  private readonly byName: readonly Map<string, SelectorTarget>[];

  constructor(clusters: readonly Cluster[]) {
    this.targets = clusters.map((cluster) => new SelectorCache(cluster, []));
    this.byName = this.targets.map(
      ({ targets, entryCount }) =>
        new Map(
          targets
            .slice(0, entryCount)
            .reverse()
            .map((target) => [getTargetKey(target), target]),
        ),
    );
  }

  /** Substitutes as many known peers as `isWitness` accepts. With `inAllVersions`, they must exist in every version. */
  substitute(
    { connection, constraints }: Solution,
    isWitness: (connection: SolverConnection) => boolean,
    inAllVersions: boolean,
  ): SolverConnection {
    const labels = constraints.filter((constraint) => constraint.type === 'label');
    const [sources, destinations] = (['src', 'dst'] as const).map((side) =>
      this.findCandidates(
        connection[side][0]!,
        labels.filter((constraint) => constraint.side === side),
        inAllVersions,
      ),
    ) as [SelectorTarget[][], SelectorTarget[][]];
    const listNodes = (side: ConnectionSide, pods: SelectorTarget[][]): SelectorTarget[][] =>
      connection[side][0]!.isLocal
        ? pods.flatMap(([pod]) =>
            pod!.endpoint?.node ? this.resolveVersions({ ...pod!, endpoint: pod!.endpoint.node }, inAllVersions) : [],
          )
        : [];
    const [from, to] = [
      [...listNodes('src', destinations), ...sources],
      [...listNodes('dst', sources), ...destinations],
    ];
    const pairs = [
      ...from.flatMap((src) => to.map((dst) => [src, dst])),
      ...to.map((dst) => [connection.src, dst]),
      ...from.map((src) => [src, connection.dst]),
    ] as [SelectorTarget[], SelectorTarget[]][];
    const portNames = connection.dst[0]!.endpoint?.ports.map(({ name }) => name) ?? [];
    for (const [src, dst] of pairs) {
      const [client, server] = [src[0]!.endpoint, dst[0]!.endpoint];
      if (client === server && !client?.isReplicated) continue;
      const namedKeys =
        server?.ports
          .filter(({ name }) => portNames.includes(name))
          .map(({ protocol, port }) => toPortKey(protocol, port)) ?? [];
      const witness = [connection.key, ...namedKeys]
        .map((key) => ({ src: markLocalNodes(dst, src), dst: markLocalNodes(src, dst), key }))
        .find(isWitness);
      if (witness) return witness;
    }
    return connection;
  }

  /** Returns none if a rule selects whole namespaces or a label in any namespace: it also matches unknown pods. */
  private findCandidates(
    { endpoint, prefix }: SelectorTarget,
    constraints: readonly LabelConstraint[],
    inAllVersions: boolean,
  ): SelectorTarget[][] {
    if (!isHypothetical(endpoint)) return [];
    const { entity, namespace, labels } = endpoint.spec;
    const { endpointLabels, namespaceLabels, serviceAccount } = splitLabels(labels);
    const isNarrow = (endpointLabels.size > 0 || serviceAccount) && (namespace !== UNNAMED || namespaceLabels.size > 0);
    if (!entity && !isNarrow) return [];
    const selector = constraints
      .filter(({ term }) => term.operator === 'In' || term.operator === 'Exists')
      .map(({ term }) => term);
    const byWorkload = new Map<string, SelectorTarget[]>();
    for (const targets of this.targets) {
      for (const targetIndex of targets.select({ selector })) {
        const target = targets.targets[targetIndex]!;
        if (byWorkload.size >= MAX_CANDIDATES) break;
        if (target.prefix.family !== prefix.family || (prefix.family === 6 && target.endpoint?.hasSyntheticAddress))
          continue;
        const [versions] = this.resolveVersions(target, inAllVersions);
        // A second pod of the workload is a witness for traffic between its replicas.
        const workload = target.endpoint?.workload.name ?? getTargetKey(target);
        if (versions) byWorkload.set(byWorkload.has(workload) ? `${workload} replica` : workload, versions);
      }
    }
    return [...byWorkload.values()];
  }

  private resolveVersions(target: SelectorTarget, inAllVersions: boolean): SelectorTarget[][] {
    const versions = this.byName.map((targetsByName) => targetsByName.get(getTargetKey(target)));
    return versions.every(Boolean) || (!inAllVersions && versions.some(Boolean))
      ? [versions.map((versionTarget) => versionTarget ?? target)]
      : [];
  }
}

function getTargetKey({ endpoint, prefix }: SelectorTarget): string {
  return endpoint ? `${endpoint.name} ${prefix.family}` : toPrefixKey(prefix);
}

/** Sets `isLocal` on a node that runs its peer. A hypothetical `host` is local to every pod with no known node. */
function markLocalNodes(peers: readonly SelectorTarget[], targets: readonly SelectorTarget[]): SelectorTarget[] {
  return targets.map((target, version) => {
    const peer = peers[version]!.endpoint;
    const isPeerNode = isHypothetical(target.endpoint) ? target.isLocal && !peer?.node : peer?.node === target.endpoint;
    return { ...target, isLocal: peer?.kind === 'pod' && target.endpoint?.kind === 'node' && isPeerNode };
  });
}
