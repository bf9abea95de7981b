import { execFileSync } from 'node:child_process';
import { appendFileSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { STREAM_SCRIPT, waitUntil } from '../../support/network.ts';
import {
  CLIENT,
  createCiliumPolicy,
  createClientServerObjects,
  createDeployment,
  createNetworkPolicy,
  formatManifests,
  PODS,
  SERVER,
  selectApp,
} from '../../support/objects.ts';
import { MACS, network, startPair } from './rig.ts';

const queryJson = (...args) => runTapwall([...args, '-o', 'json']).json();
const DENY_ALL = createNetworkPolicy('t/deny-all', { podSelector: {}, policyTypes: ['Ingress', 'Egress'] });
const createL7Objects = (extra) => [
  ...PODS,
  createCiliumPolicy('t/client', {
    endpointSelector: selectApp('client'),
    ingress: [{}],
    egress: [{ toEndpoints: [selectApp('server')], toPorts: [{ ports: [{ port: '80', protocol: 'TCP' }], ...extra }] }],
  }),
];

async function startDownload(options = {}) {
  const rig = await startPair({ kind: 'iface', ...options });
  const source = await rig.server.start(process.execPath, STREAM_SCRIPT, 'serve', '80').waitForOutput(/ready/);
  const sink = rig.client.start(process.execPath, STREAM_SCRIPT, 'fetch', SERVER[4], '80');
  await source.waitForOutput(/request/);
  const send = () => source.child.stdin.write('1000\n');
  send();
  await sink.waitForOutput(/got 1000/);
  await sleep(400);
  return { ...rig, source, sink, send };
}

describe.skipIf(!hasRequirements('root', 'ip', 'openssl', 'tcpdump'))('a restart', () => {
  test.each(['SIGTERM', 'SIGKILL'])('after %s, a download goes on and a guest keeps its MAC', async (signal) => {
    const { firewall, start, send, sink } = await startDownload();
    await firewall.stop(signal);
    await start().waitForOutput(/ready/);
    expect(queryJson('port', 'list').map(({ mac }) => mac)).toEqual(MACS);
    send();
    await sink.waitForOutput(/got 2000/);
    expect(queryJson('connections')).toMatchObject([
      { client: { endpoint: 't/client' }, server: { port: 80 }, state: 'established' },
    ]);
  });

  test('re-evaluates connections under the new policy', async () => {
    const { firewall, start, send, sink, manifests } = await startDownload();
    await firewall.stop();
    writeFileSync(manifests, formatManifests([...PODS, DENY_ALL]));
    await start().waitForOutput(/ready/);
    send();
    await waitUntil(() => queryJson('connections')[0].verdict === 'dropped');
    expect(sink.stdout).toBe('got 1000\n');
  });

  test('resets an HTTP connection that was being inspected, at both ends', async () => {
    const { firewall, start, send, sink, source } = await startDownload({
      objects: createL7Objects({ rules: { http: [{ path: '/' }] } }),
    });
    await firewall.stop('SIGKILL');
    await start().waitForOutput(/ready/);
    send();
    await Promise.all([sink.waitForOutput(/ECONNRESET/), source.waitForOutput(/ECONNRESET/)]);
    expect(sink.stdout).not.toContain('got 2000');
  });

  test('a TLS connection goes on, for as long as its name is allowed', async () => {
    const { firewall, start, client, server, manifests } = await startPair({
      kind: 'iface',
      objects: createL7Objects({ serverNames: ['ok.test'] }),
    });
    const key = createTempPath('key.pem');
    server.runScript(
      `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ok.test -keyout ${key} -out ${key}.crt`,
    );
    const source = await server
      .start('openssl', 's_server', '-port', '80', '-key', key, '-cert', `${key}.crt`)
      .waitForOutput(/ACCEPT/);
    const sink = await client
      .start('openssl', 's_client', '-connect', `${SERVER[4]}:80`, '-servername', 'ok.test')
      .waitForOutput(/Verify return code/);
    await sleep(600);
    await firewall.stop('SIGKILL');
    const second = await start().waitForOutput(/ready/);
    source.child.stdin.write('one\n');
    await sink.waitForOutput(/^one$|\none\n/);
    await second.stop();
    writeFileSync(manifests, formatManifests(createL7Objects({ serverNames: ['other.test'] })));
    await start().waitForOutput(/ready/);
    source.child.stdin.write('two\n');
    await waitUntil(() => queryJson('status').counters.reasons['policy-server-name-refused']);
    expect(sink.stdout).not.toContain('\ntwo\n');
  });

  test('state is private, a damaged file is quarantined, and another binding inherits nothing', async () => {
    const state = createTempPath('state');
    const { firewall, start, box: firewallHost, manifests } = await startDownload({ args: ['--state', state] });
    await firewall.stop();
    const paths = readdirSync(state).map((name) => join(state, name));
    expect([state, ...paths].map((path) => statSync(path).mode & 0o077)).toEqual([0, 0, 0, 0, 0]);
    const ports = ['--port', 'iface:to-c,endpoint=t/other', '--port', 'iface:to-s,endpoint=t/server'];
    const other = await firewallHost
      .startTapwall('run', '-f', manifests, '--state', state, ...ports)
      .waitForOutput(/ready/);
    expect(queryJson('connections')).toEqual([]);
    await other.stop();
    for (const path of paths) writeFileSync(path, readFileSync(path).subarray(0, -9));
    const refused = await start().waitForOutput(/firewall.state is damaged/);
    expect(await refused.exitCode).toBe(2);
    firewallHost.runScript(/run: (rm .*)/.exec(refused.stderr)[1]);
    const readOnly = `mount --bind -o ro ${state} ${state}; exec "$@"`;
    const second = await firewallHost
      .start('sh', '-ec', readOnly, 'sh', ...refused.child.spawnargs.slice(4))
      .waitForOutput(/ready/);
    await (await second.waitForOutput(/is damaged; it is not used/, 2)).stop();
    await start().waitForOutput(/is damaged; it is quarantined/, 2);
    expect(readdirSync(state).filter((name) => name.endsWith('.unused'))).toHaveLength(2);
  });

  test('--state keeps added ports and imported policies, for the same firewall only', async () => {
    const [firewallHost, state, manifests] = [
      network.createHost(),
      createTempPath('state'),
      createTempPath('pods.yaml', formatManifests(PODS)),
    ];
    const start = (...more) => firewallHost.startTapwall('run', '-f', manifests, '--state', state, ...more);
    const first = await start().waitForOutput(/ready: 0 ports/);
    for (const spec of ['tap:a,endpoint=t/client', 'tap:b']) runTapwall(['port', 'add', spec]);
    runTapwall(['port', 'delete', 'b']);
    runTapwall(['policy', 'import', createTempPath('deny.yaml', formatManifests([DENY_ALL]))]);
    const mac = firewallHost.runScript('cat /sys/class/net/a/address');
    expect(await start().exitCode).toBe(2);
    await first.stop('SIGKILL');
    const second = await start().waitForOutput(/ready: 1 port, 3 endpoints, 1 policy/);
    expect(firewallHost.runScript('cat /sys/class/net/a/address')).toBe(mac);
    await second.stop();
    expect(await (await start('--port', 'tap:z').waitForOutput(/with other ports.*\n.*run: rm/)).exitCode).toBe(2);
    const third = await start().waitForOutput(/ready/);
    runTapwall(['policy', 'delete', 'deny-all']);
    await third.stop();
    await (await start('--port', 'tap:z').waitForOutput(/ready: 1 port, 3 endpoints, 0 policies/)).waitForOutput(
      /quarantined/,
    );
  });

  test('firewalls that start together in different network namespaces cannot share --state', async () => {
    const args = ['run', '-f', createTempPath('pods.yaml', formatManifests(PODS)), '--state', createTempPath('state')];
    const firewalls = await Promise.all(
      [0, 1].map(() =>
        network
          .createHost()
          .startTapwall(...args)
          .waitForOutput(/ready|is using it/),
      ),
    );
    expect(firewalls.map(({ stdout }) => stdout.includes('ready')).sort()).toEqual([false, true]);
  });

  test('a change that cannot be saved fails, and changes nothing', async () => {
    const state = createTempPath('state');
    const { firewall } = await startPair({ args: ['--state', state] });
    runTapwall(['policy', 'import', createTempPath('deny.yaml', formatManifests([DENY_ALL]))]);
    runTapwall(['port', 'add', 'tap:a']);
    const getPolicyAndPorts = () => [queryJson('status').revision, queryJson('port', 'list').map(({ name }) => name)];
    const before = getPolicyAndPorts();
    execFileSync('nsenter', ['-m', '-t', firewall.child.pid, 'mount', '--bind', '-o', 'ro', state, state]);
    const other = createTempPath('other.yaml', formatManifests([createNetworkPolicy('t/more', { podSelector: {} })]));
    for (const command of [`policy import ${other}`, 'policy delete deny-all', 'port add tap:b', 'port delete a'])
      expect(runTapwall(command.split(' '))).toMatchObject({
        status: 2,
        stderr: expect.stringContaining('nothing was changed'),
      });
    expect(getPolicyAndPorts()).toEqual(before);
  });

  test.each(['', '# a comment\n---\n'])(
    'a policy file emptied to %j stops start-up, unless it always was',
    async (text) => {
      const [policy, placeholder] = [
        createTempPath('deny.yaml', formatManifests([DENY_ALL])),
        createTempPath('unused.yaml', text),
      ];
      const { firewall, start } = await startPair({ args: ['-f', policy, '-f', placeholder] });
      await firewall.stop('SIGKILL');
      writeFileSync(policy, text);
      expect(await (await start().waitForOutput(/deny.yaml: is now empty/)).exitCode).toBe(2);
      writeFileSync(policy, '{kind: List, items: []}');
      await start().waitForOutput(/ready/);
    },
  );

  test('--dropped is appended to, after its last complete record', async () => {
    const capture = createTempPath('dropped.pcap');
    const { firewall, start, client } = await startPair({ kind: 'iface', args: ['--dropped', capture] });
    await client.probe(['udp', SERVER[4], 81]);
    await firewall.stop();
    appendFileSync(capture, 'torn');
    const second = await start().waitForOutput(/ready/);
    await client.probe(['udp', SERVER[4], 82]);
    await second.stop();
    expect(
      execFileSync('tcpdump', ['-nr', '-', 'udp'], { input: readFileSync(capture), stdio: 'pipe' }).toString(),
    ).toMatch(/\.81: .*\.82: /s);
  });
});

describe.skipIf(!hasRequirements('root', 'ip'))('ports at run time', () => {
  test('one that waits for its device, is deleted and is added again disturbs no download', async () => {
    const { box: firewallHost, server, firewall, send, sink } = await startDownload();
    const guest = network.createHost();
    expect(queryJson('port', 'add', 'iface:vm,endpoint=t/other')).toMatchObject({ name: 'iface:vm', state: 'waiting' });
    guest.createVeth('vm', firewallHost).configure(['10.0.0.3']);
    await firewall.waitForOutput(/iface:vm is attached/);
    await server.serve(81);
    expect(await guest.probe(['tcp', SERVER[4], 81])).toEqual(['timeout']);
    expect(runTapwall(['port', 'delete', 'vm']).stdout).toBe('deleted iface:vm\n');
    expect(firewallHost.runScript('tc filter show dev vm ingress')).toContain('bpf');
    expect(queryJson('port', 'add', 'iface:vm,endpoint=t/other')).toMatchObject({ state: 'attached', rxErrors: 0 });
    send();
    await sink.waitForOutput(/got 2000/);
  });

  test('a port that cannot be added changes nothing', async () => {
    await startPair();
    const { revision } = queryJson('status');
    const errors = [
      'tap:to-c',
      'tap:x,endpoint=t/nobody',
      'tap:x,endpoint=t/client',
      'iface:lo',
      `tap:x,endpoint=t/other,ip=${CLIENT[4]}`,
    ];
    expect(errors.map((spec) => runTapwall(['port', 'add', spec]).stderr)).toEqual(
      [/same device/, /not the name/, /already bound/, /not an Ethernet/, /already belongs/].map((text) =>
        expect.stringMatching(text),
      ),
    );
    expect(runTapwall(['port', 'delete', 'to-x'])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('did you mean'),
    });
    expect(queryJson('status')).toMatchObject({ revision, ports: { length: 2 } });
  });

  test("a replica keeps its name and address when its workload's first port goes", async () => {
    await startPair({ objects: [...createClientServerObjects(), createDeployment('t/fleet', { app: 'fleet' })] });
    const [, second] = ['a', 'b'].map((name) => queryJson('port', 'add', `tap:${name},endpoint=t/fleet`));
    runTapwall(['port', 'delete', 'a']);
    expect(queryJson('port', 'list').at(-1)).toMatchObject({ endpoint: 't/fleet@b', addresses: second.addresses });
  });
});

