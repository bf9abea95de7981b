import * as Descriptor from '../../packet/descriptor.ts';
import type { Frame } from '../../packet/frame.ts';
import { lookUpIpv4, lookUpIpv6 } from '../../policy/compiler/ipcache.ts';
import type { PolicyTables } from '../../policy/compiler/tables.ts';

export function getSrcIpcacheIndex(tables: PolicyTables, frame: Frame): number {
  if (frame.family === 4) return lookUpIpv4(tables.ipv4Trie, frame.src3);
  return lookUpIpv6(
    tables,
    frame.get(Descriptor.SRC_0),
    frame.get(Descriptor.SRC_1),
    frame.get(Descriptor.SRC_2),
    frame.src3,
  );
}

export function getDstIpcacheIndex(tables: PolicyTables, frame: Frame): number {
  if (frame.family === 4) return lookUpIpv4(tables.ipv4Trie, frame.dst3);
  return lookUpIpv6(
    tables,
    frame.get(Descriptor.DST_0),
    frame.get(Descriptor.DST_1),
    frame.get(Descriptor.DST_2),
    frame.dst3,
  );
}

/** The same lookups by descriptor, for the fast path. */
export function lookUpDescriptorSrc(tables: PolicyTables, descriptor: number): number {
  if (!(Descriptor.PROTOCOL_FAMILY[descriptor]! & Descriptor.IS_IPV6))
    return lookUpIpv4(tables.ipv4Trie, Descriptor.SRC[descriptor]!);
  return lookUpIpv6(
    tables,
    Descriptor.SRC_0[descriptor]!,
    Descriptor.SRC_1[descriptor]!,
    Descriptor.SRC_2[descriptor]!,
    Descriptor.SRC[descriptor]!,
  );
}

export function lookUpDescriptorDst(tables: PolicyTables, descriptor: number): number {
  if (!(Descriptor.PROTOCOL_FAMILY[descriptor]! & Descriptor.IS_IPV6))
    return lookUpIpv4(tables.ipv4Trie, Descriptor.DST[descriptor]!);
  return lookUpIpv6(
    tables,
    Descriptor.DST_0[descriptor]!,
    Descriptor.DST_1[descriptor]!,
    Descriptor.DST_2[descriptor]!,
    Descriptor.DST[descriptor]!,
  );
}
