import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { createTempPath, hasRequirements } from '../support/environment.ts';
import { network } from './live/rig.ts';

// The tarball is unpacked outside the checkout, with no install script and no dependencies.
const installDirectory = createTempPath('installed');
const root = join(installDirectory, 'package');
const cli = join(root, 'dist/tapwall.cjs');
const RUN_ARGS = ['run', '-f', 'examples/shop', '--port', 'tap:a', '--port', 'tap:b'];
const runReplay = () =>
  execFileSync(process.execPath, [cli, 'replay', 'fixtures/pcaps/shop.pcap', '-f', 'examples/shop'], {
    encoding: 'utf8',
  });

beforeAll(() => {
  // Packed from a copy without `prepare`, which would rebuild dist under the other tests.
  const copy = join(installDirectory, 'checkout');
  const { files } = JSON.parse(readFileSync('package.json', 'utf8'));
  mkdirSync(copy, { recursive: true });
  for (const name of ['package.json', '.gitignore', ...files].filter(existsSync))
    cpSync(name, join(copy, name), { recursive: true });
  execFileSync('sh', ['-ec', 'npm pkg delete scripts.prepare; tar -xzf "$(npm pack --silent)" -C ..'], { cwd: copy });
});

test('the packed CLI runs replay, and the tarball contains its declared types', () => {
  expect(runReplay()).toContain('174 forwarded');
  const { exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  expect(readFileSync(join(root, exports['.'].types), 'utf8')).toContain('function check');
});

test.skipIf(!hasRequirements('root', 'ip'))(
  'run uses the prebuilt addon and reports a missing one, which replay does not need',
  async () => {
    const host = network.createHost();
    expect(await (await host.start(process.execPath, cli, ...RUN_ARGS).waitForOutput(/ready/)).stop()).toBe(0);
    rmSync(join(root, 'prebuilds'), { recursive: true });
    expect(await host.run(process.execPath, cli, ...RUN_ARGS)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('native addon'),
    });
    expect(runReplay()).toContain('174 forwarded');
  },
);
