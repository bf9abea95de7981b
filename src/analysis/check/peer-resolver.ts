import { getQualifiedName } from '../../manifests/schemas/kinds.ts';
import { type Family, parseAddress } from '../../net/prefix.ts';
import { TCP } from '../../net/protocols.ts';
import type { Cluster } from '../../policy/cluster.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { type PeerAddress, resolvePeerAddress } from '../../policy/compiler/service-map.ts';
import type { Endpoint } from '../../policy/inventory/endpoints.ts';
import { createUnknownNameError, findEndpoints, parseName } from '../../policy/inventory/names.ts';
import type { Service } from '../../policy/inventory/services.ts';
import { normalizeDomain } from '../../policy/rules/model.ts';
import { createEntitySpec, type EndpointSpec, formatEndpointSpec, parseEndpointSpec } from '../solver/endpoint-spec.ts';
import { isHypothetical } from '../solver/hypothetical-endpoints.ts';
import { WITNESS_PORT } from '../solver/witness-generator.ts';
import { parsePortQuery } from './port-query.ts';

const MAX_ALIASES = 8;

export interface ResolvedPeer {
  readonly addresses: readonly PeerAddress[];
  /** Set if the peer is a Service, given by name or by ClusterIP. */
  readonly service?: Service;
  /** Set if the peer is a domain name, which is evaluated as a world address that matches only /0 CIDRs. */
  readonly domain?: string;
  /** True for `host`: each node in `addresses` is paired only with its local pods. */
  readonly isHost?: boolean;
  /** True if the peer is only one of `addresses`, and the manifests do not specify which. */
  readonly isAmbiguous?: boolean;
  /** The family of the queried ClusterIP. */
  readonly family?: Family;
  readonly notes?: readonly string[];
}

export function assertKnownBackends(service: Service | undefined): void {
  if (!service?.hasUnknownBackends) return;
  const { manifest } = service;
  const labels = [...manifest.body.spec.selector].map(([key, value]) => `${key}=${value}`).join();
  throw new Error(
    `Service ${getQualifiedName(manifest)} selects no pod in the manifests, so the verdict is indeterminate; add its pods, or query ${manifest.namespace}/${labels} on the target port`,
  );
}

/** A workload or Service takes precedence over an entity of the same name, such as `host`. */
function parseUnshadowedSpec(cluster: Cluster, text: string, defaultNamespace: string): EndpointSpec | undefined {
  const { name } = parseName(text, defaultNamespace);
  return /^[-\w]+$/.test(text) && (cluster.names.has(name) || findService(cluster, name))
    ? undefined
    : parseEndpointSpec(text, defaultNamespace);
}

/** An API server that has no address in the manifests may be outside the cluster, or on one of its nodes. */
function expandApiServerSpec(
  spec: EndpointSpec,
  text: string,
  { apiServers, hypotheticalEndpoints }: Cluster,
): EndpointSpec[] {
  if (!text.endsWith('kube-apiserver') || spec.entity !== 'kube-apiserver') return [spec];
  const hypotheticalAddresses = [...(hypotheticalEndpoints?.values() ?? [])].flatMap(({ addresses }) => addresses);
  const isKnown = apiServers.some((address) => !hypotheticalAddresses.includes(address));
  return isKnown ? [] : [spec, { ...createEntitySpec('remote-node'), hasApiServer: true }];
}

/** Returns the hypothetical endpoints that `texts` denote. If `port` is a name, adds variants that declare it. */
export function parseHypotheticalPeers(
  cluster: Cluster,
  texts: readonly string[],
  defaultNamespace: string,
  port = '',
): EndpointSpec[] {
  return texts.flatMap((text) => {
    const spec = parseUnshadowedSpec(cluster, text, defaultNamespace);
    return spec ? [...expandApiServerSpec(spec, text, cluster), ...(port ? [declareNamedPort(spec, port)] : [])] : [];
  });
}

function declareNamedPort(spec: EndpointSpec, port: string): EndpointSpec {
  const portQuery = parsePortQuery(port);
  if (!('name' in portQuery) || spec.entity || spec.ports.some(({ name }) => name === portQuery.name)) return spec;
  return {
    ...spec,
    ports: [...spec.ports, { name: portQuery.name, protocol: portQuery.protocol ?? TCP, port: WITNESS_PORT }],
  };
}

/** `compiled` must include the endpoints that `parseHypotheticalPeers` returns for `text` and `port`. */
export function resolvePeer(compiled: CompiledPolicy, text: string, defaultNamespace: string, port = ''): ResolvedPeer {
  const { cluster } = compiled;
  const address = parseAddress(text.replace(/^\[(.*)\]$/, '$1'));
  if (address) {
    const peerAddress = resolvePeerAddress(compiled, address);
    const service = compiled.services.get(peerAddress.ipcacheIndex)?.frontend.clusterIpService;
    return service ? { ...resolveService(compiled, service), family: address.family } : { addresses: [peerAddress] };
  }
  const spec = parseUnshadowedSpec(cluster, text, defaultNamespace);
  if (spec) return resolveSpec(compiled, port ? declareNamedPort(spec, port) : spec, text);
  const { name, kind } = parseName(text, defaultNamespace);
  const service = !kind || kind === 'service' || kind === 'svc' ? findService(cluster, name) : undefined;
  const endpoints = findEndpoints(cluster, text, defaultNamespace);
  if (endpoints) {
    const note = `${name} resolves to the pods; to query the Service of the same name, write ${name.replace('/', '/svc/')}`;
    return { ...createEndpointPeer(compiled, endpoints), notes: service && [note] };
  }
  if (/^([-\w]+\.)+[a-z][-\w]*\.?$/i.test(text))
    return resolveDomain(compiled, normalizeDomain(text), defaultNamespace);
  if (service) return resolveService(compiled, service);
  if (/^(reserved:)?world$/.test(text)) return { addresses: listWorldAddresses(compiled, 'world') };
  throw createUnknownNameError(cluster, text, defaultNamespace);
}

