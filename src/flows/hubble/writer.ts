import { randomFillSync } from 'node:crypto';
import { hostname } from 'node:os';
import { type Address, formatAddress } from '../../net/address.ts';
import * as Protocol from '../../net/protocols.ts';
import type { L7Record } from '../../packet/l7-metadata.ts';
import * as Reason from '../../packet/reasons.ts';
import type { Attribution, Attributions, Flow } from '../flow.ts';
import { encodeSecond, formatFlowSummary, formatUrl, listTcpFlagNames, MAX_LIST_ITEMS } from '../flow-text.ts';
import { encodeLiteral, type Literal, type TextBuffer } from '../text-buffer.ts';
import { formatField, getEndpointJson, getPolicyField, getVerdictJson } from './fields.ts';

// Formats flows like `hubble observe -o jsonpb`. Only Hubble's fields are used, so that its tools can parse the log.

const MAX_ALIASES = 8;
const NODE_NAME = hostname();
const NODE_FIELD = formatField('node_name', NODE_NAME);
const INGRESS_FIELDS = Buffer.from(`${NODE_FIELD},"traffic_direction":"INGRESS"`);
const EGRESS_FIELDS = Buffer.from(`${NODE_FIELD},"traffic_direction":"EGRESS"`);
const ENVELOPE_FIELDS = Buffer.from(`}${NODE_FIELD},"time":"`);
const L7_EVENT_TYPE = encodeLiteral('{"type":129}');
/** Indexed by `policy_match_type`. */
const VERDICT_EVENT_TYPES = Array.from({ length: 7 }, (_, matchType) =>
  encodeLiteral(`{"type":5}${matchType ? `,"policy_match_type":${matchType}` : ''}`),
);
const TCP_FLAGS_JSON = Array.from({ length: 256 }, (_, flags) =>
  encodeLiteral(`"flags":${JSON.stringify(Object.fromEntries(listTcpFlagNames(flags).map((name) => [name, true])))}`),
);
const FLOW_START = encodeLiteral('{"flow":{"time":"');
const UUID_KEY = encodeLiteral('Z","uuid":"');
const EVENT_TYPE_KEY = encodeLiteral('","event_type":');
const SOURCE_KEY = encodeLiteral(',"source":');
const DESTINATION_KEY = encodeLiteral(',"destination":');
const SUMMARY_KEY = encodeLiteral(',"Summary":');
const ETHERNET_START = encodeLiteral(',"ethernet":{"source":"');
const DESTINATION_ADDRESS_KEY = encodeLiteral('","destination":"');
const IP_START = encodeLiteral(',"IP":{"source":"');
const IPV4_END = encodeLiteral('","ipVersion":"IPv4"}');
const IPV6_END = encodeLiteral('","ipVersion":"IPv6"}');
const TCP_START = encodeLiteral(',"l4":{"TCP":{');
const UDP_START = encodeLiteral(',"l4":{"UDP":{');
const SCTP_START = encodeLiteral(',"l4":{"SCTP":{');
const SOURCE_PORT_KEY = encodeLiteral('"source_port":');
const DESTINATION_PORT_KEY = encodeLiteral('"destination_port":');
const L7_RESPONSE_START = encodeLiteral(',"l7":{"type":"RESPONSE"');
const L7_REQUEST_START = encodeLiteral(',"l7":{"type":"REQUEST"');
const COMMA = 44;
const DASH = 45;
const DOT = 46;
const COLON = 58;
const UUID_BYTES = 16;
const RANDOM_POOL = new Uint8Array(1024 * UUID_BYTES);
let poolOffset = 0;

/** Writes `flow` as one line, or as two for a policy drop: a policy verdict event, then a drop event. */
export function writeHubbleFlow(output: TextBuffer, flow: Flow): void {
  const { verdict, l7Record, policies } = flow;
  const isIngress = isIngressEvent(flow);
  const isLoggedDrop = !l7Record && !Reason.isForwarded(verdict);
  const hasVerdictEvent = !isLoggedDrop || Reason.isPolicyDenial(verdict);
  const matchType = (isIngress ? policies.ingress : policies.egress)?.matchType ?? 0;
  const { fields, dropEventType } = getVerdictJson(verdict, !!l7Record);
  const eventType = l7Record ? L7_EVENT_TYPE : hasVerdictEvent ? VERDICT_EVENT_TYPES[matchType]! : dropEventType;
  writeEventHeader(output, flow, eventType);
  const bodyStart = output.length;
  output.writeLiteral(fields);
  writeEventBody(output, flow, isIngress);
  if (!isLoggedDrop || !hasVerdictEvent) return;
  const bodyEnd = output.length;
  writeEventHeader(output, flow, dropEventType);
  output.repeatRange(bodyStart, bodyEnd);
}

