import { formatProtocol } from '../../net/protocols.ts';
import { ICMP_KEYS, ICMPV6_KEYS, KEY_COUNT, OTHER_KEYS, SCTP_KEYS, UDP_KEYS } from '../../policy/compiler/tables.ts';

/** Undefined if a port is denied, '' if it is allowed without restriction, or else its L7 restriction as text. */
export type L7Constraint = string | undefined;

/** Maps every port key to its L7Constraint. Sets are interned, so they can be compared with `===`. */
export interface PortSet {
  readonly id: number;
  /** The first key of each run of equal constraints. `starts[0]` is 0. */
  readonly starts: readonly number[];
  readonly constraints: readonly L7Constraint[];
}

export interface PortRun {
  readonly proto: string;
  readonly first: number;
  readonly last: number;
  readonly only?: string;
}

const PROTOCOL_BASES: readonly [string, number][] = [
  ['TCP', 0],
  ['UDP', UDP_KEYS],
  ['SCTP', SCTP_KEYS],
  ['ICMP', ICMP_KEYS],
  ['ICMPV6', ICMPV6_KEYS],
  ['IP', OTHER_KEYS],
];

/** Interns port sets and memoizes operations on them, because a large matrix has few distinct sets. */
export class PortSets {
  private readonly interned = new Map<string, PortSet>();
  private readonly results = new Map<number, PortSet>();
  private readonly texts = new Map<PortSet, string>();
  readonly none = this.create([0], () => undefined);
  readonly all = this.create([0], () => '');

  /** `starts` may be in any order, and must include 0. */
  create(starts: Iterable<number>, getConstraint: (key: number) => L7Constraint): PortSet {
    const runs = [...new Set(starts)]
      .filter((key) => key < KEY_COUNT)
      .sort((a, b) => a - b)
      .map((key) => ({ key, access: getConstraint(key) }));
    const merged = runs.filter((run, i) => i === 0 || run.access !== runs[i - 1]!.access);
    return this.interned.getOrInsertComputed(JSON.stringify(merged), () => ({
      id: this.interned.size,
      starts: merged.map(({ key }) => key),
      constraints: merged.map(({ access: constraint }) => constraint),
    }));
  }

  intersect(a: PortSet, b: PortSet): PortSet {
    if (a === this.none || b === this.all || a === b) return a;
    return b === this.none || a === this.all ? b : this.combine(0, a, b, intersectConstraints);
  }

  union(a: PortSet, b: PortSet): PortSet {
    return a === b || b === this.none
      ? a
      : a === this.none
        ? b
        : this.combine(1, a, b, (x, y) => (x === '' || y === '' ? '' : (x ?? y)));
  }

  /** The ports that `a` allows and that `b` denies or allows under a different L7 constraint. */
  subtract(a: PortSet, b: PortSet): PortSet {
    return a === b ? this.none : this.combine(2, a, b, subtractConstraints);
  }

  /** Gives the other family's ICMP keys the value of the protocols that no rule references. */
  restrictToFamily(set: PortSet, family: number): PortSet {
    if (set.starts.length === 1) return set;
    const otherIcmpBase = family === 4 ? ICMPV6_KEYS : ICMP_KEYS;
    return this.combine(family, set, set, (constraint, _, key) =>
      key >= otherIcmpBase && key < otherIcmpBase + 256 ? set.constraints.at(-1) : constraint,
    );
  }

  /** Intersects the two sets, except that each ICMP version is taken from its own family. */
  mergeFamilies(ipv4: PortSet, ipv6: PortSet): PortSet {
    return ipv4 === ipv6
      ? ipv4
      : this.combine(5, ipv4, ipv6, (x, y, key) =>
          key < ICMP_KEYS || key >= OTHER_KEYS ? intersectConstraints(x, y) : key < ICMPV6_KEYS ? x : y,
        );
  }

  format(set: PortSet): string {
    return set === this.all ? 'all' : this.texts.getOrInsertComputed(set, formatRuns);
  }

  private combine(
    operation: number,
    a: PortSet,
    b: PortSet,
    merge: (x: L7Constraint, y: L7Constraint, key: number) => L7Constraint,
  ): PortSet {
    const cacheKey = (a.id * 2 ** 24 + b.id) * 8 + operation;
    let result = this.results.get(cacheKey);
    if (!result) {
      result = this.create([...a.starts, ...b.starts, ICMP_KEYS, ICMPV6_KEYS, OTHER_KEYS], (key) =>
        merge(getL7Constraint(a, key), getL7Constraint(b, key), key),
      );
      this.results.set(cacheKey, result);
    }
    return result;
  }
}

/** What `x` allows and `y` does not. */
function subtractConstraints(x: L7Constraint, y: L7Constraint): L7Constraint {
  if (x === undefined || y === undefined) return x;
  if (x === '') return y === '' ? undefined : `what is not ${y}`;
  const excluded = new Set(y.split(' or '));
  return y === ''
    ? undefined
    : x
        .split(' or ')
        .filter((alternative) => !excluded.has(alternative))
        .join(' or ') || undefined;
}

function intersectConstraints(x: L7Constraint, y: L7Constraint): L7Constraint {
  return x === undefined || y === undefined ? undefined : [...new Set([x, y])].filter(Boolean).sort().join(' and ');
}

export function getL7Constraint({ starts, constraints }: PortSet, key: number): L7Constraint {
  let [low, high] = [0, starts.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >>> 1;
    if (starts[middle]! <= key) low = middle;
    else high = middle - 1;
  }
  return constraints[low];
}

/** The protocol and port of a key. For `IP`, the port is a protocol number. */
export function decodePortKey(key: number): { proto: string; port: number } {
  const [proto, base] = PROTOCOL_BASES.findLast(([, first]) => first <= key)!;
  return { proto, port: key - base };
}

export function listPortRuns(set: PortSet): PortRun[] {
  const starts = [...new Set([...set.starts, ...PROTOCOL_BASES.map(([, first]) => first)])].sort((a, b) => a - b);
  return starts.flatMap((key, i) => {
    const constraint = getL7Constraint(set, key);
    const { proto, port } = decodePortKey(key);
    return constraint === undefined
      ? []
      : { proto, first: port, last: port + (starts[i + 1] ?? KEY_COUNT) - 1 - key, only: constraint || undefined };
  });
}

function formatRuns(set: PortSet): string {
  return listPortRuns(set)
    .map((run) => (run.only ? `${formatRange(run)} (only ${run.only})` : formatRange(run)))
    .join(', ');
}

function formatRange({ proto, first, last }: PortRun): string {
  const isFullRange = first === 0 && last === (proto.startsWith('I') ? 255 : 65535);
  if (isFullRange) return proto === 'IP' ? 'other protocols' : `all ${proto}`;
  if (proto === 'IP') return last > first ? `protocols ${first}-${last}` : formatProtocol(first);
  return `${first}${last > first ? `-${last}` : ''}/${proto}`;
}
