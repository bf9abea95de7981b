import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import { compileObjects, createNetworkPolicy, createPod, PODS, selectApp } from '../../support/objects.ts';

test('a finished pod owns no address', async () => {
  const finishedPod = createPod('t/done', { app: 'done' }, ['10.0.0.1']);
  finishedPod.status.phase = 'Succeeded';
  const tables = await compileObjects([
    finishedPod,
    ...PODS,
    createNetworkPolicy('t/p', { ingress: [{ from: [{ podSelector: selectApp('done') }] }] }),
  ]);
  expect(check(tables, '10.0.0.1', 't/server', 80)).toMatchObject({
    verdict: 'deny',
    paths: [{ src: { name: 't/client' } }],
  });
  expect(() => check(tables, 't/done', 't/server', 80)).toThrow('has finished');
});
