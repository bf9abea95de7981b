import { type Address, IPV4_MAPPED_WORD, toIpv4Address } from '../../../net/address.ts';
import { NameReader } from './name-reader.ts';

// DNS messages (RFC 1035 4.1), read in place.

const HEADER_BYTES = 12;
const FLAGS_OFFSET = 2;
const QDCOUNT_OFFSET = 4;
const ANCOUNT_OFFSET = 6;
const POINTER_TO_QUESTION = 0xc000 | HEADER_BYTES;
const QUESTION_FIELD_BYTES = 4;
const RECORD_FIELD_BYTES = 10;
const IS_RESPONSE = 0x8000;
const OPCODE_MASK = 0x7800;
const RECURSION_DESIRED = 0x0100;
const RECURSION_AVAILABLE = 0x0080;
const RCODE_MASK = 15;
const TYPE_A = 1;
const TYPE_CNAME = 5;
const TYPE_AAAA = 28;
const CLASS_IN = 1;
/** The top bit is mDNS's cache-flush flag. */
const CLASS_MASK = 0x7fff;
const MAX_TTL_SECONDS = 7 * 86400;
const MAX_ALIASES = 32;

/** The addresses at the end of a name's CNAME chain, and the minimum TTL of the chain. */
export interface DnsResolution {
  readonly addresses: readonly Address[];
  readonly aliases: readonly string[];
  readonly ttl: number;
}

interface AnswerRecord {
  readonly owner: string;
  readonly ttl: number;
  /** A CNAME record's target, or an address. */
  readonly value: string | Address;
}

const NO_RESOLUTION: DnsResolution = { addresses: [], aliases: [], ttl: 0 };

/** Parses one message at a time. Its fields describe the message of the last successful `readQuestion`. */
export class DnsMessageReader {
  type = 0;
  rcode = 0;
  /** A hash of the ID, name, type and class, which a response must match. */
  questionHash = 0;
  private questionEnd = 0;
  private questionName: string | undefined = undefined;
  private readonly names = new NameReader();

  /** Built on first use, since most messages are evaluated without it. */
  get name(): string {
    this.questionName ??= this.names.getName();
    return this.questionName;
  }

  /** Returns false unless the message has exactly one question, whose name is unambiguous and uncompressed. */
  readQuestion(data: DataView, start: number, end: number, isResponse: boolean): boolean {
    if (end - start < HEADER_BYTES || data.getUint16(start + QDCOUNT_OFFSET) !== 1) return false;
    const flags = data.getUint16(start + FLAGS_OFFSET);
    if ((flags & (IS_RESPONSE | OPCODE_MASK)) !== (isResponse ? IS_RESPONSE : 0)) return false;
    const { names } = this;
    if (!names.read(data, start, start + HEADER_BYTES, end, start) || names.end + QUESTION_FIELD_BYTES > end)
      return false;
    this.questionName = undefined;
    this.type = data.getUint16(names.end);
    this.rcode = flags & RCODE_MASK;
    this.questionEnd = names.end + QUESTION_FIELD_BYTES;
    this.questionHash = Math.imul(names.hash ^ data.getInt32(names.end), 0x9e3779b1) ^ data.getUint16(start);
    return true;
  }

  /** Follows the question's CNAME chain through the answer section. Records that are not on it are ignored. */
  readResolution(data: DataView, start: number, end: number): DnsResolution {
    if (this.rcode !== 0 || data.getUint16(start + ANCOUNT_OFFSET) === 0) return NO_RESOLUTION;
    let owner = this.name;
    const records = this.readAnswers(data, start, end);
    const aliases: string[] = [];
    let ttl = MAX_TTL_SECONDS;
    for (let index = findAlias(records, owner); index >= 0; index = findAlias(records, owner)) {
      const alias = records[index]!;
      owner = alias.value as string;
      ttl = Math.min(ttl, alias.ttl);
      const isLoop = owner === this.name || aliases.includes(owner);
      if (aliases.push(owner) > MAX_ALIASES) return NO_RESOLUTION;
      if (isLoop) break;
    }
    const addresses: Address[] = [];
    for (const record of records) {
      if (typeof record.value === 'string' || record.owner !== owner) continue;
      addresses.push(record.value);
      ttl = Math.min(ttl, record.ttl);
    }
    return { addresses, aliases, ttl: addresses.length > 0 ? ttl : 0 };
  }

  /** Builds a response to the query with `rcode` and no records. */
  buildErrorResponse(data: DataView, start: number, rcode: number): Buffer {
    const response = Buffer.copyBytesFrom(
      new Uint8Array(data.buffer, data.byteOffset + start, this.questionEnd - start),
    );
    response.fill(0, ANCOUNT_OFFSET, HEADER_BYTES);
    const recursion = (response.readUInt16BE(FLAGS_OFFSET) & RECURSION_DESIRED) | RECURSION_AVAILABLE;
    response.writeUInt16BE(IS_RESPONSE | recursion | rcode, FLAGS_OFFSET);
    return response;
  }

  /** Returns the A, AAAA and CNAME records before the first malformed or truncated one, as in a first fragment. */
  private readAnswers(data: DataView, start: number, end: number): AnswerRecord[] {
    const records: AnswerRecord[] = [];
    let offset = this.questionEnd;
    for (let count = data.getUint16(start + ANCOUNT_OFFSET); count > 0; count--) {
      const isQuestionName = offset + 2 <= end && data.getUint16(offset) === POINTER_TO_QUESTION;
      const owner = isQuestionName ? this.name : this.readName(data, start, offset, end);
      const fields = isQuestionName ? offset + 2 : this.names.end;
      const valueStart = fields + RECORD_FIELD_BYTES;
      if (fields === 0 || valueStart > end) break;
      offset = valueStart + data.getUint16(fields + 8);
      if (offset > end) break;
      if (owner === undefined || (data.getUint16(fields + 2) & CLASS_MASK) !== CLASS_IN) continue;
      const type = data.getUint16(fields);
      const value =
        type === TYPE_CNAME
          ? this.readName(data, start, valueStart, offset)
          : readAddress(type, data, valueStart, offset - valueStart);
      // RFC 2181 8: a TTL with the top bit set counts as zero.
      if (value !== undefined) records.push({ owner, ttl: Math.max(0, data.getInt32(fields + 4)), value });
    }
    return records;
  }

  private readName(data: DataView, messageStart: number, start: number, end: number): string | undefined {
    return this.names.read(data, messageStart, start, end, start) ? this.names.getName() : undefined;
  }
}

function findAlias(records: readonly AnswerRecord[], owner: string): number {
  let index = records.length - 1;
  while (index >= 0 && (typeof records[index]!.value !== 'string' || records[index]!.owner !== owner)) index--;
  return index;
}

/** An IPv4-mapped address is ignored, because it never appears in a packet. */
function readAddress(type: number, data: DataView, offset: number, length: number): Address | undefined {
  if (type === TYPE_A && length === 4) return toIpv4Address(data.getInt32(offset));
  if (type !== TYPE_AAAA || length !== 16) return undefined;
  const words = [
    data.getInt32(offset),
    data.getInt32(offset + 4),
    data.getInt32(offset + 8),
    data.getInt32(offset + 12),
  ] as const;
  return (words[0] | words[1]) === 0 && words[2] === IPV4_MAPPED_WORD ? undefined : { family: 6, words };
}

export function getResponseCode(message: Buffer): number {
  return message.readUInt16BE(FLAGS_OFFSET) & RCODE_MASK;
}
