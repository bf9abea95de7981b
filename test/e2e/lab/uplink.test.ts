import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { createSelfSignedCertificate, hasRequirements } from '../../support/environment.ts';
import { createLabUser } from '../../support/lab-user.ts';
import { Network, waitUntil } from '../../support/network.ts';
import {
  createDeployment,
  createNetworkPolicy,
  createPod,
  createService,
  formatManifests,
} from '../../support/objects.ts';

const network = new Network();
afterAll(() => network.remove());

/** Creates a machine and its only neighbor, which simulates the internet. Both are namespaces with no other route. */
async function createTopology(user) {
  const [machine, internet] = [network.createHost(), network.createHost()];
  machine.createVeth('wire', internet).configure(['198.51.100.2/24', '2001:db8::2/64', 'fe80::2/64']);
  const addresses = [
    '198.51.100.1/24',
    '203.0.113.9',
    '203.0.113.8',
    '169.254.7.7',
    '2001:db8::1/64 nodad',
    'fe80::7/64 nodad',
  ];
  internet.runScript(addresses.map((address) => `ip address add ${address} dev wire`).join('\n'));
  const records = ['--host-record=example.com,203.0.113.9', '--host-record=other.test,203.0.113.8', '--local=/#/'];
  // As systemd-resolved does, the machine's resolver listens on its loopback.
  const resolver = await machine
    .start('dnsmasq', '-d', '-q', '-C', '/dev/null', '-R', '-h', ...records)
    .waitForOutput(/started/);
  return { machine, internet, resolver, lab: createLabUser(user, machine) };
}

const INTERNET_ADDRESSES = ['198.51.100.1', '2001:db8::1'];
const EXTERNAL_HOST = '203.0.113.9=external.test';
const NODE_ADDRESS = { type: 'InternalIP', address: '203.0.113.8' };
const JOB = createDeployment('t/job', { app: 'job' });
const ALLOW_ALL_EGRESS = { podSelector: {}, policyTypes: ['Egress'], egress: [{}] };
const ALLOW_ALL = createNetworkPolicy('t/open', ALLOW_ALL_EGRESS);
const BASELINE_PASS = {
  apiVersion: 'policy.networking.k8s.io/v1alpha2',
  kind: 'ClusterNetworkPolicy',
  metadata: { name: 'pass' },
  spec: {
    tier: 'Baseline',
    priority: 1,
    subject: { namespaces: {} },
    egress: [{ action: 'Pass', to: [{ networks: ['0.0.0.0/0', '::/0'] }] }],
  },
};
/** Sends one UDP datagram to ADDRESS and PORT through the router's MAC, bypassing the host's routing table. */
const SEND_TO_ROUTER = `
import socket, struct, sys
address, port = sys.argv[1], int(sys.argv[2])
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.connect((address, port))
addresses = socket.inet_aton(udp.getsockname()[0]) + socket.inet_aton(address)
header = struct.pack('!HHIBBH', 0x4500, 29, 0, 64, 17, 0) + addresses
checksum = struct.pack('!H', -sum(struct.unpack('!10H', header)) % 0xffff)
packet = header[:10] + checksum + addresses + struct.pack('!4HB', 4000, port, 9, 0, 0)
socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM).sendto(packet, ('eth0', 0x800, 0, 0, bytes.fromhex('027461000000')))`;

/** Starts a lab with an uplink, JOB and `objects`. Returns the path of its manifests. */
function startLab(lab, objects, ...options) {
  const path = `${lab.home}/lab.yaml`;
  writeFileSync(path, formatManifests([JOB, ...objects]));
  lab.up('-f', path, '--uplink', ...options);
  return path;
}

const listTargets = (hosts, port) => hosts.flatMap((host) => ['tcp', 'udp'].map((protocol) => [protocol, host, port]));
const runLiveCheck = (lab, address) => lab.tapwall('check', 't/job', address, '7001', '--name', 'default');

const hasTools = hasRequirements(
  'root',
  'ip',
  'nft',
  'pasta',
  'dnsmasq',
  'curl',
  'openssl',
  'dig',
  'tcpdump',
  'python3',
);

