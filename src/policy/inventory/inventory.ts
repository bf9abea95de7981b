import { compareText } from '../../manifests/compare.ts';
import { createError, type Diagnostic, formatLocation, getSourceLocation } from '../../manifests/diagnostic.ts';
import type { PodSpec } from '../../manifests/schemas/cluster.ts';
import { filterByKind, getDeclaredKind, getQualifiedName, type Manifest } from '../../manifests/schemas/kinds.ts';
import type { Labels } from '../../manifests/schemas/metadata.ts';
import { type Prefix, parseAddress, toPrefixKey } from '../../net/prefix.ts';
import { PROTOCOLS } from '../../net/protocols.ts';
import {
  assignAddress,
  type Endpoint,
  type Inventory,
  NAMESPACE_NAME_LABEL,
  NO_LABELS,
  type Readiness,
  type ServiceMember,
} from './endpoints.ts';
import { OwnerGraph, type SyntheticPod, type Workload } from './workloads.ts';

export function buildInventory(
  manifests: readonly Manifest[],
  clusterName: string,
  diagnostics: Diagnostic[],
): Inventory {
  const builder = new InventoryBuilder(manifests, clusterName, diagnostics);
  const namespaces = new Map(builder.namespaces);
  for (const node of filterByKind(manifests, 'Node')) builder.addNode(node);
  // If two pods have the same address, a non-terminating pod takes precedence, and then the newer pod.
  const getSortKey = ({ body: { metadata } }: Manifest): string =>
    `${metadata.deletionTimestamp ? 0 : 1}${metadata.creationTimestamp ?? ''}`;
  const pods = filterByKind(manifests, 'Pod').sort((a, b) => compareText(getSortKey(b), getSortKey(a)));
  for (const pod of pods) builder.addPod(pod);
  builder.addSyntheticPods();
  return { endpoints: builder.endpoints, members: builder.members, names: builder.names, namespaces };
}

class InventoryBuilder {
  readonly endpoints: Endpoint[] = [];
  readonly members: ServiceMember[] = [];
  readonly names = new Map<string, Map<string, Endpoint[]>>();
  readonly namespaces = new Map<string, Labels>();
  private readonly nodes = new Map<string, Endpoint>();
  private readonly addressOwners = new Map<string, { endpoint: Endpoint; manifest: Manifest }>();
  private readonly ownership: OwnerGraph;
  private readonly clusterName: string;
  private readonly diagnostics: Diagnostic[];

  constructor(manifests: readonly Manifest[], clusterName: string, diagnostics: Diagnostic[]) {
    this.clusterName = clusterName;
    this.ownership = new OwnerGraph(manifests);
    this.diagnostics = diagnostics;
    for (const { name, body } of filterByKind(manifests, 'Namespace'))
      this.declareNamespace(name, body.metadata.labels);
  }

  addNode(manifest: Manifest<'Node'>): void {
    const node = this.declareNode(manifest.name, manifest.body.metadata.labels);
    const addresses = manifest.body.status.addresses.filter(({ type }) => type.endsWith('IP'));
    for (const { address } of addresses) this.claimAddress(parseAddress(address)!, node, manifest);
  }

  addPod(manifest: Manifest<'Pod'>): void {
    const { metadata, spec, status } = manifest.body;
    if (status.phase === 'Succeeded' || status.phase === 'Failed') {
      this.getEndpointList({ kind: 'Pod', name: getQualifiedName(manifest) });
      return;
    }
    const addresses = [...(status.podIP ? [status.podIP] : []), ...status.podIPs.map(({ ip }) => ip)];
    const hostAddresses = [...(status.hostIP ? [status.hostIP] : []), ...status.hostIPs.map(({ ip }) => ip)];
    const hostNetwork =
      spec.hostNetwork ||
      (!!status.hostIP && !!status.podIP && toPrefixKey(status.hostIP) === toPrefixKey(status.podIP));
    if (hostNetwork) hostAddresses.push(...addresses);
    const node = this.findNode(spec.nodeName, hostAddresses);
    for (const address of hostAddresses) this.claimAddress(address, node!, manifest);
    const endpoint = this.addMember(
      manifest,
      { name: manifest.name, labels: metadata.labels, isReplicated: false },
      { ...spec, hostNetwork },
      node,
    );
    if (hostNetwork) return;
    for (const address of [...addresses, ...(manifest.subnets ?? [])]) this.claimAddress(address, endpoint, manifest);
  }

  /**
   * Adds synthetic pods for each workload whose pods are not in the manifests. Dependents are processed before their
   * owners, so that a ReplicaSet's synthetic pod also represents its Deployment.
   */
  addSyntheticPods(): void {
    for (const manifest of this.ownership.listDependentsFirst()) {
      const { template, replicas = 1 } = manifest.body.spec;
      const endpoints = this.getEndpointList({ kind: getDeclaredKind(manifest), name: getQualifiedName(manifest) });
      const isScaledDown = replicas === 0 && manifest.body.metadata.ownerReferences.length > 0;
      if (endpoints.length > 0 || !template || isScaledDown) continue;
      const node = this.findNode(template.spec.nodeName, []);
      for (const syntheticPod of this.ownership.createSyntheticPods(manifest)) {
        const endpoint = this.addMember(manifest, syntheticPod, template.spec, node);
        const podName =
          manifest.kind === 'StatefulSet' && syntheticPod.labels.get('statefulset.kubernetes.io/pod-name');
        const name = `${manifest.namespace}/${podName}`;
        if (podName && !this.names.has(name)) this.getEndpointList({ kind: 'Pod', name }).push(endpoint);
      }
    }
  }

