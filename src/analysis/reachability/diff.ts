import { isDeepStrictEqual } from 'node:util';
import type { Family } from '../../net/prefix.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { type CompiledPolicy, compilePolicy } from '../../policy/compiler/compile.ts';
import { EGRESS, INGRESS } from '../../policy/compiler/tables.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { addHypotheticalEndpoints } from '../solver/hypothetical-endpoints.ts';
import {
  computeRuleSignature,
  findChangedFlows,
  type HypotheticalFlow,
  listEndpointSpecs,
} from '../solver/hypothetical-flows.ts';
import { WORLD_GROUP } from './matrix.ts';
import { HypotheticalPairs, mergeCandidates, PeerIndex, selectSmaller } from './pairs.ts';
import {
  type AnalysisScope,
  compareWorkloads,
  createScopeFilter,
  createWorldFamilyFilter,
  dedupeByKey,
  type EndpointAddresses,
  FAMILIES,
  listWorkloads,
  type MatrixWorkload,
  sharesFamily,
} from './peer-classes.ts';
import { listNamespaces } from './peer-sets.ts';
import { type PortSet, PortSets } from './port-set.ts';
import { type IpcachePair, Reachability } from './reachability.ts';
import { computeWorldSpans, listDomainPatterns, mergeSpans, type WorldSpan } from './world-ranges.ts';

/** A value before and after the change. Undefined in a version where it does not exist. */
type VersionPair<T> = readonly [T | undefined, T | undefined];

interface ChangePeer {
  readonly name: string;
  readonly group: string;
  readonly isHypothetical?: boolean;
}

interface Delta {
  readonly gained: PortSet;
  readonly lost: PortSet;
  /** A subset of the changed address pairs that covers all of `gained` and `lost`. */
  readonly paths: readonly {
    readonly gained: PortSet;
    readonly lost: PortSet;
    readonly versions: VersionPair<IpcachePair>;
  }[];
}

export interface ConnectivityChange extends Delta {
  readonly src: ChangePeer;
  readonly dst: ChangePeer;
  /** Set if the change differs between IPv4 and IPv6. */
  readonly family?: Family;
}

interface EndpointVersions {
  readonly versions: VersionPair<EndpointAddresses>;
  /** True if it represents more than one pod. */
  isReplicated: boolean;
}

interface DiffRow {
  readonly peer: ChangePeer;
  readonly isNode: boolean;
  readonly isInScope: boolean;
  /** True if one of its endpoints changed, so an unchanged rule may match it differently. */
  readonly isModified: boolean;
  readonly endpoints: readonly EndpointVersions[];
  readonly representatives: readonly EndpointVersions[];
}

const isSameDelta = (a: Delta, b: Delta): boolean => a.gained === b.gained && a.lost === b.lost;

/** The connectivity gained and lost between two clusters. Compares verdicts, so equivalent policies are equal. */
export class Diff {
  readonly sets = new PortSets();
  readonly reachabilities: readonly [Reachability, Reachability];
  readonly changes: ConnectivityChange[] = [];

  static compare(before: Cluster, after: Cluster, scope: AnalysisScope = {}): Diff {
    const flows = findChangedFlows(
      [before, after],
      scope.inNamespace?.filter((name) => [before, after].some((cluster) => listNamespaces(cluster).has(name))),
    );
    const strongFlows = flows.filter(({ isWeak }) => !isWeak);
    const diff = new Diff([before, after], strongFlows, scope);
    return diff.changes.length > 0 || strongFlows.length === flows.length
      ? diff
      : new Diff([before, after], flows, scope);
  }

