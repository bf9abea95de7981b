import { type Address, buildWords, toIpv4Address } from './address.ts';
import {
  comparePrefixes,
  countHostBits,
  type Family,
  type Prefix,
  parseAddress,
  parseCidr,
  toHostPrefix,
} from './prefix.ts';

// Address arithmetic. An ordinal numbers the addresses of both families in one integer space, with IPv6 after IPv4.

/** An inclusive range. */
export interface Interval {
  readonly first: bigint;
  readonly last: bigint;
}

const IPV6_START = 1n << 32n;
export const ADDRESS_SPACE_END = IPV6_START + (1n << 128n);

export function toOrdinal({ family, words }: Address): bigint {
  if (family === 4) return BigInt(words[3] >>> 0);
  return IPV6_START + words.reduce((value, word) => (value << 32n) | BigInt(word >>> 0), 0n);
}

export function fromOrdinal(ordinal: bigint): Prefix {
  if (ordinal < IPV6_START) return toHostPrefix(toIpv4Address(Number(ordinal) | 0));
  const value = ordinal - IPV6_START;
  const words = buildWords((index) => Number(BigInt.asIntN(32, value >> BigInt(96 - 32 * index))) | 0);
  return toHostPrefix({ family: 6, words });
}

export function offsetAddress(address: Address, offset: number): Prefix {
  return fromOrdinal(toOrdinal(address) + BigInt(offset));
}

export function toInterval(prefix: Prefix): Interval {
  const first = toOrdinal(prefix);
  return { first, last: first + (1n << BigInt(countHostBits(prefix))) - 1n };
}

export function getFamilyInterval(family: Family): Interval {
  return family === 4 ? { first: 0n, last: IPV6_START - 1n } : { first: IPV6_START, last: ADDRESS_SPACE_END - 1n };
}

export function intersectIntervals(a: Interval, b: Interval): Interval {
  return { first: (a.first > b.first ? a : b).first, last: (a.last < b.last ? a : b).last };
}

export function containsOrdinal({ first, last }: Interval, ordinal: bigint): boolean {
  return first <= ordinal && ordinal <= last;
}

/** Parses a CIDR, or `first-last` within one family. */
export function parseAddressRange(text: string): Interval | undefined {
  const cidr = parseCidr(text);
  if (cidr) return toInterval(cidr);
  const [first, last, ...rest] = text.split('-').map(parseAddress);
  const isRange =
    first && last && rest.length === 0 && first.family === last.family && comparePrefixes(first, last) <= 0;
  return isRange ? { first: toOrdinal(first), last: toOrdinal(last) } : undefined;
}

/** Returns a CIDR if the range is exactly one, or else `first-last`. */
export function formatAddressRange({ first, last }: Interval): string {
  const { family, length, text } = fromOrdinal(first);
  const size = last - first + 1n;
  const isCidr = (size & (size - 1n)) === 0n && (first - getFamilyInterval(family).first) % size === 0n;
  return isCidr ? `${text}/${length - size.toString(2).length + 1}` : `${text}-${fromOrdinal(last).text}`;
}
