import { compile, load } from '../../src/index.ts';

// Shorthands for manifests. Names are `namespace/name`.

export function createMetadata(fullName, extra = {}) {
  const [name, namespace] = fullName.split('/').reverse();
  return { name, namespace, ...extra };
}

export function createPod(name, labels, addresses = [], spec = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: createMetadata(name, { labels }),
    spec,
    status: { podIPs: addresses.map((ip) => ({ ip })) },
  };
}

export function createDeployment(name, labels, spec = {}) {
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: createMetadata(name),
    spec: { template: { metadata: { labels } }, ...spec },
  };
}

export function createNode(name, labels, addresses) {
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name, labels },
    status: { addresses: addresses.map((address) => ({ type: 'InternalIP', address })) },
  };
}

export const createNamespace = (name, labels) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } });
export const createService = (name, spec) => ({
  apiVersion: 'v1',
  kind: 'Service',
  metadata: createMetadata(name),
  spec,
});
export const createNetworkPolicy = (name, spec) => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'NetworkPolicy',
  metadata: createMetadata(name),
  spec,
});
export const selectApp = (name) => ({ matchLabels: { app: name } });

export const formatManifests = (objects) => objects.map((object) => JSON.stringify(object)).join('\n---\n');

export async function compileObjects(objects, options = {}) {
  return compile(await load({ text: formatManifests(objects), ...options }));
}

export const CLIENT = { 4: '10.0.0.1', 6: 'fd00::1' };
export const SERVER = { 4: '10.0.0.2', 6: 'fd00::2' };
export const OTHER = { 4: '10.0.0.3', 6: 'fd00::3' };
export const PODS = [
  createPod('t/client', { app: 'client' }, Object.values(CLIENT)),
  createPod('t/server', { app: 'server' }, Object.values(SERVER)),
  createPod('t/other', { app: 'other' }, Object.values(OTHER)),
];

/** The client may reach the server on these ports and nothing else, and nothing may reach the client. */
export function createClientServerObjects(ports = ['TCP', 'UDP', 'SCTP'].map((protocol) => ({ protocol, port: 80 }))) {
  return [
    ...PODS,
    createNetworkPolicy('t/client', {
      podSelector: selectApp('client'),
      egress: [{ to: [{ podSelector: selectApp('server') }], ports }],
    }),
    createNetworkPolicy('t/server', {
      podSelector: selectApp('server'),
      ingress: [{ from: [{ podSelector: selectApp('client') }] }],
    }),
  ];
}

/** Clusterwide if the name has no namespace. */
export function createCiliumPolicy(name, spec) {
  const kind = name.includes('/') ? 'CiliumNetworkPolicy' : 'CiliumClusterwideNetworkPolicy';
  return { apiVersion: 'cilium.io/v2', kind, metadata: createMetadata(name), spec };
}

export function createAdminPolicy(name, spec, kind = 'AdminNetworkPolicy') {
  return {
    apiVersion: `policy.networking.k8s.io/v1alpha${kind === 'ClusterNetworkPolicy' ? 2 : 1}`,
    kind,
    metadata: { name },
    spec,
  };
}

export const withAuditAnnotation = (policy) => ({
  ...policy,
  metadata: { ...policy.metadata, annotations: { 'tapwall/audit': 'true' } },
});

export const DENY_ALL_INGRESS = createNetworkPolicy('t/deny', { policyTypes: ['Ingress'] });
export const createCidrPolicy = (cidr) =>
  createNetworkPolicy('t/block', { ingress: [{ from: [{ ipBlock: { cidr } }] }] });

export const POLICY_HEADER = 'apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: p}\n';
export const createClientPolicy = (spec) =>
  createCiliumPolicy('t/p', { endpointSelector: selectApp('client'), ...spec });
