import type { FieldPath } from '../../manifests/diagnostic.ts';
import type { CiliumPeers } from '../../manifests/schemas/cilium.ts';
import { getQualifiedName, type Manifest } from '../../manifests/schemas/kinds.ts';
import type { LabelSelector, Labels } from '../../manifests/schemas/metadata.ts';
import type { Prefix } from '../../net/prefix.ts';
import { CLUSTER_KEY, NAMESPACE_KEY, NAMESPACE_LABEL_PREFIX } from '../inventory/labels.ts';
import type { BackendSlice } from '../inventory/services.ts';
import { ANY_PEER, type Peer } from './model.ts';
import {
  IS_NODE,
  IS_WORLD,
  type LabelSource,
  MANAGED_PODS,
  MATCH_NONE,
  matchesRequirement,
  type Requirement,
  requireKey,
  requireLabel,
  type Selector,
  toRequirements,
} from './selector.ts';

/** The objects that a Cilium rule can refer to. */
export interface ReferencedObjects {
  readonly cidrGroups: readonly Manifest<'CiliumCIDRGroup'>[];
  readonly services: readonly Manifest<'Service'>[];
  readonly slices: ReadonlyMap<string, readonly BackendSlice[]>;
  readonly clusterName: string;
}

/** The context in which a rule's selectors are resolved. */
export interface SelectorScope extends ReferencedObjects {
  /** Empty for a clusterwide policy. */
  readonly namespace: string;
  readonly selectsInit: boolean;
}

const SOURCES: Record<string, LabelSource> = { '': 'any', any: 'any', k8s: 'k8s', reserved: 'reserved', node: 'node' };
const createReservedPeer = (key: string): Peer => ({ selector: [requireKey('reserved', key)] });
const CLUSTER_ENTITY_PEERS = ['host', 'remote-node', 'kube-apiserver', 'health', 'init', 'ingress', 'unmanaged'].map(
  createReservedPeer,
);

/** Splits each `source:key`. An unsupported label source, such as `container`, matches no label. */
function toCiliumRequirements(selector: LabelSelector): Requirement[] {
  return toRequirements(selector, 'any').map((requirement) => {
    const colonIndex = requirement.key.indexOf(':');
    const source = requirement.key.slice(0, Math.max(0, colonIndex));
    return {
      ...requirement,
      source: Object.hasOwn(SOURCES, source) ? SOURCES[source]! : 'none',
      key: requirement.key.slice(colonIndex + 1),
    };
  });
}

export function toSubjectSelector(selector: LabelSelector, namespace: string): Selector {
  if (!namespace) return [...MANAGED_PODS, ...toCiliumRequirements(selector)];
  const matchLabels = new Map(selector.matchLabels).set(`k8s:${NAMESPACE_KEY}`, namespace);
  return toCiliumRequirements({ ...selector, matchLabels });
}

export function toNodeSelector(selector: LabelSelector): Selector {
  return [
    IS_NODE,
    ...toCiliumRequirements(selector).map(
      (requirement): Requirement => (requirement.source === 'k8s' ? { ...requirement, source: 'node' } : requirement),
    ),
  ];
}

/** Returns undefined if no field of `peers` is set. */
export function toCiliumPeers(
  peers: CiliumPeers,
  scope: SelectorScope,
  getPeerPath: (kind: keyof CiliumPeers, i: number) => FieldPath,
): readonly Peer[] | undefined {
  if (Object.values(peers).every((list) => list === undefined)) return undefined;
  const { Endpoints, Entities, CIDR, CIDRSet, Nodes, Groups = [], Services = [], FQDNs = [] } = peers;
  if ([Endpoints, Entities, CIDR, CIDRSet, Nodes].some((list) => list?.length === 0)) return [];
  const defaultToMatchNone = (resolvedPeers: Peer[], path: FieldPath): Peer[] =>
    resolvedPeers.length > 0 ? resolvedPeers : [{ selector: MATCH_NONE, path }];
  return [
    ...(Endpoints ?? []).map((selector, i) => ({
      selector: toPeerSelector(selector, scope),
      path: getPeerPath('Endpoints', i),
    })),
    ...(Entities ?? []).flatMap((entity) => resolveEntityPeers(entity, scope)),
    ...(CIDR ?? []).map((cidr) => createWorldPeer(cidr)),
    ...(CIDRSet ?? []).flatMap((item, i) =>
      defaultToMatchNone(
        resolveCidrs(item, scope).map((cidr) => createWorldPeer(cidr, item.except)),
        getPeerPath('CIDRSet', i),
      ),
    ),
    ...(Nodes ?? []).map((selector, i) => ({
      selector: [...toNodeSelector(selector), requireKey('reserved', 'remote-node')],
      path: getPeerPath('Nodes', i),
    })),
    ...Services.flatMap((item, i) => defaultToMatchNone(resolveServicePeers(item, scope), getPeerPath('Services', i))),
    ...(Groups.length + FQDNs.length > 0 ? [createReservedPeer('world')] : []),
  ];
}

