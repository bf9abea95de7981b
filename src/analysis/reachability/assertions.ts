import { containsOrdinal, formatAddressRange, getFamilyInterval } from '../../net/interval.ts';
import type { Family } from '../../net/prefix.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { EGRESS, ICMP_KEYS, INGRESS, KEY_COUNT, OTHER_KEYS } from '../../policy/compiler/tables.ts';
import { isLocalNode, isSelf } from '../../policy/evaluator/lookup.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { describeEndpointSpec } from '../solver/endpoint-spec.ts';
import { isHypothetical } from '../solver/hypothetical-endpoints.ts';
import type { HypotheticalFlow } from '../solver/hypothetical-flows.ts';
import { type CandidateRows, HypotheticalPairs, mergeCandidates, PeerIndex, selectSmaller } from './pairs.ts';
import {
  createWorldFamilyFilter,
  type EndpointAddresses,
  FAMILIES,
  listWorkloads,
  sharesFamily,
} from './peer-classes.ts';
import type { ResolvedPeerSet } from './peer-sets.ts';
import { decodePortKey, type PortSet, PortSets } from './port-set.ts';
import { getFamilyKeys } from './port-set-format.ts';
import { Reachability } from './reachability.ts';
import { computeWorldSpans, listDomainPatterns } from './world-ranges.ts';

/** The connections from any peer in `src` to any peer in `dst` on any of `ports`. */
export interface Assertion {
  readonly src: ResolvedPeerSet;
  readonly dst: ResolvedPeerSet;
  readonly ports: PortSet;
}

export interface CounterexamplePeer {
  readonly name: string;
  /** The `check` argument for exactly this peer, in this address family. */
  readonly reference: string;
  /** The table syntax for the whole peer, such as an entire address range. */
  readonly baselineReference: string;
}

/** A pair of peers, and the ports on which they violate an assertion. */
export interface Counterexample {
  readonly src: CounterexamplePeer;
  readonly dst: CounterexamplePeer;
  readonly ports: PortSet;
}

/** An equivalence class of peers, with respect to both the policies and the table. */
interface PeerClass {
  readonly peerSets: readonly ResolvedPeerSet[];
  /** Empty for world addresses. */
  readonly members: EndpointAddresses[];
  readonly world?: CounterexamplePeer & {
    readonly family: Family;
    readonly ipcacheIndex: number;
    readonly domain?: string;
  };
}

/** Evaluates table rows that denote sets of connections. Each row excludes those that earlier rows cover. */
export class AssertionChecker {
  readonly sets = new PortSets();
  private readonly compiled: CompiledPolicy;
  private readonly reachability: Reachability;
  private readonly classes: PeerClass[] = [];
  private readonly classesBySet = new Map<ResolvedPeerSet, number[]>();
  private readonly covered = new Map<ResolvedPeerSet, Map<ResolvedPeerSet, PortSet>>();
  private readonly getReachable: (src: number) => CandidateRows;
  private readonly hypotheticalPairs: HypotheticalPairs;
  private readonly worldClasses: number[];
  private readonly canReachWorld: (member: EndpointAddresses, family: Family) => boolean;
  private readonly familyKeys = { 4: getFamilyKeys(this.sets, 4), 6: getFamilyKeys(this.sets, 6) };

  /** `peerSets` must include every source and destination of the table. */
  constructor(compiled: CompiledPolicy, flows: readonly HypotheticalFlow[], peerSets: readonly ResolvedPeerSet[]) {
    this.compiled = compiled;
    this.reachability = new Reachability(compiled, this.sets);
    this.canReachWorld = createWorldFamilyFilter([compiled]);
    this.groupEndpoints(peerSets);
    const endpointClassCount = this.classes.length;
    this.groupWorldAddresses(peerSets);
    this.worldClasses = [...this.classes.keys()].slice(endpointClassCount);
    for (const peerSet of peerSets) this.classesBySet.set(peerSet, []);
    for (const [classIndex, { peerSets }] of this.classes.entries())
      for (const peerSet of peerSets) this.classesBySet.get(peerSet)!.push(classIndex);
    const rows = this.classes.map(({ members }) => members);
    this.getReachable = new PeerIndex(compiled, rows).createReachableLookup();
    this.hypotheticalPairs = new HypotheticalPairs(flows, [{ compiled, rows }]);
  }

  markCovered({ src, dst, ports }: Assertion): void {
    const byDestination = this.covered.getOrInsert(src, new Map());
    byDestination.set(dst, this.sets.union(byDestination.get(dst) ?? this.sets.none, ports));
  }

