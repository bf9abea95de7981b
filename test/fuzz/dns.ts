import assert from 'node:assert/strict';
import dns from 'dns-packet';
import { DnsMessageReader } from '../../src/datapath/l7/dns/message.ts';
import { formatAddress } from '../../src/net/address.ts';
import { parseAddress } from '../../src/net/prefix.ts';
import { toDataView } from '../../src/packet/batch.ts';

// Compares the DNS reader with dns-packet.

const HEADER_BYTES = 12;
/** The message is read between other bytes, as it is in a batch. */
const PADDING = Buffer.alloc(5, 1);
const reader = new DnsMessageReader();
const toAsciiLowerCase = (name) => name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());

/** Returns the result of `decode`, or undefined if it throws. */
function tryDecode(decode) {
  try {
    return decode();
  } catch {
    return undefined;
  }
}

/** Returns the only question, if its name is uncompressed and unambiguous. */
function decodeQuestion(message, isResponse) {
  if (message.length < HEADER_BYTES || message.readUInt16BE(4) !== 1) return undefined;
  if (message[2] >> 3 !== (isResponse ? 16 : 0)) return undefined;
  const question = tryDecode(() => dns.question.decode(message, HEADER_BYTES));
  if (!question) return undefined;
  const end = HEADER_BYTES + dns.question.decode.bytes;
  const uncompressedBytes = question.name === '.' ? 1 : Buffer.byteLength(question.name) + 2;
  if (end - 4 - HEADER_BYTES !== uncompressedBytes || !isUnambiguousName(message, HEADER_BYTES)) return undefined;
  return { name: toAsciiLowerCase(question.name), type: message.readUInt16BE(end - 4), end };
}

/**
 * Returns the A, AAAA and CNAME records of the answer section. `isCanonical` is false if any record is malformed or has
 * an ambiguous name, which dns-packet reads leniently.
 */
function decodeAnswers(message, start) {
  const records = [];
  let isCanonical = true;
  for (let offset = start, count = message.readUInt16BE(6); count > 0; count--) {
    if (tryDecode(() => dns.name.decode(message, offset)) === undefined) return { records, isCanonical: false };
    const recordStart = offset;
    const dataStart = offset + dns.name.decode.bytes + 10;
    if (dataStart > message.length) break;
    offset = dataStart + message.readUInt16BE(dataStart - 2);
    if (offset > message.length) break;
    if (![1, 5, 28].includes(message.readUInt16BE(dataStart - 10))) continue;
    const record = tryDecode(() => dns.answer.decode(message, recordStart));
    const isAlias = record?.type === 'CNAME';
    const isComplete = record && recordStart + dns.answer.decode.bytes === offset;
    const isWellFormed =
      isComplete && isUnambiguousName(message, recordStart) && (!isAlias || isUnambiguousName(message, dataStart));
    isCanonical &&= !!isWellFormed;
    if (record?.class === 'IN' && (isAlias || isComplete))
      records.push({ ...record, name: toAsciiLowerCase(record.name), data: toAsciiLowerCase(record.data) });
  }
  return { records, isCanonical };
}

function isUnambiguousName(message, start) {
  for (let offset = start; message[offset] !== 0;) {
    if (message[offset] >= 0xc0) {
      offset = message.readUInt16BE(offset) & 0x3fff;
      continue;
    }
    const label = message.subarray(offset + 1, offset + 1 + message[offset]);
    if (label.includes('.') || !Buffer.from(label.toString()).equals(label)) return false;
    offset += 1 + label.length;
  }
  return true;
}

function resolveName(name, records) {
  const aliasByOwner = new Map(records.filter(({ type }) => type === 'CNAME').map((record) => [record.name, record]));
  const chain = [];
  let owner = name;
  for (let alias = aliasByOwner.get(owner); alias; alias = aliasByOwner.get(owner)) {
    aliasByOwner.delete(owner);
    chain.push(alias);
    owner = alias.data;
  }
  const addressRecords = records.filter(
    ({ type, name, data }) =>
      type !== 'CNAME' && name === owner && parseAddress(data).family === (type === 'A' ? 4 : 6),
  );
  const ttl = Math.min(7 * 86400, ...[...chain, ...addressRecords].map((record) => Math.max(0, record.ttl | 0)));
  return {
    addresses: addressRecords.map(({ data }) => formatAddress(parseAddress(data))),
    aliases: chain.map(({ data }) => data),
    ttl: addressRecords.length > 0 ? ttl : 0,
  };
}

/** `message` is a DNS query or response. */
export function fuzzDns(message) {
  const isResponse = message[2] >= 0x80;
  const data = toDataView(Buffer.concat([PADDING, message, PADDING]));
  const [start, end] = [PADDING.length, PADDING.length + message.length];
  const question = decodeQuestion(message, isResponse);
  assert.equal(reader.readQuestion(data, start, end, !isResponse), false, 'the QR bit was ignored');
  assert.equal(reader.readQuestion(data, start, end, isResponse), question !== undefined);
  if (!question) return;
  assert.deepEqual([reader.name, reader.type], [question.name, question.type]);
  if (!isResponse) return;
  const resolution = reader.readResolution(data, start, end);
  const addresses = resolution.addresses.map(formatAddress);
  const { records, isCanonical } = decodeAnswers(message, question.end);
  const expected = resolveName(question.name, message[3] & 15 ? [] : records);
  if (isCanonical && expected.aliases.length <= 32) assert.deepEqual({ ...resolution, addresses }, expected);
  const listedAddresses = records.flatMap(({ type, data }) =>
    type === 'CNAME' ? [] : formatAddress(parseAddress(data)),
  );
  for (const address of addresses) assert(listedAddresses.includes(address), `${address} is in no answer record`);
}

const questions = [{ name: 'Pay.example.com', type: 'A' }];
const answers = [
  { type: 'A', name: 'cdn.test', data: '203.0.113.9', ttl: 300 },
  { type: 'CNAME', name: 'pay.example.com', data: 'CDN.test', ttl: 60 },
  { type: 'TXT', name: 'cdn.test', data: 'text' },
  { type: 'AAAA', name: 'cdn.test', data: '2001:db8::9', ttl: 90 },
];

export const DNS_SEEDS = [
  dns.encode({ id: 7, questions }),
  dns.encode({ id: 7, type: 'response', questions, answers }),
  // A CNAME record and an A record whose names are compressed.
  Buffer.concat([
    dns.encode({ id: 7, type: 'response', questions }).fill(2, 7, 8),
    Buffer.from('c00c000500010000003c00040161c010' + 'c02d000100010000003c0004cb007109', 'hex'),
  ]),
];
