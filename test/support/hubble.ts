// Flows as Hubble prints them.

export function createHubblePod(name, ip, namespace = 'shop', label = `app=${name}`) {
  const labels = [label, 'io.cilium.k8s.policy.cluster=prod', `io.kubernetes.pod.namespace=${namespace}`].map(
    (item) => `k8s:${item}`,
  );
  return { ip, endpoint: { ID: 1, identity: 1000, namespace, labels, pod_name: `${name}-7d9f8c6b5-x2k4p` } };
}

export const [WEB, API, DB] = ['web', 'api', 'db'].map((name, i) => createHubblePod(name, `10.0.0.${i + 1}`));
export const DNS = createHubblePod('coredns', '10.0.0.53', 'kube-system', 'k8s-app=kube-dns');
export const HOST = { ip: '10.0.0.254', endpoint: { identity: 1, labels: ['reserved:host'] } };
export const WORLD = {
  ip: '203.0.113.9',
  endpoint: { identity: 16777217, labels: ['cidr:203.0.113.9/32', 'reserved:world'] },
};

export function createFlow(from, to, port, { protocol = 'TCP', ports = [40000, port], ...overrides } = {}) {
  return {
    time: '2027-01-01T00:00:00.000000001Z',
    verdict: 'FORWARDED',
    IP: { source: from.ip, destination: to.ip },
    l4: { [protocol]: { source_port: ports[0], destination_port: ports[1] } },
    source: from.endpoint,
    destination: to.endpoint,
    node_name: 'prod/n1',
    event_type: { type: 4 },
    traffic_direction: 'INGRESS',
    is_reply: false,
    ...overrides,
  };
}

const createHttpFlow = (url, overrides = {}) =>
  createFlow(WEB, API, 8080, { l7: { type: 'REQUEST', http: { method: 'GET', url } }, ...overrides });
const createDnsFlow = (type, overrides) =>
  createFlow(WEB, DNS, 53, {
    protocol: 'UDP',
    traffic_direction: 'EGRESS',
    is_reply: type === 'RESPONSE',
    l7: { type, dns: { query: 'pay.example.com.', ...overrides } },
  });

export const LOG = [
  createFlow(WEB, API, 8080, { verdict: 'REDIRECTED', event_type: { type: 5 } }),
  createHttpFlow('http://api:8080/items/7?page=2'),
  createHttpFlow('http://api:8080/items/8'),
  createHttpFlow('http://api:8080/admin', { verdict: 'DROPPED' }),
  createFlow(API, WEB, 0, { ports: [8080, 40000], is_reply: true }),
  createFlow(API, DB, 5432),
  createFlow(WEB, DB, 5432, { verdict: 'DROPPED', drop_reason_desc: 'POLICY_DENIED', is_reply: undefined }),
  createFlow(WEB, { ip: '10.96.0.10', endpoint: WORLD.endpoint }, 53, {
    verdict: 'TRACED',
    Type: 'SOCK',
    event_type: { type: 7 },
  }),
  createDnsFlow('REQUEST'),
  createDnsFlow('RESPONSE', { ips: [WORLD.ip] }),
  createFlow(WEB, WORLD, 443, { destination_names: ['pay.example.com'] }),
  createFlow(HOST, WEB, 8081),
];

export const formatFlowLines = (flows) => flows.map((item) => `${JSON.stringify({ flow: item })}\n`).join('');
