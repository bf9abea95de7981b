import type { Direction, Policy } from '../rules/model.ts';
import type { OrderedRule } from './rule-order.ts';
import type { SelectorCache, TargetSet } from './selector-cache.ts';
import { KEY_COUNT, toPortKey } from './tables.ts';

/** An ordered rule restricted to one interval of port keys, with selectors and named ports resolved. */
export interface Clause {
  readonly ruleIndex: number;
  readonly peers: TargetSet;
  readonly firstKey: number;
  readonly lastKey: number;
}

/** For each direction, maps a set of subjects to the clauses that apply to it. */
export type ClauseGroups = Record<Direction, Map<TargetSet, Clause[]>>;

export function resolveClauses(orderedRules: readonly OrderedRule[], selectorCache: SelectorCache): ClauseGroups {
  const groups: ClauseGroups = { egress: new Map(), ingress: new Map() };
  const subjectsByPolicy = new Map<Policy, TargetSet>();
  orderedRules.forEach(({ policy, rule }, ruleIndex) => {
    const subjects = subjectsByPolicy.getOrInsertComputed(policy, () => selectorCache.select(policy.subject));
    if (subjects.length === 0) return;
    const peers = selectorCache.selectAny(rule.peers);
    const addClause = (subjectSet: TargetSet, peerSet: TargetSet, firstKey: number, lastKey: number): void => {
      groups[rule.direction].getOrInsert(subjectSet, []).push({ ruleIndex, peers: peerSet, firstKey, lastKey });
    };
    if (!rule.ports) addClause(subjects, peers, 0, KEY_COUNT - 1);
    for (const port of rule.ports ?? []) {
      if (!('name' in port)) {
        addClause(subjects, peers, toPortKey(port.protocol, port.first), toPortKey(port.protocol, port.last));
        continue;
      }
      // A named port resolves on the destination: the peer on egress, the subject on ingress.
      const isEgress = rule.direction === 'egress';
      for (const { protocol, port: portNumber, members } of selectorCache.groupByNamedPort(
        isEgress ? peers : subjects,
        port.name,
      )) {
        if ((port.protocol ?? protocol) !== protocol) continue;
        const key = toPortKey(protocol, portNumber);
        addClause(isEgress ? subjects : members, isEgress ? members : peers, key, key);
      }
    }
  });
  return groups;
}
