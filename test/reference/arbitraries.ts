import * as fc from 'fast-check';
import {
  createAdminPolicy,
  createCiliumPolicy,
  createNamespace,
  createNetworkPolicy,
  createNode,
  createPod,
  createService,
  withAuditAnnotation,
} from '../support/objects.ts';

// fast-check arbitraries for clusters that are small enough for rules to overlap often.

const { constantFrom, constant, oneof, tuple } = fc;
const generateArray = (item, maxLength = 2, minLength = 0) => fc.array(item, { minLength, maxLength });
const generateRecord = (model, ...requiredKeys) => fc.record(model, { requiredKeys, noNullPrototype: true });

const NAMESPACES = ['a', 'b'];
const value = constantFrom('x', 'y');
const generateLabels = (...keys) => generateRecord(Object.fromEntries(keys.map((key) => [key, value])));

function generateSelector(...keys) {
  const key = constantFrom(...keys);
  const expression = oneof(
    generateRecord(
      { key, operator: constantFrom('In', 'NotIn'), values: generateArray(constantFrom('x', 'y', 'a'), 2, 1) },
      'key',
      'operator',
      'values',
    ),
    generateRecord({ key, operator: constantFrom('Exists', 'DoesNotExist') }, 'key', 'operator'),
  );
  const matchLabels = tuple(key, constantFrom('x', 'y', 'a')).map(([k, v]) => ({ matchLabels: { [k]: v } }));
  return oneof(constant({}), matchLabels, generateRecord({ matchExpressions: generateArray(expression) }));
}

const podSelector = generateSelector('app', 'app', 'pod-template-hash');
const namespaceSelector = generateSelector('team', 'kubernetes.io/metadata.name');
const transport = constantFrom('TCP', 'UDP', 'SCTP');
const portName = constantFrom('http', 'dns');
const portNumber = constantFrom(80, 81, 255, 256, 65535);
const range = tuple(portNumber, portNumber).map((bounds) => bounds.sort((a, b) => a - b));

const block = constantFrom(
  { cidr: '0.0.0.0/0' },
  { cidr: '0.0.0.0/0', except: ['10.0.0.0/30', '203.0.113.128/25'] },
  { cidr: '10.0.0.0/8', except: ['10.0.0.2/32'] },
  { cidr: '10.0.0.3/31' },
  { cidr: '203.0.113.0/24' },
  { cidr: '192.0.2.1/32' },
  { cidr: '::/0', except: ['fd00::/126'] },
  { cidr: '2001:db8::/32', except: ['2001:db8:1::/49'] },
  { cidr: 'fd00::2/127' },
);

const peer = oneof(
  generateRecord({ ipBlock: block }, 'ipBlock'),
  generateRecord({ podSelector, namespaceSelector }, 'podSelector'),
  generateRecord({ namespaceSelector }, 'namespaceSelector'),
);
const port = oneof(
  generateRecord({ protocol: transport, port: oneof(portNumber, portName) }),
  tuple(transport, range).map(([protocol, [port, endPort]]) => ({ protocol, port, endPort })),
);
const kubernetesPolicy = tuple(
  constantFrom(...NAMESPACES),
  generateRecord({
    podSelector,
    policyTypes: fc.subarray(['Ingress', 'Egress']),
    ingress: generateArray(generateRecord({ from: generateArray(peer), ports: generateArray(port) })),
    egress: generateArray(generateRecord({ to: generateArray(peer), ports: generateArray(port) })),
  }),
).map(([namespaceName, spec]) => createNetworkPolicy(`${namespaceName}/p`, spec));

const containerPort = generateRecord(
  { name: portName, protocol: transport, containerPort: portNumber },
  'name',
  'protocol',
  'containerPort',
);
const generatePod = (podNumber) =>
  tuple(
    constantFrom(...NAMESPACES),
    generateLabels('app', 'pod-template-hash'),
    constantFrom('n1', 'n2'),
    generateArray(containerPort),
  ).map(([namespaceName, labels, nodeName, ports]) =>
    createPod(`${namespaceName}/pod${podNumber}`, labels, [`10.0.0.${podNumber}`, `fd00::${podNumber}`], {
      nodeName,
      containers: [{ ports }],
    }),
  );

