import { type Address, IPV6_PREFIX } from './topology.ts';

// Payloads are latin1 strings, with one character for each byte.

const encodeUint16 = (value: number): string => String.fromCharCode((value >>> 8) & 255, value & 255);
const encodeUint32 = (value: number): string => encodeUint16(value >>> 16) + encodeUint16(value);
const prefixLength8 = (bytes: string): string => String.fromCharCode(bytes.length) + bytes;
const prefixLength16 = (bytes: string): string => encodeUint16(bytes.length) + bytes;
const prefixLength24 = (bytes: string): string => `\0${prefixLength16(bytes)}`;

export const DNS_TYPE = { A: 1, CNAME: 5, SOA: 6, AAAA: 28 } as const;
const TTL_SECONDS = 30;
const DNS_HEADER_BYTES = 12;
/** The length of a resource record before its RDATA, if its name is a compression pointer. */
const RECORD_HEADER_BYTES = 12;

export interface DnsQuestion {
  readonly id: number;
  readonly name: string;
  readonly type: number;
}

export interface DnsAnswer {
  readonly address: Address;
  readonly canonicalName?: string;
}

const encodeName = (name: string): string => `${name.split('.').map(prefixLength8).join('')}\0`;
const encodePointer = (offset: number): string => encodeUint16(0xc000 | offset);
const encodeRecord = (owner: string, type: number, data: string): string =>
  owner + encodeUint16(type) + encodeUint16(1) + encodeUint32(TTL_SECONDS) + prefixLength16(data);

const SOA_RECORD = encodeRecord(
  encodeName('cluster.local'),
  DNS_TYPE.SOA,
  encodeName('ns.dns.cluster.local') +
    encodeName('hostmaster.cluster.local') +
    [1, 7200, 1800, 86400, TTL_SECONDS].map(encodeUint32).join(''),
);

function encodeHeaderAndQuestion(question: DnsQuestion, flags: number, answerCount = 0, authorityCount = 0): string {
  const header = [question.id, flags, 1, answerCount, authorityCount, 0].map(encodeUint16).join('');
  return header + encodeName(question.name) + encodeUint16(question.type) + encodeUint16(1);
}

export const buildDnsQuery = (question: DnsQuestion): string => encodeHeaderAndQuestion(question, 0x0100);

/** Without `answer`, the response is NXDOMAIN. */
export function buildDnsResponse(question: DnsQuestion, answer?: DnsAnswer): string {
  if (!answer) return encodeHeaderAndQuestion(question, 0x8583, 0, 1) + SOA_RECORD;
  const { address, canonicalName } = answer;
  const data = (question.type === DNS_TYPE.AAAA ? IPV6_PREFIX.toString('latin1') : '') + encodeUint32(address);
  const questionName = encodePointer(DNS_HEADER_BYTES);
  const start = encodeHeaderAndQuestion(question, 0x8180, canonicalName ? 2 : 1);
  if (!canonicalName) return start + encodeRecord(questionName, question.type, data);
  return (
    start +
    encodeRecord(questionName, DNS_TYPE.CNAME, encodeName(canonicalName)) +
    encodeRecord(encodePointer(start.length + RECORD_HEADER_BYTES), question.type, data)
  );
}

const TLS_RECORD_TYPE = { HANDSHAKE: 22, APPLICATION_DATA: 23 } as const;
const TLS_RANDOM = 'r'.repeat(32);
const TLS_SESSION_ID = prefixLength8('s'.repeat(32));
const X25519_KEY_SHARE = encodeUint16(29) + prefixLength16('k'.repeat(32));
const CIPHER_SUITES = [0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030].map(encodeUint16).join('');

const encodeExtension = (type: number, data: string): string => encodeUint16(type) + prefixLength16(data);
const encodeTlsRecord = (type: number, fragment: string): string =>
  `${String.fromCharCode(type)}\x03\x03${prefixLength16(fragment)}`;
const encodeHello = (type: string, fields: string): string =>
  encodeTlsRecord(TLS_RECORD_TYPE.HANDSHAKE, type + prefixLength24(`\x03\x03${TLS_RANDOM}${TLS_SESSION_ID}${fields}`));

const CLIENT_EXTENSIONS = [
  encodeExtension(10, prefixLength16([29, 23, 24].map(encodeUint16).join(''))),
  encodeExtension(13, prefixLength16([0x0403, 0x0804, 0x0401, 0x0503].map(encodeUint16).join(''))),
  encodeExtension(16, prefixLength16(prefixLength8('h2') + prefixLength8('http/1.1'))),
  encodeExtension(43, prefixLength8('\x03\x04\x03\x03')),
  encodeExtension(51, prefixLength16(X25519_KEY_SHARE)),
  encodeExtension(21, '\0'.repeat(260)),
].join('');

