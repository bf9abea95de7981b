import { formatProtocol, hasPorts, ICMP, isIcmp, TCP } from '../../net/protocols.ts';
import { NAMESPACE_NAME_LABEL } from '../../policy/inventory/endpoints.ts';
import { NAMESPACE_KEY } from '../../policy/inventory/labels.ts';
import type { Direction } from '../../policy/rules/model.ts';
import { type AllowRule, type AllowRulePeer, isDnsRule } from './allow-rules.ts';
import { buildDnsRules, buildHttpRules } from './l7-rules.ts';
import type { PodGroup } from './selectors.ts';

interface PortInterval {
  readonly protocol: number;
  readonly first: number;
  last: number;
}

interface MergedRule {
  readonly peers: AllowRulePeer[];
  readonly ports: readonly PortInterval[];
  readonly isDns: boolean;
  readonly http?: object[];
}

const MAX_CILIUM_PORTS = 40;

function mergePorts(allowRules: readonly AllowRule[]): PortInterval[] {
  const merged: PortInterval[] = [];
  for (const { protocol, port } of allowRules.toSorted((a, b) => a.protocol - b.protocol || a.port - b.port)) {
    const run = merged.at(-1);
    if (run?.protocol === protocol && port <= run.last + (hasPorts(protocol) ? 1 : 0)) run.last = port;
    else merged.push({ protocol, first: port, last: port });
  }
  return merged;
}

/** Merges `allowRules` by peer type and port set, in a stable order. DNS, ICMP and each HTTP port stay separate. */
function mergeRules(allowRules: readonly AllowRule[], direction: Direction, hasL7 = false): MergedRule[] {
  const getRuleKey = ({ direction: ruleDirection, peer, protocol, port }: AllowRule): string =>
    JSON.stringify([ruleDirection, peer, protocol, port]);
  const httpKeys = new Set(
    hasL7 ? allowRules.filter(({ request, protocol }) => request?.method && protocol === TCP).map(getRuleKey) : [],
  );
  const hasHttpRules = (rule: AllowRule): boolean => httpKeys.size > 0 && httpKeys.has(getRuleKey(rule));
  const byPeer = new Map<string, AllowRule[]>();
  for (const allowRule of allowRules.filter((rule) => rule.direction === direction)) {
    const key = JSON.stringify([
      !isDnsRule(allowRule),
      isIcmp(allowRule.protocol),
      allowRule.peer,
      hasHttpRules(allowRule) && allowRule.port,
    ]);
    byPeer.getOrInsert(key, []).push(allowRule);
  }
  const rules = new Map<string, MergedRule>();
  for (const [, peerRules] of [...byPeer].sort(([a], [b]) => (a < b ? -1 : 1))) {
    const [{ peer }, ports] = [peerRules[0]!, mergePorts(peerRules)];
    const requests = hasHttpRules(peerRules[0]!) ? buildHttpRules(peerRules) : undefined;
    const key = JSON.stringify([peer.type, ports, requests]);
    rules.getOrInsert(key, { peers: [], ports, isDns: isDnsRule(peerRules[0]!), http: requests }).peers.push(peer);
  }
  return [...rules.values()];
}

const buildSelector = (labels: object): object => (Object.keys(labels).length > 0 ? { matchLabels: labels } : {});
const buildMetadata = ({ name, namespace }: PodGroup): object => ({ name: `${name}-learned`, namespace });

export function generateNetworkPolicy(group: PodGroup, allowRules: readonly AllowRule[]): object {
  const toPeer = (peer: AllowRulePeer): object => {
    if (peer.type !== 'pods') return { ipBlock: { cidr: peer.value } };
    const namespaceSelector =
      peer.namespace === group.namespace ? undefined : buildSelector({ [NAMESPACE_NAME_LABEL]: peer.namespace });
    return { namespaceSelector, podSelector: buildSelector(peer.labels) };
  };
  const buildRules = (direction: Direction, field: string): object[] =>
    mergeRules(allowRules, direction).map(({ peers, ports }) => ({
      [field]: peers.map(toPeer),
      ports: ports.map(({ protocol, first, last }) => ({
        protocol: formatProtocol(protocol),
        port: first,
        endPort: last > first ? last : undefined,
      })),
    }));
  const spec = {
    podSelector: buildSelector(group.labels),
    policyTypes: ['Ingress', 'Egress'],
    ingress: buildRules('ingress', 'from'),
    egress: buildRules('egress', 'to'),
  };
  return { apiVersion: 'networking.k8s.io/v1', kind: 'NetworkPolicy', metadata: buildMetadata(group), spec };
}

export function generateCiliumPolicy(group: PodGroup, allowRules: readonly AllowRule[]): object {
  const PEER_FIELDS = { pods: 'Endpoints', cidr: 'CIDR', domain: 'FQDNs', entity: 'Entities' };
  const toPeer = (peer: AllowRulePeer): unknown => {
    if (peer.type !== 'pods') return peer.type === 'domain' ? { matchName: peer.value } : peer.value;
    return buildSelector({
      ...(peer.namespace !== group.namespace && { [NAMESPACE_KEY]: peer.namespace }),
      ...peer.labels,
    });
  };
  const dns = buildDnsRules(allowRules);
  const toPorts = ({ ports, isDns: hasDnsRules, http }: MergedRule): object => {
    if (isIcmp(ports[0]!.protocol))
      return {
        icmps: [
          {
            fields: ports.map(({ protocol, first }) => ({ family: protocol === ICMP ? 'IPv4' : 'IPv6', type: first })),
          },
        ],
      };
    const items = ports.map(({ protocol, first, last }) => ({
      port: String(first),
      endPort: last > first ? last : undefined,
      protocol: formatProtocol(protocol),
    }));
    const chunks = Array.from({ length: Math.ceil(items.length / MAX_CILIUM_PORTS) }, (_, i) =>
      items.slice(i * MAX_CILIUM_PORTS, (i + 1) * MAX_CILIUM_PORTS),
    );
    return {
      toPorts: chunks.map((chunk) => ({ ports: chunk, rules: hasDnsRules ? dns && { dns } : http && { http } })),
    };
  };
  const buildRules = (direction: Direction, prefix: string): object[] =>
    mergeRules(allowRules, direction, true).map((rule) => ({
      [prefix + PEER_FIELDS[rule.peers[0]!.type]]: rule.peers.map(toPeer),
      ...toPorts(rule),
    }));
  const ingress = buildRules('ingress', 'from');
  // Cilium enables default deny only if there is a rule. This one is a no-op: `host` is always allowed.
  const inbound = ingress.length > 0 ? { ingress } : { ingress: [{ fromEntities: ['host'] }] };
  const spec = { endpointSelector: buildSelector(group.labels), ...inbound, egress: buildRules('egress', 'to') };
  return { apiVersion: 'cilium.io/v2', kind: 'CiliumNetworkPolicy', metadata: buildMetadata(group), spec };
}
