import { isSubnet } from '../../net/prefix.ts';
import type { Cluster } from '../cluster.ts';
import { DIRECTIONS } from '../rules/model.ts';
import { type Clause, resolveClauses } from './clauses.ts';
import { InternArena } from './intern-arena.ts';
import { buildIpcache } from './ipcache.ts';
import * as Layout from './layout.ts';
import { computePartition, type Partition } from './partition.ts';
import { type PeerBitset, PolicyMapBuilder } from './policy-map.ts';
import { type OrderedRule, orderRules } from './rule-order.ts';
import { SelectorCache, type TargetSet } from './selector-cache.ts';
import { buildServiceMap, type ServiceMap } from './service-map.ts';
import { checkBitsetCount } from './size-estimate.ts';
import { TableSizeError, toManifestError } from './size-limits.ts';
import * as Tables from './tables.ts';

/** The policy tables, with the data that maps their contents back to rules and endpoints. */
export interface CompiledPolicy {
  readonly cluster: Cluster;
  readonly tables: Tables.PolicyTables;
  readonly services: ServiceMap;
  readonly selectorCache: SelectorCache;
  readonly orderedRules: readonly OrderedRule[];
  readonly identityCount: number;
}

/** Throws a ManifestError if the tables would exceed MAX_TABLE_BYTES. */
export function compilePolicy(cluster: Cluster): CompiledPolicy {
  try {
    return buildTables(cluster);
  } catch (error) {
    throw error instanceof TableSizeError ? toManifestError(error, cluster.policies) : error;
  }
}

function buildTables(cluster: Cluster): CompiledPolicy {
  const selectorCache = new SelectorCache(cluster, cluster.activePolicies);
  const orderedRules = orderRules(cluster.activePolicies);
  const actionFlags = Int32Array.from(orderedRules, ({ actionFlags }) => actionFlags);
  const groups = resolveClauses(orderedRules, selectorCache);
  const allGroups = DIRECTIONS.flatMap((direction) => [...groups[direction].values()]);
  const clauses = allGroups.flat();
  const peerSets = new Set(clauses.map(({ peers }) => peers));
  const identities = computePartition(selectorCache.targets.length, peerSets);
  const subjectClasses = DIRECTIONS.map((direction) => partitionSubjects(selectorCache, groups[direction]));
  checkBitsetCount(
    subjectClasses.flatMap(({ groupsByClass }) => groupsByClass),
    peerSets,
    actionFlags,
    Layout.countBitsetWords(identities.classCount),
  );

  const arena = new InternArena();
  // Offset 0 is reserved as the null offset.
  arena.allocate(1);
  const peerBitsets = new Map([...peerSets].map((peers) => [peers, internPeerBitset(arena, identities, peers)]));
  const encodeClause = ({ ruleIndex, peers, firstKey, lastKey }: Clause): number[] => [
    ruleIndex,
    peerBitsets.get(peers)!.offset,
    firstKey,
    lastKey,
  ];
  const groupOffsets = new Map(allGroups.map((group) => [group, arena.internList(group.flatMap(encodeClause))]));
  const builder = new PolicyMapBuilder(arena, actionFlags, peerBitsets, identities.classCount);
  const ipcacheEntries = buildIpcacheEntries(cluster, selectorCache, identities);
  const rulesets = new Int32Array(selectorCache.entryCount * 2);

  subjectClasses.forEach(({ classIds, groupsByClass }, direction) => {
    const classMaps = groupsByClass.map((subjectGroups) =>
      builder.buildClassMap(subjectGroups.flat().sort((a, b) => a.ruleIndex - b.ruleIndex)),
    );
    const rulesetOffsets = groupsByClass.map((subjectGroups) =>
      arena.internList(subjectGroups.map((group) => groupOffsets.get(group)!)),
    );
    for (let ipcacheIndex = 0; ipcacheIndex < selectorCache.entryCount; ipcacheIndex++) {
      ipcacheEntries[ipcacheIndex * Layout.ENTRY_WORDS + Layout.ENTRY_CLASS_MAP + direction] =
        classMaps[classIds[ipcacheIndex]!]!;
      rulesets[ipcacheIndex * 2 + direction] = rulesetOffsets[classIds[ipcacheIndex]!]!;
    }
  });

  const tables: Tables.PolicyTables = {
    ...buildIpcache(selectorCache.targets.slice(0, selectorCache.entryCount).map(({ prefix }) => prefix)),
    ipcacheEntries,
    words: arena.finish(),
    rulesets,
    actionFlags,
    conditions: new Map(
      orderedRules.flatMap(({ rule: { domains, l7 } }, ruleIndex) =>
        domains || l7 ? [[ruleIndex, { domains, l7 }] as const] : [],
      ),
    ),
    serverPorts: findServerPorts(cluster, clauses),
  };
  return {
    cluster,
    tables,
    services: buildServiceMap(cluster.frontends, { tables, selectorCache }),
    selectorCache,
    orderedRules,
    identityCount: identities.classCount,
  };
}

