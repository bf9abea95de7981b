// A frame's verdict is one integer: a reason code in the low six bits, and flags above them. Connection words and
// saved state store these values. Codes are grouped so that each predicate is a range test; only this file relies on that.

export const ALLOWED = 0;
export const RELATED = 1;
export const ADDRESS_RESOLUTION = 2;
export const DHCP = 3;
export const ENCRYPTED = 4;
/** A flow log event from before Service address translation, to which policy does not apply. */
export const SERVICE_TRANSLATION = 5;
/** IGMP, MLD, and the EtherTypes of `--pass-ethertype`. */
export const LINK_CONTROL = 6;
/** The verdict is pending. A queued frame gets its final reason later. */
export const QUEUED = 7;

// Policy denials, which apply to a whole connection.
export const DEFAULT_DENY_EGRESS = 8;
export const DEFAULT_DENY_INGRESS = 9;
export const DENY_RULE_EGRESS = 10;
export const DENY_RULE_INGRESS = 11;
export const UNENFORCEABLE_EGRESS = 12;
export const UNENFORCEABLE_INGRESS = 13;
export const BACKENDS_DIFFER = 14;
export const NO_BACKEND = 15;
/** Default deny at egress, where a toFQDNs rule would allow the address if it had a cached FQDN. */
export const FQDN_NOT_CACHED = 16;
export const BACKENDS_UNKNOWN = 17;

// L7 denials: by a rule, then because the rules could not be applied.
export const L7_DNS_DENIED = 18;
export const L7_SERVER_NAME_DENIED = 19;
export const L7_HTTP_DENIED = 20;
export const L7_AMBIGUOUS = 21;
export const L7_UNINSPECTABLE = 22;
export const L7_INCONSISTENT = 23;
export const L7_INCOMPLETE = 24;
export const L7_LIMIT = 25;

// Datapath drops, which no policy rule decides.
export const MALFORMED_LINK = 26;
export const MALFORMED_IP = 27;
export const MALFORMED_TRANSPORT = 28;
export const HEADERS_NOT_CAPTURED = 29;
export const UNSUPPORTED_LINK = 30;
export const UNSUPPORTED_ETHERTYPE = 31;
export const FRAGMENT_SPLITS_HEADER = 32;
export const FRAGMENT_OVERLAP = 33;
export const FRAGMENT_ORPHANED = 34;
export const FRAGMENT_LIMIT = 35;
export const FLOW_TABLE_FULL = 36;
export const BAD_OFFLOAD = 37;
export const SPOOFED_SOURCE = 38;
export const SPOOFED_NODE_ADDRESS = 39;
export const SPOOFED_MAC = 40;
export const SPOOFED_ARP = 41;
export const SPOOFED_NDP = 42;
export const ROGUE_ROUTER = 43;
export const ROGUE_DHCP = 44;
export const MISDIRECTED = 45;
export const VLAN_ESCAPE = 46;
export const ENDPOINT_GONE = 47;
export const NO_RECIPIENT = 48;
export const SOURCE_ROUTE = 49;
export const INVALID_ARP = 50;
export const INVALID_NDP = 51;
export const INVALID_DHCP = 52;
export const RATE_LIMITED = 53;
export const UNKNOWN_LINK_LOCAL = 54;
export const EXCEEDS_MTU = 55;
export const PORT_DOWN = 56;
export const PORT_FULL = 57;
export const SEND_FAILED = 58;
export const FLOW_INCOMPLETE = 59;

export const REASON_MASK = 63;
/** Forwarded, although the reason would drop it. */
export const AUDITED = 64;
/** Dropped, although an audited policy would allow it. */
export const AUDIT_WOULD_ALLOW = 128;
export const REPLY = 256;
export const INFERRED = 512;
export const VIA_SERVICE = 1024;
export const NO_ENDPOINT = 2048;
export const VERDICT_COUNT = 4096;
/** Set only in a connection's verdict, never a frame's: each frame of the connection needs L7 inspection. */
export const INSPECTED = 4096;

