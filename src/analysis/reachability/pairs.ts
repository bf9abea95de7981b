import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { ALLOW, EGRESS, INGRESS, RULE_AUDITED } from '../../policy/compiler/tables.ts';
import { getEndpointIndex, getGlobalIdentity, getRuleset } from '../../policy/evaluator/lookup.ts';
import { listPeerIdentities, readClauses, type StoredClause } from '../../policy/evaluator/trace.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { formatEndpointSpec } from '../solver/endpoint-spec.ts';
import { isHypothetical } from '../solver/hypothetical-endpoints.ts';
import type { HypotheticalFlow } from '../solver/hypothetical-flows.ts';
import type { EndpointAddresses } from './peer-classes.ts';

// Selects candidate row pairs, so that the cost is proportional to the output and not quadratic in the row count.

/** Unsorted lists of row indexes, possibly with duplicates. */
export type CandidateRows = readonly (readonly number[])[];

/** A peer list with more than this fraction of all rows prunes too little to be stored. */
const MAX_LIST_FRACTION = 1 / 8;
const MIN_LIST_LIMIT = 64;

/** For each row and direction, the known rows that its rules select as peers. */
export class PeerIndex {
  /** The indexes of all rows that are not hypothetical. */
  readonly knownRows: readonly number[];
  private readonly compiled: CompiledPolicy;
  private readonly rows: readonly (readonly EndpointAddresses[])[];
  private readonly byIdentity = new Map<number, number[]>();
  /** A node has two identities, so it is always a candidate. */
  private readonly nodes: number[] = [];

  /** An element of `rows` is empty if its workload is absent from this manifest version. */
  constructor(compiled: CompiledPolicy, rows: readonly (readonly EndpointAddresses[])[]) {
    this.compiled = compiled;
    this.rows = rows;
    this.knownRows = [...rows.keys()].filter((row) => rows[row]![0] && !isHypothetical(rows[row]![0].endpoint));
    for (const row of this.knownRows) {
      if (rows[row]![0]!.endpoint.kind === 'node') this.nodes.push(row);
      for (const identity of new Set(
        listIpcacheIndexes(rows[row]!).map((ipcacheIndex) => getGlobalIdentity(compiled.tables, ipcacheIndex)),
      ))
        this.byIdentity.getOrInsert(identity, []).push(row);
    }
  }

  /** Returns a function that lists the destinations that `src` may reach on at least one port. */
  createReachableLookup(): (src: number) => CandidateRows {
    const { orderedRules } = this.compiled;
    const selectAllowClauses = (clauses: StoredClause[]): StoredClause[] | undefined => {
      const enforced = clauses.filter(({ ruleIndex }) => !(orderedRules[ruleIndex]!.actionFlags & RULE_AUDITED));
      const isIsolated = enforced.some(({ ruleIndex }) => orderedRules[ruleIndex]!.rule.action === 'isolate');
      return isIsolated ? enforced.filter(({ ruleIndex }) => orderedRules[ruleIndex]!.actionFlags & ALLOW) : undefined;
    };
    const [egress, ingress] = [
      this.listPeerRows(EGRESS, selectAllowClauses),
      this.invertIndex(this.listPeerRows(INGRESS, selectAllowClauses)),
    ];
    return (src) => (egress[src] ? [egress[src]] : ingress(src));
  }

  /** Returns a function that lists the destinations that a selected egress or ingress rule pairs with `src`. */
  createReferencedLookup(isSelected: (ruleIndex: number) => boolean): (src: number) => CandidateRows {
    const selectClauses = (clauses: StoredClause[]): StoredClause[] =>
      clauses.filter(({ ruleIndex }) => isSelected(ruleIndex));
    const [egress, ingress] = [
      this.listPeerRows(EGRESS, selectClauses),
      this.invertIndex(this.listPeerRows(INGRESS, selectClauses)),
    ];
    return (src) => (egress[src] ? [egress[src], ...ingress(src)] : [this.knownRows]);
  }

