import { expect, test } from 'vitest';
import { validateManifests } from '../../src/analysis/lint/validate.ts';
import { formatManifests, PODS } from '../support/objects.ts';

test('an unsupported policy kind is an error, or a finding if the kind is skipped', async () => {
  const text = formatManifests([
    ...PODS,
    { apiVersion: 'crd.antrea.io/v1beta1', kind: 'ClusterNetworkPolicy' },
    { apiVersion: 'security.istio.io/v1', kind: 'AuthorizationPolicy' },
  ]);
  await expect(validateManifests({ text })).rejects.toThrow('--skip-kind ClusterNetworkPolicy');
  expect(await validateManifests({ text, skipKinds: ['ClusterNetworkPolicy.crd.antrea.io'] })).toMatchObject({
    valid: true,
    findings: [{ code: 'skipped-kind' }, { code: 'mesh-policy' }],
  });
});
