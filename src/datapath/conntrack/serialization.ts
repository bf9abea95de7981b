import type { Address } from '../../net/address.ts';
import { reserveDescriptor } from '../../packet/batch.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { hashHighWords } from '../../packet/flow-key.ts';
import { INSPECTED } from '../../packet/reasons.ts';
import * as Layout from './layout.ts';
import type { ConnectionRecord } from './record.ts';
import { RECORDED, SEEN_REPLY } from './state.ts';

// Decodes a conntrack entry from its words, in the table or in a snapshot.

const KEY_DESCRIPTOR = reserveDescriptor();

function readAddress(words: Int32Array, connection: number, highOffset: number, lowOffset: number): Address {
  return words[connection | Layout.PROTOCOL_FAMILY]! & Descriptor.IS_IPV6
    ? {
        family: 6,
        words: [
          words[connection | highOffset]!,
          words[(connection | highOffset) + 1]!,
          words[(connection | highOffset) + 2]!,
          words[connection | lowOffset]!,
        ],
      }
    : { family: 4, words: [0, 0, 0, words[connection | lowOffset]!] };
}

export function readClientAddress(words: Int32Array, connection: number): Address {
  return readAddress(words, connection, Layout.DIR_ORIGINAL, Layout.SRC);
}

export function readServerAddress(words: Int32Array, connection: number): Address {
  return readAddress(words, connection, Layout.DIR_REPLY, Layout.DST);
}

export function readConnectionRecord(
  words: Int32Array,
  connection: number,
  names: readonly string[],
): ConnectionRecord {
  const [ports, status] = [words[connection | Layout.PORTS]!, words[connection | Layout.STATUS]!];
  return {
    client: readClientAddress(words, connection),
    server: readServerAddress(words, connection),
    protocol: words[connection | Layout.PROTOCOL_FAMILY]! & 255,
    clientPort: ports >>> 16,
    serverPort: ports & 0xffff,
    names,
    verdict: ((status & Layout.VERDICT_MASK) >> Layout.VERDICT_SHIFT) & ~INSPECTED,
    hasSeenReply: (status & SEEN_REPLY) !== 0,
    connections: status & RECORDED ? 0 : 1,
    frames: words[connection | Layout.FRAME_COUNT]! >>> 0,
  };
}

/** Returns a scratch descriptor with the original-direction flow key of the serialized `entry`. */
export function buildKeyDescriptor(entry: Int32Array, nowSeconds: number): number {
  const [src, dst] = [readClientAddress(entry, 0).words, readServerAddress(entry, 0).words];
  for (const [i, field] of [Descriptor.SRC_0, Descriptor.SRC_1, Descriptor.SRC_2, Descriptor.SRC].entries())
    field[KEY_DESCRIPTOR] = src[i]!;
  for (const [i, field] of [Descriptor.DST_0, Descriptor.DST_1, Descriptor.DST_2, Descriptor.DST].entries())
    field[KEY_DESCRIPTOR] = dst[i]!;
  const highHash = hashHighWords(src[0], src[1], src[2]) + hashHighWords(dst[0], dst[1], dst[2]);
  Descriptor.HIGH_HASH[KEY_DESCRIPTOR] = entry[Layout.PROTOCOL_FAMILY]! & Descriptor.IS_IPV6 ? highHash : 0;
  Descriptor.PROTOCOL_FAMILY[KEY_DESCRIPTOR] = entry[Layout.PROTOCOL_FAMILY]!;
  Descriptor.PORTS[KEY_DESCRIPTOR] = entry[Layout.PORTS]!;
  Descriptor.SECONDS[KEY_DESCRIPTOR] = nowSeconds;
  return KEY_DESCRIPTOR;
}
