import { POD_ENTITIES } from '../../analysis/solver/endpoint-spec.ts';
import { getClusterName, listReservedLabels, POD_SUFFIX } from '../../flows/hubble/labels.ts';
import { checkStrings, type HubbleEndpoint, type HubbleFlow } from '../../flows/hubble/parser.ts';
import { containsPrefix, type Prefix, parseAddress, toPrefixKey } from '../../net/prefix.ts';
import type { Cluster } from '../../policy/cluster.ts';
import { NAMESPACE_KEY } from '../../policy/inventory/labels.ts';
import { listPolicyCidrs } from '../../policy/rules/model.ts';
import { IS_WORLD } from '../../policy/rules/selector.ts';

/** A peer ID is WORLD_PEER, BY_ADDRESS, or an index into `IdentityTable.all`. */
export const WORLD_PEER = -1;
/** The flow has only an address, which is resolved against the manifests. */
export const BY_ADDRESS = -2;

const MAX_IDENTITIES = 1 << 17;
/** Pods with the same labels and owner, or a node, as the flows describe them. */
export interface LoggedIdentity {
  readonly peer: HubbleEndpoint;
  readonly address: string | undefined;
  readonly isNode: boolean;
  workloads?: HubbleEndpoint['workloads'];
  nodeLabels?: readonly string[];
  isApiServer?: boolean;
  /** The ID of the node on which these pods were observed. */
  readonly hostId?: number;
}

/** Assigns an ID to each distinct peer in a flow log. */
export class IdentityTable {
  /** The name of the cluster that produced the log. */
  clusterName: string | undefined;
  /** Whether the log has endpoint IDs. Only a pod on the node that reports a flow has one. */
  private hasEndpointIds = false;
  readonly all: LoggedIdentity[] = [];
  private readonly idsByKey = new Map<string, number>();
  private readonly lastByAddress = new Map<string, { peer: HubbleEndpoint; hostId: number | undefined; id: number }>();
  /** The policy CIDRs that can select pods, and so split an identity. */
  private readonly cidrs: readonly Prefix[];

  constructor(clusters: readonly Cluster[]) {
    const policies = clusters
      .flatMap((cluster) => cluster.policies)
      .map((policy) => ({
        ...policy,
        rules: policy.rules.map((rule) => ({
          ...rule,
          peers: rule.peers.filter(({ selector }) => !selector.includes(IS_WORLD)),
        })),
      }));
    const policyCidrs = listPolicyCidrs(policies);
    this.cidrs = [...new Map(policyCidrs.map((cidr) => [toPrefixKey(cidr), cidr])).values()].filter(
      ({ length }) => length > 0,
    );
  }

  /** Returns the peer IDs of the flow's source and destination. */
  resolvePeerIds(flow: HubbleFlow): [number, number] {
    const { source = {}, destination = {}, IP = {} } = flow;
    this.hasEndpointIds ||= !!(source.ID ?? destination.ID);
    this.clusterName ??=
      /^([^/]+)\//.exec(flow.node_name ?? '')?.[1] ??
      [source, destination].map((peer) => (peer.ID ? getClusterName(peer) : undefined)).find(Boolean);
    const [srcEntities, dstEntities] = [listReservedLabels(source), listReservedLabels(destination)];
    const [src, dst] = [
      this.resolveReservedId(source, srcEntities, IP.source, flow),
      this.resolveReservedId(destination, dstEntities, IP.destination, flow),
    ];
    const getHostId = (
      pod: HubbleEndpoint,
      peerEntities: readonly string[],
      nodeId: number | undefined,
    ): number | undefined => (peerEntities.includes('host') && (pod.ID || !this.hasEndpointIds) ? nodeId : undefined);
    return [
      src ?? this.resolvePodId(source, IP.source, getHostId(source, dstEntities, dst)),
      dst ?? this.resolvePodId(destination, IP.destination, getHostId(destination, srcEntities, src)),
    ];
  }

  /** Returns the ID of a non-pod peer: a node's identity, WORLD_PEER or BY_ADDRESS. Returns undefined for a pod. */
  private resolveReservedId(
    peer: HubbleEndpoint,
    entities: readonly string[],
    address: string | undefined,
    flow: HubbleFlow,
  ): number | undefined {
    if (peer.namespace || POD_ENTITIES.some((entity) => entities.includes(entity))) return undefined;
    const isApiServer = entities.includes('kube-apiserver');
    if (!isApiServer && !entities.includes('host') && !entities.includes('remote-node')) {
      if (entities.length > 0 || peer.labels?.some((label) => /^(cidr|fqdn):/.test(label))) return WORLD_PEER;
      return peer.labels?.some((label) => label.includes(NAMESPACE_KEY)) ? undefined : BY_ADDRESS;
    }
    const id = this.internIdentity(`node ${address ?? entities}`, () => ({ peer, address, isNode: true }));
    const node = this.all[id]!;
    node.isApiServer ||= isApiServer;
    if (entities.includes('host') && !node.nodeLabels) {
      checkStrings(flow.node_labels);
      node.nodeLabels = flow.node_labels;
    }
    return id;
  }

  /** Caches the last pod per address, because it rarely changes and comparing is much faster than building a key. */
  private resolvePodId(peer: HubbleEndpoint, address = '', hostId: number | undefined): number {
    const last = this.lastByAddress.get(address);
    if (last && last.hostId === hostId && isSamePeer(last.peer, peer)) return last.id;
    if (this.lastByAddress.size >= MAX_IDENTITIES) this.lastByAddress.clear();
    const id = this.lookUpPod(peer, address || undefined, hostId);
    this.lastByAddress.set(address, { peer, hostId, id });
    return id;
  }

  private lookUpPod(peer: HubbleEndpoint, address: string | undefined, hostId: number | undefined): number {
    const parsed = this.cidrs.length > 0 ? parseAddress(address ?? '') : undefined;
    const cidrMatches = parsed ? this.cidrs.map((cidr) => Number(containsPrefix(cidr, parsed))).join('') : '';
    const name = peer.labels ? peer.pod_name?.replace(POD_SUFFIX, '') : peer.pod_name;
    const key = `${peer.namespace} ${name} ${hostId} ${address?.includes(':')} ${cidrMatches} ${peer.labels ?? peer.identity}`;
    const id = this.internIdentity(key, () => ({ peer, address, isNode: false, hostId }));
    const identity = this.all[id]!;
    if (!identity.workloads) {
      checkStrings(peer.workloads?.flatMap(({ name, kind }) => [name, kind]));
      identity.workloads = peer.workloads;
    }
    return id;
  }

  private internIdentity(key: string, create: () => LoggedIdentity): number {
    const id = this.idsByKey.getOrInsertComputed(key, () => {
      const identity = create();
      // Validate these now: they are used after parsing, when a type error can no longer be attributed to one flow.
      const { labels, namespace, pod_name, cluster_name } = identity.peer;
      checkStrings(labels);
      checkStrings([namespace, pod_name, cluster_name, identity.address]);
      return this.all.push(identity) - 1;
    });
    if (this.all.length > MAX_IDENTITIES)
      throw new RangeError(`the number of distinct label sets exceeds the limit of ${MAX_IDENTITIES}`);
    return id;
  }
}

function isSamePeer(a: HubbleEndpoint, b: HubbleEndpoint): boolean {
  return (
    a.pod_name === b.pod_name &&
    a.namespace === b.namespace &&
    a.identity === b.identity &&
    !a.workloads === !b.workloads &&
    a.labels?.length === b.labels?.length &&
    (!a.labels || a.labels.every((label, i) => label === b.labels![i]))
  );
}