  private constructor(clusters: readonly Cluster[], flows: readonly HypotheticalFlow[], scope: AnalysisScope) {
    const [before, after] = clusters.map((cluster) =>
      compilePolicy(addHypotheticalEndpoints(cluster, listEndpointSpecs(flows))),
    ) as [CompiledPolicy, CompiledPolicy];
    this.reachabilities = [new Reachability(before, this.sets), new Reachability(after, this.sets)];
    const rows = buildRows(listWorkloads(before, scope), listWorkloads(after, scope), scope);
    const versions = [before, after].map((compiled, versionIndex) => ({
      compiled,
      rows: rows.map(({ endpoints }) => endpoints.flatMap(({ versions }) => versions[versionIndex] ?? [])),
    }));
    const hypotheticalPairs = new HypotheticalPairs(flows, versions);
    const signatures = versions.map(({ compiled }) => compiled.orderedRules.map(computeRuleSignature));
    const indexes = versions.map((version) => new PeerIndex(version.compiled, version.rows));
    const reachableLookups = indexes.map((index) => index.createReachableLookup());
    const referencedLookups = indexes.map((index, versionIndex) => {
      const shared = new Set(signatures[1 - versionIndex]);
      return index.createReferencedLookup((ruleIndex) => !shared.has(signatures[versionIndex]![ruleIndex]!));
    });
    const modifiedRows = [...rows.keys()].filter((row) => rows[row]!.isModified && !rows[row]!.peer.isHypothetical);
    for (const [src, from] of rows.entries()) {
      // A pair can differ only if it is reachable in some version, and one of its rules or endpoints changed.
      const reachable = from.peer.isHypothetical
        ? []
        : reachableLookups.flatMap((getDestinations) => getDestinations(src));
      const candidates = from.isModified
        ? reachable
        : selectSmaller(reachable, [
            modifiedRows,
            ...referencedLookups.flatMap((getDestinations) => getDestinations(src)),
          ]);
      for (const dst of mergeCandidates([...candidates, hypotheticalPairs.getDestinations(src)]))
        if (from.isInScope || rows[dst]!.isInScope) this.compareRows(from, rows[dst]!);
    }
    const canReachWorld = createWorldFamilyFilter([before, after]);
    const domains = listDomainPatterns([before, after]);
    for (const family of FAMILIES) {
      const spans = computeWorldSpans([before, after], family);
      for (const [rowIndex, row] of rows.entries()) {
        const directions = [EGRESS, INGRESS].filter(
          (direction) =>
            row.isInScope && (!row.peer.isHypothetical || hypotheticalPairs.hasWorldPairs(rowIndex, direction)),
        );
        const subjects = row.representatives.map(({ versions }) =>
          versions.map((member) => (member && canReachWorld(member, family) ? member.ipcacheIndexes[family] : -1)),
        );
        this.compareWorld(row.peer, directions, subjects, spans, family, domains);
      }
    }
  }

  private compareRows(from: DiffRow, to: DiffRow): void {
    const isExact = from.isNode || to.isNode;
    const [sources, destinations] = isExact
      ? [from.endpoints, to.endpoints]
      : [from.representatives, to.representatives];
    const ipv4 = this.compareEndpoints(sources, destinations, 4);
    const ipv6 = this.compareEndpoints(sources, destinations, 6);
    if (!ipv4 && !ipv6) return;
    const isDualStack = FAMILIES.every((family) =>
      [0, 1].some((versionIndex) => sharesFamilyInVersion(sources[0]!, destinations[0]!, versionIndex, family)),
    );
    const isFamilyNeutral = !isDualStack || (ipv4 && ipv6 && isSameDelta(ipv4, ipv6));
    if (ipv4) this.changes.push({ src: from.peer, dst: to.peer, ...ipv4, family: isFamilyNeutral ? undefined : 4 });
    if (ipv6 && !(ipv4 && isSameDelta(ipv4, ipv6)))
      this.changes.push({ src: from.peer, dst: to.peer, ...ipv6, family: isFamilyNeutral && !ipv4 ? undefined : 6 });
  }

