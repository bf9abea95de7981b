import { type Address, type AddressKey, toAddressKey, toIpv4Address } from '../net/address.ts';
import { isIcmp } from '../net/protocols.ts';
import { type Batch, reserveDescriptor, toDataView } from './batch.ts';
import * as Descriptor from './descriptor.ts';
import type { L7Metadata } from './l7-metadata.ts';

/** Indexed by descriptor number. Set only for frames that have FQDNs or were inspected. */
const BATCH_L7_METADATA = new Array<L7Metadata | undefined>(Descriptor.COUNT).fill(undefined);
const SCRATCH_DESCRIPTOR = reserveDescriptor();
let lastView: { readonly data?: DataView; readonly bytes: Buffer } = { bytes: Buffer.alloc(0) };

/** Named accessors for one descriptor, for the slow path. Use `clone` to retain a frame after its batch. */
export class Frame {
  readonly data: DataView;
  readonly descriptor: number;
  /** A clone's private copy of the descriptor and L7 metadata. */
  private readonly copy: { readonly words: Int32Array; l7Metadata?: L7Metadata } | undefined;

  constructor(data: DataView, descriptor: number, copy?: Frame['copy']) {
    this.data = data;
    this.descriptor = descriptor;
    this.copy = copy;
  }

  get recordStart(): number {
    return this.get(Descriptor.RECORD_START);
  }

  get recordEnd(): number {
    return this.get(Descriptor.RECORD_END);
  }

  get start(): number {
    return this.get(Descriptor.START);
  }

  get end(): number {
    return this.get(Descriptor.END);
  }

  get wireEnd(): number {
    return this.get(Descriptor.WIRE_END);
  }

  get linkStart(): number {
    return this.get(Descriptor.LINK_START);
  }

  get network(): number {
    return this.get(Descriptor.NETWORK);
  }

  get transport(): number {
    return this.get(Descriptor.TRANSPORT);
  }

  get packetEnd(): number {
    return this.get(Descriptor.PACKET_END);
  }

  get seconds(): number {
    return this.get(Descriptor.SECONDS);
  }

  get nanoseconds(): number {
    return this.get(Descriptor.NANOSECONDS);
  }

  get port(): number {
    return this.get(Descriptor.PORT);
  }

  get family(): number {
    return (this.get(Descriptor.PROTOCOL_FAMILY) >>> 8) & 255;
  }

  get protocol(): number {
    return this.get(Descriptor.PROTOCOL_FAMILY) & 255;
  }

  /** The address's first word, which is 0 for IPv4. */
  get src0(): number {
    return this.getHighWord(Descriptor.SRC_0);
  }

  get src3(): number {
    return this.get(Descriptor.SRC);
  }

  get dst0(): number {
    return this.getHighWord(Descriptor.DST_0);
  }

  get dst3(): number {
    return this.get(Descriptor.DST);
  }

  /** For ICMP, the query identifier. */
  get srcPort(): number {
    return this.getPorts() >>> 16;
  }

  /** For ICMP, the type. */
  get dstPort(): number {
    return this.getPorts() & 0xffff;
  }

  get tcpFlags(): number {
    return this.get(Descriptor.FLAGS) & 255;
  }

  /** A fragment's byte offset, plus 1 if more fragments follow; 0 for an unfragmented packet. */
  get fragment(): number {
    return this.hasFlag(Descriptor.IS_FRAGMENT) ? this.get(Descriptor.FRAGMENT) : 0;
  }

  get verdict(): number {
    return this.get(Descriptor.VERDICT);
  }

  set verdict(value: number) {
    this.set(Descriptor.VERDICT, value);
  }

  get outPort(): number {
    return this.get(Descriptor.OUT_PORT);
  }

  set outPort(value: number) {
    this.set(Descriptor.OUT_PORT, value);
  }

  get l7Metadata(): L7Metadata | undefined {
    if (!this.hasFlag(Descriptor.HAS_L7_METADATA)) return undefined;
    return this.copy ? this.copy.l7Metadata : BATCH_L7_METADATA[this.descriptor / Descriptor.SIZE];
  }

  set l7Metadata(l7Metadata: L7Metadata) {
    if (this.copy) this.copy.l7Metadata = l7Metadata;
    else BATCH_L7_METADATA[this.descriptor / Descriptor.SIZE] = l7Metadata;
    this.setFlag(Descriptor.HAS_L7_METADATA);
  }

