import {
  ENTRY_CLASS_MAP,
  ENTRY_ENDPOINT,
  ENTRY_FLAGS,
  ENTRY_HOST,
  ENTRY_IDENTITY,
  ENTRY_LOCAL_IDENTITY,
  ENTRY_NODE,
  ENTRY_WORDS,
  hasBit,
  IS_REPLICATED,
  IS_SERVICE,
  IS_SUBNET,
} from '../compiler/layout.ts';
import { ALLOW, EGRESS, INGRESS, OUTCOME_FLAG_COUNT, type PolicyTables } from '../compiler/tables.ts';

/** Returns the identity of `peer` relative to `subject`. A node has a different identity for its local pods. */
export function getPeerIdentity({ ipcacheEntries }: PolicyTables, subject: number, peer: number): number {
  return readPeerIdentity(ipcacheEntries, subject * ENTRY_WORDS, peer * ENTRY_WORDS);
}

function readPeerIdentity(ipcacheEntries: Int32Array, subjectOffset: number, peerOffset: number): number {
  return ipcacheEntries[
    peerOffset |
      (ipcacheEntries[peerOffset | ENTRY_HOST] === ipcacheEntries[subjectOffset | ENTRY_NODE]
        ? ENTRY_LOCAL_IDENTITY
        : ENTRY_IDENTITY)
  ]!;
}

function readPortClass(words: Int32Array, classMap: number, key: number): number {
  return words[(words[(classMap + (key >> 8)) | 0]! + (key & 255)) | 0]!;
}

function readOutcome(words: Int32Array, portClass: number, identity: number): number {
  const allowBit = (words[portClass + (identity >>> 5)]! >>> identity) & ALLOW;
  const flagBitsets = words[portClass - 1]!;
  return (flagBitsets & (allowBit - 1)) === 0 ? allowBit : readOutcomeFlags(words, flagBitsets, identity);
}

function readOutcomeFlags(words: Int32Array, flagBitsets: number, identity: number): number {
  let outcome = 0;
  for (let flagIndex = 0; flagIndex < OUTCOME_FLAG_COUNT; flagIndex++)
    if (hasBit(words, words[flagBitsets + flagIndex]!, identity)) outcome |= 1 << flagIndex;
  return outcome;
}

/** Returns the outcome flags of `subject` for `peer` and the port `key`, in time independent of the rule count. */
export function lookUpOutcome(
  tables: PolicyTables,
  subject: number,
  direction: number,
  peer: number,
  key: number,
): number {
  const classMap = tables.ipcacheEntries[subject * ENTRY_WORDS + ENTRY_CLASS_MAP + direction]!;
  return readOutcome(tables.words, readPortClass(tables.words, classMap, key), getPeerIdentity(tables, subject, peer));
}

export const BOTH_UNKNOWN = -1;
const SELF = -2;

/** Returns `egress | (ingress << 8)` outcome flags, or BOTH_UNKNOWN, or SELF. Reads each table word once. */
export function lookUpOutcomes(tables: PolicyTables, src: number, dst: number, key: number): number {
  const { ipcacheEntries, words } = tables;
  const srcOffset = Math.imul(src, ENTRY_WORDS);
  const dstOffset = Math.imul(dst, ENTRY_WORDS);
  const srcEndpoint = ipcacheEntries[srcOffset | ENTRY_ENDPOINT]!;
  if (srcEndpoint === ipcacheEntries[dstOffset | ENTRY_ENDPOINT]) {
    if (srcEndpoint < 0) return BOTH_UNKNOWN;
    if (isSelf(tables, src, dst)) return SELF;
  }
  const egress = readPortClass(words, ipcacheEntries[srcOffset | (ENTRY_CLASS_MAP + EGRESS)]!, key);
  const ingress = readPortClass(words, ipcacheEntries[dstOffset | (ENTRY_CLASS_MAP + INGRESS)]!, key);
  return (
    readOutcome(words, egress, readPeerIdentity(ipcacheEntries, srcOffset, dstOffset)) |
    (readOutcome(words, ingress, readPeerIdentity(ipcacheEntries, dstOffset, srcOffset)) << 8)
  );
}

/** Returns -1 if the entry at `ipcacheIndex` is not a known endpoint. */
export function getEndpointIndex({ ipcacheEntries }: PolicyTables, ipcacheIndex: number): number {
  return ipcacheEntries[ipcacheIndex * ENTRY_WORDS + ENTRY_ENDPOINT]!;
}

