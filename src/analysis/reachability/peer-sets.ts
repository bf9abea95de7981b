import { isNamespaceName } from '../../manifests/schemas/metadata.ts';
import { formatSuggestion } from '../../manifests/suggest.ts';
import { type Interval, parseAddressRange, toInterval } from '../../net/interval.ts';
import { parseAddress } from '../../net/prefix.ts';
import type { Cluster } from '../../policy/cluster.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import type { PeerAddress } from '../../policy/compiler/service-map.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { NAMESPACE_KEY } from '../../policy/inventory/labels.ts';
import { type ResolvedPeer, resolvePeer } from '../check/peer-resolver.ts';
import { getLabelKey } from '../solver/constraints.ts';
import { createPodSpec, type EndpointSpec } from '../solver/endpoint-spec.ts';
import { isHypothetical } from '../solver/hypothetical-endpoints.ts';

/** The peers denoted by a table's `src` or `dst` column, or by `--from` or `--to`. */
export interface ResolvedPeerSet {
  /** True for `*`. */
  readonly matchesAll?: boolean;
  /** True for `*` and `NAMESPACE/*`, which exclude traffic between a pod and its local node. */
  readonly isWildcard: boolean;
  readonly endpoints: ReadonlySet<Endpoint>;
  /** Set if the set is a single address of its endpoint. */
  readonly peerAddress?: PeerAddress;
  /** A range of world addresses. */
  readonly range?: Interval;
  /** Set if the text is also a valid argument of `check`. */
  readonly peer?: ResolvedPeer;
}

export function parseNamespaceWildcard(text: string): string | undefined {
  const name = /^(.+)\/\*$/.exec(text)?.[1]?.toLowerCase();
  return name && isNamespaceName(name) ? name : undefined;
}

export function isPeerSetSyntax(text: string): boolean {
  return text === '*' || !!parseNamespaceWildcard(text) || !!parseAddressRange(text);
}

/** The namespaces that contain an object or are referenced by a rule. */
export function listNamespaces(cluster: Cluster): Set<string> {
  const terms = cluster.policies
    .flatMap(({ subject, rules }) => [subject, ...rules.flatMap(({ peers }) => peers)])
    .flatMap(({ selector }) => selector);
  return new Set([
    ...cluster.manifests.flatMap(({ kind, name, namespace }) => (kind === 'Namespace' ? name : namespace)),
    ...cluster.endpoints.map(({ namespace }) => namespace),
    ...terms.flatMap((term) => (getLabelKey(term) === NAMESPACE_KEY ? term.values : [])),
  ]);
}

/** Returns an unlabeled pod for each `NAMESPACE/*`. Throws on a likely typo, whose rows would pass vacuously. */
export function createUnlabeledPods(cluster: Cluster, texts: readonly string[]): EndpointSpec[] {
  const requested = [...new Set(texts.flatMap((text) => parseNamespaceWildcard(text) ?? []))];
  if (requested.length === 0) return [];
  const namespaces = listNamespaces(cluster);
  for (const name of requested.filter((namespace) => !namespaces.has(namespace) && namespace.length > 3)) {
    const hint = formatSuggestion(name, namespaces);
    if (hint)
      throw new Error(
        `"${name}/*": no manifest references this namespace${hint} If the name is correct, add its Namespace`,
      );
  }
  return requested.map(createPodSpec);
}

export function resolvePeerSet(compiled: CompiledPolicy, text: string, defaultNamespace: string): ResolvedPeerSet {
  const { endpoints } = compiled.cluster;
  if (text === '*') return { matchesAll: true, isWildcard: true, endpoints: new Set() };
  const namespace = parseNamespaceWildcard(text);
  if (namespace) {
    const isMember = (endpoint: Endpoint): boolean =>
      namespace === 'node' ? endpoint.kind === 'node' : endpoint.namespace === namespace;
    return { isWildcard: true, endpoints: new Set(endpoints.filter(isMember)) };
  }
  const range = parseAddressRange(text);
  if (range) return { isWildcard: false, endpoints: new Set(), range };
  const peer = resolvePeer(compiled, text, defaultNamespace);
  const [{ address, endpoint } = {}] = peer.addresses;
  // Labels act as a selector and match every pod that has them, unless `text` specifies the pod completely.
  const hasLabels = (candidate: Endpoint): boolean =>
    candidate.namespace === endpoint!.namespace &&
    [...endpoint!.labels].every(([key, value]) => candidate.labels.get(key) === value);
  const isSelector =
    !/[,/][_:@]/.test(text) &&
    isHypothetical(endpoint) &&
    endpoint.kind === 'pod' &&
    endpoint.labels.size > 0 &&
    endpoint.labels.size === endpoint.spec.labels.size;
  return {
    isWildcard: false,
    peer,
    peerAddress: endpoint && !peer.service && parseAddress(text) ? peer.addresses[0] : undefined,
    endpoints: new Set([
      ...peer.addresses.flatMap((peerAddress) => peerAddress.endpoint ?? []),
      ...(isSelector ? endpoints.filter(hasLabels) : []),
    ]),
    range: address && !endpoint && !peer.domain && peer.addresses.length === 1 ? toInterval(address) : undefined,
  };
}
