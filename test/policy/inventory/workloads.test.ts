import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import {
  compileObjects,
  createCidrPolicy,
  createDeployment,
  createNetworkPolicy,
  createPod,
  PODS,
} from '../../support/objects.ts';

test('a workload name resolves to its pods if they are in the manifests', async () => {
  const replica = createPod('t/web-5d-x', { 'pod-template-hash': '5d' }, ['10.0.0.9']);
  replica.metadata.ownerReferences = [{ kind: 'ReplicaSet', name: 'web-5d' }];
  const tables = await compileObjects([
    replica,
    createDeployment('t/web', {}),
    ...PODS,
    createCidrPolicy('10.0.0.9/32'),
  ]);
  expect(check(tables, 't/web', 't/server', 80).verdict).toBe('allow');
});

test("a Job's synthetic pod has the labels that its controller adds", async () => {
  const job = { ...createDeployment('t/migrate', {}), apiVersion: 'batch/v1', kind: 'Job' };
  const policy = createNetworkPolicy('t/p', {
    podSelector: { matchLabels: { 'job-name': 'migrate' } },
    policyTypes: ['Egress'],
  });
  expect(check(await compileObjects([job, policy]), 't/migrate', '203.0.113.1', 80).verdict).toBe('deny');
});