export function buildClientHello(serverName: string): string {
  const extensions = encodeExtension(0, prefixLength16(`\0${prefixLength16(serverName)}`)) + CLIENT_EXTENSIONS;
  return encodeHello('\x01', prefixLength16(CIPHER_SUITES) + prefixLength8('\0') + prefixLength16(extensions));
}

export const SERVER_HELLO = encodeHello(
  '\x02',
  `\x13\x01\0${prefixLength16(encodeExtension(43, '\x03\x04') + encodeExtension(51, X25519_KEY_SHARE))}`,
);

export const buildApplicationData = (length: number): string =>
  encodeTlsRecord(TLS_RECORD_TYPE.APPLICATION_DATA, 'e'.repeat(length));

export type HttpEncoding = 'content-length' | 'chunked' | 'http2';

export interface HttpRequest {
  readonly method: string;
  readonly host: string;
  readonly path: string;
  readonly body: string;
}

const CHUNK_BYTES = 128;
const HTTP2_FRAME_TYPE = { DATA: 0, HEADERS: 1, SETTINGS: 4 } as const;
const [END_STREAM, SETTINGS_ACK, END_HEADERS] = [1, 1, 4];

/** Returns the framing header, the end of the header section, and the body. */
function encodeHttp1Body(body: string, encoding: HttpEncoding): string {
  if (body === '') return '\r\n';
  if (encoding !== 'chunked') return `Content-Type: application/json\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
  let chunks = '';
  for (let offset = 0; offset < body.length; offset += CHUNK_BYTES) {
    const chunk = body.slice(offset, offset + CHUNK_BYTES);
    chunks += `${chunk.length.toString(16)}\r\n${chunk}\r\n`;
  }
  return `Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n${chunks}0\r\n\r\n`;
}

const encodeHttp2Frame = (type: number, flags: number, streamId: number, payload = ''): string =>
  `\0${encodeUint16(payload.length)}${String.fromCharCode(type, flags)}${encodeUint32(streamId)}${payload}`;

/** An HPACK literal with incremental indexing, whose name is entry `nameIndex` of the static table. */
const encodeHpackField = (nameIndex: number, value: string): string =>
  String.fromCharCode(0x40 | nameIndex) + prefixLength8(value);

function encodeHttp2Message(headerBlock: string, body: string): string {
  const headers = encodeHttp2Frame(HTTP2_FRAME_TYPE.HEADERS, END_HEADERS | (body ? 0 : END_STREAM), 1, headerBlock);
  return body ? headers + encodeHttp2Frame(HTTP2_FRAME_TYPE.DATA, END_STREAM, 1, body) : headers;
}

const HTTP2_SETTINGS = encodeHttp2Frame(HTTP2_FRAME_TYPE.SETTINGS, 0, 0);
export const HTTP2_SETTINGS_ACK = encodeHttp2Frame(HTTP2_FRAME_TYPE.SETTINGS, SETTINGS_ACK, 0);
const USER_AGENT = 'shop-client/2.4';

export function buildHttpRequest({ method, host, path, body }: HttpRequest, encoding: HttpEncoding): string {
  if (encoding !== 'http2') {
    const headers = `Host: ${host}\r\nUser-Agent: ${USER_AGENT}\r\nAccept: application/json\r\nAccept-Encoding: gzip\r\n`;
    return `${method} ${path} HTTP/1.1\r\n${headers}${encodeHttp1Body(body, encoding)}`;
  }
  const headerBlock =
    encodeHpackField(2, method) +
    encodeHpackField(6, 'http') +
    encodeHpackField(1, host) +
    encodeHpackField(4, path) +
    encodeHpackField(58, USER_AGENT) +
    encodeHpackField(19, 'application/json');
  return `PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n${HTTP2_SETTINGS}${encodeHttp2Message(headerBlock, body)}`;
}

export function buildHttpResponse(body: string, encoding: HttpEncoding): string {
  if (encoding !== 'http2')
    return `HTTP/1.1 200 OK\r\nDate: Tue, 14 Nov 2023 22:13:20 GMT\r\n${encodeHttp1Body(body, encoding)}`;
  const headerBlock = encodeHpackField(8, '200') + encodeHpackField(31, 'application/json');
  return HTTP2_SETTINGS + HTTP2_SETTINGS_ACK + encodeHttp2Message(headerBlock, body);
}
