import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, truncateSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { buildMemoryLimitedCommand, CLI, createTempPath, runTapwall } from '../support/environment.ts';
import { waitUntil } from '../support/network.ts';
import { createNetworkPolicy, createPod, formatManifests, selectApp } from '../support/objects.ts';
import { buildPcap, concatBytes, encodeUint16, encodeUint32, parsePcap } from '../support/packets.ts';

const SHOP_PCAP = 'fixtures/pcaps/shop.pcap';
const POLICY_HEADER = 'apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: p}\n';

function createSparseFile(name, size) {
  const path = createTempPath(name, '');
  truncateSync(path, size);
  return path;
}

const buildCheckArgs = (path) => ['check', '10.0.0.1', '10.0.0.2', '80', '-f', path];
const buildReplayArgs = (path) => ['replay', path, '-f', 'examples/shop'];
const aliases = Array.from({ length: 30 }, (_, i) => `  a${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]`).join('\n');

function formatAliasedPolicies() {
  const anchoredSpec = `&spec {ingress: [&rule {from: [&peer {podSelector: {}}${', *peer'.repeat(400)}]}${', *rule'.repeat(400)}]}`;
  const formatItem = (_, i) =>
    `- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p${i}}, spec: ${i ? '*spec' : anchoredSpec}}`;
  return `kind: List\nitems:\n${Array.from({ length: 1000 }, formatItem).join('\n')}`;
}

/** Each pod has a distinct peer and 250 port classes, which requires 8,000 x 250 bitsets of 8,000 bits. */
function formatOversizedPolicies() {
  const buildPeers = (i) => [{ podSelector: selectApp(`a${i}`) }];
  const createPodAndPolicy = (_, i) => [
    createPod(`t/p${i}`, { app: `a${i}` }),
    createNetworkPolicy(`t/p${i}`, { podSelector: selectApp(`a${i}`), ingress: [{ from: buildPeers(i) }] }),
  ];
  const ingress = Array.from({ length: 250 }, (_, i) => ({ from: buildPeers(i), ports: [{ port: i + 1 }] }));
  return formatManifests([
    ...Array.from({ length: 8000 }, createPodAndPolicy).flat(),
    createNetworkPolicy('t/all', { podSelector: {}, ingress }),
  ]);
}

const sectionHeaderBlock = concatBytes(
  encodeUint32(0x0a0d0d0a),
  encodeUint32(28),
  encodeUint32(0x1a2b3c4d),
  encodeUint16(1),
  encodeUint16(0),
  encodeUint32(-1),
  encodeUint32(-1),
  encodeUint32(28),
);

test.each([
  ['a huge manifest', () => buildCheckArgs(createSparseFile('big.yaml', 2 ** 33)), /big\.yaml.*256 MiB/],
  [
    'deep YAML',
    () => buildCheckArgs(createTempPath('deep.yaml', `${POLICY_HEADER}spec: ${'['.repeat(1e5)}${']'.repeat(1e5)}`)),
    /deep\.yaml.*100/,
  ],
  [
    'deep JSON',
    () =>
      buildCheckArgs(
        createTempPath(
          'deep.json',
          formatManifests([createNetworkPolicy('t/p', { x: 0 })]).replace(
            ':0',
            `:${'['.repeat(1e5)}${']'.repeat(1e5)}`,
          ),
        ),
      ),
    /deep\.json.*100/,
  ],
  [
    'an alias bomb',
    () => buildCheckArgs(createTempPath('bomb.yaml', `${POLICY_HEADER}spec:\n  a0: &a0 x\n${aliases}`)),
    /bomb\.yaml.*limit/,
  ],
  [
    'many objects that each expand within the limit',
    () => buildCheckArgs(createTempPath('many.yaml', formatAliasedPolicies())),
    /many\.yaml:1.*10000000/,
  ],
  [
    'a policy whose tables are too large',
    () => buildCheckArgs(createTempPath('wide.json', formatOversizedPolicies())),
    /wide\.json:\d+: .*1024 MiB/,
  ],
  [
    'a cyclic alias',
    () => buildCheckArgs(createTempPath('loop.yaml', `${POLICY_HEADER}spec: &a {ingress: [*a]}`)),
    /loop\.yaml.*limit/,
  ],
  [
    'a huge gzipped record',
    () => buildReplayArgs(createTempPath('big.gz', gzipSync(concatBytes(buildPcap([]), Buffer.alloc(2 ** 26, 0x7f))))),
    /big\.gz.*16 MiB/,
  ],
  [
    'a huge pcapng block',
    () =>
      buildReplayArgs(
        createTempPath(
          'big.pcapng',
          concatBytes(sectionHeaderBlock, encodeUint32(6), encodeUint32(2 ** 31), Buffer.alloc(64)),
        ),
      ),
    /big\.pcapng.*16 MiB/,
  ],
])('%s is rejected within the memory and time limits', (_, buildArgs, message) => {
  const [command, ...rest] = buildMemoryLimitedCommand(768, ...buildArgs());
  const { status, stderr } = spawnSync(command, rest, { encoding: 'utf8', timeout: 30_000 });
  expect([status, stderr]).toEqual([2, expect.stringMatching(message)]);
  expect(stderr).not.toMatch(/^\s+at /m);
});

test.each([
  ['a silent exit with status 0', [], /^0\n$/],
  [
    'an error if another output is truncated',
    ['--dropped', createTempPath('cut.pcap')],
    /<stdout>: the pipe was closed.*\n2\n$/,
  ],
  ['an error if the exit status reports drops', ['--fail-on-drop'], /the pipe was closed.*\n2\n$/],
])('a closed pipe is %s', (_, extraArgs, expectedStderr) => {
  const capturePath = createTempPath(
    'long.pcap',
    buildPcap(
      Array(200)
        .fill(parsePcap(readFileSync(SHOP_PCAP)))
        .flat(),
    ),
  );
  const command = [process.execPath, CLI, ...buildReplayArgs(capturePath), '--verdicts', '-', ...extraArgs];
  const { stdout, stderr } = spawnSync('sh', ['-c', '{ "$@"; echo $? >&2; } | head -c 5', 'sh', ...command], {
    encoding: 'utf8',
  });
  expect([stdout, stderr]).toEqual(['frame', expect.stringMatching(expectedStderr)]);
});

test('SIGINT during replay leaves a valid output capture', async () => {
  const forwarded = createTempPath('out.pcap');
  const child = spawn(process.execPath, [CLI, ...buildReplayArgs('-'), '--forwarded', forwarded]);
  const capture = buildPcap(
    Array(200)
      .fill(parsePcap(readFileSync(SHOP_PCAP)))
      .flat(),
  );
  await new Promise((resolve) => child.stdin.write(capture.subarray(0, -7), resolve));
  await waitUntil(() => existsSync(forwarded));
  child.kill('SIGINT');
  await once(child, 'close');
  const { stderr, json } = runTapwall([...buildReplayArgs(forwarded), '-o', 'json']);
  expect([stderr, json().frames > 0]).toEqual(['', true]);
});
