import { intersectIntervals } from '../../net/interval.ts';
import type { Family } from '../../net/prefix.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { compilePolicy } from '../../policy/compiler/compile.ts';
import { EGRESS, INGRESS } from '../../policy/compiler/tables.ts';
import { matchesAnyDomain } from '../../policy/rules/domains.ts';
import { parseHypotheticalPeers } from '../check/peer-resolver.ts';
import { formatEndpointSpec } from '../solver/endpoint-spec.ts';
import { addHypotheticalEndpoints } from '../solver/hypothetical-endpoints.ts';
import { findAllowedFlows, listEndpointSpecs } from '../solver/hypothetical-flows.ts';
import { HypotheticalPairs, mergeCandidates, PeerIndex, selectSmaller } from './pairs.ts';
import {
  type AnalysisScope,
  createScopeFilter,
  createWorldFamilyFilter,
  dedupeByKey,
  type EndpointAddresses,
  FAMILIES,
  hasReplicas,
  listWorkloads,
  type MatrixWorkload,
  sharesFamily,
} from './peer-classes.ts';
import {
  createUnlabeledPods,
  listNamespaces,
  parseNamespaceWildcard,
  type ResolvedPeerSet,
  resolvePeerSet,
} from './peer-sets.ts';
import { type PortSet, PortSets } from './port-set.ts';
import { type IpcachePair, Reachability } from './reachability.ts';
import { computeWorldSpans, listDomainPatterns, mergeSpans, type WorldRange, type WorldSpan } from './world-ranges.ts';

/** The source or destination of a link. `reference` is its syntax in a `test` table. */
export interface LinkPeer {
  readonly name: string;
  readonly reference: string;
  readonly group: string;
  /** A workload has `rowIndex`. A world range has `world`, with the ipcache index of one of its addresses. */
  readonly rowIndex?: number;
  readonly world?: { readonly ipcacheIndex: number; readonly family: Family };
}

export interface MatrixLink {
  readonly src: LinkPeer;
  readonly dst: LinkPeer;
  /** The ports allowed for every address pair of `src` and `dst`. */
  readonly ports: PortSet;
  /** The ports allowed for only some address pairs. */
  readonly partialPorts: PortSet;
  readonly domain?: string;
}

export const WORLD_GROUP = 'outside';

/** The ports allowed for `all` address pairs of two peers, and those allowed for `any` pair. */
interface PortBounds {
  readonly all: PortSet;
  readonly any: PortSet;
}

const isSameBounds = (a: PortBounds, b: PortBounds): boolean => a.all === b.all && a.any === b.any;

export interface MatrixScope extends AnalysisScope {
  /** Restricts the matrix to connections from a peer in `from` to a peer in `to`. */
  readonly from?: readonly string[];
  readonly to?: readonly string[];
  /** The default namespace for `from` and `to`. */
  readonly namespace?: string;
}

interface MatrixRow {
  readonly workload: MatrixWorkload;
  readonly peer: LinkPeer;
  readonly representatives: EndpointAddresses[];
  readonly isInScope: boolean;
  readonly isSource: boolean;
  readonly isDestination: boolean;
  /** True for a hypothetical endpoint given in `from` or `to`, which is paired with every known endpoint. */
  readonly isRequested: boolean;
}

/** Visits one pair per equivalence class, or all pairs where a local node or a replica can change the verdict. */
function forEachPair(
  from: MatrixRow,
  to: MatrixRow,
  visit: (src: EndpointAddresses, dst: EndpointAddresses) => void,
): void {
  const isExact = from.workload.isNode || to.workload.isNode || (from === to && from.representatives.length > 1);
  for (const src of isExact ? from.workload.members : from.representatives)
    for (const dst of isExact ? to.workload.members : to.representatives)
      if (!isExact || src.endpoint !== dst.endpoint || src.endpoint.isReplicated) visit(src, dst);
}

/** The connectivity matrix: the allowed ports for each source and destination. */
export class Matrix {
  readonly sets = new PortSets();
  readonly reachability: Reachability;
  private readonly rows: MatrixRow[];
  private readonly index: PeerIndex;
  private readonly hypotheticalPairs: HypotheticalPairs;
  private readonly from: ResolvedPeerSet[] | undefined;
  private readonly to: ResolvedPeerSet[] | undefined;

