/** Four big-endian 32-bit words. IPv4 uses only the last. */
export type AddressWords = readonly [number, number, number, number];

/** Saved state stores this representation. */
export interface Address {
  readonly family: number;
  readonly words: AddressWords;
}

/** The third word of an address in ::ffff:0:0/96. */
export const IPV4_MAPPED_WORD = 0xffff;

export function buildWords(getWord: (index: number) => number): AddressWords {
  return [getWord(0), getWord(1), getWord(2), getWord(3)];
}

export function toIpv4Address(word: number): Address {
  return { family: 4, words: [0, 0, 0, word] };
}

export function readIpv6Address(data: DataView, offset: number): Address {
  return {
    family: 6,
    words: [data.getInt32(offset), data.getInt32(offset + 4), data.getInt32(offset + 8), data.getInt32(offset + 12)],
  };
}

/** A Map key that is equal for equal addresses. */
export type AddressKey = number | string;

export function toAddressKey({ family, words }: Address): AddressKey {
  if (family === 4) return words[3];
  const [a, b, c, d] = words;
  return String.fromCharCode(a >>> 16, a, b >>> 16, b, c >>> 16, c, d >>> 16, d);
}

export function fromAddressKey(key: AddressKey): Address {
  return typeof key === 'number'
    ? toIpv4Address(key)
    : { family: 6, words: buildWords((index) => (key.charCodeAt(2 * index) << 16) | key.charCodeAt(2 * index + 1)) };
}

export function isSameAddress(a: Address, b: Address): boolean {
  const x = a.words;
  const y = b.words;
  return x[3] === y[3] && x[2] === y[2] && x[1] === y[1] && x[0] === y[0] && a.family === b.family;
}

export function isUnspecified({ words }: Address): boolean {
  return words.every((word) => word === 0);
}

export function isMulticastAddress({ family, words }: Address): boolean {
  return family === 4 ? words[3] >>> 28 === 0xe : words[0] >>> 24 === 0xff;
}

const CACHE_BITS = 16;
/** A direct-mapped cache of formatted addresses, because logs repeat the same addresses. */
let formatCache: ({ readonly address: Address; readonly text: string } | undefined)[] | undefined;

/** Formats a packet's address as inet_ntop does, with an embedded IPv4 address in dotted decimal. */
export function formatAddress(address: Address): string {
  const { words } = address;
  const index =
    Math.imul(words[0] ^ Math.imul(words[1] ^ Math.imul(words[2], 31), 1021) ^ words[3], 0x9e3779b1) >>>
    (32 - CACHE_BITS);
  formatCache ??= new Array(1 << CACHE_BITS);
  if (!formatCache[index] || !isSameAddress(formatCache[index].address, address))
    formatCache[index] = { address, text: formatUncached(address) };
  return formatCache[index].text;
}

function formatUncached(address: Address): string {
  const [word0, word1, word2, word3] = address.words;
  const embedsIpv4 =
    address.family === 6 && (word0 | word1) === 0 && (word2 === IPV4_MAPPED_WORD || (word2 === 0 && word3 >>> 16 > 0));
  return embedsIpv4 ? `::${word2 ? 'ffff:' : ''}${formatIpv4(word3)}` : formatCanonicalAddress(address);
}

function formatIpv4(word: number): string {
  return `${word >>> 24}.${(word >>> 16) & 255}.${(word >>> 8) & 255}.${word & 255}`;
}

/** For IPv6, follows RFC 5952 section 4: `::` replaces the first longest run of two or more zero groups. */
export function formatCanonicalAddress({ family, words }: Address): string {
  if (family === 4) return formatIpv4(words[3]);
  const groups: string[] = [];
  for (const word of words) groups.push((word >>> 16).toString(16), (word & 0xffff).toString(16));
  let longestLength = 0;
  let longestEnd = 0;
  for (let end = 1, runLength = 0; end <= groups.length; end++) {
    runLength = groups[end - 1] === '0' ? runLength + 1 : 0;
    if (runLength > longestLength) [longestLength, longestEnd] = [runLength, end];
  }
  if (longestLength < 2) return groups.join(':');
  return `${groups.slice(0, longestEnd - longestLength).join(':')}::${groups.slice(longestEnd).join(':')}`;
}