  private compareEndpoints(
    sources: readonly EndpointVersions[],
    destinations: readonly EndpointVersions[],
    family: Family,
  ): Delta | undefined {
    let delta: Delta | undefined;
    for (const src of sources) {
      for (const dst of destinations) {
        if (
          !src.isReplicated &&
          src.versions[0]?.endpoint === dst.versions[0]?.endpoint &&
          src.versions[1]?.endpoint === dst.versions[1]?.endpoint
        )
          continue;
        const hasOldPair = sharesFamilyInVersion(src, dst, 0, family);
        const hasNewPair = sharesFamilyInVersion(src, dst, 1, family);
        delta = this.addPath(
          delta,
          family,
          hasOldPair ? src.versions[0]!.ipcacheIndexes[family] : -1,
          dst.versions[0]?.ipcacheIndexes[family] ?? -1,
          hasNewPair ? src.versions[1]!.ipcacheIndexes[family] : -1,
          dst.versions[1]?.ipcacheIndexes[family] ?? -1,
        );
      }
    }
    return delta;
  }

  private compareWorld(
    peer: ChangePeer,
    directions: readonly number[],
    subjects: readonly number[][],
    spans: readonly WorldSpan[],
    family: Family,
    domains: ReturnType<typeof listDomainPatterns>,
  ): void {
    const createComparer =
      (isEgress: boolean, domain?: string) =>
      ({ ipcacheIndexes: [oldWorld = -1, newWorld = -1] }: WorldSpan): Delta | undefined => {
        let delta: Delta | undefined;
        for (const [oldSubject = -1, newSubject = -1] of subjects) {
          delta = isEgress
            ? this.addPath(delta, family, oldSubject, oldWorld, newSubject, newWorld, domain)
            : this.addPath(delta, family, oldWorld, oldSubject, newWorld, newSubject);
        }
        return delta;
      };
    for (const direction of directions) {
      for (const { name, value } of mergeSpans(spans, createComparer(direction === EGRESS), isSameDelta)) {
        const worldPeer = { name, group: WORLD_GROUP };
        this.changes.push(
          direction === EGRESS ? { src: peer, dst: worldPeer, ...value } : { src: worldPeer, dst: peer, ...value },
        );
      }
    }
    if (!directions.includes(EGRESS)) return;
    const testSubjects = (predicate: (reachability: Reachability, subject: number) => boolean): boolean =>
      subjects.some((versions) =>
        versions.some((subject, i) => subject >= 0 && predicate(this.reachabilities[i]!, subject)),
      );
    if (!testSubjects((reachability, subject) => reachability.hasFqdnRules(subject))) return;
    for (const { pattern, sample } of domains) {
      if (!testSubjects((reachability, subject) => reachability.isDomainSelected(subject, sample))) continue;
      // Report a domain only where its delta differs from that of the same addresses without the name.
      const getDomainDelta = (span: WorldSpan): Delta | undefined => {
        const [domainDelta, addressDelta] = [createComparer(true, sample)(span), createComparer(true)(span)];
        return domainDelta && !(addressDelta && isSameDelta(domainDelta, addressDelta)) ? domainDelta : undefined;
      };
      for (const { name: range, value } of mergeSpans(spans, getDomainDelta, isSameDelta)) {
        const name = range.endsWith('/0') ? pattern : `${pattern} in ${range}`;
        const isDuplicate =
          family === 6 &&
          this.changes.some((change) => change.src === peer && change.dst.name === name && isSameDelta(change, value));
        if (!isDuplicate) this.changes.push({ src: peer, dst: { name, group: WORLD_GROUP }, ...value });
      }
    }
  }

