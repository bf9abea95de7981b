// The word layout of the policy tables. Private to the compiler and the evaluator.

export const PAGE_KEYS = 256;

// An ipcache entry describes the addresses that resolve to it: one endpoint address, or a world prefix.
export const ENTRY_WORDS = 8;
export const ENTRY_IDENTITY = 0;
/** For a node, its identity relative to its local pods (`reserved:host`). */
export const ENTRY_LOCAL_IDENTITY = 1;
/** The endpoint index of the node (the entry itself, or the pod's node), or -2. */
export const ENTRY_NODE = 2;
/** The endpoint index if the entry is a node, or -1, which never equals an unknown ENTRY_NODE (-2). */
export const ENTRY_HOST = 3;
/** Two words, indexed by direction: the offset of the subject's class map. */
export const ENTRY_CLASS_MAP = 4;
/** The endpoint index, or -1. */
export const ENTRY_ENDPOINT = 6;
export const ENTRY_FLAGS = 7;
export const IS_REPLICATED = 1;
export const IS_SERVICE = 2;
export const IS_SUBNET = 4;

// A clause is an ordered rule restricted to one interval of port keys and one peer bitset.
export const CLAUSE_WORDS = 4;
export const CLAUSE_RULE_INDEX = 0;
export const CLAUSE_PEERS = 1;
export const CLAUSE_FIRST_KEY = 2;
export const CLAUSE_LAST_KEY = 3;

export function countBitsetWords(identityCount: number): number {
  return (identityCount + 31) >>> 5;
}

export function hasBit(words: Int32Array, bitsetOffset: number, identity: number): boolean {
  return (words[bitsetOffset + (identity >>> 5)]! & (1 << identity)) !== 0;
}
