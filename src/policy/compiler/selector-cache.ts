import { comparePrefixes, containsPrefix, type Prefix, parseCidr, toPrefixKey } from '../../net/prefix.ts';
import type { Cluster } from '../cluster.ts';
import { listAllAddresses } from '../inventory/endpoints.ts';
import { getLabelValue, type SelectorTarget } from '../inventory/labels.ts';
import { inheritOwners } from '../inventory/subnets.ts';
import { listPolicyCidrs, type Peer, type Policy } from '../rules/model.ts';
import { matchesRequirement, type Requirement, type Selector } from '../rules/selector.ts';
import { checkTableSize } from './size-limits.ts';

/** Target indexes in ascending order. Equal queries return the same array instance, so it can be a Map key. */
export type TargetSet = readonly number[];

interface LabelIndex {
  readonly withKey: number[];
  readonly byValue: Map<string, number[]>;
}

/** Up to this many targets are tested directly, instead of through another label index. */
const MAX_LINEAR_SCAN = 32;

/** Partitions the address space into targets, and resolves peers to target sets through label indexes. */
export class SelectorCache {
  /** The ipcache entries in address order, then a second target for each node entry, as seen by its local pods. */
  readonly targets: readonly SelectorTarget[];
  readonly entryCount: number;
  /** Maps a node's ipcache index to the index of its local target. */
  readonly localTargets = new Map<number, number>();
  private readonly allTargets: TargetSet;
  private readonly labelIndexes = new Map<string, LabelIndex>();
  private readonly setsByQuery = new Map<string, TargetSet>();
  private readonly setIds = new Map<TargetSet, number>();
  private memberCount = 0;

  constructor(cluster: Cluster, policies: readonly Policy[]) {
    const byPrefix = new Map<string, SelectorTarget>();

    const worldPrefixes = [
      parseCidr('0.0.0.0/0')!,
      parseCidr('::/0')!,
      ...listPolicyCidrs(policies),
      ...cluster.frontends.map(({ address }) => address),
    ];
    for (const prefix of worldPrefixes) byPrefix.set(toPrefixKey(prefix), { prefix });
    for (const endpoint of cluster.endpoints) {
      for (const prefix of listAllAddresses(endpoint)) byPrefix.set(toPrefixKey(prefix), { prefix, endpoint });
      for (const prefix of endpoint.subnets ?? []) byPrefix.set(toPrefixKey(prefix), { prefix, endpoint });
    }
    for (const prefix of cluster.apiServers)
      byPrefix.set(toPrefixKey(prefix), { prefix, ...byPrefix.get(toPrefixKey(prefix)), isApiServer: true });

    const targets = inheritOwners([...byPrefix.values()].sort((a, b) => comparePrefixes(a.prefix, b.prefix)));
    this.entryCount = targets.length;
    for (let ipcacheIndex = 0; ipcacheIndex < this.entryCount; ipcacheIndex++) {
      if (targets[ipcacheIndex]!.endpoint?.kind === 'node')
        this.localTargets.set(ipcacheIndex, targets.push({ ...targets[ipcacheIndex]!, isLocal: true }) - 1);
    }
    this.targets = targets;
    this.allTargets = targets.map((_, target) => target);
  }

  select({ selector, block }: Peer): TargetSet {
    let query = block ? [block.cidr, ...block.except].map(toPrefixKey).join() : '';
    for (const { source, key, operator, values } of selector) query += ` ${source} ${key} ${operator} ${values}`;
    return this.getOrCompute(query, () => {
      const targetSet = [...(block ? this.selectCidr(block.cidr, block.except) : this.findCandidates(selector))];
      for (const requirement of selector) this.filterInPlace(targetSet, requirement);
      return targetSet;
    });
  }

  selectAny(peers: readonly Peer[]): TargetSet {
    const peerSets = peers.map((peer) => this.select(peer));
    if (peerSets.length === 1) return peerSets[0]!;
    return this.getOrCompute(`any ${peerSets.map((peerSet) => this.setIds.get(peerSet))}`, () =>
      sortAscending([...new Set(peerSets.flat())]),
    );
  }

  /** Groups `targetSet` by the protocol and port number to which each pod maps the port `name`. */
  groupByNamedPort(targetSet: TargetSet, name: string): { protocol: number; port: number; members: TargetSet }[] {
    const groups = new Map<string, { protocol: number; port: number; members: number[] }>();
    for (const target of targetSet) {
      for (const { protocol, port } of this.targets[target]!.endpoint?.ports.filter(
        (containerPort) => containerPort.name === name,
      ) ?? []) {
        const group = groups.getOrInsert(`${protocol} ${port}`, { protocol, port, members: [] });
        if (group.members.at(-1) !== target) group.members.push(target);
      }
    }
    return [...groups].map(([key, group]) => ({
      ...group,
      members: this.getOrCompute(`port ${this.setIds.get(targetSet)} ${name} ${key}`, () => group.members),
    }));
  }

