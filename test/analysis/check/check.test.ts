import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import {
  compileObjects,
  createCidrPolicy,
  createNode,
  createPod,
  DENY_ALL_INGRESS,
  PODS,
} from '../../support/objects.ts';

test('dual-stack peers must be allowed in both families, and a difference is reported', async () => {
  const result = check(await compileObjects([...PODS, createCidrPolicy('10.0.0.0/24')]), 't/client', 't/server', 80);
  expect(result).toMatchObject({
    verdict: 'deny',
    notes: ['the verdicts differ: allowed over IPv4; denied over IPv6'],
  });
});

test("a pod's local node and the pod itself are always allowed; remote nodes are not", async () => {
  const tables = await compileObjects([
    createNode('n1', {}, ['192.0.2.1']),
    createNode('n2', {}, ['192.0.2.2']),
    createPod('t/a', {}, ['10.0.0.1'], { nodeName: 'n1' }),
    DENY_ALL_INGRESS,
  ]);
  expect(['192.0.2.1', 't/a', '192.0.2.2'].map((src) => check(tables, src, 't/a', 80).verdict)).toEqual([
    'allow',
    'allow',
    'deny',
  ]);
});