  constructor(cluster: Cluster, scope: MatrixScope = {}) {
    const { from, to, inNamespace = [], namespace = 'default' } = scope;
    const texts = [...(from ?? []), ...(to ?? [])];
    const requested = [...createUnlabeledPods(cluster, texts), ...parseHypotheticalPeers(cluster, texts, namespace)];
    const flows = findAllowedFlows(cluster, [
      ...inNamespace.filter((name) => listNamespaces(cluster).has(name)),
      ...texts.flatMap((text) => parseNamespaceWildcard(text) ?? []),
    ]);
    const compiled = compilePolicy(addHypotheticalEndpoints(cluster, [...listEndpointSpecs(flows), ...requested]));
    const workloads = listWorkloads(compiled, scope);
    const isInScope = createScopeFilter(workloads, scope);
    [this.from, this.to] = [from, to].map((peerSets) =>
      peerSets?.map((text) => resolvePeerSet(compiled, text, namespace)),
    );
    this.reachability = new Reachability(compiled, this.sets);
    this.rows = workloads.map((workload, rowIndex): MatrixRow => {
      const { name, reference, namespace: group, members } = workload;
      const isInAnySet = (peerSets: ResolvedPeerSet[] | undefined): boolean =>
        peerSets?.some(
          ({ matchesAll, endpoints }) => matchesAll || members.some(({ endpoint }) => endpoints.has(endpoint)),
        ) ?? true;
      return {
        workload,
        peer: { name, reference, group, rowIndex },
        representatives: dedupeByKey(members, ({ equivalenceClass }) => equivalenceClass),
        isInScope: isInScope(workload),
        isSource: isInAnySet(this.from),
        isDestination: isInAnySet(this.to),
        isRequested: requested.some((spec) => formatEndpointSpec(spec) === reference),
      };
    });
    const rows = workloads.map(({ members }) => members);
    this.index = new PeerIndex(compiled, rows);
    this.hypotheticalPairs = new HypotheticalPairs(flows, [{ compiled, rows }]);
  }

  /** The known (not hypothetical) workloads in scope. */
  get workloads(): LinkPeer[] {
    return this.rows.filter(({ workload, isInScope }) => isInScope && !workload.isHypothetical).map(({ peer }) => peer);
  }

  /** Yields each link in scope that allows at least one port. */
  *links(): Generator<MatrixLink> {
    const { rows, index, sets } = this;
    const getReachable = index.createReachableLookup();
    const requested = [...rows.keys()].filter((rowIndex) => rows[rowIndex]!.isRequested);
    const destinations = index.knownRows.filter((rowIndex) => rows[rowIndex]!.isDestination);
    const inScope = destinations.filter((rowIndex) => rows[rowIndex]!.isInScope);
    const createLink = (
      src: LinkPeer,
      dst: LinkPeer,
      { all, any }: PortBounds,
      domain?: string,
    ): MatrixLink | undefined =>
      any !== sets.none ? { src, dst, ports: all, partialPorts: sets.subtract(any, all), domain } : undefined;
    for (const [src, from] of rows.entries()) {
      if (!from.isSource) continue;
      const isPaired = from.isRequested || !from.workload.isHypothetical;
      const candidates = isPaired
        ? [selectSmaller(getReachable(src), [from.isInScope ? destinations : inScope]), [requested]].flat()
        : [];
      for (const dst of mergeCandidates([...candidates, this.hypotheticalPairs.getDestinations(src)])) {
        const to = rows[dst]!;
        if (!to.isDestination || !(from.isInScope || to.isInScope) || (from === to && !hasReplicas(from.workload)))
          continue;
        const bounds = this.computeBounds(from, to);
        const link = bounds && createLink(from.peer, to.peer, bounds);
        if (link) yield link;
      }
    }
    for (const linkArguments of this.generateWorldLinks()) {
      const link = createLink(...linkArguments);
      if (link) yield link;
    }
  }

  /** Returns the ipcache index pairs of a link, omitting equivalent ones. */
  listPairs({ src, dst, domain }: MatrixLink): IpcachePair[] {
    const [from, to] = [src, dst].map(({ rowIndex = -1 }) => this.rows[rowIndex]);
    if (!from || !to) {
      const { ipcacheIndex, family } = (src.world ?? dst.world)!;
      const subjects = (from ?? to)!.representatives
        .map(({ ipcacheIndexes }) => ipcacheIndexes[family])
        .filter((subject) => subject >= 0);
      return subjects.map((subject) =>
        from ? { src: subject, dst: ipcacheIndex, family, domain } : { src: ipcacheIndex, dst: subject, family },
      );
    }
    const pairs: IpcachePair[] = [];
    forEachPair(from, to, (a, b) => {
      for (const family of FAMILIES)
        if (sharesFamily(a, b, family))
          pairs.push({ src: a.ipcacheIndexes[family], dst: b.ipcacheIndexes[family], family });
    });
    return pairs;
  }