export function isService(tables: PolicyTables, ipcacheIndex: number): boolean {
  return (tables.ipcacheEntries[ipcacheIndex * ENTRY_WORDS + ENTRY_FLAGS]! & IS_SERVICE) !== 0;
}

/** Returns the endpoint index of the entry at `ipcacheIndex` if it is a node, or -1. */
export function getNodeIndex({ ipcacheEntries }: PolicyTables, ipcacheIndex: number): number {
  return ipcacheEntries[ipcacheIndex * ENTRY_WORDS + ENTRY_HOST]!;
}

export function countIpcacheEntries({ ipcacheEntries }: PolicyTables): number {
  return ipcacheEntries.length / ENTRY_WORDS;
}

/** True if `peer` is the node that `subject` runs on. */
export function isLocalNode({ ipcacheEntries }: PolicyTables, subject: number, peer: number): boolean {
  return ipcacheEntries[peer * ENTRY_WORDS + ENTRY_HOST] === ipcacheEntries[subject * ENTRY_WORDS + ENTRY_NODE];
}

/** Returns the identity seen by every subject except a node's local pods. */
export function getGlobalIdentity({ ipcacheEntries }: PolicyTables, ipcacheIndex: number): number {
  return ipcacheEntries[ipcacheIndex * ENTRY_WORDS + ENTRY_IDENTITY]!;
}

/** Returns the offset of the clause group list, which is equal for subjects with the same rules in `direction`. */
export function getRuleset({ rulesets }: PolicyTables, ipcacheIndex: number, direction: number): number {
  return rulesets[ipcacheIndex * 2 + direction]!;
}

export function listRulesets({ rulesets }: PolicyTables): Set<number> {
  return new Set(rulesets);
}

/** Returns a key shared by entries that get the same verdicts, except for traffic to themselves or their local node. */
export function getEquivalenceClass(tables: PolicyTables, ipcacheIndex: number): string {
  return `${getGlobalIdentity(tables, ipcacheIndex)} ${getRuleset(tables, ipcacheIndex, EGRESS)} ${getRuleset(tables, ipcacheIndex, INGRESS)}`;
}

/**
 * True if `a` and `b` are different endpoints and neither is the other's node, so their equivalence classes determine
 * the verdict.
 */
export function isEquivalenceApplicable(tables: PolicyTables, a: number, b: number): boolean {
  return (
    getEndpointIndex(tables, a) !== getEndpointIndex(tables, b) &&
    !isLocalNode(tables, a, b) &&
    !isLocalNode(tables, b, a)
  );
}

/** True if the entry at `ipcacheIndex` covers more than one address. */
export function isSubnetEntry(tables: PolicyTables, ipcacheIndex: number): boolean {
  return (tables.ipcacheEntries[ipcacheIndex * ENTRY_WORDS + ENTRY_FLAGS]! & IS_SUBNET) !== 0;
}

/** True if `src` and `dst` are the same non-replicated endpoint, in which case no policy applies. */
export function isSelf(tables: PolicyTables, src: number, dst: number): boolean {
  const endpoint = getEndpointIndex(tables, src);
  return (
    endpoint === getEndpointIndex(tables, dst) &&
    endpoint >= 0 &&
    !(tables.ipcacheEntries[src * ENTRY_WORDS + ENTRY_FLAGS]! & IS_REPLICATED)
  );
}

/**
 * Returns up to two endpoint entries that satisfy `predicate` from each equivalence class. The second one covers
 * traffic within the class.
 */
export function listRepresentatives(tables: PolicyTables, predicate: (ipcacheIndex: number) => boolean): number[] {
  const classes = new Map<string, number[]>();
  for (let ipcacheIndex = 0; ipcacheIndex < countIpcacheEntries(tables); ipcacheIndex++) {
    if (getEndpointIndex(tables, ipcacheIndex) < 0 || !predicate(ipcacheIndex)) continue;
    const key = tables.ipcacheEntries
      .subarray(ipcacheIndex * ENTRY_WORDS, ipcacheIndex * ENTRY_WORDS + ENTRY_ENDPOINT)
      .join();
    const [first] = classes.get(key) ?? [];
    if (first === undefined) classes.set(key, [ipcacheIndex]);
    else if (getEndpointIndex(tables, first) !== getEndpointIndex(tables, ipcacheIndex))
      classes.set(key, [first, ipcacheIndex]);
  }
  return [...classes.values()].flat();
}