  /** Adds one path to `delta`, given its old and new ipcache indexes. An index of -1 means absent in that version. */
  private addPath(
    delta: Delta | undefined,
    family: Family,
    oldSrc: number,
    oldDst: number,
    newSrc: number,
    newDst: number,
    domain?: string,
  ): Delta | undefined {
    const { sets, reachabilities } = this;
    const oldPorts =
      (oldSrc | oldDst) < 0 ? sets.none : reachabilities[0].getAllowedPorts(oldSrc, oldDst, family, domain);
    const newPorts =
      (newSrc | newDst) < 0 ? sets.none : reachabilities[1].getAllowedPorts(newSrc, newDst, family, domain);
    if (oldPorts === newPorts) return delta;
    const [gained, lost] = [sets.subtract(newPorts, oldPorts), sets.subtract(oldPorts, newPorts)];
    const allGained = sets.union(delta?.gained ?? sets.none, gained);
    const allLost = sets.union(delta?.lost ?? sets.none, lost);
    if (delta?.gained === allGained && delta.lost === allLost) return delta;
    const createPair = (src: number, dst: number): IpcachePair | undefined =>
      (src | dst) < 0 ? undefined : { src, dst, family, domain };
    const path = { gained, lost, versions: [createPair(oldSrc, oldDst), createPair(newSrc, newDst)] as const };
    return { gained: allGained, lost: allLost, paths: delta ? [...delta.paths, path] : [path] };
  }
}

function sharesFamilyInVersion(
  src: EndpointVersions,
  dst: EndpointVersions,
  versionIndex: number,
  family: Family,
): boolean {
  const a = src.versions[versionIndex];
  const b = dst.versions[versionIndex];
  return a !== undefined && b !== undefined && sharesFamily(a, b, family);
}

/** Matches pods by name. A pod replaced by a rollout is compared with another pod of its workload. */
function buildRows(
  before: readonly MatrixWorkload[],
  after: readonly MatrixWorkload[],
  scope: AnalysisScope,
): DiffRow[] {
  const isInScope = createScopeFilter([...before, ...after], scope);
  const [oldWorkloads, newWorkloads] = [before, after].map(
    (workloads) => new Map(workloads.map((workload) => [workload.reference, workload])),
  ) as [Map<string, MatrixWorkload>, Map<string, MatrixWorkload>];
  return [...new Map([...oldWorkloads, ...newWorkloads]).values()].sort(compareWorkloads).map((workload): DiffRow => {
    const [oldMembers = [], newMembers = []] = [oldWorkloads, newWorkloads].map(
      (workloads) => workloads.get(workload.reference)?.members,
    );
    const unmatched = Map.groupBy(oldMembers, ({ endpoint }) => endpoint.name);
    const pairs: VersionPair<EndpointAddresses>[] = newMembers.map((member) => [
      unmatched.get(member.endpoint.name)?.shift() ?? oldMembers[0],
      member,
    ]);
    for (const member of [...unmatched.values()].flat()) pairs.push([member, newMembers[0]]);
    const toEndpointVersions = (versions: VersionPair<EndpointAddresses>): EndpointVersions => ({
      versions,
      isReplicated: versions.some((member) => member?.endpoint.isReplicated),
    });
    const getClassKey = ({ versions }: EndpointVersions): string =>
      versions.map((member) => member?.equivalenceClass).join('|');
    const endpoints = pairs.map(toEndpointVersions);
    const representatives = dedupeByKey(pairs.map(toEndpointVersions), getClassKey);
    for (const endpointVersions of workload.isNode ? [] : representatives)
      endpointVersions.isReplicated ||=
        endpoints.filter((sibling) => getClassKey(sibling) === getClassKey(endpointVersions)).length > 1;
    return {
      peer: { name: workload.name, group: workload.namespace, isHypothetical: workload.isHypothetical },
      isModified: pairs.some(
        ([a, b]) => !isDeepStrictEqual(getMatchableProperties(a?.endpoint), getMatchableProperties(b?.endpoint)),
      ),
      isNode: workload.isNode,
      isInScope: isInScope(workload),
      endpoints,
      representatives,
    };
  });
}

/** The endpoint properties that a rule can match. */
function getMatchableProperties(endpoint: Endpoint | undefined): unknown {
  return endpoint && { ...endpoint, node: endpoint.node?.name };
}