  private computeBounds(from: MatrixRow, to: MatrixRow): PortBounds | undefined {
    const { sets, reachability } = this;
    let all: PortSet | undefined;
    let any = sets.none;
    forEachPair(from, to, (src, dst) => {
      const ipv4 = sharesFamily(src, dst, 4)
        ? reachability.getAllowedPorts(src.ipcacheIndexes[4], dst.ipcacheIndexes[4], 4)
        : undefined;
      const ipv6 = sharesFamily(src, dst, 6)
        ? reachability.getAllowedPorts(src.ipcacheIndexes[6], dst.ipcacheIndexes[6], 6)
        : ipv4;
      if (!ipv6) return;
      all = sets.intersect(all ?? sets.all, sets.mergeFamilies(ipv4 ?? ipv6, ipv6));
      any = sets.union(any, sets.union(ipv4 ?? ipv6, ipv6));
    });
    return all && { all, any };
  }

  private *generateWorldLinks(): Generator<[src: LinkPeer, dst: LinkPeer, extent: PortBounds, domain?: string]> {
    const { sets, reachability } = this;
    const { compiled } = reachability;
    const canReachWorld = createWorldFamilyFilter([compiled]);
    const isRequestedDomain = ({ pattern }: { pattern: string }): boolean =>
      this.to?.some(
        ({ matchesAll, peer }) => matchesAll || (peer?.domain && matchesAnyDomain([pattern], peer.domain)),
      ) ?? true;
    const domains = listDomainPatterns([compiled]).filter(isRequestedDomain);
    for (const family of FAMILIES) {
      const spans = computeWorldSpans([compiled], family);
      const worldIndex = compiled.selectorCache.targets.findIndex(({ prefix }) => prefix.family === family);
      const overlapsAny = (peerSets: ResolvedPeerSet[] | undefined, span: WorldSpan): boolean =>
        peerSets?.some(({ matchesAll, range, peer }) => {
          const shared = range && intersectIntervals(range, span);
          return matchesAll || peer?.domain || (shared && shared.first <= shared.last);
        }) ?? true;
      for (const [rowIndex, row] of this.rows.entries()) {
        const { peer, representatives } = row;
        const subjects = representatives
          .filter((member) => canReachWorld(member, family))
          .map((member) => member.ipcacheIndexes[family]);
        if (!row.isInScope || subjects.length === 0) continue;
        const hasWorldLinks = (direction: number): boolean =>
          (direction === EGRESS ? row.isSource : row.isDestination) &&
          (!row.workload.isHypothetical ||
            row.isRequested ||
            this.hypotheticalPairs.hasWorldPairs(rowIndex, direction));
        const aggregateBounds = (getPorts: (subject: number) => PortSet): PortBounds => {
          const portSets = subjects.map(getPorts);
          return {
            all: portSets.reduce((a, b) => sets.intersect(a, b)),
            any: portSets.reduce((a, b) => sets.union(a, b)),
          };
        };
        const listRanges = (direction: number): WorldRange<PortBounds>[] => {
          const getBounds = (span: WorldSpan): PortBounds | undefined =>
            overlapsAny(direction === EGRESS ? this.to : this.from, span)
              ? aggregateBounds((subject) =>
                  direction === EGRESS
                    ? reachability.getAllowedPorts(subject, span.ipcacheIndexes[0]!, family)
                    : reachability.getAllowedPorts(span.ipcacheIndexes[0]!, subject, family),
                )
              : undefined;
          return hasWorldLinks(direction) ? mergeSpans(spans, getBounds, isSameBounds) : [];
        };
        const createWorldPeer = ({ name, span }: WorldRange<PortBounds>): LinkPeer => ({
          name,
          reference: name,
          group: WORLD_GROUP,
          world: { ipcacheIndex: span.ipcacheIndexes[0]!, family },
        });
        for (const range of listRanges(EGRESS)) yield [peer, createWorldPeer(range), range.value];
        for (const range of listRanges(INGRESS)) yield [createWorldPeer(range), peer, range.value];

        if (
          !hasWorldLinks(EGRESS) ||
          family !== (row.workload.members[0]!.ipcacheIndexes[4] < 0 ? 6 : 4) ||
          !subjects.some((subject) => reachability.hasFqdnRules(subject))
        )
          continue;
        const addressBounds = aggregateBounds((subject) => reachability.getAllowedPorts(subject, worldIndex, family));
        for (const { pattern, sample } of domains) {
          const domainBounds = aggregateBounds((subject) =>
            reachability.getAllowedPorts(subject, worldIndex, family, sample),
          );
          if (!isSameBounds(domainBounds, addressBounds))
            yield [
              peer,
              { name: pattern, reference: sample, group: WORLD_GROUP, world: { ipcacheIndex: worldIndex, family } },
              domainBounds,
              sample,
            ];
        }
      }
    }
  }
}
