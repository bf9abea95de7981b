import { ADDRESS_SPACE_END, type Interval, intersectIntervals, toInterval, toOrdinal } from '../../net/interval.ts';
import { MAX_PORT, type PortName, type PortRange } from '../../net/port.ts';
import { SCTP, TCP } from '../../net/protocols.ts';
import type { OrderedRule } from '../../policy/compiler/rule-order.ts';
import { toPortKey } from '../../policy/compiler/tables.ts';
import { NAMESPACE_NAME_LABEL } from '../../policy/inventory/endpoints.ts';
import {
  getLabelValue,
  NAMESPACE_KEY,
  NAMESPACE_LABEL_PREFIX,
  type SelectorTarget,
} from '../../policy/inventory/labels.ts';
import type { Peer } from '../../policy/rules/model.ts';
import { matchesRequirement, type Requirement } from '../../policy/rules/selector.ts';

// Decomposes a rule into atomic constraints on a connection's labels, addresses and port.

export type ConnectionSide = 'src' | 'dst';

export type Constraint = { readonly id: string } & (
  | {
      readonly type: 'label';
      readonly side: ConnectionSide;
      readonly term: Requirement;
      /** The key tested in `EndpointSpec.labels`, or NAMESPACE_KEY. Undefined if no label affects `term`. */
      readonly labelKey: string | undefined;
      /** Index of the manifest version that the constraint is evaluated against. */
      readonly version: number;
      /** True if it negates a rule's constraint, to find a connection that the rule does not match. */
      readonly isNegated?: boolean;
    }
  | ({ readonly type: 'range'; readonly side: ConnectionSide | 'key' } & Interval)
  | { readonly type: 'portName'; readonly side: 'dst'; readonly name: string; readonly isDeclared: boolean }
);

export type LabelConstraint = Extract<Constraint, { type: 'label' }>;

export interface SolverConnection {
  /** `src` and `dst` are indexed by manifest version. */
  readonly src: readonly SelectorTarget[];
  readonly dst: readonly SelectorTarget[];
  readonly key: number;
}

const NEGATED_OPERATORS = { In: 'NotIn', NotIn: 'In', Exists: 'DoesNotExist', DoesNotExist: 'Exists' } as const;

export function getLabelKey({ source, key }: Requirement): string | undefined {
  if (source === 'fact') return key === 'namespace' ? NAMESPACE_KEY : undefined;
  if (source === 'reserved' || source === 'none') return undefined;
  const labelKey = source === 'namespace' ? NAMESPACE_LABEL_PREFIX + key : key;
  return labelKey === NAMESPACE_LABEL_PREFIX + NAMESPACE_NAME_LABEL ? NAMESPACE_KEY : labelKey;
}

export function createLabelConstraint(
  side: ConnectionSide,
  term: Requirement,
  version: number,
  isNegated = false,
): Constraint {
  const id = `${side} ${version} ${term.source} ${term.key} ${term.operator} ${term.values}`;
  return { id, type: 'label', side, term, labelKey: getLabelKey(term), version, isNegated };
}

function createRangeConstraint(side: ConnectionSide | 'key', first: bigint, last: bigint): Constraint {
  return { id: `${side} ${first}-${last}`, type: 'range', side, first, last };
}

function createPortNameConstraint(name: string, isDeclared: boolean): Constraint {
  return { id: `${name} ${isDeclared}`, type: 'portName', side: 'dst', name, isDeclared };
}

/** The negation of `constraint`, as a disjunction. */
export function negateConstraint(constraint: Constraint): Constraint[] {
  if (constraint.type === 'portName') return [createPortNameConstraint(constraint.name, !constraint.isDeclared)];
  if (constraint.type === 'range')
    return [
      createRangeConstraint(constraint.side, 0n, constraint.first - 1n),
      createRangeConstraint(constraint.side, constraint.last + 1n, ADDRESS_SPACE_END),
    ];
  const { side, term, version } = constraint;
  return [createLabelConstraint(side, { ...term, operator: NEGATED_OPERATORS[term.operator] }, version, true)];
}

