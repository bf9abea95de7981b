import {
  type Address,
  type AddressWords,
  buildWords,
  formatCanonicalAddress,
  IPV4_MAPPED_WORD,
  isSameAddress,
  toAddressKey,
  toIpv4Address,
} from './address.ts';

export type Family = 4 | 6;

/** A CIDR block: its first address and a length. A host prefix, of full length, is one address with its text. */
export interface Prefix extends Address {
  readonly family: Family;
  readonly length: number;
  /** The original input text. Other programs may parse it differently, so give them `formatCanonicalAddress`. */
  readonly text: string;
}

function getAddressBits(family: number): number {
  return family === 4 ? 32 : 128;
}

export function toHostPrefix(address: Address): Prefix {
  return createHostPrefix(address, formatCanonicalAddress(address));
}

function createHostPrefix({ family, words }: Address, text: string): Prefix {
  return { family: family as Family, words, length: getAddressBits(family), text };
}

/** An IPv4-mapped IPv6 address parses as IPv4. */
export function parseAddress(text: string): Prefix | undefined {
  const words = parseIpv4Words(text) ?? parseIpv6Words(text);
  if (!words) return undefined;
  const isIpv4 = words[0] === 0 && words[1] === 0 && words[2] === IPV4_MAPPED_WORD;
  return createHostPrefix(isIpv4 ? toIpv4Address(words[3]) : { family: 6, words }, text);
}

/** Returns the IPv4-mapped form. Octets with leading zeros are decimal, as in Kubernetes. */
function parseIpv4Words(text: string): AddressWords | undefined {
  const octets = /^(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})$/.exec(text)?.slice(1).map(Number);
  if (!octets?.every((octet) => octet <= 255)) return undefined;
  return [0, 0, IPV4_MAPPED_WORD, octets.reduce((word, octet) => (word << 8) | octet)];
}

/** The URL parser validates `text` and converts a dotted-decimal suffix to hexadecimal. */
function parseIpv6Words(text: string): AddressWords | undefined {
  const url = /^[\da-f:.]+$/i.test(text) ? URL.parse(`http://[${text}]`) : null;
  if (!url) return undefined;
  const [head = [], tail = []] = url.hostname
    .slice(1, -1)
    .split('::')
    .map((half) => half.split(':').map((group) => Number(`0x0${group}`)));
  const groups = [...head, ...new Array<number>(8 - head.length - tail.length).fill(0), ...tail];
  return buildWords((index) => (groups[2 * index]! << 16) | groups[2 * index + 1]!);
}

/** Host bits are masked off, as Kubernetes and Cilium do. */
export function parseCidr(text: string): Prefix | undefined {
  const [, host = '', bits] = /^([^/]+)\/(\d{1,3})$/.exec(text) ?? [];
  const address = parseAddress(host);
  if (!address) return undefined;
  const hostBits = (host.includes(':') ? 128 : 32) - Number(bits);
  if (hostBits < 0 || hostBits > address.length) return undefined;
  const words = buildWords((index) => address.words[index]! & getWordMask(hostBits, index));
  return { family: address.family, words, length: address.length - hostBits, text };
}

/** Returns the network bits of word `index`, for a prefix that leaves `hostBits` bits. */
function getWordMask(hostBits: number, index: number): number {
  const shift = hostBits - 32 * (3 - index);
  return shift <= 0 ? -1 : shift >= 32 ? 0 : -1 << shift;
}

/** Text with host bits set, such as the interface address `10.0.0.5/24`, parses as a single address. */
export function parseAddressOrSubnet(text: string): Prefix | undefined {
  const [address, subnet] = [parseAddress(text.replace(/\/\d+$/, '')), parseCidr(text)];
  if (text.includes('/') && !subnet) return undefined;
  return subnet && isSameAddress(subnet, address!) && isSubnet(subnet) ? subnet : address;
}

export function countHostBits({ family, length }: Prefix): number {
  return getAddressBits(family) - length;
}

export function isSubnet(prefix: Prefix): boolean {
  return countHostBits(prefix) > 0;
}

export function containsPrefix(outer: Prefix, inner: Prefix): boolean {
  if (outer.family !== inner.family || outer.length > inner.length) return false;
  const hostBits = countHostBits(outer);
  return outer.words.every((word, index) => (inner.words[index]! & getWordMask(hostBits, index)) === word);
}

export function overlapsPrefix(a: Prefix, b: Prefix): boolean {
  return containsPrefix(a, b) || containsPrefix(b, a);
}

/** A Map key that is equal for equal prefixes, regardless of their `text`. */
export function toPrefixKey(prefix: Prefix): string {
  return `${toAddressKey(prefix)}/${prefix.length}`;
}

/** Sorts by address, with each prefix before the longer prefixes that it contains. */
export function comparePrefixes(a: Prefix, b: Prefix): number {
  if (a.family !== b.family) return a.family - b.family;
  for (let index = 0; index < 4; index++)
    if (a.words[index] !== b.words[index]) return a.words[index]! >>> 0 < b.words[index]! >>> 0 ? -1 : 1;
  return a.length - b.length;
}
