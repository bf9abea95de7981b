import {
  type Address,
  APP_COUNT,
  DNS_POD_ADDRESS,
  DNS_SERVICE_ADDRESS,
  formatIpv4,
  formatIpv6,
  getAppName,
  getDomainName,
  getPodAddress,
  getServiceAddress,
  listDomains,
  listDownstreams,
  listUpstreams,
  NAMESPACE,
  POD_COUNT,
  SERVICE_PORT,
  TARGET_PORT,
} from './topology.ts';

/** `l4` is NetworkPolicy, `fqdn` has DNS rules and `toFQDNs`, and `l7` adds HTTP rules and `serverNames`. */
export const POLICY_SETS = ['l4', 'fqdn', 'l7'] as const;
export type PolicySet = (typeof POLICY_SETS)[number];

const APPS = Array.from({ length: APP_COUNT }, (_, app) => app);
const DNS_LABELS = { 'k8s-app': 'kube-dns' };
const HTTP_RULES = [
  { method: 'GET', path: '/api/v1/items/[0-9]+' },
  { method: 'POST', path: '/orders' },
];

const selectApp = (app: number) => ({ matchLabels: { app: getAppName(app) } });
const formatAddresses = (address: Address): string[] => [formatIpv4(address), formatIpv6(address)];
const buildPatterns = (patterns: string[]): object[] => patterns.map((matchPattern) => ({ matchPattern }));

function buildPod(namespace: string, name: string, labels: object, address: Address): object {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, namespace, labels },
    spec: { containers: [{ name: 'main', image: 'example/app:1' }] },
    status: { podIP: formatIpv4(address), podIPs: formatAddresses(address).map((ip) => ({ ip })) },
  };
}

function buildService(namespace: string, name: string, selector: object, address: Address, port: object): object {
  return {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name, namespace },
    spec: { clusterIP: formatIpv4(address), clusterIPs: formatAddresses(address), selector, ports: [port] },
  };
}

export function buildWorkloads(): object[] {
  const httpPort = { port: SERVICE_PORT, targetPort: TARGET_PORT };
  return [
    buildPod('kube-system', 'coredns', DNS_LABELS, DNS_POD_ADDRESS),
    buildService('kube-system', 'kube-dns', DNS_LABELS, DNS_SERVICE_ADDRESS, { port: 53, protocol: 'UDP' }),
    ...Array.from({ length: POD_COUNT }, (_, pod) =>
      buildPod(NAMESPACE, `pod-${pod}`, selectApp(pod % APP_COUNT).matchLabels, getPodAddress(pod)),
    ),
    ...APPS.map((app) =>
      buildService(NAMESPACE, getAppName(app), selectApp(app).matchLabels, getServiceAddress(app), httpPort),
    ),
  ];
}

function buildNetworkPolicy(app: number): object {
  const buildPeers = (apps: number[]): object[] => apps.map((peer) => ({ podSelector: selectApp(peer) }));
  const externalPeers = ['198.18.0.0/16', '2001:db8::c612:0/112'].map((cidr) => ({ ipBlock: { cidr } }));
  return {
    apiVersion: 'networking.k8s.io/v1',
    kind: 'NetworkPolicy',
    metadata: { name: getAppName(app), namespace: NAMESPACE },
    spec: {
      podSelector: selectApp(app),
      ingress: [{ from: buildPeers(listDownstreams(app)), ports: [{ port: TARGET_PORT }] }],
      egress: [
        {
          to: [{ namespaceSelector: {}, podSelector: { matchLabels: DNS_LABELS } }],
          ports: [{ port: 53, protocol: 'UDP' }],
        },
        { to: buildPeers(listUpstreams(app)), ports: [{ port: TARGET_PORT }] },
        { to: externalPeers, ports: [{ port: 443 }] },
      ],
    },
  };
}

const buildCiliumPolicy = (name: string, spec: object): object => ({
  apiVersion: 'cilium.io/v2',
  kind: 'CiliumNetworkPolicy',
  metadata: { name, namespace: NAMESPACE },
  spec,
});

const buildTcpPorts = (port: number, conditions: object = {}): object[] => [
  { ports: [{ port: String(port), protocol: 'TCP' }], ...conditions },
];

const buildDnsRule = (patterns: string[]): object => ({
  toEndpoints: [{ matchLabels: { 'io.kubernetes.pod.namespace': 'kube-system', ...DNS_LABELS } }],
  toPorts: [{ ports: [{ port: '53', protocol: 'ANY' }], rules: { dns: buildPatterns(patterns) } }],
});

function buildAppPolicy(app: number, hasL7Rules: boolean, dnsRules: object[]): object {
  const patterns = listDomains(app).map((domain) => `*.${getDomainName(domain)}`);
  return buildCiliumPolicy(getAppName(app), {
    endpointSelector: selectApp(app),
    ingress: [
      {
        fromEndpoints: listDownstreams(app).map(selectApp),
        toPorts: buildTcpPorts(TARGET_PORT, hasL7Rules ? { rules: { http: HTTP_RULES } } : {}),
      },
    ],
    egress: [
      ...dnsRules,
      { toEndpoints: listUpstreams(app).map(selectApp), toPorts: buildTcpPorts(TARGET_PORT) },
      { toFQDNs: buildPatterns(patterns), toPorts: buildTcpPorts(443, hasL7Rules ? { serverNames: patterns } : {}) },
    ],
  });
}

/** Selects every pod. It has `patternCount` domains in a DNS rule, and the same in `toFQDNs` on an unused port. */
function buildAllowlistPolicy(patternCount: number): object {
  const patterns = Array.from({ length: patternCount }, (_, domain) => `*.${getDomainName(domain)}`);
  const clusterPatterns = [3, 4, 5].map((labelCount) => `${'*.'.repeat(labelCount)}cluster.local`);
  return buildCiliumPolicy('allowlist', {
    endpointSelector: {},
    egress: [
      buildDnsRule([...patterns, ...clusterPatterns]),
      { toFQDNs: buildPatterns(patterns), toPorts: buildTcpPorts(8443) },
    ],
  });
}

/** With `patternCount`, one shared allowlist replaces each app's DNS rule, which allows every name. */
export function buildPolicies(policySet: PolicySet, patternCount?: number): object[] {
  if (policySet === 'l4') return APPS.map(buildNetworkPolicy);
  const policies = APPS.map((app) =>
    buildAppPolicy(app, policySet === 'l7', patternCount ? [] : [buildDnsRule(['*'])]),
  );
  return patternCount ? [...policies, buildAllowlistPolicy(patternCount)] : policies;
}