  /** Indexed by row. Undefined means all rows. */
  private listPeerRows(
    direction: number,
    selectClauses: (clauses: StoredClause[]) => StoredClause[] | undefined,
  ): (number[] | undefined)[] {
    const { tables, identityCount } = this.compiled;
    const cache = new Map<string, number[] | undefined>();
    const computePeerRows = (rulesets: readonly number[]): number[] | undefined => {
      const selected = rulesets.map((ruleset) => selectClauses(readClauses(tables, ruleset)));
      if (selected.includes(undefined)) return undefined;
      const clauses = selected.flatMap((rulesetClauses) => rulesetClauses!);
      const rows = listPeerIdentities(tables, identityCount, clauses).flatMap(
        (identity) => this.byIdentity.get(identity) ?? [],
      );
      if (rows.length > Math.max(MIN_LIST_LIMIT, this.knownRows.length * MAX_LIST_FRACTION)) return undefined;
      return clauses.length > 0 ? [...rows, ...this.nodes] : [];
    };
    return this.rows.map((members) => {
      const rulesets = [
        ...new Set(listIpcacheIndexes(members).map((ipcacheIndex) => getRuleset(tables, ipcacheIndex, direction))),
      ];
      return cache.getOrInsertComputed(rulesets.join(), () => computePeerRows(rulesets));
    });
  }

  private invertIndex(sources: readonly (readonly number[] | undefined)[]): (src: number) => CandidateRows {
    const unrestricted = this.knownRows.filter((dst) => !sources[dst]);
    const bySource = this.rows.map((): number[] => []);
    for (const dst of this.knownRows) for (const src of sources[dst] ?? []) bySource[src]!.push(dst);
    return (src) => [unrestricted, bySource[src]!];
  }
}

function listIpcacheIndexes(members: readonly EndpointAddresses[]): number[] {
  return members
    .flatMap(({ ipcacheIndexes }) => [ipcacheIndexes[4], ipcacheIndexes[6]])
    .filter((ipcacheIndex) => ipcacheIndex >= 0);
}

function countCandidates(candidates: CandidateRows): number {
  return candidates.reduce((sum, list) => sum + list.length, 0);
}

/** Returns the row indexes in ascending order, without duplicates. */
export function mergeCandidates(candidates: CandidateRows): Iterable<number> {
  const rows = new Int32Array(countCandidates(candidates));
  let offset = 0;
  for (const list of candidates) {
    rows.set(list, offset);
    offset += list.length;
  }
  return rows.sort().filter((row, i) => i === 0 || row !== rows[i - 1]);
}

/** Pairs each hypothetical endpoint with the peers that its rule selects. */
export class HypotheticalPairs {
  private readonly destinations = new Map<number, number[]>();
  private readonly worldPairs = new Set<number>();

  /** `versions` holds each row's endpoint addresses in each manifest version. */
  constructor(
    flows: readonly HypotheticalFlow[],
    versions: readonly { compiled: CompiledPolicy; rows: readonly (readonly EndpointAddresses[])[] }[],
  ) {
    for (const { compiled, rows } of versions) {
      const { selectorCache, tables, cluster } = compiled;
      const rowsByEndpoint = new Map<Endpoint, number[]>();
      rows.forEach((members, row) => {
        for (const endpoint of new Set(members.map((member) => member.endpoint)))
          rowsByEndpoint.getOrInsert(endpoint, []).push(row);
      });
      for (const { src, dst, peers } of flows) {
        const endpoints = [src, dst].map(
          (peer) => peer && cluster.hypotheticalEndpoints!.get(formatEndpointSpec(peer)),
        );
        const [from, to] = endpoints.map((peer) => peer && rowsByEndpoint.get(peer)![0]);
        if (from !== undefined && to !== undefined) this.addPair(from, to);
        for (const direction of [EGRESS, INGRESS]) {
          const [subject, row] = [endpoints[direction], direction === EGRESS ? from! : to!];
          if (!subject) continue;
          const isHost = isHypothetical(subject) && subject.spec.entity === 'host';
          for (const target of selectorCache.select(direction === EGRESS ? peers.dst : peers.src)) {
            const { endpoint, isLocal } = selectorCache.targets[target]!;
            if (!isLocal && getEndpointIndex(tables, target) < 0 && !isHost) this.worldPairs.add(row * 2 + direction);
            if (!endpoint || isHypothetical(endpoint) || (isHost && (endpoint.kind !== 'pod' || endpoint.node)))
              continue;
            for (const peerRow of rowsByEndpoint.get(endpoint) ?? [])
              direction === EGRESS ? this.addPair(row, peerRow) : this.addPair(peerRow, row);
          }
        }
      }
    }
  }

  private addPair(src: number, dst: number): void {
    this.destinations.getOrInsert(src, []).push(dst);
  }

  getDestinations(src: number): readonly number[] {
    return this.destinations.get(src) ?? [];
  }

  /** True if the hypothetical endpoint of `row` is paired with world addresses in `direction`. */
  hasWorldPairs(row: number, direction: number): boolean {
    return this.worldPairs.has(row * 2 + direction);
  }
}

export function selectSmaller(a: CandidateRows, b: CandidateRows): CandidateRows {
  return countCandidates(b) < countCandidates(a) ? b : a;
}
