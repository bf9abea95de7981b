import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import {
  compileObjects,
  createCidrPolicy,
  createDeployment,
  createNetworkPolicy,
  PODS,
} from '../../support/objects.ts';

test('a synthetic address is stable, and avoids the CIDRs of policies', async () => {
  const getFirstPath = async (...extraObjects) =>
    check(await compileObjects([createDeployment('t/web', {}), ...PODS, ...extraObjects]), 't/web', 't/server', 80)
      .paths[0];
  const { src } = await getFirstPath();
  expect((await getFirstPath(createDeployment('t/another', {}))).src).toEqual(src);
  expect((await getFirstPath(createCidrPolicy('198.18.0.0/15'))).verdict).toBe('deny');
  expect((await getFirstPath(createCidrPolicy(`${src.address}/32`))).verdict).toBe('deny');
});

test('0.0.0.0/0 except a private range does not match a workload with no address', async () => {
  const internet = createNetworkPolicy('t/p', {
    policyTypes: ['Egress'],
    egress: [{ to: [{ ipBlock: { cidr: '0.0.0.0/0', except: ['10.0.0.0/8'] } }] }],
  });
  expect(
    check(await compileObjects([createDeployment('t/a', {}), createDeployment('t/b', {}), internet]), 't/a', 't/b', 80)
      .verdict,
  ).toBe('deny');
});
