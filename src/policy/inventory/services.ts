import { filterByKind, getQualifiedName, type Manifest } from '../../manifests/schemas/kinds.ts';
import type { Labels } from '../../manifests/schemas/metadata.ts';
import { type Prefix, parseAddress } from '../../net/prefix.ts';
import { PROTOCOLS } from '../../net/protocols.ts';
import type { Endpoint, Readiness, ServiceMember } from './endpoints.ts';

export interface Backend {
  readonly address: Prefix;
  readonly port: number;
  readonly node?: Endpoint;
}

export interface ServicePort {
  readonly name: string;
  readonly protocol: number;
  readonly port: number;
  readonly nodePort?: number;
  readonly backends: readonly Backend[];
}

export interface Service {
  readonly manifest: Manifest<'Service'>;
  /** True if the Service name resolves directly to `addresses`, with no translation. */
  readonly isHeadless: boolean;
  /** True if the manifests contain no matching pod, EndpointSlice or Endpoints object. */
  readonly hasUnknownBackends: boolean;
  readonly clusterIps: readonly Prefix[];
  /** The pods that match the selector. */
  readonly members: readonly ServiceMember[];
  /** The addresses of the serving backends. */
  readonly addresses: readonly Prefix[];
  readonly ports: readonly ServicePort[];
}

/** Backends that an EndpointSlice, or a subset of an Endpoints object, lists by address. */
export interface BackendSlice {
  readonly addresses: readonly Prefix[];
  /** In the order of `addresses`. */
  readonly readiness: readonly Readiness[];
  readonly ports: readonly { readonly name: string; readonly port?: number }[];
}

/** Returns the backend slices, keyed by the `namespace/name` of their Service. */
export function collectSlices(manifests: readonly Manifest[]): Map<string, BackendSlice[]> {
  const slices = new Map<string, BackendSlice[]>();
  const addSlice = (service: string, backends: [string, Readiness][], ports: BackendSlice['ports']): void => {
    // A slice of type FQDN lists names, which kube-proxy does not route to.
    const routed = backends.filter(([text]) => parseAddress(text));
    const slice = {
      addresses: routed.map(([text]) => parseAddress(text)!),
      readiness: routed.map(([, readiness]) => readiness),
      ports,
    };
    slices.getOrInsert(service, []).push(slice);
  };
  for (const { namespace, body } of filterByKind(manifests, 'EndpointSlice')) {
    const service = body.metadata.labels.get('kubernetes.io/service-name');
    const backends = body.endpoints.flatMap(
      ({ addresses, conditions: { ready = true, serving = ready, terminating } }) =>
        addresses.map((text): [string, Readiness] => [
          text,
          ready ? 'ready' : serving && terminating ? 'terminating' : 'unready',
        ]),
    );
    if (service) addSlice(`${namespace}/${service}`, backends, body.ports);
  }
  for (const manifest of filterByKind(manifests, 'Endpoints')) {
    if (slices.has(getQualifiedName(manifest))) continue;
    slices.set(getQualifiedName(manifest), []);
    for (const { addresses, ports } of manifest.body.subsets)
      addSlice(
        getQualifiedName(manifest),
        addresses.map(({ ip }) => [ip, 'ready']),
        ports,
      );
  }
  return slices;
}

export function listClusterIps({ body: { spec } }: Manifest<'Service'>): Prefix[] {
  return [...spec.clusterIPs, ...(spec.clusterIPs.length > 0 ? [] : [spec.clusterIP])].filter(
    (ip) => typeof ip === 'object',
  );
}

/** Returns the Service's externalIPs and load balancer addresses. */
export function listExternalIps({ body: { spec, status } }: Manifest<'Service'>): Prefix[] {
  const assigned = status.loadBalancer.ingress.flatMap(({ ip }) => ip || []);
  const requested = spec.type === 'LoadBalancer' && spec.loadBalancerIP ? [spec.loadBalancerIP] : [];
  return [...spec.externalIPs, ...(assigned.length > 0 ? assigned : requested)];
}

