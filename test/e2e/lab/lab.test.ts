import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { Checker } from '../../../src/analysis/check/check.ts';
import { CLI, createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { execInHost, probeTargets, startInHost, startLab, startServer } from '../../support/lab.ts';
import { Process, RUNTIME_DIRECTORY, waitUntil } from '../../support/network.ts';
import {
  compileObjects,
  createDeployment,
  createNetworkPolicy,
  createService,
  formatManifests,
  selectApp,
} from '../../support/objects.ts';

const dumpHostNetwork = () =>
  execFileSync('sh', ['-c', 'ip -o link; ip route; ip -6 route | sed "s/expires [^ ]*//"; cat /etc/hosts'], {
    encoding: 'utf8',
  });

function listProcesses(namespace) {
  const isInNamespace = (pid) =>
    spawnSync('readlink', [`/proc/${pid}/ns/pid`], { encoding: 'utf8' }).stdout.trim() === namespace;
  return readdirSync('/proc').filter((name) => /^\d+$/.test(name) && isInNamespace(name));
}

describe.skipIf(!hasRequirements('root', 'ip', 'unshare', 'nsenter', 'tcpdump'))('lab', () => {
  test('an idle lab drops nothing, is found by its name, and reloads on SIGHUP', async () => {
    const { pid } = startLab('-f', 'examples/shop', '--outside', '203.0.113.9');
    const getStatus = () => runTapwall(['status', '--name', 'default', '-o', 'json']).json();
    await sleep(3000);
    expect(getStatus().counters.reasons).toEqual({});
    process.kill(pid, 'SIGHUP');
    await waitUntil(() => getStatus().reloads.succeeded === 1);
    expect(runTapwall(['check', 'shop/web', 'shop/db', '5432', '--name', 'default']).status).toBe(1);
    expect(runTapwall(['connections', '--name', 'other']).stderr).toContain('not up');
  });

  test('names resolve, policy is enforced, external hosts respond, and the host network is unchanged', async () => {
    const before = dumpHostNetwork();
    const serviceFile = createTempPath(
      'service.yaml',
      formatManifests([createService('shop/postgres', { selector: { app: 'db' }, ports: [{ port: 5432 }] })]),
    );
    startLab(
      '-f',
      'examples/shop',
      '-f',
      serviceFile,
      '--outside',
      '203.0.113.9=pay.example.com',
      '--outside',
      '203.0.113.200',
    );
    await Promise.all([
      startServer('shop/db', 5432),
      startServer('web', 8080),
      startServer('pay.example.com', 443),
      startServer('203.0.113.200', 443),
    ]);
    const targets = [
      ['db', 5432],
      ['postgres.shop.svc.cluster.local', 5432],
      ['fd00::12', 5432],
      ['pay.example.com', 443],
      ['203.0.113.200', 443],
    ].map((target) => ['tcp', ...target]);
    expect(probeTargets('shop/api', ...targets)).toEqual(['ok', 'ok', 'ok', 'ok', 'timeout']);
    expect(probeTargets('203.0.113.9', ['tcp', 'web.shop', 8080], ['tcp', 'db.shop', 5432])).toEqual(['ok', 'timeout']);
    expect(execInHost('shop/web', 'sh', '-c', 'pwd; exit 7')).toMatchObject({
      status: 7,
      stdout: `${process.cwd()}\n`,
    });
    expect(execInHost('shop/wbe', 'true').stderr).toContain('did you mean "shop/web"');
    expect(runTapwall(['lab', 'up', '-f', 'examples/shop']).stderr).toContain('already up');
    expect(dumpHostNetwork()).toBe(before);
  });

  test("an external host's name is resolved through the firewall, so toFQDNs allows it", async () => {
    const outsideOptions = ['203.0.113.9=pay.example.com', '203.0.113.10=other.example.com'].flatMap((host) => [
      '--outside',
      host,
    ]);
    const names = createTempPath(
      'names.yaml',
      readFileSync('examples/names/policy.yaml', 'utf8').replace(/ *serverNames.*/, ''),
    );
    startLab('-f', 'examples/shop/pods.yaml', '-f', names, ...outsideOptions);
    await Promise.all([startServer('pay.example.com', 443), startServer('other.example.com', 443)]);
    const targets = ['pay', 'other', 'absent'].map((name) => ['tcp', `${name}.example.com`, 443]);
    expect(probeTargets('shop/api', ...targets)).toEqual(['ok', 'timeout', 'ENOTFOUND']);
  });

  test('SIGINT during lab up stops the lab', async () => {
    const up = new Process([process.execPath, CLI, 'lab', 'up', '-f', 'examples/shop']);
    await waitUntil(() => existsSync(`${RUNTIME_DIRECTORY}/lab-default/owner.json`));
    expect([await up.stop('SIGINT'), up.stderr, readdirSync(RUNTIME_DIRECTORY)]).toEqual([
      2,
      expect.stringContaining('interrupted'),
      [],
    ]);
  });

  test.each(['while running', 'after a crash'])('lab down removes all processes and files, %s', async (condition) => {
    startLab('-f', 'examples/shop');
    const server = await startServer('shop/db', 5432);
    const { pid } = JSON.parse(readFileSync(`${RUNTIME_DIRECTORY}/lab-default/owner.json`, 'utf8'));
    const namespace = readlinkSync(`/proc/${pid}/ns/pid_for_children`);
    const firewall = listProcesses(namespace).find((candidatePid) =>
      /^[^\0]*node\0.*\0serve\0$/.test(readFileSync(`/proc/${candidatePid}/cmdline`, 'utf8')),
    );
    if (condition === 'after a crash') process.kill(Number(firewall), 'SIGKILL');
    expect(runTapwall(['lab', 'down']).status).toBe(0);
    await server.exitCode;
    await waitUntil(() => listProcesses(namespace).length === 0);
    expect(readdirSync(RUNTIME_DIRECTORY)).toEqual([]);
  });

  test('policies learned from a capture of a lab allow only the captured traffic', async () => {
    const [capture, pods] = [createTempPath('lab.pcap'), 'examples/shop/pods.yaml'];
    const sendProbes = () => [
      ...probeTargets('shop/web', ['tcp', 'api', 8080], ['udp', '10.0.0.11', 8080]),
      ...probeTargets('shop/api', ['tcp', 'fd00::12', 5432]),
    ];
    startLab('-f', pods);
    const [tcpdump] = await Promise.all([
      startInHost(
        'shop/api',
        'tcpdump',
        '-Z',
        'root',
        '-U',
        '--immediate-mode',
        '-i',
        'eth0',
        '-w',
        capture,
      ).waitForOutput(/listening/),
      startServer('shop/api', 8080),
      startServer('shop/db', 5432),
    ]);
    sendProbes();
    await tcpdump.stop();
    const learned = createTempPath('learned.yaml', runTapwall(['learn', capture, '-f', pods]).stdout);
    expect(runTapwall(['replay', capture, '-f', pods, '-f', learned, '--fail-on-drop']).status).toBe(0);
    runTapwall(['policy', 'import', learned]);
    expect([...sendProbes(), ...probeTargets('shop/web', ['tcp', 'db', 5432])]).toEqual(['ok', 'ok', 'ok', 'timeout']);
  });

  test('lab up reports invalid manifests and exits with 2', () => {
    const { status, stderr } = runTapwall(['lab', 'up', '-f', '-'], { input: 'kind: NetworkPolicy' });
    expect([status, stderr, readdirSync(RUNTIME_DIRECTORY)]).toEqual([
      2,
      expect.stringContaining('apiVersion: must be networking.k8s.io/v1'),
      [],
    ]);
  });

  test("a 50-endpoint lab's measured connectivity matches the verdicts of check", async () => {
    const names = Array.from({ length: 50 }, (_, i) => `ns${i % 3}/w${i}`);
    const objects = names.flatMap((name, i) => {
      const ingress = [
        {
          from: [{ namespaceSelector: {}, podSelector: { matchLabels: { tier: `t${i % 4}` } } }],
          ports: [{ port: 80 + (i % 2) }],
        },
        { from: [{ podSelector: {} }], ports: [{ port: 81 }] },
      ];
      const policy = createNetworkPolicy(name, {
        podSelector: selectApp(`w${i}`),
        ingress,
        ...(i % 7 === 0 && { egress: [{ ports: [{ port: 80 }] }] }),
      });
      return [createDeployment(name, { app: `w${i}`, tier: `t${i % 5}` }), ...(i % 6 > 0 ? [policy] : [])];
    });
    startLab(
      '-f',
      createTempPath('fifty.yaml', formatManifests(objects)),
      '--policy-deny-response',
      'icmp',
      '--ingress-deny-response',
      'icmp',
    );
    const checker = new Checker(await compileObjects(objects));
    // With nothing listening, an allowed connection is refused by its destination.
    const targets = names.flatMap((name) => [80, 81].map((port) => [name, port]));
    for (const src of names) {
      const actual = probeTargets(
        src,
        ...targets.map(([name, port]) => ['tcp', name.split('/').reverse().join('.'), port]),
      );
      expect(actual).toEqual(
        targets.map(([dst, port]) => (checker.isAllowed(src, dst, String(port)) ? 'ECONNREFUSED' : 'EHOSTUNREACH')),
      );
    }
  }, 180_000);
});