/** Targets with the same clause groups form one subject class, whose policy map is built once. */
function partitionSubjects(
  selectorCache: SelectorCache,
  groups: ReadonlyMap<TargetSet, Clause[]>,
): { classIds: Int32Array; groupsByClass: Clause[][][] } {
  const { classIds, classCount, listClasses } = computePartition(selectorCache.targets.length, groups.keys());
  const groupsByClass = Array.from({ length: classCount }, (): Clause[][] => []);
  for (const [targetSet, group] of groups)
    for (const subject of listClasses(targetSet)) groupsByClass[subject]!.push(group);
  return { classIds, groupsByClass };
}

function internPeerBitset(arena: InternArena, identities: Partition, peers: TargetSet): PeerBitset {
  const bits = new Int32Array(Layout.countBitsetWords(identities.classCount));
  const nonZeroWords: number[] = [];
  for (const identity of identities.listClasses(peers)) {
    if (bits[identity >>> 5] === 0) nonZeroWords.push(identity >>> 5);
    bits[identity >>> 5]! |= 1 << identity;
  }
  return { offset: arena.intern(bits), nonZeroWords };
}

function buildIpcacheEntries(
  { endpoints, defaultNode }: Cluster,
  selectorCache: SelectorCache,
  { classIds }: Partition,
): Int32Array {
  const endpointIndexes = new Map(endpoints.map((endpoint, index) => [endpoint, index]));
  const entries = new Int32Array(selectorCache.entryCount * Layout.ENTRY_WORDS);
  for (let ipcacheIndex = 0; ipcacheIndex < selectorCache.entryCount; ipcacheIndex++) {
    const { endpoint, prefix } = selectorCache.targets[ipcacheIndex]!;
    const node = endpoint?.kind === 'node' ? endpoint : endpoint?.kind === 'pod' && (endpoint.node ?? defaultNode);
    const offset = ipcacheIndex * Layout.ENTRY_WORDS;
    entries[offset + Layout.ENTRY_IDENTITY] = classIds[ipcacheIndex]!;
    entries[offset + Layout.ENTRY_LOCAL_IDENTITY] =
      classIds[selectorCache.localTargets.get(ipcacheIndex) ?? ipcacheIndex]!;
    entries[offset + Layout.ENTRY_NODE] = node ? endpointIndexes.get(node)! : -2;
    entries[offset + Layout.ENTRY_HOST] = endpoint?.kind === 'node' ? endpointIndexes.get(endpoint)! : -1;
    entries[offset + Layout.ENTRY_ENDPOINT] = endpoint ? endpointIndexes.get(endpoint)! : -1;
    entries[offset + Layout.ENTRY_FLAGS] =
      (endpoint?.isReplicated ? Layout.IS_REPLICATED : 0) | (isSubnet(prefix) ? Layout.IS_SUBNET : 0);
  }
  return entries;
}

function findServerPorts({ members, services }: Cluster, clauses: readonly Clause[]): Uint8Array {
  const ports = new Uint8Array(Tables.ICMP_KEYS);
  for (const { firstKey, lastKey } of clauses)
    if (firstKey === lastKey && firstKey < Tables.ICMP_KEYS) ports[firstKey] = 1;
  for (const owner of [...members, ...services]) {
    for (const { protocol, port } of owner.ports) ports[Tables.toPortKey(protocol, port)] = 1;
  }
  return ports;
}
