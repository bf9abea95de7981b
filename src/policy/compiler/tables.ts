import type { L7 } from '../rules/model.ts';

// The compiled policy tables: immutable, structured-cloneable data that can be sent to a worker thread.

/** Port keys map every protocol's ports (or ICMP types) to one integer range, so a rule's ports are intervals. */
export const UDP_KEYS = 0x10000;
export const SCTP_KEYS = 0x20000;
export const ICMP_KEYS = 0x30000;
export const ICMPV6_KEYS = 0x30100;
/** Protocols without ports have one key each. */
export const OTHER_KEYS = 0x30200;
export const KEY_COUNT = 0x30300;

export const EGRESS = 0;
export const INGRESS = 1;

// Outcome flags: the result of one direction's policy. Bit n comes from flag bitset n of the port class.
export const ALLOW = 1;
export const DENY_RULE = 2;
export const UNENFORCEABLE = 4;
export const INSPECT = 8;
/** The outcome may depend on the peer's FQDNs, so the rules must be evaluated with `tracePolicy`. */
export const FQDN_DEPENDENT = 16;
/** Enforcing the audited policies would flip ALLOW. */
export const AUDIT = 32;
export const OUTCOME_FLAG_COUNT = 6;

// Action flags: one word for each ordered rule, indexed in evaluation order. The low bits are the outcome flags that
// the rule sets; the rest are defined here.
export const RULE_OUTCOME_MASK = 63;
export const RULE_TERMINAL = 64;
export const RULE_SKIPS_TIER = 128;
export const RULE_NEEDS_FQDN = 256;
export const RULE_AUDITED = 512;
export const RULE_MANDATORY = 1024;
export const RULE_TIER_SHIFT = 11;
/** Between the admin tier and the baseline. */
export const NORMAL_TIER = 1;

export interface PolicyTables {
  /** See ipcache.ts. */
  readonly ipv4Trie: Int32Array;
  readonly ipv6Trie: Int32Array;
  readonly ipv6Hosts: Int32Array;
  /** For each ipcache entry, the family and the four words of its first address. */
  readonly entryAddresses: Int32Array;
  readonly ipcacheEntries: Int32Array;
  /**
   * Interned arrays that refer to each other by offset:
   * - class map: for each PAGE_KEYS keys, a page
   * - page: for each key, a port class
   * - port class: the bitset of peer identities whose outcome is exactly ALLOW. The preceding word is 0 if all other
   *   peers get default deny, and otherwise refers to OUTCOME_FLAG_COUNT flag bitsets
   * - lists, each prefixed with its length in words: a ruleset's clause groups, and a group's clauses
   */
  readonly words: Int32Array;
  /**
   * For each ipcache entry and direction, the offset of the list of clause groups that its class map was built from.
   */
  readonly rulesets: Int32Array;
  readonly actionFlags: Int32Array;
  /** The FQDN and L7 conditions of the ordered rules, keyed by rule index. */
  readonly conditions: ReadonlyMap<number, { readonly domains?: readonly string[]; readonly l7?: L7 }>;
  /** Indexed by TCP, UDP or SCTP port key: 1 if a rule, container or Service declares that port. */
  readonly serverPorts: Uint8Array;
}

/** Each protocol's first port key. A lookup table avoids a frequently mispredicted branch on the protocol. */
const FIRST_KEYS = Int32Array.from(
  { length: 256 },
  (_, protocol) =>
    ({ 6: 0, 17: UDP_KEYS, 132: SCTP_KEYS, 1: ICMP_KEYS, 58: ICMPV6_KEYS })[protocol] ?? OTHER_KEYS + protocol,
);

export function toPortKey(protocol: number, port: number): number {
  const firstKey = FIRST_KEYS[protocol]!;
  // The mask is zero for a protocol without ports.
  return firstKey + (port & ((firstKey - OTHER_KEYS) >> 31));
}

export function countTableBytes(tables: PolicyTables): number {
  return Object.values(tables).reduce((sum: number, table) => sum + (table.byteLength ?? 0), 0);
}
