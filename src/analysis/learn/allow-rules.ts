import { FIRST_EPHEMERAL, FIRST_UNPRIVILEGED } from '../../datapath/conntrack/direction-inference.ts';
import type { LoggedRequest } from '../../datapath/conntrack/record.ts';
import type { FlowAggregate } from '../../flows/flow-aggregator.ts';
import { type Address, formatAddress } from '../../net/address.ts';
import { containsPrefix, parseAddress, toHostPrefix } from '../../net/prefix.ts';
import { formatProtocol, hasPorts, isIcmp, PROTOCOLS, TCP, UDP } from '../../net/protocols.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { lookUpAddress } from '../../policy/compiler/ipcache.ts';
import { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { CLUSTER_KEY } from '../../policy/inventory/labels.ts';
import { isLiteralDomain } from '../../policy/rules/domains.ts';
import type { Direction } from '../../policy/rules/model.ts';
import { isCreatedAfter } from '../../replay/replay.ts';
import { resolveNamedPeers } from '../../replay/summary.ts';
import { isHypothetical } from '../solver/hypothetical-endpoints.ts';
import { groupPods, type PodGroup } from './selectors.ts';

export type OutputPolicyKind = 'networkpolicy' | 'cilium';

export type AllowRulePeer =
  | { readonly type: 'pods'; readonly namespace: string; readonly labels: Readonly<Record<string, string>> }
  | { readonly type: 'cidr' | 'domain' | 'entity'; readonly value: string };

/** One peer and port that a pod group's policy must allow. */
export interface AllowRule {
  readonly direction: Direction;
  readonly peer: AllowRulePeer;
  readonly protocol: number;
  readonly port: number;
  /** An L7 request that the flow log recorded in this direction. */
  readonly request?: LoggedRequest;
}

const DNS_PORT = 53;
const MAX_OMISSIONS = 50;
/** A port with more world clients than this is treated as public, and allows any source address. */
const MAX_LISTED_CLIENTS = 16;
const KUBE_DNS: AllowRulePeer = { type: 'pods', namespace: 'kube-system', labels: { 'k8s-app': 'kube-dns' } };

export const isDnsRule = ({ direction, protocol, port }: AllowRule): boolean =>
  direction === 'egress' && port === DNS_PORT && (protocol === UDP || protocol === TCP);
const createHostCidrPeer = (address: string): AllowRulePeer => ({
  type: 'cidr',
  value: `${address}/${address.includes(':') ? 128 : 32}`,
});

/** Converts observed connections into allow rules, with a note for each one that it omits. */
export class AllowRuleCollector {
  readonly byGroup = new Map<PodGroup, AllowRule[]>();
  readonly notes = new Set<string>();
  private readonly compiled: CompiledPolicy;
  private readonly kind: OutputPolicyKind;
  private readonly endTime: number | undefined;
  private readonly groups: Map<Endpoint, PodGroup>;

  constructor(compiled: CompiledPolicy, rows: readonly FlowAggregate[], kind: OutputPolicyKind, endTime?: number) {
    this.endTime = endTime;
    this.compiled = compiled;
    this.kind = kind;
    this.groups = groupPods(compiled.cluster.endpoints);
    const evaluator = PolicyEvaluator.createWithServices(compiled);
    const { omitted = [], learned = [] } = Object.groupBy(rows, (row) =>
      this.getOmissionReason(row) ? 'omitted' : 'learned',
    );
    for (const row of learned) {
      for (const { backend } of evaluator.getDecision(row.src, row.dst, row.protocol, row.serverPort).paths)
        this.addConnection(row, backend.ipcacheIndex, backend.port);
    }
    this.recordOmissions(omitted);
    this.addDnsRules();
    for (const [group, rules] of this.byGroup) {
      this.byGroup.set(group, this.widenPublicPorts(group, rules));
      if (group.overSelectedPods.length > 0)
        this.notes.add(
          `${group.namespace}/${group.name} has no stable labels of its own, so its selector also takes in ${group.overSelectedPods[0]!.name}`,
        );
    }
  }

  /** Lists at most MAX_OMISSIONS, connections with a reply first, so that a port scan does not hide other notes. */
  private recordOmissions(rows: FlowAggregate[]): void {
    rows.sort((a, b) => Number(b.hasSeenReply) - Number(a.hasSeenReply) || b.frames - a.frames);
    for (const row of rows.slice(0, MAX_OMISSIONS)) {
      const [client, server] = resolveNamedPeers(this.compiled, row);
      const connection = `${client.name} -> ${server.name} ${row.serverPort}/${formatProtocol(row.protocol)}`;
      this.notes.add(`left out ${connection}: ${this.getOmissionReason(row)}`);
    }
    const unlistedRows = rows.slice(MAX_OMISSIONS);
    const unrepliedCount = unlistedRows.filter(({ hasSeenReply }) => !hasSeenReply).length;
    if (unlistedRows.length > 0)
      this.notes.add(`left out ${unlistedRows.length} more, of which ${unrepliedCount} were never answered`);
  }

  private getOmissionReason({
    hasSeenReply,
    protocol,
    serverPort: port,
    clientPort,
    isDropped,
    src,
    dst,
    client,
    server,
  }: FlowAggregate): string | undefined {
    if (isDropped) return 'the cluster dropped it';
    if (!hasSeenReply) return 'it was never answered';
    const unknownReason = this.getUnknownPodReason(src, client) ?? this.getUnknownPodReason(dst, server);
    if (unknownReason) return unknownReason;
    if (protocol === UDP && port >= FIRST_EPHEMERAL && clientPort < FIRST_UNPRIVILEGED)
      return 'it looks like a reply to a request from before the capture';
    if (hasPorts(protocol)) return undefined;
    if (this.kind === 'networkpolicy') return 'a NetworkPolicy can name only TCP, UDP and SCTP; try --cilium';
    return Object.values<number>(PROTOCOLS).includes(protocol)
      ? undefined
      : 'a Cilium policy cannot name this protocol';
  }

  /** Returns the reason that the pod that owned `address` cannot be identified, if there is one. */
  private getUnknownPodReason(ipcacheIndex: number, address: Address): string | undefined {
    const { selectorCache, services, cluster } = this.compiled;
    const { endpoint } = selectorCache.targets[ipcacheIndex]!;
    if (endpoint)
      return isCreatedAfter(endpoint, this.endTime)
        ? `${endpoint.name} started later, so its address was another pod's`
        : undefined;
    if (services.has(ipcacheIndex) || cluster.podNetwork.length === 0) return undefined;
    const prefix = address.family === 4 ? toHostPrefix(address) : parseAddress(formatAddress(address))!;
    const isPod = cluster.podNetwork.some((range) => containsPrefix(range, prefix));
    return isPod ? `${prefix.text} is in the pod network, but no pod in the manifests has it` : undefined;
  }

  private addConnection(row: FlowAggregate, dst: number, port: number): void {
    const { targets } = this.compiled.selectorCache;
    const { protocol, names, request } = row;
    const [client, server] = [targets[row.src]!.endpoint, targets[dst]!.endpoint];
    const serverAddress = dst === row.dst ? formatAddress(row.server) : targets[dst]!.prefix.text;
    const domains =
      server || dst !== row.dst || (port === DNS_PORT && !isIcmp(protocol)) ? [] : names.filter(isLiteralDomain);
    if (domains.length > 0 && this.kind === 'networkpolicy')
      this.notes.add(
        `a NetworkPolicy cannot name ${domains.join(', ')}, so it lists the addresses seen, which may change; try --cilium`,
      );
    const peers =
      this.kind === 'cilium' && domains.length > 0
        ? domains.map((value): AllowRulePeer => ({ type: 'domain', value }))
        : this.buildPeers(server, serverAddress, client);
    for (const peer of peers)
      this.addRules(client, {
        direction: 'egress',
        peer,
        protocol,
        port,
        request: request?.isIngress ? undefined : request,
      });
    const isLocalNode =
      client?.kind === 'node' &&
      this.getEquivalentPods(server).length > 0 &&
      this.getEquivalentPods(server).every(({ node }) => node === client);
    const clients = isLocalNode ? [] : this.buildPeers(client, formatAddress(row.client), server);
    if (isLocalNode) this.addRules(server);
    for (const peer of clients)
      this.addRules(server, {
        direction: 'ingress',
        peer,
        protocol,
        port,
        request: request?.isIngress ? request : undefined,
      });
  }

  /**
   * The pods whose nodes determine `host` or `remote-node`. For a capture this is the whole group, because any of its
   * pods could have made the connection. A flow log identifies the pod.
   */
  private getEquivalentPods(pod: Endpoint | undefined): readonly Endpoint[] {
    return isHypothetical(pod) ? [pod] : (this.groups.get(pod!)?.pods ?? []);
  }

  private buildPeers(endpoint: Endpoint | undefined, address: string, subject: Endpoint | undefined): AllowRulePeer[] {
    const group = endpoint && this.groups.get(endpoint);
    if (endpoint?.entity && this.kind === 'cilium') return [{ type: 'entity', value: endpoint.entity }];
    // A pod in another ClusterMesh cluster matches only a selector that has its cluster label.
    const isRemote = this.kind === 'cilium' && subject && endpoint?.clusterName !== subject.clusterName;
    if (group)
      return [
        {
          type: 'pods',
          namespace: group.namespace,
          labels: { ...group.labels, ...(isRemote && { [CLUSTER_KEY]: endpoint.clusterName }) },
        },
      ];
    if (!endpoint || this.kind === 'networkpolicy') return [createHostCidrPeer(address)];
    const { selectorCache, tables } = this.compiled;
    if (selectorCache.targets[lookUpAddress(tables, endpoint.addresses[0]!)]!.isApiServer && isHypothetical(subject))
      return [{ type: 'entity', value: 'kube-apiserver' }];
    const pods = this.getEquivalentPods(subject);
    return [...new Set(pods.map(({ node }) => (node === endpoint ? 'host' : 'remote-node')))].map((value) => ({
      type: 'entity',
      value,
    }));
  }

  private addRules(endpoint: Endpoint | undefined, ...rules: AllowRule[]): void {
    const group = endpoint && !endpoint.entity ? this.groups.get(endpoint) : undefined;
    if (group) this.byGroup.getOrInsert(group, []).push(...rules);
  }

  /** Allows DNS over UDP and TCP for every group, because a capture rarely contains every lookup. */
  private addDnsRules(): void {
    const listDnsServers = (rules: readonly AllowRule[]): AllowRulePeer[] =>
      rules.filter(isDnsRule).map(({ peer }) => peer);
    const allServers = [
      ...new Map(
        listDnsServers([...this.byGroup.values()].flat()).map((peer) => [JSON.stringify(peer), peer]),
      ).values(),
    ];
    for (const [group, rules] of this.byGroup) {
      if (
        rules.some(
          ({ direction, protocol, port }) => direction === 'ingress' && port === DNS_PORT && hasPorts(protocol),
        )
      ) {
        this.notes.add(
          `no policy for ${group.namespace}/${group.name}: it serves DNS, perhaps to pods that are not in the capture`,
        );
        this.byGroup.delete(group);
        continue;
      }
      const groupServers = listDnsServers(rules);
      const servers =
        groupServers.length > 0 && !rules.some(({ peer }) => peer.type === 'domain')
          ? groupServers
          : allServers.length > 0
            ? allServers
            : [KUBE_DNS];
      for (const peer of servers)
        for (const protocol of [UDP, TCP]) rules.push({ direction: 'egress', peer, protocol, port: DNS_PORT });
    }
  }

  private widenPublicPorts(group: PodGroup, rules: readonly AllowRule[]): AllowRule[] {
    const clients = new Map<string, Set<string>>();
    const formatIngressPort = ({ direction, peer, protocol, port }: AllowRule): string | undefined =>
      direction === 'ingress' && peer.type === 'cidr'
        ? `${port}/${formatProtocol(protocol)} over IPv${peer.value.includes(':') ? 6 : 4}`
        : undefined;
    for (const rule of rules) {
      const port = formatIngressPort(rule);
      if (port) clients.getOrInsertComputed(port, () => new Set()).add(JSON.stringify(rule.peer));
    }
    return rules.map((rule) => {
      const port = formatIngressPort(rule);
      if (!port || clients.get(port)!.size <= MAX_LISTED_CLIENTS) return rule;
      this.notes.add(
        `${group.namespace}/${group.name} admits any address on ${port}: ${clients.get(port)!.size} outside clients were seen`,
      );
      return { ...rule, peer: { type: 'cidr', value: port.endsWith('6') ? '::/0' : '0.0.0.0/0' } };
    });
  }
}
