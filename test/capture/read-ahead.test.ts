import { execFileSync, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { CLI, createTempPath, hasRequirements } from '../support/environment.ts';
import { CLIENT, createClientServerObjects, formatManifests, SERVER } from '../support/objects.ts';
import { buildEthernet, buildPcap, buildUdp, fragmentPacket } from '../support/packets.ts';

const manifests = createTempPath('m.yaml', formatManifests(createClientServerObjects()));
/** Builds records of varied sizes, one larger than the window's wrap threshold, and out-of-order fragments. */
const buildFrames = (i) => {
  const randomPayload = createHash('shake256', { outputLength: (i * 37) % 1400 })
    .update(String(i))
    .digest();
  const packet = buildUdp(
    CLIENT[i % 2 ? 4 : 6],
    1024 + (i % 3000),
    SERVER[i % 2 ? 4 : 6],
    i % 7 ? 80 : 81,
    Buffer.concat([Buffer.alloc(32), randomPayload]),
  );
  const packets = i % 500 === 0 ? fragmentPacket(packet, [[16], [0, 16]], i) : [packet];
  return packets.map((ipPacket) => Buffer.concat([buildEthernet(ipPacket), Buffer.alloc(i === 9000 ? 3 << 20 : 0)]));
};
const bytes = buildPcap(Array.from({ length: 20_000 }, (_, i) => buildFrames(i)).flat());
const capture = createTempPath('long.pcap', bytes);

/** Runs `replay` in a subprocess, and evaluates the source text `onWorker` for each worker thread started. */
function replayInSubprocess(onWorker, path = capture) {
  const script = `
    const { compile, load, replay } = require(${JSON.stringify(resolve('dist/index.cjs'))});
    let threads = 0;
    process.on('worker', (worker) => { threads++; ${onWorker} });
    load({ files: [process.argv[1]] })
      .then((cluster) => replay(compile(cluster), process.argv[2], { verdicts: '/dev/null' }))
      .then(({ frames }) => console.log(frames, threads), ({ message }) => console.log(message));`;
  return execFileSync(process.execPath, ['-e', script, manifests, path], {
    encoding: 'utf8',
    input: path === '-' ? bytes : '',
  }).trim();
}

describe.skipIf(availableParallelism() < 2)('the reader thread', () => {
  const gzipPath = createTempPath('long.pcap.gz', gzipSync(bytes, { level: 1 }));

  test('is used for files, gzip and pipes, including when outputs are written', () => {
    expect([capture, gzipPath, '-'].map((path) => replayInSubprocess('', path))).toEqual(Array(3).fill('20040 1'));
  });

  test.skipIf(!hasRequirements('taskset'))('produces the same outputs as a single-threaded replay', () => {
    const computeOutputDigests = (prefix, path) => {
      const outputs = ['--forwarded', '--dropped', '--verdicts'].map((option) => [option, createTempPath('out')]);
      const [command, ...args] = [...prefix, process.execPath, CLI, 'replay', path, '-f', manifests, ...outputs.flat()];
      expect(spawnSync(command, args, { input: path === '-' ? bytes : '' }).status).toBe(0);
      return outputs.map(([, file]) => createHash('sha256').update(readFileSync(file)).digest('hex'));
    };
    const singleThreadDigests = computeOutputDigests(
      ['taskset', '-c', /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1]],
      capture,
    );
    expect([capture, gzipPath, '-'].map((path) => computeOutputDigests([], path))).toEqual(
      Array(3).fill(singleThreadDigests),
    );
  });

  test('fails the replay if it exits early', () => {
    expect(replayInSubprocess('worker.terminate();')).toMatch(/long\.pcap: the reader thread exited unexpectedly/);
  });
});