function resolveSpec(compiled: CompiledPolicy, spec: EndpointSpec, text: string): ResolvedPeer {
  const { cluster } = compiled;
  const variants = expandApiServerSpec(spec, text, cluster).map(
    (variant) => cluster.hypotheticalEndpoints!.get(formatEndpointSpec(variant))!,
  );
  if (variants.length === 0) {
    const apiServers = cluster.apiServers.map((address) => resolvePeerAddress(compiled, address));
    return { addresses: apiServers.filter(({ endpoint }) => !isHypothetical(endpoint)) };
  }
  if (formatEndpointSpec(spec) !== 'reserved:host')
    return { ...createEndpointPeer(compiled, variants), isAmbiguous: variants.length > 1 };
  return {
    ...createEndpointPeer(
      compiled,
      cluster.endpoints.filter(({ kind }) => kind === 'node'),
    ),
    isHost: true,
  };
}

/** Returns the /0 world prefix of each family, with `text` as its display name. */
function listWorldAddresses({ selectorCache }: CompiledPolicy, text: string): PeerAddress[] {
  return selectorCache.targets.flatMap(({ prefix }, ipcacheIndex): PeerAddress | [] =>
    prefix.length === 0 ? { address: { ...prefix, text }, ipcacheIndex } : [],
  );
}

function createEndpointPeer(compiled: CompiledPolicy, endpoints: readonly Endpoint[]): ResolvedPeer {
  return {
    addresses: endpoints.flatMap(({ addresses }) => addresses.map((address) => resolvePeerAddress(compiled, address))),
  };
}

function findService({ services }: Cluster, name: string): Service | undefined {
  return services.find(({ manifest }) => getQualifiedName(manifest) === name);
}

function resolveService(compiled: CompiledPolicy, service: Service, hops = 0): ResolvedPeer {
  const { manifest, isHeadless, ports, addresses, hasUnknownBackends } = service;
  const { type, externalName = '' } = manifest.body.spec;
  const name = getQualifiedName(manifest);
  if (type === 'ExternalName') {
    if (hops > MAX_ALIASES)
      throw new Error(`Service ${name}: spec.externalName chain exceeds ${MAX_ALIASES} hops, or has a cycle`);
    const address = parseAddress(externalName);
    const peer: ResolvedPeer = address
      ? { addresses: [resolvePeerAddress(compiled, address)] }
      : resolveDomain(compiled, normalizeDomain(externalName), manifest.namespace, hops + 1);
    return { ...peer, notes: [`Service ${name} is an ExternalName alias for ${externalName}`, ...(peer.notes ?? [])] };
  }
  const peerAddresses = addresses.map((address) => resolvePeerAddress(compiled, address));
  // A headless Service may have no ports, because its name resolves directly to its pods.
  const isDirect =
    !hasUnknownBackends &&
    peerAddresses.length > 0 &&
    (isHeadless || ports.length === 0 || compiled.cluster.mode === 'never');
  if (isDirect)
    return {
      addresses: peerAddresses,
      notes: isHeadless
        ? [`Service ${name} is headless: its name resolves to its pods, and no port is translated`]
        : [],
    };
  return {
    addresses:
      peerAddresses.length > 0
        ? peerAddresses
        : service.clusterIps.map((address) => resolvePeerAddress(compiled, address)),
    service,
  };
}

/** A cluster-internal name must not be treated as a world name, which would bypass its ingress policy. */
function resolveDomain(compiled: CompiledPolicy, domain: string, defaultNamespace: string, hops = 0): ResolvedPeer {
  const { cluster } = compiled;
  const [name = '', namespace = '', ...rest] = domain.replace(/\.svc(\.cluster\.local)?$/, '').split('.');
  const service = rest.length === 0 ? findService(cluster, `${namespace}/${name}`) : undefined;
  if (service) return resolveService(compiled, service, hops);
  const isClusterName = /\.(svc|cluster\.local)$/.test(domain);
  // `pod.service.namespace.svc` is how a StatefulSet's pods are named.
  const endpoints =
    rest.length === 0 || isClusterName
      ? findEndpoints(cluster, `${rest[0] ?? namespace}/${name}`, defaultNamespace)
      : undefined;
  if (endpoints) return createEndpointPeer(compiled, endpoints);
  if (isClusterName || (rest.length === 0 && cluster.names.has(`${name}/${namespace}`))) {
    throw new Error(
      `"${domain}" looks like a name in the cluster, but the manifests have no such Service or pod; expected NAMESPACE/NAME`,
    );
  }
  return { domain, addresses: listWorldAddresses(compiled, domain) };
}