  /**
   * Yields the uncovered connections whose verdict may differ from `expectAllowed`. An L7-restricted port counts as
   * both verdicts. Unless `reportAll` is set, yields one per equivalence class.
   */
  *findCounterexamples(assertion: Assertion, expectAllowed: boolean, reportAll: boolean): Generator<Counterexample> {
    const { sets, classes } = this;
    const isExplicit = (peerSet: ResolvedPeerSet, peerClass: PeerClass): boolean =>
      !peerSet.matchesAll && (!peerSet.isWildcard || isUnlabeledPod(peerClass));
    const destinations = this.classesBySet.get(assertion.dst)!;
    const explicit = destinations.filter((dst) => isExplicit(assertion.dst, classes[dst]!));
    for (const src of this.classesBySet.get(assertion.src)!) {
      const from = classes[src]!;
      const isNarrowed = !expectAllowed && !from.world;
      const reachable = isNarrowed
        ? [...this.getReachable(src), this.worldClasses, this.hypotheticalPairs.getDestinations(src), explicit]
        : [destinations];
      for (const dst of mergeCandidates(selectSmaller([destinations], reachable))) {
        const to = classes[dst]!;
        if (!to.peerSets.includes(assertion.dst) || from.world?.domain || (from.world && to.world)) continue;
        const isPaired =
          ((!isHypotheticalClass(from) ||
            isExplicit(assertion.src, from) ||
            (to.world && this.hypotheticalPairs.hasWorldPairs(src, EGRESS))) &&
            (!isHypotheticalClass(to) ||
              isExplicit(assertion.dst, to) ||
              (from.world && this.hypotheticalPairs.hasWorldPairs(dst, INGRESS)))) ||
          this.hypotheticalPairs.getDestinations(src).includes(dst);
        if (!isPaired) continue;
        for (const family of FAMILIES.filter(
          (candidate) => includesFamily(assertion.src, candidate) && includesFamily(assertion.dst, candidate),
        )) {
          const ports = sets.subtract(assertion.ports, this.getCoveredPorts(from, to, family));
          if (ports !== sets.none)
            yield* this.evaluateClassPair(from, to, { ...assertion, ports }, { family, expectAllowed, reportAll });
        }
      }
    }
  }

  private getCoveredPorts(from: PeerClass, to: PeerClass, family: Family): PortSet {
    let coveredPorts = this.sets.none;
    for (const src of from.peerSets) {
      for (const dst of to.peerSets) {
        const ports = includesFamily(src, family) && includesFamily(dst, family) && this.covered.get(src)?.get(dst);
        if (ports) coveredPorts = this.sets.union(coveredPorts, ports);
      }
    }
    return coveredPorts;
  }

  private *evaluateClassPair(
    from: PeerClass,
    to: PeerClass,
    assertion: Assertion,
    { family, expectAllowed, reportAll }: { family: Family; expectAllowed: boolean; reportAll: boolean },
  ): Generator<Counterexample> {
    const { sets, reachability } = this;
    const { tables } = this.compiled;
    const isWildcard = assertion.src.isWildcard || assertion.dst.isWildcard;
    const hasNode = [from, to].some(({ members }) => members[0]?.endpoint.kind === 'node');
    const domain = to.world?.domain;
    const seen = new Set<boolean>();
    for (const [src, dst] of this.generatePairs(from, to, family)) {
      const isLocal = isLocalNode(tables, src, dst) || isLocalNode(tables, dst, src);
      if (isSelf(tables, src, dst) || (isLocal && isWildcard) || seen.has(isLocal)) continue;
      const allowed = reachability.getAllowedPorts(src, dst, family, domain);
      // A domain that no FQDN rule of this source matches is equivalent to any other world address.
      if (domain && assertion.dst.matchesAll && allowed === reachability.getAllowedPorts(src, dst, family)) return;
      const requestedPorts = sets.intersect(assertion.ports, this.familyKeys[family]);
      const ports = expectAllowed ? sets.subtract(requestedPorts, allowed) : sets.intersect(requestedPorts, allowed);
      if (ports !== sets.none)
        yield { src: from.world ?? this.describePeer(src), dst: to.world ?? this.describePeer(dst), ports };
      if (reportAll && ports !== sets.none) continue;
      if (!hasNode) return;
      seen.add(isLocal);
    }
  }

  private *generatePairs(from: PeerClass, to: PeerClass, family: Family): Generator<[number, number]> {
    const world = from.world ?? to.world;
    if (world) {
      for (const member of world.family === family ? (from.world ? to : from).members : [])
        if (this.canReachWorld(member, family))
          yield from.world
            ? [world.ipcacheIndex, member.ipcacheIndexes[family]]
            : [member.ipcacheIndexes[family], world.ipcacheIndex];
      return;
    }
    if (!sharesFamily(from.members[0]!, to.members[0]!, family)) return;
    for (const src of from.members)
      for (const dst of to.members) yield [src.ipcacheIndexes[family], dst.ipcacheIndexes[family]];
  }