/** Skips Services with neither a selector nor a backend slice; their ClusterIP is treated as an ordinary address. */
export function resolveServices(
  manifests: readonly Manifest[],
  allMembers: readonly ServiceMember[],
  slices: ReadonlyMap<string, readonly BackendSlice[]>,
): Service[] {
  const services = filterByKind(manifests, 'Service');
  const selectMembers = services.length > 0 ? indexMembers(allMembers) : () => [];
  return services.flatMap((manifest): Service[] => {
    const { selector, ports, clusterIP, clusterIPs, type, publishNotReadyAddresses } = manifest.body.spec;
    const serviceSlices = slices.get(getQualifiedName(manifest));
    if (selector.size === 0 && !serviceSlices && type !== 'ExternalName') return [];
    const members = selector.size > 0 ? selectMembers(manifest.namespace, selector) : [];
    const candidates =
      members.length > 0 ? members.flatMap(listMemberCandidates) : (serviceSlices ?? []).flatMap(listSliceCandidates);
    const ready = candidates.filter(({ readiness }) => readiness === 'ready' || publishNotReadyAddresses);
    const serving = ready.length > 0 ? ready : candidates.filter(({ readiness }) => readiness === 'terminating');
    const resolved = ports.map((portSpec): ServicePort => {
      const backends = serving.flatMap(({ address, node, resolvePort }) => {
        const port = resolvePort(portSpec);
        return port === undefined ? [] : { address, port, node };
      });
      return { ...portSpec, protocol: PROTOCOLS[portSpec.protocol], backends };
    });
    const service: Service = {
      manifest,
      isHeadless: clusterIP === 'None' || clusterIPs[0] === false,
      hasUnknownBackends: members.length === 0 && !serviceSlices && !manifest.origin.isLive,
      clusterIps: listClusterIps(manifest),
      members,
      addresses: serving.map(({ address }) => address),
      ports: resolved,
    };
    return [service];
  });
}

interface BackendCandidate {
  readonly address: Prefix;
  readonly node?: Endpoint;
  readonly readiness: Readiness;
  resolvePort(port: Manifest<'Service'>['body']['spec']['ports'][number]): number | undefined;
}

function listMemberCandidates({ endpoint, ports, readiness }: ServiceMember): BackendCandidate[] {
  const resolvePort: BackendCandidate['resolvePort'] = ({ port, targetPort, protocol }) =>
    typeof targetPort === 'string'
      ? ports.find((declared) => declared.name === targetPort && declared.protocol === PROTOCOLS[protocol])?.port
      : targetPort || port;
  const node = endpoint.kind === 'node' ? endpoint : endpoint.node;
  return endpoint.addresses.map((address) => ({ address, node, readiness, resolvePort }));
}

function listSliceCandidates({ addresses, readiness, ports }: BackendSlice): BackendCandidate[] {
  const resolvePort: BackendCandidate['resolvePort'] = ({ name }) => ports.find((port) => port.name === name)?.port;
  return addresses.map((address, i) => ({ address, readiness: readiness[i]!, resolvePort }));
}

function indexMembers(members: readonly ServiceMember[]): (namespace: string, selector: Labels) => ServiceMember[] {
  const byLabel = new Map<string, ServiceMember[]>();
  for (const member of members) {
    for (const [key, value] of member.labels) {
      byLabel.getOrInsert(`${member.namespace}/${key}=${value}`, []).push(member);
    }
  }
  return (namespace, selector) => {
    const terms = [...selector];
    const lists = terms.map(([key, value]) => byLabel.get(`${namespace}/${key}=${value}`) ?? []);
    const shortest = lists.reduce((a, b) => (b.length < a.length ? b : a));
    return shortest.filter(({ labels }) => terms.every(([key, value]) => labels.get(key) === value));
  };
}
