import { spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { createTempPath } from './support/environment.ts';

test.each([
  ['datapath/conntrack', '../../packet/descriptor.ts', 0],
  ['packet', '../datapath/conntrack/table.ts', 1],
  ['datapath/conntrack', '../l7/inspector.ts', 1],
  ['brand-new', '../packet/descriptor.ts', 1],
  ['analysis', '../policy/compiler/layout.ts', 1],
])('scripts/layers.js: an import in %s of %s exits with status %i', (directory, path, status) => {
  const root = createTempPath('src');
  mkdirSync(`${root}/${directory}`, { recursive: true });
  writeFileSync(`${root}/${directory}/a.ts`, `import { a } from '${path}';`);
  expect(spawnSync(process.execPath, ['scripts/layers.js', root]).status).toBe(status);
});
