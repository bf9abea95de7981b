import type { Address, AddressWords } from '../../net/address.ts';
import type { Prefix } from '../../net/prefix.ts';
import { InternArena } from './intern-arena.ts';
import type { PolicyTables } from './tables.ts';

// Longest-prefix match from an address to its ipcache index.
//
// The trie stride is 16 bits at the root and 8 below. A slot holds an index, or the complement of a child's offset. An
// IPv6 /128 would be 15 levels deep, so those are stored in a hash table of (4 words, index + 1) instead.

const HOST_SLOT_WORDS = 8;
const ADDRESS_WORDS = 5;

/** `prefixes` must be in ipcache order, in which each prefix precedes those that it contains. */
export function buildIpcache(
  prefixes: readonly Prefix[],
): Pick<PolicyTables, 'ipv4Trie' | 'ipv6Trie' | 'ipv6Hosts' | 'entryAddresses'> {
  const tries = { 4: new InternArena(), 6: new InternArena() };
  for (const trie of Object.values(tries)) trie.allocate(1 << 16);
  const hostCount = prefixes.filter(({ length }) => length === 128).length;
  const ipv6Hosts = new Int32Array(HOST_SLOT_WORDS << (33 - Math.clz32(hostCount)));
  const entryAddresses = new Int32Array(prefixes.length * ADDRESS_WORDS);
  prefixes.forEach((prefix, ipcacheIndex) => {
    const { words } = prefix;
    entryAddresses.set([prefix.family, ...words], ipcacheIndex * ADDRESS_WORDS);
    if (prefix.length === 128) ipv6Hosts.set([...words, ipcacheIndex + 1], findHostSlot(ipv6Hosts, ...words));
    else insertPrefix(tries[prefix.family], prefix.family === 4 ? words.slice(3) : words, prefix.length, ipcacheIndex);
  });
  return { ipv4Trie: tries[4].finish(), ipv6Trie: tries[6].finish(), ipv6Hosts, entryAddresses };
}

export function getEntryAddress({ entryAddresses }: PolicyTables, ipcacheIndex: number): Address {
  const [family, ...words] = entryAddresses.subarray(ipcacheIndex * ADDRESS_WORDS, (ipcacheIndex + 1) * ADDRESS_WORDS);
  return { family: family!, words: words as unknown as AddressWords };
}

function insertPrefix(trie: InternArena, words: readonly number[], prefixLength: number, ipcacheIndex: number): void {
  let slot = words[0]! >>> 16;
  let consumedBits = 16;
  for (; consumedBits < prefixLength; consumedBits += 8) {
    const coveringValue = trie.words[slot]!;
    if (coveringValue >= 0) {
      const child = trie.allocate(256);
      trie.words.fill(coveringValue, child, child + 256)[slot] = ~child;
    }
    slot = ~trie.words[slot]! + getByte(words[consumedBits >>> 5]!, consumedBits);
  }
  trie.words.fill(ipcacheIndex, slot, slot + (1 << (consumedBits - prefixLength)));
}

function getByte(addressWord: number, bitOffset: number): number {
  return (addressWord >>> (24 - (bitOffset & 31))) & 255;
}

/** Returns the offset of the slot that holds the address `w0`..`w3`, or of the empty slot in which to insert it. */
function findHostSlot(hosts: Int32Array, w0: number, w1: number, w2: number, w3: number): number {
  const mask = hosts.length - 1;
  const hash = Math.imul(
    Math.imul(w0 ^ Math.imul(w1, 0x85ebca6b), 0xc2b2ae35) + Math.imul(w2, 0x27d4eb2f) + w3,
    0x9e3779b1,
  );
  for (let slot = ((hash >>> 8) * HOST_SLOT_WORDS) & mask; ; slot = (slot + HOST_SLOT_WORDS) & mask) {
    const difference =
      (hosts[slot]! ^ w0) | (hosts[slot + 1]! ^ w1) | (hosts[slot + 2]! ^ w2) | (hosts[slot + 3]! ^ w3);
    if (difference === 0 || hosts[slot + 4] === 0) return slot;
  }
}

export function lookUpIpv4(trie: Int32Array, address: number): number {
  let slotValue = trie[address >>> 16]!;
  if (slotValue < 0) slotValue = trie[~slotValue + ((address >>> 8) & 255)]!;
  return slotValue < 0 ? trie[~slotValue + (address & 255)]! : slotValue;
}

export function lookUpIpv6(
  { ipv6Hosts, ipv6Trie }: PolicyTables,
  w0: number,
  w1: number,
  w2: number,
  w3: number,
): number {
  const host = ipv6Hosts[findHostSlot(ipv6Hosts, w0, w1, w2, w3) + 4]!;
  if (host > 0) return host - 1;
  let slotValue = ipv6Trie[w0 >>> 16]!;
  for (let bitOffset = 16; slotValue < 0; bitOffset += 8) {
    slotValue =
      ipv6Trie[~slotValue + getByte(bitOffset < 32 ? w0 : bitOffset < 64 ? w1 : bitOffset < 96 ? w2 : w3, bitOffset)]!;
  }
  return slotValue;
}

export function lookUpAddress(tables: PolicyTables, { family, words }: Address): number {
  return family === 4
    ? lookUpIpv4(tables.ipv4Trie, words[3])
    : lookUpIpv6(tables, words[0], words[1], words[2], words[3]);
}