describe.skipIf(!hasRequirements('root', 'ip'))('telemetry', () => {
  test('history, rule hits and metrics cover traffic from before the query', async () => {
    const { box: firewallHost, client, server } = await startPair({ args: ['--metrics', '9464'] });
    await server.serve(80);
    expect(await client.probe(['tcp', SERVER[4], 80], ['udp', SERVER[4], 81])).toEqual(['ok', 'timeout']);
    client.runScript(
      `ip address add 10.0.0.77 dev eth0; ip route replace default dev eth0 src 10.0.0.77; ip neigh flush all`,
    );
    await client.probe(['udp', '10.0.0.200', 80]);
    const observeLastFlow = (...filter) => runTapwall(['observe', '--last', '1', ...filter]).stdout;
    expect(observeLastFlow('--reason', 'policy')).toMatch(
      /t\/client:\d+ -> t\/server:81 DROPPED .* on tap:to-c: IPv4 10.0.0.1 .* > 10.0.0.2 /,
    );
    expect(observeLastFlow('--address', '10.0.0.64/26')).toMatch(
      /DROPPED forged-arp \(ARP request\) on tap:to-c: ARP 10.0.0.77 02:00:00:00:00:01 > 10.0.0.200/,
    );
    expect(JSON.parse(observeLastFlow('--port', '80', '-o', 'json')).flow).toMatchObject({
      verdict: 'FORWARDED',
      interface: { name: 'tap:to-c' },
    });
    for (const filter of [
      ['--pod', 'clint'],
      ['--reason', 'forgery'],
      ['--address', '10.0.0'],
    ])
      expect(runTapwall(['observe', ...filter]).status).toBe(2);
    expect(queryJson('policy', 'list').flatMap(({ hits }) => hits)).toMatchObject([
      { field: 'spec.egress[0]', hits: 1 },
      { field: 'spec.ingress[0]', hits: 1 },
    ]);
    const metrics = firewallHost.runScript('curl -s http://127.0.0.1:9464/metrics');
    expect(metrics).toContain(
      'tapwall_endpoint_verdicts_total{endpoint="t/client",direction="egress",verdict="dropped"} 1\n',
    );
    expect(metrics).toContain('tapwall_policy_hits_total{policy="NetworkPolicy t/server"} 1\n');
  });
});