  private describePeer(ipcacheIndex: number): CounterexamplePeer {
    const { endpoint, prefix } = this.compiled.selectorCache.targets[ipcacheIndex]!;
    if (isHypothetical(endpoint))
      return { name: describeEndpointSpec(endpoint.spec), reference: endpoint.name, baselineReference: endpoint.name };
    return { name: endpoint!.name, reference: prefix.text, baselineReference: prefix.text };
  }

  private groupEndpoints(peerSets: readonly ResolvedPeerSet[]): void {
    const matchAllSets = peerSets.filter(({ matchesAll }) => matchesAll);
    const setsByEndpoint = new Map<Endpoint, number[]>();
    for (const [setIndex, { endpoints }] of peerSets.entries())
      for (const endpoint of endpoints) setsByEndpoint.getOrInsert(endpoint, []).push(setIndex);
    const byKey = new Map<string, PeerClass>();
    for (const member of listWorkloads(this.compiled, {}).flatMap(({ members }) => members)) {
      const { endpoint, equivalenceClass } = member;
      const matchesAddress = ({ peerAddress }: ResolvedPeerSet): boolean =>
        !peerAddress || member.ipcacheIndexes[peerAddress.address.family] === peerAddress.ipcacheIndex;
      const setIndexes = (setsByEndpoint.get(endpoint) ?? []).filter((setIndex) => matchesAddress(peerSets[setIndex]!));
      const key = `${isHypothetical(endpoint) ? endpoint.name : endpoint.kind} ${equivalenceClass} ${setIndexes}`;
      byKey
        .getOrInsert(key, {
          peerSets: [...matchAllSets, ...setIndexes.map((setIndex) => peerSets[setIndex]!)],
          members: [],
        })
        .members.push(member);
    }
    for (const peerClass of byKey.values()) this.classes.push(peerClass);
  }

  private groupWorldAddresses(peerSets: readonly ResolvedPeerSet[]): void {
    const { compiled } = this;
    const relevant = peerSets.filter(({ matchesAll, range, peer }) => matchesAll || range || peer?.domain);
    const domains = new Set([
      ...listDomainPatterns([compiled]).map(({ sample }) => sample),
      ...relevant.flatMap(({ peer }) => peer?.domain ?? []),
    ]);
    for (const family of FAMILIES) {
      const familyRange = getFamilyInterval(family);
      const boundaries = relevant.flatMap(({ range }) =>
        range && range.first >= familyRange.first && range.last <= familyRange.last
          ? [range.first, range.last + 1n]
          : [],
      );
      for (const { first, last, sample, ipcacheIndexes } of computeWorldSpans([compiled], family, boundaries)) {
        const matchingSets = relevant.filter(
          ({ matchesAll, range }) => matchesAll || (range && containsOrdinal(range, first)),
        );
        this.classes.push({
          peerSets: matchingSets,
          members: [],
          world: {
            name: sample.text,
            reference: sample.text,
            baselineReference: formatAddressRange({ first, last }),
            family,
            ipcacheIndex: ipcacheIndexes[0]!,
          },
        });
      }
      const ipcacheIndex = compiled.selectorCache.targets.findIndex(({ prefix }) => prefix.family === family);
      for (const domain of domains) {
        const matchingSets = relevant.filter(({ matchesAll, peer }) => matchesAll || peer?.domain === domain);
        this.classes.push({
          peerSets: matchingSets,
          members: [],
          world: { name: domain, reference: domain, baselineReference: domain, family, ipcacheIndex, domain },
        });
      }
    }
  }
}

function includesFamily({ peerAddress }: ResolvedPeerSet, family: Family): boolean {
  return (peerAddress?.address.family ?? family) === family;
}

function isHypotheticalClass({ members }: PeerClass): boolean {
  return isHypothetical(members[0]?.endpoint);
}

function isUnlabeledPod({ members: [member] }: PeerClass): boolean {
  return !!member && isHypothetical(member.endpoint) && member.endpoint.name.endsWith('/_');
}

/** Returns one port from each run of the set, in the syntax of `check`. */
export function listExamplePorts({ starts, constraints }: PortSet): string[] {
  return starts.flatMap((first, i) => {
    if (constraints[i] === undefined) return [];
    // Prefer port 1 to the reserved port 0.
    const key =
      decodePortKey(first).port === 0 && (starts[i + 1] ?? KEY_COUNT) > first + 1 && first < ICMP_KEYS
        ? first + 1
        : first;
    const { proto, port } = decodePortKey(key);
    return key >= OTHER_KEYS ? `0/${port}` : `${port}/${proto}`;
  });
}
