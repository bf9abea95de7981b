import { formatSocket } from '../net/port.ts';
import { formatProtocol, hasPorts, isIcmp, TCP } from '../net/protocols.ts';
import { formatMac } from '../packet/ethernet.ts';
import type { HttpL7Record, L7Record } from '../packet/l7-metadata.ts';
import { describeVerdict, getDisposition, isForwarded, isPolicyDenial, REPLY } from '../packet/reasons.ts';
import { escapeControlCharacters } from './escape.ts';
import type { Attributions, Flow, FlowPeer } from './flow.ts';
import { encodeLiteral, type Literal, type TextBuffer } from './text-buffer.ts';

// Hubble accepts lines of up to 64 KiB, and JSON escaping can expand a string sixfold.
const MAX_URL_LENGTH = 2048;
export const MAX_LIST_ITEMS = 64;
const MAX_NAMES_SHOWN = 3;
const TCP_FLAGS = ['FIN', 'SYN', 'RST', 'PSH', 'ACK', 'URG', 'ECE', 'CWR'];

export function listTcpFlagNames(flags: number): string[] {
  return TCP_FLAGS.filter((_, bit) => flags & (1 << bit));
}

const TCP_SUMMARIES = Array.from({ length: 256 }, (_, flags) =>
  ['TCP Flags:', listTcpFlagNames(flags).join(', ')].join(' '),
);

/** The text of `formatOutcome`, by verdict. */
const outcomeCache = new WeakMap<Attributions, Map<number, string>>();
let lastSecond = { seconds: Number.NaN, text: encodeLiteral('') };

/** Formats `seconds` in ISO 8601, up to and including the decimal point. */
export function encodeSecond(seconds: number): Literal {
  if (seconds !== lastSecond.seconds)
    lastSecond = { seconds, text: encodeLiteral(new Date((seconds >>> 0) * 1000).toISOString().slice(0, -4)) };
  return lastSecond.text;
}

function formatL7Record(l7Record: L7Record): string {
  if (l7Record.kind === 'tls') return `TLS ClientHello for ${l7Record.serverName ?? 'no name'}`;
  if (l7Record.kind === 'http') return `HTTP/${l7Record.version} ${l7Record.method} ${formatUrl(l7Record)}`;
  const { query, type, answer } = l7Record;
  if (!answer) return `DNS Query ${query}. ${type}`;
  return `DNS Answer ${query}. ${type}: ${answer.rcode === 0 ? `${answer.addresses.slice(0, MAX_LIST_ITEMS).join(', ') || 'no address'}, TTL ${answer.ttl}` : `rcode ${answer.rcode}`}`;
}

export function formatFqdns(names: readonly string[]): string {
  const omittedCount = names.length - MAX_NAMES_SHOWN;
  return omittedCount > 1 ? `${names.slice(0, MAX_NAMES_SHOWN).join()} and ${omittedCount} more` : names.join();
}

export function formatUrl({ host, target }: HttpL7Record): string {
  return (target.startsWith('/') ? `http://${host}${target}` : target).slice(0, MAX_URL_LENGTH);
}

export function formatFlowSummary({ family, protocol, tcpFlags, dst, l7Record, nonIpSummary }: Flow): string {
  if (l7Record) return formatL7Record(l7Record);
  if (family === 0) return nonIpSummary ?? 'not IP';
  if (protocol === TCP) return TCP_SUMMARIES[tcpFlags]!;
  return isIcmp(protocol) ? `ICMPv${family} type ${dst.port}` : formatProtocol(protocol);
}

/** Writes `flow` as one line: time, peers, verdict, reason and deciding policies. */
export function writeTextFlow(output: TextBuffer, flow: Flow): void {
  const { src, dst, verdict, policies } = flow;
  const outcome = outcomeCache
    .getOrInsertComputed(policies, () => new Map())
    .getOrInsertComputed(verdict, () => formatOutcome(verdict, policies));
  output.writeLiteral(encodeSecond(flow.seconds));
  output.writeInteger(((flow.nanoseconds >>> 0) % 1e9) / 1e6, 3);
  output.writeText(
    escapeControlCharacters(
      `Z ${formatPeer(flow, src)} -> ${formatPeer(flow, dst)} ${outcome} (${formatFlowSummary(flow)})${formatDropLocation(flow)}`,
    ),
  );
  output.writeAscii('\n');
}

function formatPeer({ src, dst, verdict, family, protocol, names }: Flow, peer: FlowPeer): string {
  const { ip, mac, port } = peer;
  const { endpoint } = peer.owner;
  if (peer === (verdict & REPLY ? src : dst) && !endpoint && names.length > 0)
    return `${formatFqdns(names)} (${peer.address})${hasPorts(protocol) ? `:${port}` : ''}`;
  if (!ip || family === 0 || !hasPorts(protocol))
    return endpoint?.name ?? peer.address ?? (mac === undefined ? '?' : formatMac(mac));
  return endpoint ? `${endpoint.name}:${port}` : formatSocket(peer.address!, port);
}

function formatOutcome(verdict: number, { egress, ingress }: Attributions): string {
  const deciding = isPolicyDenial(verdict)
    ? [[egress, ingress].find((attribution) => attribution?.isAllowed === false)]
    : [egress, ingress];
  const policies = [
    ...new Set(deciding.flatMap((attribution) => attribution?.rules.map(({ policy }) => policy) ?? [])),
  ];
  return `${getDisposition(verdict).toUpperCase()} ${describeVerdict(verdict)}${policies.length > 0 ? ` by ${policies.join(', ')}` : ''}`;
}

/** For a drop on a live port, formats the port and raw addresses, which endpoint names could obscure. */
function formatDropLocation({ port, verdict, family, src, dst, nonIpSummary = '' }: Flow): string {
  if (!port || isForwarded(verdict)) return '';
  const formatAddresses = ({ address, mac }: FlowPeer): string =>
    [address, mac !== undefined && formatMac(mac)].filter(Boolean).join(' ');
  const type = family !== 0 ? `IPv${family}` : nonIpSummary.split(' ')[0] === 'ARP' ? 'ARP' : nonIpSummary;
  return ` on ${port}: ${type} ${formatAddresses(src)} > ${formatAddresses(dst)}`;
}
