import { FIRST_EPHEMERAL } from '../../datapath/conntrack/direction-inference.ts';
import type { LoggedRequest } from '../../datapath/conntrack/record.ts';
import { ICMP, ICMPV6, IGMP, isIcmp, SCTP, TCP, UDP, VRRP } from '../../net/protocols.ts';
import { getIcmpRequestType } from '../../packet/icmp.ts';
import { normalizeDomain } from '../../policy/rules/model.ts';

// Hubble's Flow message (api/v1/flow/flow.proto). Any field may be absent: zero values are omitted, as are fields
// outside an exporter's field mask.

export interface HubbleEndpoint {
  readonly ID?: number;
  readonly identity?: number;
  readonly cluster_name?: string;
  readonly namespace?: string;
  readonly labels?: readonly string[];
  readonly pod_name?: string;
  readonly workloads?: readonly { readonly name?: string; readonly kind?: string }[];
}

interface Layer4 {
  readonly source_port?: number;
  readonly destination_port?: number;
  readonly type?: number;
  readonly flags?: { readonly SYN?: boolean; readonly ACK?: boolean };
}

export interface HubbleFlow {
  readonly time?: string;
  readonly verdict?: string;
  readonly drop_reason?: number;
  readonly drop_reason_desc?: string;
  readonly IP?: { readonly source?: string; readonly destination?: string };
  readonly l4?: Readonly<Record<string, Layer4 | undefined>>;
  readonly source?: HubbleEndpoint;
  readonly destination?: HubbleEndpoint;
  readonly source_names?: readonly string[];
  readonly destination_names?: readonly string[];
  readonly source_service?: object;
  readonly destination_service?: object;
  readonly Type?: string;
  readonly Summary?: string;
  readonly node_name?: string;
  readonly node_labels?: readonly string[];
  readonly is_reply?: boolean;
  readonly reply?: boolean;
  readonly event_type?: { readonly type?: number };
  readonly traffic_direction?: string;
  readonly trace_observation_point?: string;
  readonly l7?: {
    readonly type?: string;
    readonly dns?: { readonly query?: string; readonly ips?: readonly string[] };
    readonly http?: {
      readonly method?: string;
      readonly url?: string;
      readonly headers?: readonly { readonly key?: string; readonly value?: string }[];
    };
  };
}

/** The verdict recorded by the cluster. `lost` is a drop for a reason other than policy. */
export type RecordedVerdict = 'forwarded' | 'dropped' | 'audited' | 'lost' | 'unknown';

const POLICY_VERDICT_EVENT = 5;
const SOCKET_EVENT = 7;
const POLICY_DROPS: readonly unknown[] = [133, 181, 189, 'POLICY_DENIED', 'POLICY_DENY', 'AUTH_REQUIRED'];
const L4_PROTOCOLS: Readonly<Record<string, number>> = {
  TCP,
  UDP,
  SCTP,
  ICMPv4: ICMP,
  ICMPv6: ICMPV6,
  VRRP,
  IGMP,
};

/** Returns the flow in `record`. Older Hubble releases print it without the envelope. */
export function unwrapFlow(record: Record<string, unknown>): HubbleFlow | undefined {
  const flow = record.flow ?? ((record.verdict ?? record.IP ?? record.source) && record);
  return typeof flow === 'object' && flow !== null ? flow : undefined;
}

/** Throws a TypeError unless each value is a string or absent. */
export function checkStrings(values: readonly unknown[] = []): void {
  if (!values.every((value) => value === undefined || typeof value === 'string'))
    throw new TypeError('values: expected each item to be a string or undefined');
}

export function getRecordedVerdict({ verdict, drop_reason_desc, drop_reason, l7 }: HubbleFlow): RecordedVerdict {
  if (verdict === 'FORWARDED' || verdict === 'REDIRECTED') return 'forwarded';
  if (verdict !== 'DROPPED') return verdict === 'AUDIT' ? 'audited' : 'unknown';
  const reason = drop_reason_desc ?? drop_reason;
  return l7 || reason === undefined || POLICY_DROPS.includes(reason) ? 'dropped' : 'lost';
}

