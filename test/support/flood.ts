import { spawn } from 'node:child_process';
import { Readable } from 'node:stream';
import { json, text } from 'node:stream/consumers';
import { expect } from 'vitest';
import { createEgressPolicy, createPortRule } from './connection.ts';
import { buildMemoryLimitedCommand, createTempPath } from './environment.ts';
import { CLIENT, formatManifests, OTHER, PODS } from './objects.ts';
import { buildEthernet, buildPcap, buildTcp } from './packets.ts';

const ANY_NAME_RULES = { rules: { dns: [{ matchPattern: '*' }] } };
const MANIFESTS = formatManifests([
  ...PODS,
  createEgressPolicy([
    createPortRule(22, {}),
    createPortRule(53, ANY_NAME_RULES, 'ANY'),
    createPortRule(54, { rules: { dns: [{ matchName: 'only.test' }] } }),
    createPortRule(80, { rules: { http: [{ path: '/' }] } }),
    createPortRule(443, { serverNames: ['ok.test'] }),
    { toFQDNs: [{ matchPattern: '**.test' }] },
  ]),
]);

/**
 * Replays `buildPackets(i)` for `count` iterations under a memory limit, then asserts that a final packet is still denied
 * by policy. Callers choose `count` to exceed a table's capacity several times.
 */
export async function replayFlood(count, buildPackets, megabytes = 768, expectedStderr = /^$/) {
  function* generateCapture() {
    yield buildPcap([]);
    for (let i = 0; i < count; i++)
      yield buildPcap(buildPackets(i).map((packet) => buildEthernet(packet))).subarray(24);
    yield buildPcap([buildEthernet(buildTcp(CLIENT[4], 9, OTHER[4], 23))]).subarray(24);
  }
  const [command, ...args] = buildMemoryLimitedCommand(
    megabytes,
    'replay',
    '-',
    '-f',
    createTempPath('floods.yaml', MANIFESTS),
    '-o',
    'json',
    '--max-flows',
    '100000',
  );
  const child = spawn(command, args, { timeout: 100_000 });
  Readable.from(generateCapture()).pipe(child.stdin.on('error', () => {}));
  const [result, stderr] = await Promise.all([json(child.stdout).catch(() => undefined), text(child.stderr)]);
  expect([stderr, result?.reasons['policy-default-deny-egress']]).toEqual([expect.stringMatching(expectedStderr), 1]);
  return result;
}

export const getWorldAddress = (i) => `100.${64 + (i >> 16)}.${(i >> 8) & 255}.${i & 255}`;
