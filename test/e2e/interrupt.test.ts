import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createWriteStream, existsSync, readFileSync, statSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { compile, diff, learn, load, replay } from '../../src/index.ts';
import { CLI, createTempPath } from '../support/environment.ts';
import { formatFlowLines, LOG } from '../support/hubble.ts';
import { waitUntil } from '../support/network.ts';
import { buildPcap, parsePcap } from '../support/packets.ts';

const SHOP_PCAP = 'fixtures/pcaps/shop.pcap';
const EXIT_INTERRUPTED = 130;
const files = ['examples/shop'];
const shop = compile(await load({ files }));
const frames = Array(1000)
  .fill(parsePcap(readFileSync(SHOP_PCAP)))
  .flat();
const capturePath = createTempPath('long.pcap', buildPcap(frames));
const LOG_REPEAT_COUNT = 20_000;
const logPath = createTempPath('long.json', formatFlowLines(LOG).repeat(LOG_REPEAT_COUNT));

function startReplay(...args) {
  const child = spawn(process.execPath, [CLI, 'replay', '-f', 'examples/shop', '-o', 'json', ...args]);
  onTestFinished(() => void child.kill('SIGKILL'));
  return child;
}

/** Sends SIGINT, and returns the exit status and the number of frames in the result. */
async function interruptReplay(child) {
  child.kill('SIGINT');
  const [chunks, [status]] = await Promise.all([child.stdout.toArray(), once(child, 'close')]);
  return { status, frameCount: JSON.parse(chunks.join('')).frames };
}

test.each([
  ['a capture', capturePath, '--flows', frames.length],
  ['a flow log', logPath, '--verdicts', LOG.length * LOG_REPEAT_COUNT],
])('SIGINT stops the replay of %s', async (_, inputPath, outputOption, totalCount) => {
  const outputPath = createTempPath('output');
  const child = startReplay(inputPath, outputOption, outputPath);
  await expect.poll(() => statSync(outputPath).size, { interval: 2, timeout: 30_000 }).toBeGreaterThan(0);
  const { status, frameCount } = await interruptReplay(child);
  expect(status).toBe(EXIT_INTERRUPTED);
  expect(frameCount).toBeLessThan(totalCount);
});

test('SIGINT stops --loop over a small capture', async () => {
  const outputPath = createTempPath('verdicts.tsv');
  const child = startReplay(SHOP_PCAP, '--loop', '5000', '--max-flows', '1024', '--verdicts', outputPath);
  await waitUntil(() => existsSync(outputPath));
  const { status, frameCount } = await interruptReplay(child);
  expect(status).toBe(EXIT_INTERRUPTED);
  expect(frameCount).toBeLessThan(frames.length * 5);
});

test('SIGINT that also closes the output pipe is not a success', async () => {
  const child = startReplay(capturePath, '--flows', '-');
  await once(child.stdout, 'readable');
  child.kill('SIGINT');
  child.stdout.destroy();
  expect((await once(child, 'exit'))[0]).toBe(EXIT_INTERRUPTED);
});

test('signal stops a flow log on an idle pipe, and the result covers the flows already read', async () => {
  const pipePath = createTempPath('pipe');
  execFileSync('mkfifo', [pipePath]);
  const writer = createWriteStream(pipePath);
  onTestFinished(() => void writer.destroy());
  writer.write(formatFlowLines(LOG));
  expect((await replay(shop, pipePath, { signal: AbortSignal.timeout(1000) })).frames).toBe(LOG.length);
}, 10_000);

// Below the read-ahead threshold, because the reader thread exists only in dist/.
const shortCapturePath = createTempPath('short.pcap', buildPcap(frames.slice(0, 10_000)));

test.each([shortCapturePath, logPath])('signal rejects learn and diff (input %#)', async (path) => {
  const expected = { name: 'TimeoutError' };
  await expect(learn(shop, path, { signal: AbortSignal.timeout(1) })).rejects.toMatchObject(expected);
  const options = { files, base: files, traffic: [path], signal: AbortSignal.timeout(1) };
  await expect(diff(options)).rejects.toMatchObject(expected);
});