/** True if `a` and `b` are unsatisfiable together. It detects only the common cases, but costs less than solving. */
export function contradicts(a: Constraint, b: Constraint): boolean {
  if (a.side !== b.side) return false;
  if (a.type === 'range' && b.type === 'range') return a.last < b.first || b.last < a.first;
  if (a.type !== 'label' || b.type !== 'label') return false;
  if (a.version !== b.version || a.term.key !== b.term.key || a.term.source !== b.term.source) return false;
  const excludesValues = (fixed: Requirement, other: Requirement): boolean =>
    fixed.operator === 'In' && !fixed.values.some((value) => matchesRequirement(other, value));
  return excludesValues(a.term, b.term) || excludesValues(b.term, a.term);
}

export function isSatisfied(constraint: Constraint, connection: SolverConnection): boolean {
  if (constraint.type === 'label') {
    const { side, term, version } = constraint;
    return matchesRequirement(term, getLabelValue(connection[side][version]!, term.source, term.key));
  }
  if (constraint.type === 'range') {
    const value = constraint.side === 'key' ? connection.key : toOrdinal(connection[constraint.side][0]!.prefix);
    return constraint.first <= value && value <= constraint.last;
  }
  const isDeclared = connection.dst[0]!.endpoint?.ports.some(
    ({ name, protocol, port }) => name === constraint.name && toPortKey(protocol, port) === connection.key,
  );
  return !!isDeclared === constraint.isDeclared;
}

/** The constraints for one combination of a rule's peers and ports. */
export interface RuleMatch {
  readonly ruleIndex: number;
  readonly peer: Peer;
  readonly constraints: readonly Constraint[];
}

export function getRuleSides({ rule }: OrderedRule): [subject: ConnectionSide, peer: ConnectionSide] {
  return rule.direction === 'egress' ? ['src', 'dst'] : ['dst', 'src'];
}

export function buildRuleMatches(orderedRule: OrderedRule, ruleIndex: number, version: number): RuleMatch[] {
  const [subjectSide, peerSide] = getRuleSides(orderedRule);
  const subject = orderedRule.policy.subject.selector.map((term) => createLabelConstraint(subjectSide, term, version));
  const ports = orderedRule.rule.ports?.map(buildPortConstraints) ?? [[]];
  return orderedRule.rule.peers.flatMap((peer) => {
    const labels = peer.selector.map((term) => createLabelConstraint(peerSide, term, version));
    const ranges = peer.block
      ? computeBlockIntervals(peer.block).map(({ first, last }) => [createRangeConstraint(peerSide, first, last)])
      : [[]];
    return ranges.flatMap((range) =>
      ports.map((port): RuleMatch => ({ ruleIndex, peer, constraints: [...subject, ...labels, ...range, ...port] })),
    );
  });
}

function buildPortConstraints(port: PortRange | PortName): Constraint[] {
  const createKeyRange = (first: number, last: number): Constraint =>
    createRangeConstraint('key', BigInt(first), BigInt(last));
  if (!('name' in port))
    return [createKeyRange(toPortKey(port.protocol, port.first), toPortKey(port.protocol, port.last))];
  const { protocol: first = TCP, protocol: last = SCTP } = port;
  return [createKeyRange(toPortKey(first, 1), toPortKey(last, MAX_PORT)), createPortNameConstraint(port.name, true)];
}

function computeBlockIntervals({ cidr, except }: NonNullable<Peer['block']>): Interval[] {
  let intervals = [toInterval(cidr)];
  for (const excluded of except.map(toInterval)) {
    intervals = intervals
      .flatMap((interval) => [
        intersectIntervals(interval, { first: 0n, last: excluded.first - 1n }),
        intersectIntervals(interval, { first: excluded.last + 1n, last: ADDRESS_SPACE_END }),
      ])
      .filter(({ first, last }) => first <= last);
  }
  return intervals;
}