const REASONS: Readonly<Record<number, { readonly name: string; readonly isUnevaluated?: true }>> = {
  [ALLOWED]: { name: 'allowed' },
  [RELATED]: { name: 'related-icmp-error' },
  [ADDRESS_RESOLUTION]: { name: 'address-resolution' },
  [DHCP]: { name: 'dhcp' },
  [LINK_CONTROL]: { name: 'link-control' },
  [ENCRYPTED]: { name: 'encrypted-between-nodes', isUnevaluated: true },
  [SERVICE_TRANSLATION]: { name: 'service-translation', isUnevaluated: true },
  [FQDN_NOT_CACHED]: { name: 'policy-default-deny-egress' },
  [BACKENDS_UNKNOWN]: { name: 'service-backends-unknown', isUnevaluated: true },
  [FLOW_INCOMPLETE]: { name: 'flow-incomplete', isUnevaluated: true },
  [DEFAULT_DENY_EGRESS]: { name: 'policy-default-deny-egress' },
  [DEFAULT_DENY_INGRESS]: { name: 'policy-default-deny-ingress' },
  [DENY_RULE_EGRESS]: { name: 'policy-deny-rule-egress' },
  [DENY_RULE_INGRESS]: { name: 'policy-deny-rule-ingress' },
  [UNENFORCEABLE_EGRESS]: { name: 'policy-unenforceable-egress' },
  [UNENFORCEABLE_INGRESS]: { name: 'policy-unenforceable-ingress' },
  [BACKENDS_DIFFER]: { name: 'policy-backends-differ' },
  [NO_BACKEND]: { name: 'service-has-no-backend' },
  [L7_DNS_DENIED]: { name: 'policy-dns-refused' },
  [L7_SERVER_NAME_DENIED]: { name: 'policy-server-name-refused' },
  [L7_HTTP_DENIED]: { name: 'policy-http-refused' },
  [L7_AMBIGUOUS]: { name: 'l7-ambiguous' },
  [L7_UNINSPECTABLE]: { name: 'l7-uninspectable' },
  [L7_INCONSISTENT]: { name: 'l7-inconsistent' },
  [L7_INCOMPLETE]: { name: 'l7-incomplete', isUnevaluated: true },
  [L7_LIMIT]: { name: 'l7-limit' },
  [MALFORMED_LINK]: { name: 'malformed-link' },
  [MALFORMED_IP]: { name: 'malformed-ip' },
  [MALFORMED_TRANSPORT]: { name: 'malformed-transport' },
  [HEADERS_NOT_CAPTURED]: { name: 'headers-not-captured', isUnevaluated: true },
  [UNSUPPORTED_LINK]: { name: 'unsupported-link-type', isUnevaluated: true },
  [UNSUPPORTED_ETHERTYPE]: { name: 'unsupported-ethertype', isUnevaluated: true },
  [FRAGMENT_SPLITS_HEADER]: { name: 'fragment-splits-header' },
  [FRAGMENT_OVERLAP]: { name: 'fragment-overlap' },
  [FRAGMENT_ORPHANED]: { name: 'fragment-orphaned', isUnevaluated: true },
  [FRAGMENT_LIMIT]: { name: 'fragment-limit', isUnevaluated: true },
  [FLOW_TABLE_FULL]: { name: 'flow-table-full', isUnevaluated: true },
  [BAD_OFFLOAD]: { name: 'bad-offload' },
  [SPOOFED_SOURCE]: { name: 'forged-source' },
  [SPOOFED_NODE_ADDRESS]: { name: 'forged-node-address' },
  [SPOOFED_MAC]: { name: 'forged-mac' },
  [SPOOFED_ARP]: { name: 'forged-arp' },
  [SPOOFED_NDP]: { name: 'forged-neighbour-discovery' },
  [ROGUE_ROUTER]: { name: 'rogue-router' },
  [ROGUE_DHCP]: { name: 'rogue-dhcp' },
  [MISDIRECTED]: { name: 'misdirected' },
  [VLAN_ESCAPE]: { name: 'vlan-escape' },
  [ENDPOINT_GONE]: { name: 'endpoint-gone' },
  [NO_RECIPIENT]: { name: 'no-recipient' },
  [SOURCE_ROUTE]: { name: 'source-route' },
  [INVALID_ARP]: { name: 'invalid-arp' },
  [INVALID_NDP]: { name: 'invalid-neighbour-discovery' },
  [INVALID_DHCP]: { name: 'invalid-dhcp' },
  [RATE_LIMITED]: { name: 'rate-limited' },
  [UNKNOWN_LINK_LOCAL]: { name: 'unknown-link-local' },
  [EXCEEDS_MTU]: { name: 'exceeds-mtu' },
  [PORT_DOWN]: { name: 'port-down' },
  [PORT_FULL]: { name: 'port-full' },
  [SEND_FAILED]: { name: 'send-failed' },
};

