import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { openSync, readFileSync, symlinkSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import pcapParser from 'pcap-parser';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, parseTsv, runTapwall } from '../support/environment.ts';
import { buildPcap, parsePcap } from '../support/packets.ts';

const SHOP = 'fixtures/pcaps/shop.pcap';
const capture = readFileSync(SHOP);
const runReplay = (path, ...args) => runTapwall(['replay', path, '-f', 'examples/shop', ...args]);
const pickCounts = ({ frames, forwarded, dropped }) => ({ frames, forwarded, dropped });
const baseline = runReplay(SHOP, '-o', 'json').json();

async function readWithPcapParser(path) {
  const frames = [];
  await once(
    pcapParser.parse(path).on('packet', ({ data }) => frames.push(data)),
    'end',
  );
  return frames;
}

test('real kernel traffic: exactly the forbidden connections are dropped', () => {
  expect(baseline.frames).toBe(parsePcap(capture).length);
  expect(baseline.topDropped.map(({ src, dst, port, reason }) => `${src} ${dst} ${port} ${reason}`).sort()).toEqual([
    '203.0.113.9 shop/db 5432 policy-default-deny-ingress',
    'shop/db 203.0.113.9 443 policy-default-deny-egress',
    'shop/web shop/api 8 policy-default-deny-egress',
    'shop/web shop/db 5432 policy-default-deny-egress',
  ]);
});

test('the summary counts the frames that matched no endpoint', () => {
  const unrelatedPod = 'kind: Pod\napiVersion: v1\nmetadata: {name: lonely}';
  const { stdout } = runTapwall(['replay', SHOP, '-f', '-'], { input: unrelatedPod });
  expect(stdout).toMatch(/ 0 dropped\n[1-9]\d+ frames matched no known endpoint/);
  expect(stdout).toMatch(/frames\/s, [\d.]+ Gbit\/s/);
});

test('the output captures partition the input by verdict', async () => {
  const [forwarded, dropped, verdicts] = ['f.pcap', 'd.pcap', 'v.tsv'].map((name) => createTempPath(name));
  runReplay(SHOP, '--forwarded', forwarded, '--dropped', dropped, '--verdicts', verdicts);
  const rows = parseTsv(readFileSync(verdicts, 'utf8'));
  const selectFrames = (verdict) => parsePcap(capture).filter((_, i) => rows[i].verdict === verdict);
  expect(await readWithPcapParser(forwarded)).toEqual(selectFrames('forwarded'));
  expect(await readWithPcapParser(dropped)).toEqual(selectFrames('dropped'));
});

describe('every encoding of the capture gives the same result', () => {
  const encodings = {
    gzip: gzipSync(capture),
    'big-endian': buildPcap(parsePcap(capture), { isBigEndian: true }),
    nanosecond: buildPcap(parsePcap(capture), { isNanosecond: true }),
  };
  test.each(Object.keys(encodings))('%s, from a file and from standard input', (encoding) => {
    expect(pickCounts(runReplay(createTempPath('capture', encodings[encoding]), '-o', 'json').json())).toEqual(
      pickCounts(baseline),
    );
    expect(
      pickCounts(
        runTapwall(['replay', '-', '-f', 'examples/shop', '-o', 'json'], { input: encodings[encoding] }).json(),
      ),
    ).toEqual(pickCounts(baseline));
  });

  test.skipIf(!hasRequirements('editcap', 'tshark'))('pcapng, with output that tshark can read', () => {
    const [path, dropped] = [createTempPath('in.pcapng'), createTempPath('dropped.pcapng')];
    execFileSync('editcap', ['-F', 'pcapng', SHOP, path]);
    expect(pickCounts(runReplay(path, '-o', 'json', '--dropped', dropped).json())).toEqual(pickCounts(baseline));
    expect(
      execFileSync('tshark', ['-r', dropped], { encoding: 'utf8', stdio: 'pipe' }).trim().split('\n'),
    ).toHaveLength(baseline.dropped);
  });
});

