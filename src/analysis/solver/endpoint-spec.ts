import { isLabelKey, isNamespaceName, type Labels } from '../../manifests/schemas/metadata.ts';
import { type Prefix, parseAddress } from '../../net/prefix.ts';
import { formatProtocol, parseProtocol } from '../../net/protocols.ts';
import { type ContainerPort, NO_LABELS } from '../../policy/inventory/endpoints.ts';
import * as Label from '../../policy/inventory/labels.ts';

// Specs of hypothetical endpoints: those that are absent from the manifests but could exist in the cluster.

export const POD_ENTITIES = ['health', 'init', 'ingress', 'unmanaged'] as const;
const ENTITIES = ['host', 'remote-node', 'kube-apiserver', ...POD_ENTITIES] as const;
export type Entity = (typeof ENTITIES)[number];

/** Placeholder for a namespace that no manifest or rule references, or for an empty label set. */
export const UNNAMED = '_';
/** Placeholder for a label value that no rule references. */
export const ANY_VALUE = 'any-value';
const WORLD_LABEL = 'reserved:world';
const API_SERVER_LABEL = 'reserved:kube-apiserver';

export interface EndpointSpec {
  /** Absent for an ordinary pod. */
  readonly entity?: Entity;
  readonly namespace: string;
  /** Cilium identity labels, including the namespace labels, service account and cluster name. */
  readonly labels: Labels;
  /** True for a node that runs kube-apiserver. */
  readonly hasApiServer?: boolean;
  readonly ports: readonly ContainerPort[];
  /** Set only if a rule constrains the address. */
  readonly address?: Prefix;
  /** The pod's node. Set only if a rule constrains it. */
  readonly host?: EndpointSpec;
}

export function createEntitySpec(entity: Entity): EndpointSpec {
  return {
    entity,
    namespace: (POD_ENTITIES as readonly string[]).includes(entity) ? 'kube-system' : '',
    labels: NO_LABELS,
    ports: [],
  };
}

export function createPodSpec(namespace: string): EndpointSpec {
  return { namespace, labels: NO_LABELS, ports: [] };
}

/** Formats a spec in the syntax of `check` and `test`. The result is unique, so it is also used as a map key. */
export function formatEndpointSpec({
  entity,
  namespace,
  labels,
  hasApiServer,
  ports,
  address,
  host,
}: EndpointSpec): string {
  const items = [
    ...[...labels].map(([key, value]) => `${key}=${value}`).sort(),
    ...(hasApiServer ? [API_SERVER_LABEL] : []),
    ...(entity === 'kube-apiserver' ? [WORLD_LABEL] : []),
    ...ports.map(({ name, port, protocol }) => `:${name}=${port}/${formatProtocol(protocol).toLowerCase()}`),
    ...(address ? [`@${address.text}`] : []),
  ].join();
  const reference = entity ? `reserved:${entity}${items && `/${items}`}` : `${namespace}/${items || UNNAMED}`;
  return host ? `${reference} on ${formatEndpointSpec(host)}` : reference;
}

