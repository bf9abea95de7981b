import { readdirSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { compile, load } from '../../../src/index.ts';
import { CORPUS, hasCorpus } from '../../support/environment.ts';

describe.skipIf(!hasCorpus)('load and compile accept the valid Cilium example policies and reject the rest', () => {
  const EXPECTED_ERRORS = {
    'and-statement.yaml': /operator: must be one of .*did you mean "In"/,
    'requires.yaml': /fromRequires: was removed/,
    'kafka.yaml': /rules\.kafka: has been removed/,
    'wildcard-from-endpoints.yaml': /description: unknown field/,
  };
  const files = hasCorpus
    ? readdirSync(`${CORPUS}/cilium-policies`, { recursive: true }).filter((name) => name.endsWith('.yaml'))
    : ['(no corpus)'];
  test.each(files)('%s', async (name) => {
    const clusterPromise = load({ files: [`${CORPUS}/cilium-policies/${name}`] });
    const expectedError = EXPECTED_ERRORS[name.split('/').at(-1)];
    if (expectedError) await expect(clusterPromise).rejects.toThrow(expectedError);
    else expect(compile(await clusterPromise).cluster.policies.length).toBeGreaterThan(0);
  });
});