describe.skipIf(!hasTools)('lab up --uplink', () => {
  test.each(['root', 'nobody'])('the example reaches its domains and no others, as %s', async (user) => {
    const { machine, internet, resolver, lab } = await createTopology(user);
    await internet
      .start(process.execPath, resolve('test/support/servers.js'), ...createSelfSignedCertificate())
      .waitForOutput(/ready/);
    lab.up('-f', 'examples/sandbox', '--uplink');
    const runCurl = (...args) => lab.exec('build', 'curl', '-sSk', '--noproxy', '*', '-m', '2', ...args);
    expect(runCurl('https://example.com')).toMatchObject({ stdout: 'got 0\n' });
    expect(runCurl('https://other.test').stderr).toContain('Could not resolve');
    expect(runCurl('https://203.0.113.8').stderr).toMatch(/timed? ?out/i);
    expect(runCurl('--resolve', 'other.test:443:203.0.113.9', 'https://other.test').stderr).toContain('reset');
    expect(resolver.stderr).not.toMatch(/other\.test|cluster\.local/);
    expect(lab.exec('build', './node', 'dist/tapwall.cjs', 'status', '--name', 'default').status).toBe(2);
    lab.tapwall('lab', 'down');
    await waitUntil(
      () => execFileSync('ip', ['netns', 'pids', machine.name], { encoding: 'utf8' }).trim().split('\n').length === 1,
    );
  });

  test.each([
    ['a policy in another namespace', [createNetworkPolicy('typo/open', ALLOW_ALL_EGRESS)], []],
    ['an ingress-only policy', [createNetworkPolicy('t/open', { podSelector: {}, ingress: [{}] })], []],
    ['a baseline Pass', [BASELINE_PASS], []],
    ['--enable-policy never', [ALLOW_ALL], ['--enable-policy', 'never']],
  ])('with %s, a pod reaches lab hosts but not the internet', async (_, policies, options) => {
    const { internet, resolver, lab } = await createTopology('root');
    const alias = createService('t/alias', { type: 'ExternalName', externalName: 'other.test' });
    const node = { apiVersion: 'v1', kind: 'Node', metadata: { name: 'lan' }, status: { addresses: [NODE_ADDRESS] } };
    startLab(
      lab,
      [createDeployment('t/peer', { app: 'peer' }), alias, node, ...policies],
      '--outside',
      EXTERNAL_HOST,
      ...options,
    );
    await Promise.all([internet.serve(7001), lab.serve('peer', 7001), lab.serve('external.test', 7001)]);
    expect(lab.probe('job', ...listTargets(['peer', 'external.test'], 7001))).toEqual(Array(4).fill('ok'));
    expect(lab.probe('job', ...listTargets([...INTERNET_ADDRESSES, NODE_ADDRESS.address], 7001))).not.toContain('ok');
    expect(lab.probe('job', ...listTargets(['example.com', 'alias'], 7001))).not.toContain('ok');
    expect(resolver.stderr).not.toContain('query');
    const drops = lab.tapwall('observe', '--last', '100', '--verdict', 'dropped').stdout;
    expect(drops).toMatch(/198\.51\.100\.1.*DROPPED policy-default-deny-egress by the uplink's default deny/);
    expect(drops).toMatch(/DROPPED.*example\.com/);
    expect(runLiveCheck(lab, '198.51.100.1')).toMatchObject({ status: 1, stdout: expect.stringContaining('uplink') });
    expect(runLiveCheck(lab, '203.0.113.9').status).toBe(0);
  });

  test("lab exec rejects the external host that is the DNS server's node", async () => {
    const { lab } = await createTopology('root');
    const node = { apiVersion: 'v1', kind: 'Node', metadata: { name: 'lan' }, status: { addresses: [NODE_ADDRESS] } };
    const server = createPod('kube-system/dns', { 'k8s-app': 'kube-dns' }, ['10.0.0.53']);
    startLab(lab, [node, { ...server, spec: { ...server.spec, nodeName: 'lan' } }], '--outside', NODE_ADDRESS.address);
    expect(lab.exec(NODE_ADDRESS.address, 'true').stderr).toContain('would bypass the firewall');
  });

  test('a reload that removes the allow rule blocks internet access', async () => {
    const { internet, lab } = await createTopology('root');
    await internet.serve(7001);
    const manifests = startLab(lab, [ALLOW_ALL]);
    const targets = listTargets([...INTERNET_ADDRESSES, 'example.com'], 7001);
    expect(lab.probe('job', ...targets.filter(([protocol]) => protocol === 'tcp'))).toEqual(['ok', 'ok', 'ok']);
    writeFileSync(manifests, formatManifests([JOB]));
    expect(lab.tapwall('policy', 'reload').status).toBe(0);
    expect(lab.probe('job', ...targets)).not.toContain('ok');
  });

  test("policy cannot be bypassed through an external host, its address or the DNS server's pod", async () => {
    const { internet, resolver, lab } = await createTopology('root');
    const capture = await internet
      .start('tcpdump', '-nl', '--immediate-mode', '-i', 'wire', 'udp')
      .waitForOutput(/listening/);
    startLab(lab, [ALLOW_ALL], '--outside', EXTERNAL_HOST);
    const [, server] = /nameserver (.*)/.exec(lab.exec('job', 'cat', '/etc/resolv.conf').stdout);
    const runDig = (name) => lab.exec('external.test', 'dig', '+tries=1', '+time=2', `@${server}`, name).stdout;
    expect(runDig('external.test')).toContain('203.0.113.9');
    expect(runDig('example.com')).toContain('REFUSED');
    expect(lab.exec('kube-dns', 'true').stderr).toContain('would bypass the firewall');
    expect(resolver.stderr).not.toContain('query');
    const sendToRouter = (host, address, port) =>
      expect(lab.exec(host, 'python3', '-c', SEND_TO_ROUTER, address, port).status).toBe(0);
    sendToRouter('job', '203.0.113.9', '7001');
    sendToRouter('external.test', '203.0.113.8', '7001');
    sendToRouter('job', '203.0.113.8', '7002');
    await capture.waitForOutput(/\.7002:/);
    expect(capture.stdout).not.toContain('.7001:');
  });

  test.each([
    ['root', 'an allow rule', [ALLOW_ALL], []],
    ['nobody', 'audit mode', [], ['--policy-audit-mode']],
  ])("as %s, %s allows the internet but none of the machine's addresses", async (user, _, policies, options) => {
    const { machine, internet, lab } = await createTopology(user);
    await Promise.all([machine.serve(7000), internet.serve(7001)]);
    startLab(lab, policies, ...options);
    await lab.serve('job', 7002);
    expect(lab.probe('job', ...listTargets(INTERNET_ADDRESSES, 7001), ['tcp', 'example.com', 7001])).toEqual(
      Array(5).fill('ok'),
    );
    machine.runScript(`ip link add late type veth peer name late-peer; ip link set late up; ip address add 192.0.2.7 dev late
      ip address add 2001:db8:7::7 dev lo; ip route add local 192.0.2.128/25 dev lo`);
    await waitUntil(() => runLiveCheck(lab, '192.0.2.130').stdout.includes("the uplink's closed addresses"));
    const machineAddresses = ['198.51.100.2', '2001:db8::2', '192.0.2.7', '2001:db8:7::7', '192.0.2.130'];
    const gateways = ['169.254.1.1', '169.254.2.1', '169.254.2.2', 'fe80::1%eth0', 'fe80::2%eth0', 'fd74:6170:7570::2'];
    expect(await machine.probe(['tcp', '169.254.7.7', 7001], ['tcp', '192.0.2.130', 7000])).toEqual(['ok', 'ok']);
    expect(lab.probe('job', ...listTargets([...machineAddresses, ...gateways], 7000))).not.toContain('ok');
    expect(lab.probe('job', ...listTargets(['169.254.7.7', 'fe80::7%eth0'], 7001))).not.toContain('ok');
    for (const address of machineAddresses) expect(runLiveCheck(lab, address).status).toBe(1);
    expect(lab.tapwall('observe', '--last', '100', '--verdict', 'dropped').stdout).toMatch(
      /192\.0\.2\.7.*DROPPED.*the uplink's closed addresses/,
    );
    expect(await machine.probe(['tcp', '127.0.0.1', 7002])).toEqual(['ECONNREFUSED']);
    expect(await internet.probe(['tcp', '198.51.100.2', 7002])).toEqual(['ECONNREFUSED']);
  });

  test("internet access is blocked when the machine's addresses are no longer reported", async () => {
    const { internet, lab } = await createTopology('root');
    await internet.serve(7001);
    startLab(lab, [ALLOW_ALL]);
    const isReachable = () => lab.probe('job', ['tcp', INTERNET_ADDRESSES[0], 7001]).includes('ok');
    expect(isReachable()).toBe(true);
    process.kill(JSON.parse(readFileSync(`${lab.home}/run/lab-default/uplink.json`, 'utf8')).pid, 'SIGKILL');
    await waitUntil(() => !isReachable());
  });

  test('without --uplink, no traffic leaves the lab', async () => {
    const { internet, lab } = await createTopology('root');
    await internet.serve(7001);
    lab.up('-f', 'examples/store');
    expect(lab.probe('cart', ['tcp', '203.0.113.9', 7001], ['tcp', 'example.com', 7001])).toEqual([
      'timeout',
      'ENOTFOUND',
    ]);
  });
});