export const inventories = tuple(
  generateLabels('team').map((labels) => createNamespace('a', labels)),
  ...[1, 2].map((n) => generateLabels('role').map((labels) => createNode(`n${n}`, labels, [`192.0.2.${n}`]))),
  ...[1, 2, 3, 4].map(generatePod),
);

export const services = tuple(
  constantFrom(...NAMESPACES),
  value,
  constantFrom('TCP', 'UDP'),
  oneof(portNumber, portName),
).map(([namespaceName, app, protocol, targetPort]) =>
  createService(`${namespaceName}/front`, {
    selector: { app },
    clusterIP: '10.96.0.1',
    ports: [{ protocol, port: 80, targetPort }],
  }),
);

const assignNames = (policies) =>
  policies.map((policy, i) => ({
    ...policy,
    metadata: { ...policy.metadata, name: policy.metadata.name === 'default' ? 'default' : `p${i}` },
  }));
export const networkPolicies = generateArray(kubernetesPolicy, 4).map(assignNames);
const ciliumSelector = oneof(
  generateSelector(
    'app',
    'k8s:app',
    'any:pod-template-hash',
    'k8s:io.kubernetes.pod.namespace',
    'io.cilium.k8s.namespace.labels.team',
  ),
  constant({ matchLabels: { 'reserved:host': '' } }),
);
const ciliumPorts = oneof(
  constant({}),
  generateArray(
    generateRecord(
      {
        port: oneof(constantFrom('0', '80', '256'), portName),
        endPort: portNumber,
        protocol: constantFrom('TCP', 'UDP', 'ANY'),
      },
      'port',
    ),
  ).map((ports) => ({ toPorts: [{ ports }] })),
  constant({ toPorts: [{ ports: [{ protocol: 'GRE' }] }] }),
  generateRecord({ type: constantFrom(0, 8), family: constantFrom('IPv4', 'IPv6') }, 'type').map((field) => ({
    icmps: [{ fields: [field] }],
  })),
);

function generateCiliumEntries(prefix) {
  const kinds = {
    Endpoints: ciliumSelector,
    Entities: constantFrom('all', 'world', 'cluster', 'host', 'remote-node', 'none'),
    CIDR: block.map(({ cidr }) => cidr),
    CIDRSet: block,
    Nodes: generateSelector('role'),
  };
  const peers = oneof(
    constant({}),
    ...Object.entries(kinds).map(([kind, item]) => generateArray(item).map((items) => ({ [prefix + kind]: items }))),
  );
  return generateArray(
    tuple(peers, ciliumPorts).map((parts) => Object.assign({}, ...parts)),
    2,
    1,
  );
}

const ciliumRules = generateRecord({
  ingress: generateCiliumEntries('from'),
  egress: generateCiliumEntries('to'),
  ingressDeny: generateCiliumEntries('from'),
  egressDeny: generateCiliumEntries('to'),
  enableDefaultDeny: generateRecord({ ingress: fc.boolean(), egress: fc.boolean() }),
}).filter(({ enableDefaultDeny: _, ...lists }) => Object.keys(lists).length > 0);
const anyCiliumPolicy = oneof(
  tuple(constantFrom('a/p', 'b/p', 'p'), generateSelector('app', 'k8s:app'), ciliumRules).map(
    ([name, endpointSelector, rules]) => createCiliumPolicy(name, { endpointSelector, ...rules }),
  ),
  tuple(generateSelector('role'), ciliumRules).map(([nodeSelector, rules]) =>
    createCiliumPolicy('p', { nodeSelector, ...rules }),
  ),
);

const podPeer = oneof(
  namespaceSelector.map((namespaces) => ({ namespaces })),
  tuple(namespaceSelector, podSelector).map(([namespaceSelector, podSelector]) => ({
    pods: { namespaceSelector, podSelector },
  })),
);
const nonPodPeer = oneof(
  block.map(({ cidr }) => ({ networks: [cidr] })),
  generateSelector('role').map((nodes) => ({ nodes })),
);

function generateAdminSpec(actions, portsField, portArbitrary, extraFields = {}) {
  const generateRules = (field, peers) =>
    generateArray(
      generateRecord(
        {
          action: constantFrom(...actions),
          [field]: generateArray(peers, 2, 1),
          [portsField]: generateArray(portArbitrary, 2, 1),
        },
        'action',
        field,
      ),
      3,
    );
  return generateRecord(
    {
      ...extraFields,
      subject: podPeer,
      ingress: generateRules('from', podPeer),
      egress: generateRules('to', oneof(podPeer, nonPodPeer)),
    },
    'subject',
    ...Object.keys(extraFields),
  );
}