export interface HubbleTransport {
  /** -1 if the flow has no known L4 protocol. */
  readonly protocol: number;
  readonly srcPort: number;
  /** For ICMP, the type. */
  readonly dstPort: number;
  readonly isReply: boolean;
}

export function parseTransport(flow: HubbleFlow): HubbleTransport {
  for (const name in flow.l4) {
    const protocol = Object.hasOwn(L4_PROTOCOLS, name) ? L4_PROTOCOLS[name]! : -1;
    const { source_port = 0, destination_port = 0, type = 0, flags } = flow.l4[name] ?? {};
    const [srcPort, dstPort] = isIcmp(protocol) ? [0, type & 255] : [source_port & 0xffff, destination_port & 0xffff];
    const isReply = isIcmp(protocol)
      ? ![-1, dstPort].includes(getIcmpRequestType(protocol, dstPort))
      : isFromServer(flow, srcPort, dstPort, flags);
    return { protocol, srcPort, dstPort, isReply };
  }
  return { protocol: -1, srcPort: 0, dstPort: 0, isReply: false };
}

function isFromServer(flow: HubbleFlow, srcPort: number, dstPort: number, flags: Layer4['flags']): boolean {
  if (flags?.SYN) return !!flags.ACK;
  // A DNS response is marked as a reply, but some releases keep the query's source and destination.
  if (flow.l7?.dns && flow.l7.type === 'RESPONSE') return srcPort < dstPort;
  if (flow.l7?.type) return flow.l7.type === 'RESPONSE';
  if (flow.is_reply ?? flow.reply) return true;
  if (flow.is_reply === false && (flow.event_type?.type === POLICY_VERDICT_EVENT || !flags)) return false;
  // Drop events have no is_reply, and without connection tracking it is always false, so the ports decide.
  const isToEphemeralPort = srcPort > 0 && srcPort < FIRST_EPHEMERAL && dstPort >= FIRST_EPHEMERAL;
  return (
    isToEphemeralPort ||
    (flow.is_reply === undefined && !!flags?.ACK && srcPort > 0 && srcPort < 1024 && dstPort >= 1024)
  );
}

/** True if `flow` shows a Service address before translation to a backend, which precedes policy evaluation. */
export function isPreTranslation(flow: HubbleFlow, isReply: boolean): boolean {
  if (
    flow.Type === 'SOCK' ||
    flow.event_type?.type === SOCKET_EVENT ||
    flow.verdict === 'TRACED' ||
    flow.verdict === 'TRANSLATED'
  )
    return true;
  const [service, server] = isReply ? [flow.source_service, flow.source] : [flow.destination_service, flow.destination];
  return (
    !!service &&
    !server?.namespace &&
    getRecordedVerdict(flow) !== 'dropped' &&
    flow.event_type?.type !== POLICY_VERDICT_EVENT &&
    !server?.labels?.some((label) => /^reserved:(host|remote-node|kube-apiserver)/.test(label))
  );
}

export function parseLoggedRequest({ l7, traffic_direction, Summary }: HubbleFlow): LoggedRequest | undefined {
  if (!l7 || l7.type === 'RESPONSE') return undefined;
  const isIngress = traffic_direction === 'INGRESS';
  if (l7.dns?.query) return { isIngress, query: normalizeDomain(l7.dns.query) };
  if (!l7.http) {
    const serverName = /^TLS ClientHello for (\S+)$/.exec(Summary ?? '')?.[1];
    return serverName ? { isIngress, serverName } : undefined;
  }
  const { method, url, headers } = l7.http;
  const [, host, path] = /^(?:\w+:)?\/\/([^/?]*)(.*)$/s.exec(url ?? '') ?? ['', '', url];
  return method && url
    ? {
        isIngress,
        method,
        host,
        path: path || '/',
        headers: headers?.map(({ key, value }) => `${key}: ${value ?? ''}`),
      }
    : undefined;
}
