import { expect, test } from 'vitest';
import { listReachable } from '../../support/cilium.ts';
import { createClientPolicy, createPod } from '../../support/objects.ts';

test('the service account label comes from serviceAccountName and cannot be spoofed with a pod label', async () => {
  const key = 'io.cilium.k8s.policy.serviceaccount';
  const pods = [
    createPod('t/real', {}, ['10.1.0.1'], { serviceAccountName: 'vault' }),
    createPod('t/spoofed', { [key]: 'vault' }, ['10.1.0.2']),
  ];
  expect(
    await listReachable(
      [...pods, createClientPolicy({ egress: [{ toEndpoints: [{ matchLabels: { [key]: 'vault' } }] }] })],
      ['t/real', 't/spoofed'],
    ),
  ).toEqual(['t/real']);
});
