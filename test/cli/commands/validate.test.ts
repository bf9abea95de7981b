import { expect, test } from 'vitest';
import { runTapwall } from '../../support/environment.ts';
import { createClientPolicy, formatManifests, POLICY_HEADER } from '../../support/objects.ts';

test('findings fail only with --strict, and examples/shop has none', () => {
  const input = formatManifests([createClientPolicy({ ingress: [{}] })]);
  const statuses = [
    runTapwall(['validate', '-f', '-'], { input }),
    runTapwall(['validate', '-f', '-', '--strict'], { input }),
    runTapwall(['validate', '-f', 'examples/shop', '--strict']),
  ];
  expect(statuses.map(({ status }) => status)).toEqual([0, 1, 0]);
});

test('validate escapes terminal control characters from a manifest', () => {
  const { stdout } = runTapwall(['validate', '-f', '-'], { input: `${POLICY_HEADER}"\\e[2J": 1` });
  expect(stdout).toContain('\\u{1b}[2J: unknown field');
});
