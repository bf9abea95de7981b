import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Capture } from '../../src/capture/capture.ts';
import { openInput } from '../../src/capture/inputs.ts';
import { forEachFrame } from '../../src/packet/frame.ts';
import { createTempPath } from '../support/environment.ts';
import { CLIENT, createClientServerObjects, formatManifests, SERVER } from '../support/objects.ts';
import { buildEthernet, buildPcap, buildUdp } from '../support/packets.ts';

// The reader thread's script exists only in the build.
const { check, compile, load, replay } = createRequire(import.meta.url)('../../dist/index.cjs');
const policy = compile(await load({ text: formatManifests(createClientServerObjects()) }));

/** Builds a capture whose frame sizes and verdicts depend on `seed`. 12,000 frames are enough for read-ahead. */
function buildCapture(seed, frameCount, options = {}) {
  const frames = Array.from({ length: 100 }, (_, index) =>
    buildEthernet(
      buildUdp(CLIENT[4], 1024 + index, SERVER[4], index % seed ? 80 : 81, Buffer.alloc(300 + seed + index)),
    ),
  );
  const records = Array.from({ length: frameCount }, (_, index) => ({
    frame: frames[index % 100],
    seconds: index >> 8,
  }));
  return buildPcap(records, options);
}

const largeBytes = buildCapture(2, 12_000);
const large = createTempPath('large.pcap', largeBytes);
const medium = createTempPath('medium.pcap', buildCapture(3, 6000));
const small = createTempPath('small.pcap', buildCapture(5, 300));
const bigEndian = createTempPath('big-endian.pcap', buildCapture(7, 2000, { isBigEndian: true }));
const gzip = createTempPath('in.pcap.gz', gzipSync(buildCapture(11, 12_000)));
const corrupt = createTempPath('corrupt.pcap', Buffer.concat([largeBytes, Buffer.alloc(16, 0xff)]));

async function replayToFiles(paths, options = {}) {
  const outputs = { forwarded: createTempPath('out'), dropped: createTempPath('out'), verdicts: createTempPath('out') };
  const { frames, dropped, bytes } = await replay(policy, paths, { ...outputs, ...options });
  return { frames, dropped, bytes, digests: Object.values(outputs).map((path) => hash('sha256', readFileSync(path))) };
}

test('concurrent replays have the same results and outputs as sequential ones', { tags: 'slow' }, async () => {
  const inputs = [[large, medium], gzip, [gzip, bigEndian], medium, [small, medium], large, [bigEndian, large], small];
  const expected = [];
  for (const paths of inputs) expected.push(await replayToFiles(paths));
  const timer = setInterval(() => check(policy, CLIENT[4], SERVER[4], 80), 1);
  onTestFinished(() => clearInterval(timer));
  for (const intervalMilliseconds of [0, 5, 20]) {
    const replays = inputs.map((paths, index) => sleep(index * intervalMilliseconds).then(() => replayToFiles(paths)));
    expect(await Promise.all(replays)).toEqual(expected);
  }
});

test.skipIf(availableParallelism() < 2).each([
  ['is aborted', () => replay(policy, [large, medium], { loop: 1000, signal: AbortSignal.timeout(20) })],
  ['has a corrupt input', () => expect(replay(policy, [corrupt, medium])).rejects.toThrow(/corrupt at byte/)],
  [
    'cannot write its output',
    () => expect(replay(policy, large, { forwarded: '/dev/full' })).rejects.toThrow(/ENOSPC/),
  ],
  ['is rejected before it reads', () => expect(replay(policy, large, { dropped: large })).rejects.toThrow(/overwrite/)],
])('a replay that %s releases the ring', async (_, runReplay) => {
  await runReplay();
  const onWorker = vi.fn();
  process.once('worker', onWorker);
  expect((await replay(policy, large)).frames).toBe(12_000);
  expect(onWorker.mock.calls.length).toBe(1);
});

test('a read emits no batch after it is aborted while it waits for decompression', async () => {
  const capture = new Capture([await openInput(gzip)]);
  const controller = new AbortController();
  const onBatch = vi.fn(() => setImmediate(() => controller.abort()));
  await capture.read({ onBatch }, controller.signal);
  onBatch.mockClear();
  await sleep(200);
  expect(onBatch.mock.calls.length).toBe(0);
});

test('a merge repairs an outlier that is the first timestamp of a file', async () => {
  const frame = buildEthernet(buildUdp(CLIENT[4], 1024, SERVER[4], 80));
  const paths = [
    [1, 2],
    [9000, 3, 4],
  ].map((times) => createTempPath('part.pcap', buildPcap(times.map((seconds) => ({ frame, seconds })))));
  const times = [];
  await new Capture(await Promise.all(paths.map(openInput))).read({
    onBatch: (batch) => forEachFrame(batch, ({ seconds }) => times.push(seconds - 1_700_000_000)),
  });
  expect(times).toEqual([1, 2, 2, 3, 4]);
});
