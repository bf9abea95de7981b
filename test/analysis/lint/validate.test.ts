import { describe, expect, test } from 'vitest';
import { validateManifests } from '../../../src/analysis/lint/validate.ts';
import { createNetworkPolicy, formatManifests, selectApp } from '../../support/objects.ts';

describe('validate: findings', () => {
  test('lints policies when the input has no endpoints', async () => {
    const { findings } = await validateManifests({
      text: formatManifests([createNetworkPolicy('t/p', { podSelector: selectApp('x'), policyTypes: ['Egress'] })]),
    });
    expect(findings).toMatchObject([{ code: 'no-dns' }]);
  });
});