  satisfies(target: number, requirement: Requirement): boolean {
    return matchesRequirement(requirement, getLabelValue(this.targets[target]!, requirement.source, requirement.key));
  }

  private getOrCompute(query: string, computeSet: () => TargetSet): TargetSet {
    let targetSet = this.setsByQuery.get(query);
    if (!targetSet) {
      targetSet = computeSet();
      this.memberCount += targetSet.length;
      // Target sets can outgrow the tables, so they count toward the size limit, at 8 bytes (2 words) for each member.
      checkTableSize(this.memberCount * 2);
      this.setsByQuery.set(query, targetSet);
      this.setIds.set(targetSet, this.setIds.size);
    }
    return targetSet;
  }

  /** Returns a superset of the targets of `selector`: those that match its most selective positive requirement. */
  private findCandidates(selector: Selector): TargetSet {
    let smallest = this.allTargets;
    for (const requirement of selector) {
      if (smallest.length <= MAX_LINEAR_SCAN) break;
      const indexed = isPositive(requirement) ? this.lookUpIndex(requirement) : smallest;
      if (indexed.length < smallest.length) smallest = indexed;
    }
    return smallest;
  }

  /** Removes the targets that fail `requirement`, in place. For a large set, a merge with the label index is faster. */
  private filterInPlace(targetSet: number[], requirement: Requirement): void {
    const indexed = targetSet.length > MAX_LINEAR_SCAN ? this.lookUpIndex(requirement) : [];
    const usesIndex = targetSet.length > Math.max(MAX_LINEAR_SCAN, indexed.length / MAX_LINEAR_SCAN);
    const expected = isPositive(requirement);
    let cursor = 0;
    let keptCount = 0;
    for (const target of targetSet) {
      while (usesIndex && cursor < indexed.length && indexed[cursor]! < target) cursor++;
      const isMatch = usesIndex
        ? (cursor < indexed.length && indexed[cursor] === target) === expected
        : this.satisfies(target, requirement);
      if (isMatch) targetSet[keptCount++] = target;
    }
    targetSet.length = keptCount;
  }

  /** Returns the targets that have the key of `requirement` and, for In and NotIn, one of its values. */
  private lookUpIndex(requirement: Requirement): TargetSet {
    const { withKey, byValue } = this.getLabelIndex(requirement);
    if (requirement.operator === 'Exists' || requirement.operator === 'DoesNotExist') return withKey;
    const lists = [...new Set(requirement.values)].map((value) => byValue.get(value) ?? []);
    return lists.length === 1 ? lists[0]! : sortAscending(lists.flat());
  }

  private getLabelIndex({ source, key }: Requirement): LabelIndex {
    let labelIndex = this.labelIndexes.get(`${source} ${key}`);
    if (labelIndex) return labelIndex;
    labelIndex = { withKey: [], byValue: new Map() };
    for (let target = 0; target < this.targets.length; target++) {
      const value = getLabelValue(this.targets[target]!, source, key);
      if (value === undefined) continue;
      labelIndex.withKey.push(target);
      labelIndex.byValue.getOrInsert(value, []).push(target);
    }
    this.labelIndexes.set(`${source} ${key}`, labelIndex);
    return labelIndex;
  }

  /** Every CIDR has its own ipcache entry, so each entry is either fully inside `cidr` or fully outside it. */
  private selectCidr(cidr: Prefix, except: readonly Prefix[]): TargetSet {
    const exceptRanges = except
      .map((excluded) => (containsPrefix(excluded, cidr) ? cidr : excluded))
      .map((excluded) => this.findRange(excluded));
    exceptRanges.sort((a, b) => a.start - b.start);
    const { start, end } = this.findRange(cidr);
    const targetSet: number[] = [];
    let ipcacheIndex = start;
    for (const excluded of [...exceptRanges, { start: end, end }]) {
      for (; ipcacheIndex < Math.min(excluded.start, end); ipcacheIndex++) targetSet.push(ipcacheIndex);
      ipcacheIndex = Math.max(ipcacheIndex, excluded.end);
    }
    return this.localTargets.size === 0
      ? targetSet
      : targetSet.concat(targetSet.flatMap((node) => this.localTargets.get(node) ?? []));
  }

  private findRange(block: Prefix): { start: number; end: number } {
    const isBefore = (prefix: Prefix): boolean => comparePrefixes(prefix, block) < 0;
    return {
      start: this.countLeading(isBefore),
      end: this.countLeading((prefix) => isBefore(prefix) || containsPrefix(block, prefix)),
    };
  }

  /** Binary search for the first ipcache entry that fails `predicate`. */
  private countLeading(predicate: (prefix: Prefix) => boolean): number {
    let [low, high] = [0, this.entryCount];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (predicate(this.targets[middle]!.prefix)) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function isPositive({ operator }: Requirement): boolean {
  return operator === 'In' || operator === 'Exists';
}

function sortAscending(indexes: number[]): number[] {
  return indexes.sort((a, b) => a - b);
}
