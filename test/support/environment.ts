import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, cpSync, existsSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { onTestFinished } from 'vitest';
import { RUNTIME_DIRECTORY } from './network.ts';

export const CLI = resolve('dist/tapwall.cjs');
export const CORPUS = resolve('../shared/corpus');
export const hasCorpus = existsSync(CORPUS);

/**
 * True if each requirement, `root` or a program, is available. Throws in CI, so that no suite is skipped there.
 * Always false under `npm run test:unit`, which uses only Node.
 */
export function hasRequirements(...requirements) {
  if (import.meta.env.MODE === 'unit') return false;
  const isAvailable = (requirement) =>
    requirement === 'root'
      ? process.getuid?.() === 0
      : spawnSync('sh', ['-c', 'command -v "$0"', requirement]).status === 0;
  const missing = requirements.filter((requirement) => !isAvailable(requirement));
  if (missing.length > 0 && process.env.CI) throw new Error(`CI lacks ${missing.join(', ')}`);
  return missing.length === 0;
}

let tempDirectory: string | undefined;
let tempFileCount = 0;

export function removeTempDirectories() {
  for (const path of [tempDirectory, RUNTIME_DIRECTORY]) if (path) rmSync(path, { recursive: true, force: true });
  tempDirectory = undefined;
}

/** Returns a new path in a directory that is removed after the file's tests. Writes `content` there, if given. */
export function createTempPath(name, content?) {
  tempDirectory ??= mkdtempSync(join(tmpdir(), 'tapwall-test-'));
  const path = join(tempDirectory, `${tempFileCount++}-${name}`);
  if (content !== undefined) writeFileSync(path, content);
  return path;
}

export function runTapwall(args, options = {}) {
  const { status, stdout, stderr } = spawnSync(process.execPath, [CLI, ...args], {
    encoding: 'utf8',
    timeout: 50_000,
    maxBuffer: 1 << 28,
    ...options,
  });
  return { status, stdout, stderr, json: () => JSON.parse(stdout) };
}

/** A tapwall command line whose memory, buffers included, is limited to `megabytes` above a bare Node's. */
export function buildMemoryLimitedCommand(megabytes, ...args) {
  // The limit counts untouched address space, of which Node reserves 500 MB for each of two threads.
  const processStatus = execFileSync(process.execPath, ['-p', "fs.readFileSync('/proc/self/status', 'utf8')"]);
  const kilobytes = 2 * Number(/VmData:\s*(\d+)/.exec(processStatus)[1]) + (megabytes << 10);
  const node = [process.execPath, `--max-old-space-size=${megabytes / 2}`, CLI];
  return ['sh', '-c', `ulimit -d ${kilobytes}; exec "$@"`, 'sh', ...node, ...args];
}

export function parseTsv(text) {
  const [header, ...rows] = text
    .trimEnd()
    .split('\n')
    .map((line) => line.split('\t'));
  return rows.map((row) => Object.fromEntries(header.map((name, i) => [name, row[i]])));
}

export const AS_NOBODY = ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'];

/** Returns a directory owned by `nobody` that contains Node, the build and the examples. */
export function createUnprivilegedCopy() {
  const home = mkdtempSync(join(tmpdir(), 'tapwall-user-'));
  onTestFinished(() => rmSync(home, { recursive: true, force: true }));
  for (const name of ['dist', 'prebuilds', 'examples', 'package.json'])
    cpSync(name, join(home, name), { recursive: true });
  cpSync(realpathSync(process.execPath), join(home, 'node'));
  chmodSync(home, 0o755);
  execFileSync('chown', ['-R', '65534:65534', home]);
  return home;
}

/** The paths of a new key and its self-signed certificate. */
export function createSelfSignedCertificate() {
  const [key, certificate] = [createTempPath('key'), createTempPath('certificate')];
  const request = ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-subj', '/CN=test'];
  execFileSync('openssl', [...request, '-keyout', key, '-out', certificate], { stdio: 'ignore' });
  return [key, certificate];
}
