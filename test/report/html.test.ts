import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { createTempPath, runTapwall } from '../support/environment.ts';
import { PODS } from '../support/objects.ts';
import { createGetOnlyPolicy, REPLAY_SHOP_ARGS } from '../support/report.ts';

test('--html - writes only the page, with the licenses of its libraries', () => {
  for (const args of [
    REPLAY_SHOP_ARGS,
    ['matrix', '-f', 'examples/shop'],
    ['diff', '--base', 'examples/shop', '-f', 'examples/shop'],
  ])
    expect(runTapwall([...args, '--html', '-']).stdout).toMatch(
      /^<!doctype.*cytoscape.*Permission is hereby granted.*<\/html>\n$/s,
    );
});

test.each([
  ['JSON on one line', (objects) => JSON.stringify({ apiVersion: 'v1', kind: 'List', items: objects })],
  ['indented JSON', (objects) => JSON.stringify({ apiVersion: 'v1', kind: 'List', items: objects }, null, 2)],
])("a rule from %s is shown as YAML, without the file's other objects", (_, serialize) => {
  const secret = { apiVersion: 'v1', kind: 'Secret', metadata: { name: 's' }, stringData: { key: 'hunter2' } };
  const [input, path] = [
    createTempPath('m.json', serialize([...PODS, createGetOnlyPolicy('/public'), secret])),
    createTempPath('report.html'),
  ];
  runTapwall(['matrix', '-f', input, '--html', path]);
  const page = readFileSync(path, 'utf8');
  expect([page.includes('"toPorts:"'), page.includes('hunter2')]).toEqual([true, false]);
});