/** Returns undefined if `text` is not in spec syntax, for example if it is a pod name. */
export function parseEndpointSpec(text: string, defaultNamespace: string): EndpointSpec | undefined {
  const [, head = defaultNamespace, tail = ''] = /^(?:([^/.=,]*)(?:\/|$))?(.*)$/s.exec(text)!;
  const entity = ENTITIES.find((name) => head === `reserved:${name}` || text === name);
  if (!entity && !/^_$|[=@]/.test(tail)) return undefined;
  const throwSyntaxError = (reason: string): never => {
    throw new Error(`"${text}": ${reason}; expected NAMESPACE/KEY=VALUE,KEY=VALUE`);
  };
  if (!entity && head !== UNNAMED && !isNamespaceName(head)) throwSyntaxError(`"${head}" is not a namespace name`);
  let spec = entity ? createEntitySpec(entity) : createPodSpec(head);
  for (const item of tail === UNNAMED || tail === '' ? [] : tail.split(',').map((part) => part.trim())) {
    const [, name, port, protocol = 'tcp'] = /^:(.+)=(\d+)(?:\/(\w+))?$/.exec(item) ?? [];
    const [, key = '', value = ''] = /^(.*?)==?([-\w.]*)$/.exec(item) ?? [];
    if (item === UNNAMED || (item === WORLD_LABEL && entity)) continue;
    if (item === API_SERVER_LABEL) spec = { ...spec, hasApiServer: true };
    else if (item.startsWith('@'))
      spec = {
        ...spec,
        address: parseAddress(item.slice(1)) ?? throwSyntaxError(`"${item}" is not an IP address`),
      };
    else if (name) {
      if (Number(port) > 65535) throwSyntaxError(`${port} is not a port number`);
      const containerPort = {
        name,
        port: Number(port),
        protocol: parseProtocol(protocol) ?? throwSyntaxError(`"${protocol}" is not a known protocol`),
      };
      spec = { ...spec, ports: [...spec.ports, containerPort] };
    } else if (!isLabelKey(key.replace(Label.NAMESPACE_LABEL_PREFIX, ''))) throwSyntaxError(`"${item}" is not a label`);
    else spec = { ...spec, labels: new Map(spec.labels).set(key, value) };
  }
  return spec;
}

const ENTITY_DESCRIPTIONS: Partial<Record<Entity, string>> = {
  host: 'its own node (host)',
  'remote-node': 'any other node (remote-node)',
  'kube-apiserver': 'the API server (kube-apiserver)',
};

/** A human-readable description, such as "any pod in namespace dev" or "pods with app=db in namespace shop". */
export function describeEndpointSpec({
  entity,
  namespace,
  labels,
  hasApiServer,
  ports,
  address,
  host,
}: EndpointSpec): string {
  const formatLabels = (pairs: (readonly [string, string])[]): string =>
    pairs
      .map(([key, value]) => (value === ANY_VALUE ? key : `${key}=${value}`))
      .sort()
      .join();
  const { endpointLabels, namespaceLabels, serviceAccount, clusterName } = splitLabels(labels);
  const namespaceText =
    namespace !== UNNAMED ? `namespace ${namespace}` : namespaceLabels.size > 0 ? 'a namespace' : 'any other namespace';
  const labelText = endpointLabels.size > 0 ? ` with ${formatLabels([...endpointLabels])}` : '';
  return [
    entity
      ? (ENTITY_DESCRIPTIONS[entity] ?? `Cilium's ${entity} endpoints`) + labelText
      : `${labelText ? 'pods' : 'any pod'}${labelText} in ${namespaceText}`,
    namespaceLabels.size > 0 &&
      `${namespace === UNNAMED ? '' : 'if that is '}labelled ${formatLabels([...namespaceLabels])}`,
    serviceAccount && `running as ${serviceAccount}`,
    clusterName && `in cluster ${clusterName}`,
    hasApiServer && 'running the API server',
    ...ports.map(({ name, port }) => `whose port ${name} is ${port}`),
    address && `at an address such as ${address.text}`,
    host && `on ${describeEndpointSpec(host)}`,
  ]
    .filter(Boolean)
    .join(' ');
}

export function splitLabels(labels: Labels): {
  endpointLabels: Labels;
  namespaceLabels: Labels;
  serviceAccount?: string;
  clusterName?: string;
} {
  const [endpointLabels, namespaceLabels] = [new Map<string, string>(), new Map<string, string>()];
  for (const [key, value] of labels) {
    if (key.startsWith(Label.NAMESPACE_LABEL_PREFIX))
      namespaceLabels.set(key.slice(Label.NAMESPACE_LABEL_PREFIX.length), value);
    else if (key !== Label.SERVICE_ACCOUNT_KEY && key !== Label.CLUSTER_KEY) endpointLabels.set(key, value);
  }
  return {
    endpointLabels,
    namespaceLabels,
    serviceAccount: labels.get(Label.SERVICE_ACCOUNT_KEY),
    clusterName: labels.get(Label.CLUSTER_KEY),
  };
}