const FLAG_DESCRIPTIONS: readonly [number, string][] = [
  [INFERRED, 'direction inferred'],
  [VIA_SERVICE, 'by Service backends'],
  [NO_ENDPOINT, 'no known endpoint'],
  [AUDIT_WOULD_ALLOW, 'an audited policy would allow it'],
];

/** True if incomplete input or a resource limit prevented policy evaluation of the frame. */
export function isUnevaluated(verdict: number): boolean {
  return REASONS[verdict & REASON_MASK]?.isUnevaluated === true;
}

export type Disposition = 'forwarded' | 'dropped' | 'audited';

export function isForwarded(verdict: number): boolean {
  return (verdict & REASON_MASK) < QUEUED || (verdict & AUDITED) !== 0;
}

/** True if policy allows the frame, as opposed to an exemption or audit mode. */
export function isAllowed(verdict: number): boolean {
  return (verdict & REASON_MASK) === ALLOWED;
}

/** True if the frame belongs to an allowed connection, or is an ICMP error about one. */
export function isAllowedOrRelated(verdict: number): boolean {
  return (verdict & REASON_MASK) <= RELATED;
}

/** True if the frame is dropped or audited. */
export function isDenial(verdict: number): boolean {
  return (verdict & REASON_MASK) > QUEUED;
}

/** True if policy denies the whole connection, even if audit mode forwards it. */
export function isPolicyDenial(verdict: number): boolean {
  return isDenial(verdict) && (verdict & REASON_MASK) < L7_DNS_DENIED;
}

/** True for a policy denial that is enforced, which may trigger a deny response. */
export function isPolicyDrop(verdict: number): boolean {
  const reason = verdict & (REASON_MASK | AUDITED);
  return reason > QUEUED && reason < L7_DNS_DENIED;
}

export function isL7Denial(verdict: number): boolean {
  return (verdict & REASON_MASK) >= L7_DNS_DENIED && !isDatapathDrop(verdict);
}

/** True for an L7 denial of a request that was parsed and did not match the rules. */
export function isL7RuleDenial(verdict: number): boolean {
  return (verdict & REASON_MASK) >= L7_DNS_DENIED && (verdict & REASON_MASK) <= L7_HTTP_DENIED;
}

export function isDatapathDrop(verdict: number): boolean {
  return (verdict & REASON_MASK) >= MALFORMED_LINK;
}

/** True if policy evaluation produced `verdict`: an allow, a policy denial or an L7 denial. */
export function isPolicyVerdict(verdict: number): boolean {
  return isAllowed(verdict) || (isDenial(verdict) && !isDatapathDrop(verdict));
}

export function isIngressDrop(verdict: number): boolean {
  const reason = verdict & REASON_MASK;
  return reason === DEFAULT_DENY_INGRESS || reason === DENY_RULE_INGRESS || reason === UNENFORCEABLE_INGRESS;
}

export function getDisposition(verdict: number): Disposition {
  return verdict & AUDITED ? 'audited' : isForwarded(verdict) ? 'forwarded' : 'dropped';
}

export const REASON_NAMES: readonly string[] = [
  ...new Set([...Object.values(REASONS).map(({ name }) => name), 'reply']),
];

export function getReasonName(verdict: number): string {
  return (verdict & (REASON_MASK | REPLY)) === REPLY ? 'reply' : REASONS[verdict & REASON_MASK]!.name;
}

export function describeVerdict(verdict: number): string {
  const details = FLAG_DESCRIPTIONS.filter(([bit]) => verdict & bit).map(([, description]) => description);
  if ((verdict & REASON_MASK) === FQDN_NOT_CACHED) details.unshift('no DNS name was learned for the address');
  return details.length > 0 ? `${getReasonName(verdict)} (${details.join('; ')})` : getReasonName(verdict);
}
