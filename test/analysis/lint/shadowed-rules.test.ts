import { expect, test } from 'vitest';
import { validateManifests } from '../../../src/analysis/lint/validate.ts';
import { createClientPolicy, formatManifests, PODS, selectApp } from '../../support/objects.ts';

test.each([
  [{ fromEntities: ['world'] }, { fromEntities: ['world', 'host', 'remote-node'] }],
  [
    { fromEndpoints: [selectApp('client')] },
    { fromEndpoints: [{ matchExpressions: [{ key: 'app', operator: 'In', values: ['client', 'absent'] }] }] },
  ],
])('reports the narrower of two rules as shadowed, regardless of existing endpoints (%#)', async (...ingress) => {
  expect(
    (await validateManifests({ text: formatManifests([...PODS, createClientPolicy({ ingress })]) })).findings,
  ).toMatchObject([{ code: 'shadowed', field: 'spec.ingress[0]' }]);
});
