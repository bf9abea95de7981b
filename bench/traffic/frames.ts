import type { OutputFile } from '../../src/capture/output-file.ts';
import type { PolicySet } from './manifests.ts';
import { type Address, IPV6_PREFIX } from './topology.ts';

export const [TCP, UDP] = [6, 17];
export const [FIN, SYN, PSH, ACK] = [1, 2, 8, 16];
export const [CLIENT, SERVER] = [0, 1] as const;
export type Side = typeof CLIENT | typeof SERVER;

/** The pairs are indexed by Side. */
export interface Connection {
  readonly protocol: number;
  readonly addresses: readonly [Address, Address];
  readonly ports: readonly [number, number];
  readonly nextSequences: [number, number];
}

export interface Frame {
  readonly connection: Connection;
  readonly sender: Side;
  readonly payload: string;
  readonly tcpFlags?: number;
  /** The policy sets that must drop this frame. */
  readonly droppedBy?: readonly PolicySet[];
}

const START_SECONDS = 1_700_000_000;

/** Appends `frame` as a pcap record, and advances its sender's sequence number. Checksums are 0, as with offload. */
export function writeFrame(file: OutputFile, frame: Frame, microseconds: number, isIpv6: boolean): void {
  const { connection, sender, payload, tcpFlags = 0 } = frame;
  const { protocol, addresses, ports, nextSequences } = connection;
  const { buffer } = file;
  const ipHeaderLength = isIpv6 ? 40 : 20;
  const transportLength = (protocol === TCP ? 20 : 8) + payload.length;
  const frameLength = 14 + ipHeaderLength + transportLength;
  file.reserve(16 + frameLength);
  const recordOffset = file.length;
  const ipOffset = recordOffset + 30;
  const transportOffset = ipOffset + ipHeaderLength;
  file.length += 16 + frameLength;
  buffer.fill(0, recordOffset, file.length - payload.length);
  if (payload) buffer.write(payload, file.length - payload.length, 'latin1');

  buffer.writeUInt32LE(START_SECONDS + Math.floor(microseconds / 1e6), recordOffset);
  buffer.writeUInt32LE(microseconds % 1e6, recordOffset + 4);
  buffer.writeUInt32LE(frameLength, recordOffset + 8);
  buffer.writeUInt32LE(frameLength, recordOffset + 12);
  buffer.writeUInt16BE(isIpv6 ? 0x86dd : 0x0800, ipOffset - 2);
  buffer[ipOffset] = isIpv6 ? 0x60 : 0x45;
  buffer.writeUInt16BE(transportLength + (isIpv6 ? 0 : ipHeaderLength), ipOffset + (isIpv6 ? 4 : 2));
  buffer[ipOffset + (isIpv6 ? 6 : 9)] = protocol;
  buffer[ipOffset + (isIpv6 ? 7 : 8)] = 64;
  // Field 0 is the source and field 1 is the destination.
  for (let field = 0; field < 2; field++) {
    if (isIpv6) buffer.set(IPV6_PREFIX, ipOffset + 8 + field * 16);
    buffer.writeUInt32BE(addresses[sender ^ field]!, ipOffset + (isIpv6 ? 20 + field * 16 : 12 + field * 4));
    buffer.writeUInt16BE(ports[sender ^ field]!, transportOffset + field * 2);
  }
  if (protocol === UDP) {
    buffer.writeUInt16BE(transportLength, transportOffset + 4);
    return;
  }
  buffer.writeUInt32BE(nextSequences[sender], transportOffset + 4);
  if (tcpFlags & ACK) buffer.writeUInt32BE(nextSequences[sender ^ 1]!, transportOffset + 8);
  buffer.writeUInt16BE(0x5000 | tcpFlags, transportOffset + 12);
  buffer.writeUInt16BE(0xffff, transportOffset + 14);
  // A dropped segment is not acknowledged, so the next one is its retransmission.
  if (frame.droppedBy) return;
  nextSequences[sender] = (nextSequences[sender] + payload.length + (tcpFlags & (SYN | FIN) ? 1 : 0)) >>> 0;
}
