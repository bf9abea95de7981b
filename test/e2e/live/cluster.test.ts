import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { API_TOOLS, ApiServer, TOKENS } from '../../support/api-server.ts';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { Network, waitUntil } from '../../support/network.ts';
import {
  CLIENT,
  createCiliumPolicy,
  createNetworkPolicy,
  createPod,
  formatManifests,
  SERVER,
  selectApp,
} from '../../support/objects.ts';

const CRD = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: 'ciliumnetworkpolicies.cilium.io' },
  spec: {
    group: 'cilium.io',
    scope: 'Namespaced',
    names: { kind: 'CiliumNetworkPolicy', plural: 'ciliumnetworkpolicies' },
    versions: [
      {
        name: 'v2',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
};

// These tests share state and run in order: two hosts, each with a firewall and an endpoint, joined by VXLAN.
describe.skipIf(!hasRequirements('root', 'ip', 'tc', 'curl', ...API_TOOLS))(
  'two firewalls follow one API server',
  () => {
    const network = new Network();
    const sockets = [createTempPath('a.sock'), createTempPath('b.sock')];
    const it = {};
    afterAll(() => network.remove());

    const applyObjects = (...objects) => it.api.runKubectl(['apply', '-f', '-'], formatManifests(objects));
    function runPod(name, labels, ip) {
      applyObjects({
        ...createPod(`default/${name}`, labels, [], { containers: [{ name: 'c', image: 'c' }] }),
        status: undefined,
      });
      it.api.runKubectl([
        'patch',
        'pod',
        name,
        '--subresource=status',
        '-p',
        JSON.stringify({ status: { podIP: ip, podIPs: [{ ip }] } }),
      ]);
    }
    const createIngressPolicy = (port) =>
      createNetworkPolicy('default/server', {
        podSelector: selectApp('server'),
        ingress: [{ from: [{ podSelector: selectApp('client') }], ports: [{ port }] }],
      });
    const probeServer = () => it.client.probe(...[80, 81].map((port) => ['tcp', SERVER[4], port]));
    const waitForProbeResults = (...expected) =>
      waitUntil(
        async () => String(await probeServer()) === String(expected),
        () => `the verdicts ${expected}`,
      );
    const getStatuses = () => sockets.map((socket) => runTapwall(['status', '--socket', socket, '-o', 'json']).json());
    const runOfflineCommand = (user, ...args) =>
      it.control.startTapwall(...args, '--kubeconfig', it.api.writeKubeconfig(user));

    beforeAll(async () => {
      const [control, a, b, client, server] = Array.from({ length: 5 }, () => network.createHost());
      control.runScript('ip link add name underlay up type bridge; ip address add 192.0.2.100/24 dev underlay');
      const api = await ApiServer.start(control, '192.0.2.100', createTempPath('api'));
      Object.assign(it, { api, control, client, hosts: [a, b] });
      runPod('client', { app: 'client' }, CLIENT[4]);
      runPod('server', { app: 'server' }, SERVER[4]);
      applyObjects(createIngressPolicy(80));
      it.firewalls = await Promise.all(
        [
          [a, client, 'client', CLIENT],
          [b, server, 'server', SERVER],
        ].map(async ([host, guest, name, addresses], i) => {
          host.createVeth(`to${i}`, control).runScript(`ip address add 192.0.2.${i + 1}/24 dev eth0; ip link set eth0 up
          ip link add name overlay up type vxlan id 42 dstport 4789 remote 192.0.2.${2 - i} dev eth0`);
          control.runScript(`ip link set to${i} master underlay`);
          const ports = ['--port', `tap:guest,endpoint=default/${name}`, '--port', 'iface:overlay'];
          const firewall = await host
            .startTapwall(
              'run',
              '--kubeconfig',
              api.writeKubeconfig('tapwall'),
              ...ports,
              '--socket',
              sockets[i],
              '--metrics',
              '9464',
            )
            .waitForOutput(/ready/);
          guest.moveDevice('guest', host).configure([addresses[4]]).runScript('ip link set eth0 mtu 1450');
          return firewall;
        }),
      );
      await server.serve(80, 81);
    });

    test('both enforce existing policies, and those that kubectl applies', async () => {
      expect(await probeServer()).toEqual(['ok', 'timeout']);
      applyObjects(createIngressPolicy(81));
      await waitForProbeResults('timeout', 'ok');
    });

    test('a large transfer crosses the overlay', async () => {
      const script = `const s = net.connect(81, '${SERVER[4]}'); let n = 0; s.on('data', (d) => (n += d.length) === 5e6 && process.exit(7)).write(Buffer.alloc(5e6))`;
      expect((await it.client.run('timeout', '20', process.execPath, '-e', script)).status).toBe(7);
    });

    test('a label change alters verdicts', async () => {
      it.api.runKubectl(['label', 'pod', 'client', 'app=other', '--overwrite']);
      await waitForProbeResults('timeout', 'timeout');
      it.api.runKubectl(['label', 'pod', 'client', 'app=client', '--overwrite']);
      await waitForProbeResults('timeout', 'ok');
    });

    test('a CRD that is installed later; a bad object neither blocks others nor widens access', async () => {
      applyObjects(CRD);
      it.api.runKubectl(['wait', '--for=condition=established', 'crd/ciliumnetworkpolicies.cilium.io']);
      const createServerPolicy = (name, spec) =>
        createCiliumPolicy(`default/${name}`, { endpointSelector: selectApp('server'), ...spec });
      const port = (number) => ({ toPorts: [{ ports: [{ port: number }] }] });
      applyObjects(
        createServerPolicy('bad', {
          ingressDeny: [port('81')],
          ingress: [{ fromEntities: ['all'], fromCIDR: ['0.0.0.0/0'] }],
        }),
      );
      await waitForProbeResults('timeout', 'timeout');
      applyObjects(createServerPolicy('good', { ingress: [port('80')] }));
      await waitForProbeResults('ok', 'timeout');
      expect(getStatuses()[1].policies.find(({ name }) => name === 'bad').status.conditions[0]).toMatchObject({
        type: 'Accepted',
        status: 'False',
      });
    });

    test('during an outage the last policy stays active and reports its age; then both resynchronize', async () => {
      await it.api.crash();
      await waitUntil(() => getStatuses().every(({ cluster }) => !cluster.isConnected && cluster.ageSeconds > 0));
      expect(it.hosts[0].runScript("curl -s --noproxy '*' 127.0.0.1:9464/metrics")).toMatch(
        /tapwall_cluster_connected 0\n[\s\S]*tapwall_cluster_policy_age_seconds (?!0\n)/,
      );
      expect(await probeServer()).toEqual(['ok', 'timeout']);
      const before = getStatuses().map(({ revision }) => revision);
      await it.api.resume();
      await waitUntil(() => getStatuses().every(({ cluster }) => cluster.isConnected));
      expect(getStatuses().map(({ revision }) => revision)).toEqual(before);
      it.api.runKubectl(['delete', 'ciliumnetworkpolicies', '--all']);
      await waitForProbeResults('timeout', 'ok');
    });

    test('deleting a CRD removes its policies, and the connection stays healthy', async () => {
      applyObjects(
        createCiliumPolicy('default/deny', {
          endpointSelector: selectApp('server'),
          ingressDeny: [{ fromEntities: ['all'] }],
        }),
      );
      await waitForProbeResults('timeout', 'timeout');
      it.api.runKubectl(['delete', 'crd', CRD.metadata.name]);
      await waitForProbeResults('timeout', 'ok');
      await waitUntil(() => getStatuses().every(({ cluster }) => cluster.isConnected));
    });

    test('offline commands take a snapshot, across pages, and diff compares it with a directory', async () => {
      const many = Array.from({ length: 520 }, (_, i) =>
        createNetworkPolicy(`default/filler-${i}`, { podSelector: selectApp('absent') }),
      );
      it.api.runKubectl(
        ['create', '--validate=false', '-f', '-'],
        JSON.stringify({ apiVersion: 'v1', kind: 'List', items: many }),
      );
      expect((await runOfflineCommand('tapwall', 'validate').waitForOutput(/policies/)).stdout).toContain(
        '521 policies, 2 endpoints: 0 errors',
      );
      const diff = runOfflineCommand(
        'tapwall',
        'diff',
        '-f',
        createTempPath('next.yaml', formatManifests([createIngressPolicy(82)])),
        '-o',
        'json',
      );
      expect([await diff.exitCode, JSON.parse(diff.stdout)]).toMatchObject([
        1,
        { gained: [{ ports: '82/TCP' }], lost: [{ ports: '81/TCP' }] },
      ]);
    });

    test('a forbidden list is an error, and no message holds a credential', async () => {
      const refused = [
        runOfflineCommand('nobody', 'check', 'client', 'server', '80'),
        runOfflineCommand('nobody', 'run', '--port', 'tap:x', '--port', 'tap:y'),
      ];
      const broken = it.control.startTapwall(
        'validate',
        '--kubeconfig',
        createTempPath('broken', `users:\n- user: {token: ${TOKENS.admin}\nclusters: [`),
      );
      expect(await Promise.all([...refused, broken].map(({ exitCode }) => exitCode))).toEqual([2, 2, 2]);
      expect(refused.map(({ stderr }) => stderr)).toEqual(
        Array(2).fill(expect.stringMatching(/cannot list \w+: 403 Forbidden/)),
      );
      expect([...refused, broken, ...it.firewalls].map(({ stdout, stderr }) => stdout + stderr).join()).not.toContain(
        'secret-token',
      );
    });

    test("a pod that reuses an address inherits none of the previous pod's permissions", async () => {
      runPod('intruder', { app: 'intruder' }, CLIENT[4]);
      it.api.runKubectl(['delete', 'pod', 'client', '--force']);
      await waitUntil(() =>
        getStatuses().every(
          ({ endpoints }) => endpoints.find(({ addresses }) => addresses[0] === CLIENT[4])?.name === 'default/intruder',
        ),
      );
      await waitUntil(() => getStatuses()[0].ports[0].state === 'endpoint gone');
      expect(await probeServer()).toEqual(['timeout', 'timeout']);
    });
  },
);