test('a file truncated mid-record yields its complete frames and a warning', () => {
  const { status, stderr, json } = runReplay(createTempPath('cut.pcap', capture.subarray(0, -5)), '-o', 'json');
  expect([status, json().frames]).toEqual([0, baseline.frames - 1]);
  expect(stderr).toContain(`after frame ${baseline.frames - 1}`);
});

test('--loop gives each pass the same verdicts, and --fail-on-drop sets the exit status', () => {
  const { status, json } = runReplay(SHOP, '--loop', '3', '--fail-on-drop', '-o', 'json');
  expect([status, json().dropped]).toEqual([1, baseline.dropped * 3]);
  expect(runReplay(SHOP, '--fail-on-drop', '--enable-policy', 'never').status).toBe(0);
});

test.each([
  ['not a capture', () => [createTempPath('notes.txt', 'hello, world')], /notes\.txt: not a pcap or pcapng capture/],
  ['a missing file', () => ['absent.pcap'], /absent\.pcap: no such file/],
  [
    'an oversized record',
    () => [createTempPath('bad.pcap', Buffer.from(capture).fill(0x7f, 32, 36))],
    /corrupt at byte 24.*limit of 16 MiB/,
  ],
  ['a full disk', () => [SHOP, '--forwarded', '/dev/full'], /\/dev\/full: no space left/],
  ['a report in a missing directory', () => [SHOP, '--html', 'absent/report.html'], /absent: no such file/],
  ['an output over a manifest', () => [SHOP, '--verdicts', 'examples/shop/pods.yaml'], /refusing to overwrite/],
])('%s gives a one-line error and exit status 2', (_, getArgs, message) => {
  const { status, stderr } = runReplay(...getArgs());
  expect(stderr).toMatch(message);
  expect([status, stderr.trim().split('\n').length]).toEqual([2, 1]);
});

test('an error ends the command without process.exit(), which can hang Node', () => {
  const env = { ...process.env, NODE_OPTIONS: '--import=data:text/javascript,process.exit=process.abort' };
  expect(runTapwall(['replay', 'absent.pcap', '-f', 'examples/shop'], { env }).status).toBe(2);
});

test('a failed replay leaves an existing output intact, and a successful one replaces it', () => {
  const existingOutput = createTempPath('older.pcap', capture);
  expect(runReplay(SHOP, '--dropped', existingOutput, '--verdicts', 'absent/v.tsv').status).toBe(2);
  expect(runReplay(createTempPath('notes.txt', 'no capture'), '--dropped', existingOutput).status).toBe(2);
  expect(readFileSync(existingOutput)).toEqual(capture);
  runReplay(SHOP, '--dropped', existingOutput);
  expect(parsePcap(readFileSync(existingOutput))).toHaveLength(baseline.dropped);
});

test('a missing option value or -f gives exit status 2', () => {
  expect(runReplay(SHOP, '--html', '--coverage')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("'--html <file>' argument missing"),
  });
  expect(runTapwall(['replay', SHOP, '--fail-on-drop'])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('no manifests'),
  });
});

test('an output never overwrites the capture, even through a link', () => {
  const [path, link] = [createTempPath('in.pcap', capture), createTempPath('link.pcap')];
  symlinkSync(path, link);
  expect(runReplay(path, '--dropped', link).status).toBe(2);
  expect(readFileSync(path)).toEqual(capture);
});

test('a capture large enough for a second thread gives the same result as through a pipe', () => {
  const path = createTempPath(
    'large.pcap',
    Buffer.concat([capture, ...Array(Math.ceil(2 ** 28 / capture.length) + 50).fill(capture.subarray(24))]),
  );
  const omitTimings = ({ json }) => ({ ...json(), seconds: 0, framesPerSecond: 0, gigabitsPerSecond: 0 });
  const piped = runTapwall(['replay', '-', '-f', 'examples/shop', '-o', 'json'], {
    stdio: [openSync(path, 'r'), 'pipe', 'pipe'],
  });
  expect(omitTimings(runReplay(path, '-o', 'json'))).toEqual(omitTimings(piped));
  expect(piped.json().frames % baseline.frames).toBe(0);
});