export function formatLostEvents(count: number): string {
  const lost = { source: 'OBSERVER_EVENTS_QUEUE', num_events_lost: String(count) };
  return JSON.stringify({ lost_events: lost, node_name: NODE_NAME, time: new Date().toISOString() });
}

function isIngressEvent({ verdict, l7Record, policies: { egress, ingress } }: Flow): boolean {
  if (l7Record?.kind === 'http') return l7Record.isIngress;
  if (l7Record || Reason.isL7Denial(verdict)) return !egress?.hasL7Rules && !!ingress?.hasL7Rules;
  return Reason.isDenial(verdict) ? Reason.isIngressDrop(verdict) : !egress?.rules.length && !!ingress;
}

function writeEventHeader(output: TextBuffer, flow: Flow, eventType: Literal): void {
  output.writeLiteral(FLOW_START);
  writeTime(output, flow);
  output.writeLiteral(UUID_KEY);
  writeUuid(output);
  output.writeLiteral(EVENT_TYPE_KEY);
  output.writeLiteral(eventType);
}

function writeEventBody(output: TextBuffer, flow: Flow, isIngress: boolean): void {
  const { verdict, src, dst, names, l7Record } = flow;
  writeHeaderFields(output, flow);
  output.writeLiteral(SOURCE_KEY);
  output.writeBytes(getEndpointJson(src.owner));
  output.writeLiteral(DESTINATION_KEY);
  output.writeBytes(getEndpointJson(dst.owner));
  if (names.length > 0) {
    output.writeAscii(verdict & Reason.REPLY ? ',"source_names":' : ',"destination_names":');
    writeStringList(output, names, MAX_LIST_ITEMS);
  }
  if (l7Record) writeLayer7Field(output, l7Record);
  output.writeLiteral(SUMMARY_KEY);
  const summary = formatFlowSummary(flow);
  output.writeJsonString(flow.family === 0 && src.ip ? `${summary} ${src.address} > ${dst.address}` : summary);
  output.writeBytes(isIngress ? INGRESS_FIELDS : EGRESS_FIELDS);
  writePolicyFields(output, flow.policies);
  output.writeBytes(ENVELOPE_FIELDS);
  writeTime(output, flow);
  output.writeAscii('Z"}\n');
}

function writeTime(output: TextBuffer, { seconds, nanoseconds }: Flow): void {
  output.writeLiteral(encodeSecond(seconds));
  output.writeInteger((nanoseconds >>> 0) % 1e9, 9);
}

/** Writes a version 4 UUID (RFC 9562). */
function writeUuid(output: TextBuffer): void {
  if (poolOffset === 0) randomFillSync(RANDOM_POOL);
  for (let i = 0; i < UUID_BYTES; i++) {
    const value = RANDOM_POOL[poolOffset + i]!;
    if (i === 4 || i === 6 || i === 8 || i === 10) output.writeByte(DASH);
    output.writeHexByte(i === 6 ? 0x40 | (value & 0x0f) : i === 8 ? 0x80 | (value & 0x3f) : value);
  }
  poolOffset = (poolOffset + UUID_BYTES) % RANDOM_POOL.length;
}

function writeHeaderFields(output: TextBuffer, flow: Flow): void {
  const { src, dst, family, port } = flow;
  if (src.mac !== undefined) {
    output.writeLiteral(ETHERNET_START);
    writeMac(output, src.mac);
    output.writeLiteral(DESTINATION_ADDRESS_KEY);
    writeMac(output, dst.mac!);
    output.writeAscii('"}');
  }
  if (port) output.writeText(formatField('interface', { name: port }));
  if (family === 0) return;
  output.writeLiteral(IP_START);
  writeAddress(output, src.ip!);
  output.writeLiteral(DESTINATION_ADDRESS_KEY);
  writeAddress(output, dst.ip!);
  output.writeLiteral(family === 4 ? IPV4_END : IPV6_END);
  writeLayer4Field(output, flow);
}