const adminPolicyPort = oneof(
  tuple(transport, portNumber).map(([protocol, port]) => ({ portNumber: { protocol, port } })),
  tuple(transport, range).map(([protocol, [start, end]]) => ({ portRange: { protocol, start, end } })),
);
const clusterPolicyProtocol = tuple(
  constantFrom('tcp', 'udp'),
  constantFrom({ number: 80 }, { range: { start: 81, end: 256 } }),
).map(([protocol, destinationPort]) => ({ [protocol]: { destinationPort } }));
const priority = fc.nat(2);
const anyAdminPolicy = oneof(
  generateAdminSpec(['Allow', 'Deny', 'Pass'], 'ports', adminPolicyPort, { priority }).map((spec) =>
    createAdminPolicy('p', spec),
  ),
  generateAdminSpec(['Accept', 'Deny', 'Pass'], 'protocols', clusterPolicyProtocol, {
    priority,
    tier: constantFrom('Admin', 'Baseline'),
  }).map((spec) => createAdminPolicy('p', spec, 'ClusterNetworkPolicy')),
);
const baseline = generateAdminSpec(['Allow', 'Deny'], 'ports', adminPolicyPort).map((spec) =>
  createAdminPolicy('default', spec, 'BaselineAdminNetworkPolicy'),
);
const generateOptionallyAudited = (policy) =>
  tuple(policy, fc.nat(5)).map(([object, n]) => (n === 3 ? withAuditAnnotation(object) : object));

export const ciliumPolicies = generateArray(anyCiliumPolicy, 3).map(assignNames);
export const mixedPolicies = tuple(
  generateArray(generateOptionallyAudited(oneof(kubernetesPolicy, anyCiliumPolicy, anyAdminPolicy, anyAdminPolicy)), 6),
  generateArray(baseline, 1),
).map((lists) => assignNames(lists.flat()));
export const loadOptions = generateRecord(
  {
    enablePolicy: constantFrom('default', 'default', 'default', 'always', 'never'),
    semantics: constantFrom('kubernetes', 'cilium'),
  },
  'enablePolicy',
  'semantics',
);

const WORLD_ADDRESSES = [
  '10.0.0.9',
  '203.0.113.1',
  '203.0.113.200',
  '8.8.8.8',
  '2001:db8::1',
  '2001:db8:1::1',
  '2600::1',
];
const PORTS = [
  ...[79, 80, 81, 255, 256, 257, 65535].map((port) => ['TCP', port]),
  ...[0, 80, 256].map((port) => ['UDP', port]),
  ['SCTP', 80],
  ['ICMP', 0],
  ['ICMP', 8],
  ['GRE', 0],
];

/** Returns a connection for every same-family address pair, on ports at and adjacent to the rules' boundaries. */
export function listConnections(objects) {
  const peers = [
    ...objects.flatMap((object) =>
      object.kind === 'Pod' ? object.status.podIPs.map(({ ip }) => ({ ip, pod: object })) : [],
    ),
    ...objects.flatMap((object) =>
      object.kind === 'Node' ? { ip: object.status.addresses[0].address, node: object } : [],
    ),
    ...WORLD_ADDRESSES.map((ip) => ({ ip })),
  ];
  const pairs = peers.flatMap((src) =>
    peers
      .filter((dst) => src.ip.includes(':') === dst.ip.includes(':') && (src.pod ?? src.node ?? dst.pod ?? dst.node))
      .map((dst) => ({ src, dst })),
  );
  const toServices = objects
    .filter(({ kind }) => kind === 'Service')
    .flatMap((object) =>
      peers
        .filter(({ ip }) => !ip.includes(':'))
        .map((src) => ({ src, dst: { ip: object.spec.clusterIP, service: object } })),
    );
  const expandPorts = (ports) => (pair) => ports.map(([protocol, port]) => ({ ...pair, protocol, port }));
  return [
    ...pairs.flatMap(expandPorts(PORTS)),
    ...toServices.flatMap(
      expandPorts([
        ['TCP', 80],
        ['UDP', 80],
        ['TCP', 81],
      ]),
    ),
  ];
}
