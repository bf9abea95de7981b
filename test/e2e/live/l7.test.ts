import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { describe, expect, test } from 'vitest';
import { createEgressPolicy, createPortRule } from '../../support/connection.ts';
import { createSelfSignedCertificate, createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { execInHost, startInHost, startLab } from '../../support/lab.ts';
import { waitUntil } from '../../support/network.ts';
import { PODS, SERVER } from '../../support/objects.ts';
import { startPair } from './rig.ts';

const MANIFESTS = ['-f', 'examples/shop/pods.yaml', '-f', 'examples/names'];
const runCurl = (host, ...args) => execInHost(host, 'curl', '-sSk', '--noproxy', '*', '-m', '1', ...args);

/** Each request in a flow log, with its verdict. */
function listLoggedRequests(path) {
  const flows = readFileSync(path, 'utf8')
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line).flow);
  return flows.filter((flow) => flow?.l7?.type === 'REQUEST').map(({ verdict, Summary }) => `${verdict} ${Summary}`);
}

describe.skipIf(!hasRequirements('root', 'ip', 'dig', 'dnsmasq', 'curl', 'openssl', 'tcpdump', 'python3'))(
  'names and requests',
  () => {
    test('dig and curl meet each rule in a lab, and a capture of it replays to the same verdicts', async () => {
      const [live, replayed, capture] = ['live', 'replayed', 'api.pcap'].map((name) => createTempPath(name));
      const upload = createTempPath('upload', Buffer.alloc(3e6));
      const [key, certificate] = createSelfSignedCertificate();
      startLab(...MANIFESTS, '--outside', '203.0.113.9', '--outside', '203.0.113.8', '--flows', live);
      const records = [
        '--host-record=cdn.test,203.0.113.9',
        '--cname=pay.example.com,cdn.test',
        '--host-record=www.example.com,203.0.113.8',
        '--local=/example.com/',
      ];
      const startServers = (host) =>
        startInHost(host, process.execPath, resolve('test/support/servers.js'), key, certificate).waitForOutput(
          /ready/,
        );
      const [dnsmasq, api, recorder] = await Promise.all([
        startInHost(
          'kube-system/coredns',
          'dnsmasq',
          '-d',
          '-q',
          '-C',
          '/dev/null',
          '-R',
          '-h',
          ...records,
        ).waitForOutput(/started/),
        startServers('shop/api'),
        startInHost(
          'shop/api',
          'tcpdump',
          '-Z',
          'root',
          '-U',
          '-B',
          '65536',
          '-i',
          'eth0',
          '-w',
          capture,
        ).waitForOutput(/listening/),
        startServers('203.0.113.9'),
        startServers('203.0.113.8'),
      ]);

      expect(
        runCurl('shop/api', '--resolve', 'pay.example.com:443:203.0.113.9', 'https://pay.example.com').stderr,
      ).toMatch(/timed? ?out/i);
      for (const transport of ['+notcp', '+tcp']) {
        expect(execInHost('shop/api', 'dig', transport, 'pay.example.com').stdout).toContain('203.0.113.9');
        expect(execInHost('shop/api', 'dig', transport, 'evil.test').stdout).toContain('status: REFUSED');
      }
      expect(runCurl('shop/api', 'https://pay.example.com').stdout).toBe('got 0\n');
      expect(runCurl('shop/api', 'https://www.example.com').stderr).toMatch(/timed? ?out/i);
      expect(runCurl('shop/api', '--resolve', 'evil.test:443:203.0.113.9', 'https://evil.test').stderr).toContain(
        'reset',
      );
      expect(runCurl('shop/api', 'https://203.0.113.9').stderr).toContain('reset');

      for (const host of ['10.0.0.11', '[fd00::11]']) {
        expect(
          runCurl(
            'shop/web',
            '-H',
            'X-Client: web',
            '-H',
            'Transfer-Encoding: chunked',
            '--data-binary',
            `@${upload}`,
            `http://${host}:8080/orders`,
          ).stdout,
        ).toBe('got 3000000\n');
        expect(runCurl('shop/web', `http://${host}:8080/orders/1`, `http://${host}:8080/orders/2`).stdout).toBe(
          'got 0\ngot 0\n',
        );
      }
      await waitUntil(
        () =>
          listLoggedRequests(live).length > 0 &&
          runTapwall(['replay', capture, ...MANIFESTS, '--flows', replayed]).status === 0 &&
          listLoggedRequests(replayed).filter((line) => line.includes('orders/2')).length === 2,
      );
      await recorder.stop();
      // The capture was taken behind the firewall, so it lacks the requests that were denied on ingress.
      expect(listLoggedRequests(replayed)).toEqual(listLoggedRequests(live));

      expect(
        runCurl('shop/web', 'http://api:8080/orders/3', 'http://api:8080/admin', 'http://api:8080/orders/4').stdout,
      ).toBe('got 0\nAccess denied\r\ngot 0\n');
      expect(
        runCurl(
          'shop/web',
          '-H',
          'Expect:',
          '--data-binary',
          `@${upload}`,
          '-w',
          '%{http_code}',
          'http://api:8080/orders',
        ).stdout,
      ).toMatch(/403$/);
      const pipeline =
        'exec 3<>/dev/tcp/api/8080; printf "GET %s HTTP/1.1\\r\\nHost: api\\r\\n\\r\\n" /orders/5 /orders/6 /admin | cat >&3; timeout 2 cat <&3';
      const { status, stdout } = execInHost('shop/web', 'bash', '-c', pipeline);
      expect([status, stdout.match(/HTTP\/1.1 \d+/g)]).toEqual([0, ['HTTP/1.1 200', 'HTTP/1.1 200', 'HTTP/1.1 403']]);
      await api.waitForOutput(/orders\/6/);
      expect(api.stdout + dnsmasq.stderr).not.toMatch(/admin|evil/);
    });

    test('a capture of denied requests, taken at the client, replays to the same verdicts', async () => {
      const [live, replayed, capture] = ['live', 'replayed', 'client.pcap'].map((name) => createTempPath(name));
      const { client, server, manifests } = await startPair({
        objects: [...PODS, createEgressPolicy([createPortRule(80, { rules: { http: [{ path: '/ok' }] } })])],
        args: ['--flows', live],
      });
      await server
        .start(process.execPath, '-e', "http.createServer((_, r) => r.end()).listen(80, () => console.log('ready'))")
        .waitForOutput(/ready/);
      await client
        .start('tcpdump', '-Z', 'root', '-U', '--immediate-mode', '-i', 'eth0', '-w', capture)
        .waitForOutput(/listening/);
      await client.run('curl', '--noproxy', '*', ...['ok', 'no', 'ok'].map((path) => `http://${SERVER[4]}/${path}`));
      await waitUntil(
        () =>
          runTapwall(['replay', capture, '-f', manifests, '--flows', replayed]).status === 0 &&
          listLoggedRequests(replayed).length === 3,
      );
      expect(listLoggedRequests(replayed)).toEqual(listLoggedRequests(live));
      expect(listLoggedRequests(live).map((line) => line.split(' ')[0])).toEqual(['FORWARDED', 'DROPPED', 'FORWARDED']);
    });

    test('gRPC calls are allowed and denied individually, and a capture of them replays to the same verdicts', async () => {
      const [live, replayed, capture] = ['live', 'replayed', 'grpc.pcap'].map((name) => createTempPath(name));
      const http = [{ method: 'POST', path: '/shop.Orders/(Get|WatchOrders)' }];
      const { client, server, manifests } = await startPair({
        objects: [...PODS, createEgressPolicy([createPortRule(50051, { rules: { http } })])],
        args: ['--flows', live],
      });
      const grpc = [process.execPath, resolve('test/support/grpc.js')];
      const service = await server.start(...grpc, 'serve', '50051').waitForOutput(/ready/);
      await client
        .start('tcpdump', '-Z', 'root', '-U', '-B', '65536', '-i', 'eth0', '-w', capture)
        .waitForOutput(/listening/);
      const methods = ['Get', 'WatchOrders', 'Delete', 'Get', 'WatchSecrets', 'WatchOrders'];
      expect((await client.run(...grpc, 'call', `${SERVER[4]}:50051`, ...methods)).stdout).toBe(
        'echo\nabc\nPERMISSION_DENIED\necho\nPERMISSION_DENIED\nabc\n',
      );
      await waitUntil(
        () =>
          runTapwall(['replay', capture, '-f', manifests, '--flows', replayed]).status === 0 &&
          listLoggedRequests(replayed).length === methods.length,
      );
      expect(listLoggedRequests(replayed)).toEqual(listLoggedRequests(live));
      expect(service.stdout).toBe('ready\nGet\nWatchOrders\nGet\nWatchOrders\n');
    });

    test("curl's upgrade to HTTP/2 and its TCP Fast Open meet the rules, with no SYN sent twice", async () => {
      const { client, server } = await startPair({
        objects: [...PODS, createEgressPolicy([createPortRule(80, { rules: { http: [{ path: '/ok' }] } })])],
      });
      // Sending data in a SYN without a cookie, as 5 does, makes the first connection use it.
      client.runScript('sysctl -qw net.ipv4.tcp_fastopen=5');
      const fetchStatuses = async (...options) => {
        const urls = ['ok', 'no'].map((path) => `http://${SERVER[4]}/${path}`);
        const format = ['-s', '-w', '%{stderr}%{http_version} %{http_code}\n'];
        return (await client.run('curl', '--noproxy', '*', '-m', '5', ...format, ...options, ...urls)).stderr;
      };
      await server.start(process.execPath, resolve('test/support/h2c.js')).waitForOutput(/ready/);
      expect(await fetchStatuses('--http2')).toBe('2 200\n2 403\n');
      expect(await fetchStatuses('--tcp-fastopen')).toBe('1.1 200\n1.1 403\n');
      expect(client.runScript('nstat -asz TcpExtTCPSynRetrans TcpExtTCPFastOpenActiveFail TcpExtTCPTimeouts')).toMatch(
        /Timeouts +0 .*ActiveFail +2 /s,
      );
    });

    test('10,000 rounds of resolving and connecting lose no first SYN', async () => {
      const egress = [
        createPortRule(53, { rules: { dns: [{ matchPattern: '*' }] } }, 'UDP'),
        { toFQDNs: [{ matchPattern: '*.example.com' }] },
      ];
      const { client, server } = await startPair({ objects: [...PODS, createEgressPolicy(egress)], isBound: false });
      server.runScript('ip route add local 198.19.0.0/16 dev lo');
      client.runScript(`ip route add ${SERVER[4]} dev eth0; ip route add 198.19.0.0/16 via ${SERVER[4]}`);
      const buildScriptCommand = (role) => [
        'python3',
        resolve('test/support/resolve-connect.py'),
        role,
        SERVER[4],
        '10000',
      ];
      await server.start(...buildScriptCommand('serve')).waitForOutput(/ready/);
      expect(await client.probe(['tcp', '198.19.0.1', 443])).toEqual(['timeout']);
      expect(await client.run(...buildScriptCommand('connect'))).toEqual({ status: 0, stdout: '0\n', stderr: '' });
    });
  },
);
