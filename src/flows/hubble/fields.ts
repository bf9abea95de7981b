import * as Reason from '../../packet/reasons.ts';
import type { RuleReference } from '../../policy/evaluator/explain.ts';
import { listIdentityLabels } from '../../policy/inventory/labels.ts';
import { toEscapedJson } from '../escape.ts';
import type { AddressOwner, Attribution } from '../flow.ts';
import { encodeLiteral, type Literal } from '../text-buffer.ts';

// The fields of a Hubble flow that repeat from flow to flow, as cached JSON. Each field starts with a comma.

/** Maps tapwall's reasons to the closest Cilium drop reason. Unlisted ones map to INVALID_PACKET_DROPPED. */
const DROP_REASONS: [number, string, number[]][] = [
  [
    133,
    'POLICY_DENIED',
    [
      Reason.DEFAULT_DENY_EGRESS,
      Reason.DEFAULT_DENY_INGRESS,
      Reason.FQDN_NOT_CACHED,
      Reason.UNENFORCEABLE_EGRESS,
      Reason.UNENFORCEABLE_INGRESS,
      Reason.BACKENDS_DIFFER,
      Reason.L7_DNS_DENIED,
      Reason.L7_SERVER_NAME_DENIED,
      Reason.L7_HTTP_DENIED,
      Reason.L7_UNINSPECTABLE,
    ],
  ],
  [181, 'POLICY_DENY', [Reason.DENY_RULE_EGRESS, Reason.DENY_RULE_INGRESS]],
  [
    132,
    'INVALID_SOURCE_IP',
    [Reason.SPOOFED_SOURCE, Reason.SPOOFED_NODE_ADDRESS, Reason.SPOOFED_ARP, Reason.SPOOFED_NDP, Reason.ENDPOINT_GONE],
  ],
  [130, 'INVALID_SOURCE_MAC', [Reason.SPOOFED_MAC]],
  [131, 'INVALID_DESTINATION_MAC', [Reason.MISDIRECTED]],
  [
    135,
    'CT_TRUNCATED_OR_INVALID_HEADER',
    [Reason.MALFORMED_TRANSPORT, Reason.HEADERS_NOT_CAPTURED, Reason.FRAGMENT_SPLITS_HEADER],
  ],
  [139, 'UNSUPPORTED_L3_PROTOCOL', [Reason.UNSUPPORTED_ETHERTYPE]],
  [141, 'ERROR_WRITING_TO_PACKET', [Reason.SEND_FAILED]],
  [151, 'STALE_OR_UNROUTABLE_IP', [Reason.NO_RECIPIENT]],
  [155, 'CT_MAP_INSERTION_FAILED', [Reason.FLOW_TABLE_FULL]],
  [158, 'SERVICE_BACKEND_NOT_FOUND', [Reason.NO_BACKEND, Reason.BACKENDS_UNKNOWN]],
  [166, 'UNSUPPORTED_L2_PROTOCOL', [Reason.UNSUPPORTED_LINK]],
  [175, 'FIRST_LOGICAL_DATAGRAM_FRAGMENT_NOT_FOUND', [Reason.FRAGMENT_ORPHANED, Reason.FRAGMENT_LIMIT]],
  [182, 'VLAN_FILTERED', [Reason.VLAN_ESCAPE]],
  [198, 'DROP_RATE_LIMITED', [Reason.RATE_LIMITED, Reason.PORT_FULL]],
  [203, 'DROP_EP_NOT_READY', [Reason.PORT_DOWN]],
];

const DROP_EVENT = 1;

interface VerdictJson {
  readonly fields: Literal;
  /** The value of `event_type` in a drop event. */
  readonly dropEventType: Literal;
}

const verdictCache = new Map<number, VerdictJson>();
const endpointCache = new WeakMap<AddressOwner, Buffer>();
const policyCache = new WeakMap<Attribution, Buffer>();

export function getVerdictJson(verdict: number, isL7: boolean): VerdictJson {
  return verdictCache.getOrInsertComputed(isL7 ? ~verdict : verdict, buildVerdictJson);
}

export function getEndpointJson(owner: AddressOwner): Buffer {
  return endpointCache.getOrInsertComputed(owner, buildEndpointJson);
}

/** The field that lists the policies of `attribution`, which must have rules. */
export function getPolicyField(attribution: Attribution): Buffer {
  return policyCache.getOrInsertComputed(attribution, buildPolicyField);
}

export function formatField(name: string, value: unknown): string {
  return value === undefined ? '' : `,"${name}":${toEscapedJson(value)}`;
}

/** `key` is the verdict, complemented for an L7 event. */
function buildVerdictJson(key: number): VerdictJson {
  const verdict = key < 0 ? ~key : key;
  const isDenied = Reason.isDenial(verdict);
  const [code, description] = DROP_REASONS.find(([, , reasons]) => reasons.includes(verdict & Reason.REASON_MASK)) ?? [
    134,
    'INVALID_PACKET_DROPPED',
  ];
  const json = JSON.stringify({
    verdict: verdict & Reason.AUDITED ? 'AUDIT' : isDenied ? 'DROPPED' : 'FORWARDED',
    drop_reason: isDenied ? code : undefined,
    drop_reason_desc: isDenied ? description : undefined,
    is_reply: isDenied ? undefined : (verdict & Reason.REPLY) !== 0,
    Type: key < 0 ? 'L7' : 'L3_L4',
  });
  return {
    fields: encodeLiteral(`,${json.slice(1, -1)}`),
    dropEventType: encodeLiteral(`{"type":${DROP_EVENT},"sub_type":${code}}`),
  };
}

function buildEndpointJson(owner: AddressOwner): Buffer {
  return Buffer.from(toEscapedJson(toHubbleEndpoint(owner)));
}

function toHubbleEndpoint({ endpoint, endpointId, identity, isHost, isApiServer }: AddressOwner): object {
  if (endpoint?.kind !== 'pod') {
    const names = [isHost ? 'host' : endpoint ? 'remote-node' : 'world', ...(isApiServer ? ['kube-apiserver'] : [])];
    return { identity, labels: names.sort().map((name) => `reserved:${name}`) };
  }
  const labels = listIdentityLabels(endpoint);
  const { namespace, name, workload } = endpoint;
  const workloads =
    workload.kind === 'Pod' ? undefined : [{ name: workload.name.slice(namespace.length + 1), kind: workload.kind }];
  return {
    ID: endpointId,
    identity,
    cluster_name: endpoint.clusterName,
    namespace,
    labels,
    pod_name: name.slice(namespace.length + 1),
    workloads,
  };
}

function buildPolicyField({ direction, isAllowed, rules }: Attribution): Buffer {
  return Buffer.from(formatField(`${direction}_${isAllowed ? 'allowed' : 'denied'}_by`, rules.map(toHubblePolicy)));
}

function toHubblePolicy({ policy, file, labels }: RuleReference): object {
  if (!file) return { name: policy };
  const [kind, qualifiedName] = policy.split(' ');
  const [name, namespace] = qualifiedName!.split('/').reverse();
  return { name, namespace, labels, kind };
}