function toPeerSelector(selector: LabelSelector, { namespace, selectsInit, clusterName }: SelectorScope): Selector {
  const requirements = toCiliumRequirements(selector);
  if (requirements.some(({ source }) => source === 'reserved')) return requirements;
  const hasKey = (predicate: (key: string) => boolean): boolean =>
    requirements.some(({ source, key }) => (source === 'any' || source === 'k8s') && predicate(key));
  const hasNamespaceKey = hasKey(
    (key) => key === NAMESPACE_KEY || (namespace !== '' && key.startsWith(NAMESPACE_LABEL_PREFIX)),
  );
  if (!hasNamespaceKey && namespace) requirements.push(requireLabel('k8s', NAMESPACE_KEY, namespace));
  if (!hasNamespaceKey && !namespace && !selectsInit) requirements.push(requireKey('k8s', NAMESPACE_KEY));
  if (!hasKey((key) => key === CLUSTER_KEY)) requirements.push(requireLabel('k8s', CLUSTER_KEY, clusterName));
  return requirements;
}

function resolveEntityPeers(entity: string, { clusterName }: SelectorScope): readonly Peer[] {
  if (entity === 'all') return ANY_PEER;
  if (!entity.startsWith('cluster')) return entity === 'none' ? [] : [createReservedPeer(entity)];
  const pods = entity === 'cluster' ? requireLabel('k8s', CLUSTER_KEY, clusterName) : requireKey('k8s', CLUSTER_KEY);
  return [{ selector: [pods] }, ...CLUSTER_ENTITY_PEERS];
}

function createWorldPeer(cidr: Prefix, except: readonly Prefix[] = []): Peer {
  return { selector: [IS_WORLD], block: { cidr, except } };
}

function matchesLabels(selector: LabelSelector, labels: Labels): boolean {
  return toCiliumRequirements(selector).every((requirement) =>
    matchesRequirement(requirement, labels.get(requirement.key)),
  );
}

function resolveCidrs(
  { cidr, cidrGroupRef, cidrGroupSelector }: NonNullable<CiliumPeers['CIDRSet']>[number],
  { cidrGroups }: SelectorScope,
): Prefix[] {
  if (cidr) return [cidr];
  return cidrGroups
    .filter(({ name, body }) =>
      cidrGroupSelector ? matchesLabels(cidrGroupSelector, body.metadata.labels) : name === cidrGroupRef,
    )
    .flatMap(({ body }) => body.spec.externalCIDRs);
}

function resolveServicePeers(
  { k8sService: byName, k8sServiceSelector: bySelector }: NonNullable<CiliumPeers['Services']>[number],
  { services, slices }: SelectorScope,
): Peer[] {
  const isInNamespace = (namespace: string | undefined, service: Manifest): boolean =>
    !namespace || namespace === service.namespace;
  return services
    .filter(
      (service) =>
        (byName && byName.serviceName === service.name && isInNamespace(byName.namespace, service)) ||
        (bySelector &&
          matchesLabels(bySelector.selector, service.body.metadata.labels) &&
          isInNamespace(bySelector.namespace, service)),
    )
    .flatMap((service): Peer[] => {
      const matchLabels = service.body.spec.selector;
      if (matchLabels.size === 0)
        return (slices.get(getQualifiedName(service)) ?? []).flatMap(({ addresses }) =>
          addresses.map((address) => createWorldPeer(address)),
        );
      return [
        {
          selector: [
            requireLabel('k8s', NAMESPACE_KEY, service.namespace),
            ...toRequirements({ matchLabels, matchExpressions: [] }, 'k8s'),
          ],
        },
      ];
    });
}
