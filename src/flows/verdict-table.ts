import type { OutputFile } from '../capture/output-file.ts';
import { type Address, formatAddress } from '../net/address.ts';
import { formatProtocol, hasPorts, isIcmp } from '../net/protocols.ts';
import { type Batch, type BatchSink, countFrames, toDataView } from '../packet/batch.ts';
import { type Frame, forEachFrame, getDestinationAddress, getSourceAddress } from '../packet/frame.ts';
import { ADDRESS_RESOLUTION, describeVerdict, getDisposition, VERDICT_COUNT } from '../packet/reasons.ts';

const VERDICT_COLUMNS = 'frame\tsrc\tdst\tproto\tsport\tdport\tverdict\treason\n';
const TAB = 9;
const DOT = 46;
const DASH = 45;
const MAX_ROW_BYTES = 512;
/** The ASCII digits of each octet value, packed into a little-endian word. */
const OCTET_DIGITS = Int32Array.from({ length: 256 }, (_, value) =>
  Buffer.from(String(value).padEnd(4, '\0')).readInt32LE(),
);

/** A logged flow's 5-tuple. The addresses are unvalidated text, and `protocol` is -1 if it is unknown. */
interface FlowTuple {
  readonly srcAddress: string;
  readonly dstAddress: string;
  readonly protocol: number;
  readonly srcPort: number;
  readonly dstPort: number;
}

/** Writes the `--verdicts` file, one row per frame or flow. Rows are formatted directly into the file's buffer. */
export class VerdictTableWriter implements BatchSink {
  private readonly file: OutputFile;
  private readonly bytes: Buffer;
  private readonly view: DataView;
  private offset = 0;
  private frameCount = 0;
  private readonly protocolColumns = Array.from({ length: 256 }, (_, protocol) =>
    Buffer.from(`${formatProtocol(protocol)}\t`),
  );
  private readonly verdictColumns = new Array<Buffer | undefined>(VERDICT_COUNT);

  constructor(file: OutputFile) {
    this.file = file;
    this.bytes = file.buffer;
    this.view = toDataView(file.buffer);
    file.write(VERDICT_COLUMNS);
  }

  onBatch(batch: Batch): void {
    this.file.reserve(countFrames(batch) * MAX_ROW_BYTES);
    this.offset = this.file.length;
    forEachFrame(batch, (frame) => this.writeRow(frame));
    this.file.length = this.offset;
  }

  writeFlow({ srcAddress, dstAddress, protocol, srcPort, dstPort }: FlowTuple, verdict: number): void {
    this.file.reserve(MAX_ROW_BYTES);
    this.offset = this.file.length;
    this.writeNumber(++this.frameCount);
    for (const text of [srcAddress, dstAddress]) this.writeAscii(/^[\da-f:.]{1,45}$/i.test(text) ? text : '-');
    this.writeAscii(protocol < 0 ? '-' : formatProtocol(protocol));
    this.writePortsAndVerdict(protocol, srcPort, dstPort, verdict);
    this.file.length = this.offset;
  }

  private writeRow(frame: Frame): void {
    const { family, protocol, verdict } = frame;
    this.writeNumber(++this.frameCount);
    if (family === 0) this.writeBytes(Buffer.from(`-\t-\t${verdict === ADDRESS_RESOLUTION ? 'ARP' : '-'}\t`));
    else {
      this.writeAddress(getSourceAddress(frame));
      this.writeAddress(getDestinationAddress(frame));
      this.writeBytes(this.protocolColumns[protocol]!);
    }
    this.writePortsAndVerdict(family === 0 ? -1 : protocol, frame.srcPort, frame.dstPort, verdict);
  }

  private writePortsAndVerdict(protocol: number, srcPort: number, dstPort: number, verdict: number): void {
    this.writeOptional(hasPorts(protocol), srcPort);
    this.writeOptional(hasPorts(protocol) || isIcmp(protocol), dstPort);
    this.verdictColumns[verdict] ??= Buffer.from(`${getDisposition(verdict)}\t${describeVerdict(verdict)}\n`);
    this.writeBytes(this.verdictColumns[verdict]);
  }

  private writeAddress(address: Address): void {
    if (address.family === 6) this.writeAscii(formatAddress(address));
    else
      for (let shift = 24; shift >= 0; shift -= 8)
        this.writeOctet((address.words[3] >>> shift) & 255, shift > 0 ? DOT : TAB);
  }

  private writeAscii(text: string): void {
    const { bytes, offset } = this;
    for (let i = 0; i < text.length; i++) bytes[offset + i] = text.charCodeAt(i);
    bytes[offset + text.length] = TAB;
    this.offset += text.length + 1;
  }

  private writeOctet(value: number, separator: number): void {
    const length = value > 99 ? 3 : value > 9 ? 2 : 1;
    this.view.setInt32(this.offset, OCTET_DIGITS[value]! | (separator << (length * 8)), true);
    this.offset += length + 1;
  }

  private writeOptional(isPresent: boolean, value: number): void {
    if (isPresent) this.writeNumber(value);
    else {
      this.bytes[this.offset++] = DASH;
      this.bytes[this.offset++] = TAB;
    }
  }

  private writeNumber(value: number): void {
    if (value >= 1e9) {
      this.writeBytes(Buffer.from(`${value}\t`));
      return;
    }
    const { bytes } = this;
    let end = this.offset + 1;
    for (let limit = 10; value >= limit; limit *= 10) end++;
    bytes[end] = TAB;
    for (let i = end - 1, rest = value | 0; i >= this.offset; i--, rest = (rest / 10) | 0) bytes[i] = 48 + (rest % 10);
    this.offset = end + 1;
  }

  private writeBytes(text: Buffer): void {
    this.bytes.set(text, this.offset);
    this.offset += text.length;
  }
}