  /** Kept short enough for V8 to inline it everywhere, which makes `field` a constant. */
  get(field: Descriptor.FieldView): number {
    if (this.copy) return this.getCopied(field);
    return field[this.descriptor]!;
  }

  set(field: Descriptor.FieldView, value: number): void {
    if (this.copy === undefined) field[this.descriptor] = value;
    else this.copy.words[Descriptor.getFieldIndex(field)] = value;
  }

  hasFlag(flag: number): boolean {
    return (this.get(Descriptor.FLAGS) & flag) !== 0;
  }

  setFlag(flag: number): void {
    this.set(Descriptor.FLAGS, this.get(Descriptor.FLAGS) | flag);
  }

  private getCopied(field: Descriptor.FieldView): number {
    return this.copy!.words[Descriptor.getFieldIndex(field)]!;
  }

  private getHighWord(field: Descriptor.FieldView): number {
    return this.get(Descriptor.PROTOCOL_FAMILY) & Descriptor.IS_IPV6 ? this.get(field) : 0;
  }

  /** Sets the protocol and ports of a non-first fragment, which has no transport header. */
  setTransport(protocol: number, srcPort: number, dstPort: number): void {
    this.set(Descriptor.PROTOCOL_FAMILY, (this.family << 8) | protocol);
    this.set(isIcmp(protocol) ? Descriptor.ICMP_FIELDS : Descriptor.PORTS, (srcPort << 16) | dstPort);
  }

  /** All of `data`, as a buffer. Frames of one batch share it. */
  get bytes(): Buffer {
    const { data } = this;
    if (lastView.data !== data) lastView = { data, bytes: Buffer.from(data.buffer, data.byteOffset, data.byteLength) };
    return lastView.bytes;
  }

  getBytes(from: number, to: number): Buffer {
    return Buffer.from(this.data.buffer, this.data.byteOffset + from, to - from);
  }

  clone(): Frame {
    const { recordStart } = this;
    const buffer = Buffer.allocUnsafeSlow(this.recordEnd - recordStart);
    this.getBytes(recordStart, this.recordEnd).copy(buffer);
    const words = Int32Array.from(Descriptor.FIELDS, (field) => this.get(field));
    for (const field of Descriptor.OFFSET_FIELDS) words[Descriptor.getFieldIndex(field)]! -= recordStart;
    return new Frame(toDataView(buffer), SCRATCH_DESCRIPTOR, { words, l7Metadata: this.l7Metadata });
  }

  /** Returns a batch of only this frame, valid until the next call of `toBatch`. */
  toBatch(): Batch {
    for (const field of Descriptor.FIELDS) field[SCRATCH_DESCRIPTOR] = this.get(field);
    BATCH_L7_METADATA[SCRATCH_DESCRIPTOR / Descriptor.SIZE] = this.l7Metadata;
    return { data: this.data, first: SCRATCH_DESCRIPTOR, end: SCRATCH_DESCRIPTOR + Descriptor.SIZE };
  }

  private getPorts(): number {
    return this.get(isIcmp(this.protocol) ? Descriptor.ICMP_FIELDS : Descriptor.PORTS);
  }
}

export function forEachFrame({ data, first, end }: Batch, visit: (frame: Frame) => void): void {
  for (let descriptor = first; descriptor < end; descriptor += Descriptor.SIZE) visit(new Frame(data, descriptor));
}

export function getSourceAddress(frame: Frame): Address {
  if (frame.family !== 6) return toIpv4Address(frame.src3);
  return {
    family: 6,
    words: [frame.get(Descriptor.SRC_0), frame.get(Descriptor.SRC_1), frame.get(Descriptor.SRC_2), frame.src3],
  };
}

export function getDestinationAddress(frame: Frame): Address {
  if (frame.family !== 6) return toIpv4Address(frame.dst3);
  return {
    family: 6,
    words: [frame.get(Descriptor.DST_0), frame.get(Descriptor.DST_1), frame.get(Descriptor.DST_2), frame.dst3],
  };
}

/** Returns the key of the frame's source address if `isSource`, or else of its destination. */
export function getAddressKey(frame: Frame, isSource: boolean): AddressKey {
  if (frame.family !== 6) return isSource ? frame.src3 : frame.dst3;
  return toAddressKey(isSource ? getSourceAddress(frame) : getDestinationAddress(frame));
}

/** Records the FQDNs that the frame's connection was evaluated with, for the flow log. */
export function attachFqdns(frame: Frame, names: readonly string[]): void {
  if (names.length > 0) frame.l7Metadata = { names, records: [] };
}
