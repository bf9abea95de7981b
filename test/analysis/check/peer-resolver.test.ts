import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import { runInShop } from '../../support/cli.ts';
import { compileObjects, DENY_ALL_INGRESS, PODS } from '../../support/objects.ts';

test('cluster-internal DNS names are never treated as world names', async () => {
  const tables = await compileObjects([...PODS, DENY_ALL_INGRESS]);
  expect(
    ['server.t', 'server.t.svc.cluster.local', 'server.set.t.svc'].map(
      (name) => check(tables, 't/client', name, 80).verdict,
    ),
  ).toEqual(Array(3).fill('deny'));
  for (const name of ['t.server', 'absent.t.svc'])
    expect(() => check(tables, 't/client', name, 80)).toThrow('looks like a name in the cluster');
});

test('a hypothetical pod cannot declare a port above 65535', () => {
  const { status, stderr } = runInShop('check', 'shop/web', 'shop/app=db,:postgres=70968', 'postgres');
  expect([status, stderr]).toEqual([2, expect.stringContaining('70968 is not a port number')]);
});