function writeMac(output: TextBuffer, mac: number): void {
  const high = (mac / 2 ** 24) | 0;
  for (let i = 0; i < 6; i++) {
    if (i > 0) output.writeByte(COLON);
    output.writeHexByte(i < 3 ? (high >> (16 - 8 * i)) & 255 : (mac >> (40 - 8 * i)) & 255);
  }
}

function writeAddress(output: TextBuffer, address: Address): void {
  if (address.family === 6) output.writeAscii(formatAddress(address));
  else
    for (let shift = 24; shift >= 0; shift -= 8) {
      output.writeInteger((address.words[3] >>> shift) & 255);
      if (shift > 0) output.writeByte(DOT);
    }
}

function writeLayer4Field(output: TextBuffer, { protocol, src, dst, tcpFlags, icmpCode }: Flow): void {
  if (Protocol.isIcmp(protocol)) {
    const fields = { type: dst.port || undefined, code: icmpCode || undefined };
    output.writeAscii(formatField('l4', { [protocol === Protocol.ICMP ? 'ICMPv4' : 'ICMPv6']: fields }));
  }
  if (!Protocol.hasPorts(protocol)) return;
  output.writeLiteral(protocol === Protocol.TCP ? TCP_START : protocol === Protocol.UDP ? UDP_START : SCTP_START);
  if (src.port) {
    output.writeLiteral(SOURCE_PORT_KEY);
    output.writeInteger(src.port);
  }
  if (dst.port) {
    if (src.port) output.writeByte(COMMA);
    output.writeLiteral(DESTINATION_PORT_KEY);
    output.writeInteger(dst.port);
  }
  if (protocol === Protocol.TCP) {
    if (src.port || dst.port) output.writeByte(COMMA);
    output.writeLiteral(TCP_FLAGS_JSON[tcpFlags]!);
  }
  output.writeAscii('}}');
}

function writeLayer7Field(output: TextBuffer, l7Record: L7Record): void {
  const isResponse = l7Record.kind === 'dns' && l7Record.answer;
  output.writeLiteral(isResponse ? L7_RESPONSE_START : L7_REQUEST_START);
  if (l7Record.kind === 'http') {
    output.writeAscii(',"http":{"method":');
    output.writeJsonString(l7Record.method);
    output.writeAscii(',"url":');
    output.writeJsonString(formatUrl(l7Record));
    output.writeAscii(',"protocol":');
    output.writeJsonString(`HTTP/${l7Record.version}`);
  } else if (l7Record.kind === 'dns') writeDnsFields(output, l7Record);
  output.writeAscii(l7Record.kind === 'tls' ? '}' : '}}');
}

function writeDnsFields(output: TextBuffer, { query, type, answer }: Extract<L7Record, { kind: 'dns' }>): void {
  output.writeAscii(',"dns":{"query":');
  output.writeJsonString(query);
  // The trailing dot goes before the closing quote.
  output.length--;
  output.writeAscii('.","qtypes":[');
  output.writeJsonString(type);
  output.writeAscii(']');
  if (!answer) return;
  output.writeAscii(',"ips":');
  writeStringList(output, answer.addresses, MAX_LIST_ITEMS);
  output.writeAscii(',"cnames":');
  writeStringList(output, answer.aliases, MAX_ALIASES);
  output.writeAscii(',"ttl":');
  output.writeAscii(JSON.stringify(answer.ttl));
  if (answer.rcode === 0) return;
  output.writeAscii(',"rcode":');
  output.writeInteger(answer.rcode);
}

function writeStringList(output: TextBuffer, items: readonly string[], maxCount: number): void {
  output.writeAscii('[');
  for (let i = 0; i < items.length && i < maxCount; i++) {
    if (i > 0) output.writeByte(COMMA);
    output.writeJsonString(items[i]!);
  }
  output.writeAscii(']');
}

function writePolicyFields(output: TextBuffer, { egress, ingress }: Attributions): void {
  const isIngressFirst = !egress?.isAllowed && ingress?.isAllowed;
  writePolicyField(output, isIngressFirst ? ingress : egress);
  writePolicyField(output, isIngressFirst ? egress : ingress);
  if (egress?.logs.length || ingress?.logs.length)
    output.writeText(formatField('policy_log', [...(egress?.logs ?? []), ...(ingress?.logs ?? [])]));
}

function writePolicyField(output: TextBuffer, attribution: Attribution | undefined): void {
  if (attribution?.rules.length) output.writeBytes(getPolicyField(attribution));
}