  private addMember(
    manifest: Manifest,
    { name, labels, isReplicated, replicas }: SyntheticPod,
    spec: PodSpec,
    node: Endpoint | undefined,
  ): Endpoint {
    const { namespace } = manifest;
    const ownerChain = this.ownership.getOwnerChain(manifest);
    // Include the ports of sidecars, which are init containers with restartPolicy Always.
    const containers = [
      ...spec.containers,
      ...spec.initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always'),
    ];
    const ports = containers.flatMap((container) =>
      container.ports.flatMap(({ name, protocol, containerPort: port, hostPort, hostIP }) =>
        port ? { name, protocol: PROTOCOLS[protocol], port, hostPort, hostIp: hostIP || undefined } : [],
      ),
    );
    const annotations: Record<string, unknown> = manifest.body.metadata.annotations ?? {};
    const endpoint: Endpoint = spec.hostNetwork
      ? (node ?? this.declareNode(`of-${namespace}-${name}`, NO_LABELS))
      : {
          kind: 'pod',
          name: `${namespace}/${name}`,
          namespace,
          clusterName: this.clusterName,
          createdAt: manifest.kind === 'Pod' ? getCreationSeconds(manifest) : undefined,
          workload: ownerChain.at(-1)!,
          labels,
          namespaceLabels: this.namespaces.get(namespace) ?? this.declareNamespace(namespace, NO_LABELS),
          serviceAccount: spec.serviceAccountName || spec.serviceAccount || 'default',
          entity: this.validateEntity(manifest, annotations['tapwall/entity'] as Endpoint['entity']),
          ports,
          node,
          isReplicated,
          replicas,
          addresses: [],
          hasSyntheticAddress: false,
        };
    if (!spec.hostNetwork) this.endpoints.push(endpoint);
    // A Pending pod without an IP address receives no workload or Service traffic.
    const isPending =
      manifest.kind === 'Pod' && manifest.body.status.phase === 'Pending' && !manifest.body.status.podIP;
    const hostname = labels.get('statefulset.kubernetes.io/pod-name') ?? spec.hostname;
    const subdomain = (manifest.kind === 'StatefulSet' && manifest.body.spec.serviceName) || spec.subdomain;
    if (!isPending)
      this.members.push({
        namespace,
        labels,
        ports,
        endpoint,
        readiness: getPodReadiness(manifest),
        hostname,
        subdomain,
      });
    for (const owner of isPending ? ownerChain.slice(0, 1) : ownerChain) this.getEndpointList(owner).push(endpoint);
    return endpoint;
  }

  /** Only kube-system pods may use a reserved identity, because any user who can create a pod can annotate it. */
  private validateEntity(manifest: Manifest, entity: Endpoint['entity']): Endpoint['entity'] {
    if (!entity || manifest.namespace === 'kube-system') return entity;
    this.diagnostics.push(
      createError(manifest, ['metadata', 'annotations', 'tapwall/entity'], 'is allowed only in kube-system'),
    );
    return undefined;
  }

  private getEndpointList({ kind, name }: Workload): Endpoint[] {
    return this.names.getOrInsertComputed(name, () => new Map()).getOrInsert(kind, []);
  }

  private declareNamespace(name: string, labels: Labels): Labels {
    const allLabels = new Map(labels).set(NAMESPACE_NAME_LABEL, name);
    this.namespaces.set(name, allLabels);
    return allLabels;
  }

  /** Finds the node by `name` or first address, and creates it if no manifest declares it. */
  private findNode(name: string | undefined, addresses: readonly Prefix[]): Endpoint | undefined {
    const [address] = addresses;
    const owner = address && this.addressOwners.get(toPrefixKey(address))?.endpoint;
    const existing = this.nodes.get(name ?? '') ?? (owner?.kind === 'node' ? owner : undefined);
    const fallbackName = name || address?.text;
    return existing ?? (fallbackName ? this.declareNode(fallbackName, NO_LABELS) : undefined);
  }

  private declareNode(name: string, labels: Labels): Endpoint {
    const workload = { kind: 'Node', name: `node/${name}` };
    const node: Endpoint = {
      kind: 'node',
      name: workload.name,
      namespace: '',
      clusterName: this.clusterName,
      workload,
      labels,
      namespaceLabels: NO_LABELS,
      ports: [],
      isReplicated: false,
      addresses: [],
      hasSyntheticAddress: false,
    };
    this.nodes.set(name, node);
    this.endpoints.push(node);
    this.getEndpointList(workload).push(node);
    return node;
  }

  private claimAddress(address: Prefix, endpoint: Endpoint, manifest: Manifest): void {
    const key = toPrefixKey(address);
    const owner = this.addressOwners.get(key);
    if (!owner) {
      this.addressOwners.set(key, { endpoint, manifest });
      assignAddress(endpoint, address);
      return;
    }
    // Not a conflict: nodes behind one NAT share an external address, and a terminating pod has released its address.
    const areNodes = endpoint.kind === 'node' && owner.endpoint.kind === 'node';
    if (owner.endpoint === endpoint || areNodes || manifest.body.metadata.deletionTimestamp) return;
    const location = formatLocation(getSourceLocation(owner.manifest.origin, ['status']));
    this.diagnostics.push(
      createError(manifest, ['status'], `${address.text} also belongs to ${owner.endpoint.name} at ${location}`),
    );
  }
}

function getCreationSeconds({ body: { metadata, status } }: Manifest<'Pod'>): number | undefined {
  return Date.parse(status.startTime ?? metadata.creationTimestamp ?? '') / 1000 || undefined;
}

function getPodReadiness(manifest: Manifest): Readiness {
  if (manifest.kind !== 'Pod') return 'ready';
  const { metadata, status } = manifest.body;
  if (status.conditions.some((condition) => String(condition.status).toLowerCase() !== 'true')) return 'unready';
  return metadata.deletionTimestamp ? 'terminating' : 'ready';
}
