import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';

test('a short seeded run of each fuzz target finds no failure', { tags: 'slow', timeout: 120_000 }, () => {
  const { status, stdout, stderr } = spawnSync(process.execPath, ['scripts/fuzz.js', '10000'], {
    encoding: 'utf8',
    timeout: 110_000,
  });
  expect([status, stdout.match(/10000 inputs, \d{2,} kept/g)?.length], stderr.slice(-3000)).toEqual([0, 10]);
});
