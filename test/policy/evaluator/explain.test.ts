import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import { CLIENT, compileObjects, createCiliumPolicy, PODS, selectApp } from '../../support/objects.ts';

test('explanations include the labels and description of an item of specs', async () => {
  const spec = {
    endpointSelector: selectApp('client'),
    description: 'why',
    labels: [{ key: 'team', value: 'a' }],
    egressDeny: [{ toEntities: ['world'] }],
  };
  const { egress } = check(
    await compileObjects([...PODS, { ...createCiliumPolicy('t/p'), specs: [spec] }]),
    CLIENT[4],
    '1.1.1.1',
    80,
  ).paths[0];
  expect(egress.decidedBy).toMatchObject({
    field: 'specs[0].egressDeny[0]',
    description: 'why',
    labels: expect.arrayContaining(['unspec:team=a', 'k8s:io.cilium.k8s.policy.name=p']),
  });
});
