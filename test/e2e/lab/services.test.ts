import { writeFileSync } from 'node:fs';
import { afterAll, describe, expect, test } from 'vitest';
import { check, compile, load } from '../../../src/index.ts';
import { hasRequirements } from '../../support/environment.ts';
import { createLabUser } from '../../support/lab-user.ts';
import { Network } from '../../support/network.ts';
import { createDeployment, createService, formatManifests } from '../../support/objects.ts';

const network = new Network();
afterAll(() => network.remove());

const STORE = ['-f', 'examples/store', '--policy-deny-response', 'icmp', '--ingress-deny-response', 'icmp'];
const SERVICES = [
  ['store/frontend', 80],
  ['store/catalog', 80],
  ['store/cart', 80],
  ['store/checkout', 443],
  ['store/cache', 6379],
  ['store/db', 5432],
  ['store/db-read', 5433],
  ['store/ledger', 80],
  ['payments/ledger', 80],
  ['monitoring/statsd', 125, 'udp'],
];
const TARGET_PORTS = { checkout: 50051, cache: 6379, db: 5432, 'db-0': 5432, 'db-1': 5432, statsd: 8125 };
const formatServiceFqdn = (name) => `${name.split('/').reverse().join('.')}.svc.cluster.local`;

describe.skipIf(!hasRequirements('root', 'ip', 'nft', 'dig'))('Services in a lab', () => {
  test.each(['root', 'nobody'])(
    'connections to every Service, by address and by name, match the verdicts of check, as %s',
    async (user) => {
      const lab = createLabUser(user, network.createHost());
      const hosts = lab.up(...STORE).hosts.flatMap(({ name }) => (name.startsWith('kube-system/') ? [] : name));
      await Promise.all(hosts.map((name) => lab.serve(name, TARGET_PORTS[/\/([^@]*)/.exec(name)[1]] ?? 8080)));
      const store = compile(await load({ files: ['examples/store'] }));
      const isCheckAllowed = (src, dst, port) => check(store, src, dst, port).verdict === 'allow';
      const resolveName = (name) => lab.exec('store/frontend', 'dig', '+short', name).stdout.match(/^[\d.]+$/gm);
      const addresses = SERVICES.map(([name]) => resolveName(formatServiceFqdn(name)));
      const names = SERVICES.map(([name]) =>
        name === 'store/db' ? ['db-0.db.store', 'db-1.db.store'] : [formatServiceFqdn(name)],
      );
      expect([hosts.length, addresses[2]]).toEqual([12, ['10.96.0.80']]);
      for (const host of hosts) {
        const source = host.replace(/@.*/, '');
        const allowed = SERVICES.map(([name, port, protocol = 'tcp']) =>
          isCheckAllowed(source, name.replace('/', '/svc/'), `${port}/${protocol}`),
        );
        // A Service is reachable if every backend is. Three round-robin connections cover all backends.
        const probeServices = (destinations) => {
          const targets = SERVICES.map(([, port, protocol = 'tcp'], i) =>
            destinations[i].flatMap((destination) => Array(3).fill([protocol, destination, port])),
          );
          const outcomes = lab.probe(host, ...targets.flat());
          return targets.map(({ length }) => outcomes.splice(0, length).every((outcome) => outcome === 'ok'));
        };
        const canResolve = isCheckAllowed(source, 'kube-system/k8s-app=kube-dns', '53/udp');
        expect([host, probeServices(addresses), probeServices(names)]).toEqual([
          host,
          allowed,
          allowed.map((isAllowed) => isAllowed && canResolve),
        ]);
      }
    },
    180_000,
  );

  test('names follow the Kubernetes DNS specification, and connections are load-balanced in both IP families', async () => {
    const lab = createLabUser('root', network.createHost());
    const { hosts } = lab.up(...STORE);
    const getHostAddress = (host) => hosts.find(({ name }) => name === host).addresses[0];
    for (const transport of ['+notcp', '+tcp']) {
      const runDig = (...query) =>
        lab
          .exec('store/cart', 'dig', '+short', '+search', transport, ...query)
          .stdout.trim()
          .split('\n')
          .sort();
      expect(runDig('db')).toEqual([getHostAddress('store/db-0'), getHostAddress('store/db-1')].sort());
      expect(runDig('db-1.db')).toEqual([getHostAddress('store/db-1')]);
      expect(runDig('_http._tcp.catalog', 'SRV')).toEqual(['0 100 80 catalog.store.svc.cluster.local.']);
      expect(runDig('_postgres._tcp.db', 'SRV')).toEqual(
        [0, 1].map((i) => `0 100 5432 db-${i}.db.store.svc.cluster.local.`),
      );
      expect(runDig('ledger')).toEqual([...runDig('ledger.payments'), 'ledger.payments.svc.cluster.local.']);
      expect(runDig('-x', '10.96.0.80')).toEqual(['cart.store.svc.cluster.local.']);
      expect(runDig('absent')).toEqual(['']);
    }
    await Promise.all(['store/catalog', 'store/catalog@2'].map((host) => lab.serve(host, 8080)));
    for (const type of ['A', 'AAAA']) {
      const address = lab.exec('store/frontend', 'dig', '+short', '+search', 'catalog', type).stdout.trim();
      const outcomes = lab.probe('store/frontend', ...Array(3).fill(['tcp', address, 80]));
      expect(outcomes.sort()).toEqual(['ECONNREFUSED', 'ok', 'ok']);
    }
    expect(lab.probe('store/frontend', ['tcp', 'catalog', 8080])).toEqual(['ECONNREFUSED']);
  });

  test('a reload adds and removes workloads and Services, and leaves the others running', async () => {
    const lab = createLabUser('root', network.createHost());
    const path = `${lab.home}/manifests.yaml`;
    const createServiceObjects = (name) => [
      createDeployment(`t/${name}`, { app: name }),
      createService(`t/${name}`, { selector: { app: name }, ports: [{ port: 80, targetPort: 8080 }] }),
    ];
    writeFileSync(path, formatManifests([...createServiceObjects('old'), ...createServiceObjects('kept')]));
    lab.up('-f', path);
    await Promise.all([lab.serve('t/old', 8080), lab.serve('t/kept', 8080)]);
    const probeWorkloads = () => lab.probe('t/kept', ...['old', 'kept', 'new'].map((name) => ['tcp', name, 80]));
    expect(probeWorkloads()).toEqual(['ok', 'ok', 'ENOTFOUND']);
    writeFileSync(path, formatManifests([...createServiceObjects('new'), ...createServiceObjects('kept')]));
    expect(lab.tapwall('policy', 'reload', '--name', 'default').status).toBe(0);
    await lab.serve('t/new', 8080);
    expect(probeWorkloads()).toEqual(['ENOTFOUND', 'ok', 'ok']);
    expect(lab.exec('t/old', 'true').stderr).toContain('no host');
  });
});
