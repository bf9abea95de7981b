import { describe, expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import {
  compileObjects,
  createCiliumPolicy,
  createNamespace,
  createNetworkPolicy,
  selectApp,
} from '../../support/objects.ts';
import { createDbPolicy, SHOP_WORKLOADS } from '../../support/shop.ts';

describe('check assumptions', () => {
  const getNotes = async (objects, options = {}) =>
    check(await compileObjects([...SHOP_WORKLOADS, ...objects], options), 'shop/api', 'shop/db', 5432).notes.join();
  const cidrPolicy = createDbPolicy([{ ipBlock: { cidr: '10.0.0.0/8' } }]);
  const teamPolicy = createDbPolicy([{ namespaceSelector: { matchLabels: { team: 'x' } } }]);

  test('adds a note if the verdict depends on a synthetic address', async () => {
    expect(await getNotes([cidrPolicy])).toMatch(/address assigned to shop\/api/);
    expect(await getNotes([cidrPolicy], { podCidrs: ['10.244.0.0/16'] })).toBe('');
    expect(await getNotes([createDbPolicy([{ ipBlock: { cidr: '10.0.0.0/8' } }], [{ port: 1 }])])).toBe('');
  });

  test('adds a note if the verdict depends on a Namespace that is not in the input', async () => {
    expect(await getNotes([teamPolicy])).toMatch(/labels of Namespace shop/);
    expect(await getNotes([teamPolicy, createNamespace('shop', {})])).toBe('');
  });

  test('throws if the verdict depends on the port names of a hypothetical pod', async () => {
    const tables = await compileObjects([
      ...SHOP_WORKLOADS,
      createNetworkPolicy('shop/pg', { podSelector: selectApp('pg'), ingress: [{ ports: [{ port: 'sql' }] }] }),
    ]);
    expect(() => check(tables, 'shop/api', 'shop/app=pg', 5432)).toThrow('names port 5432 "sql"');
    expect(check(tables, 'shop/api', 'shop/app=pg', 'sql').verdict).toBe('allow');
    expect(check(tables, 'shop/api', 'shop/app=pg', '53/udp').verdict).toBe('deny');
  });

  test('throws if the verdict depends on where the API server runs', async () => {
    const tables = await compileObjects([
      ...SHOP_WORKLOADS,
      createCiliumPolicy('shop/api', { endpointSelector: selectApp('api'), egress: [{ toEntities: ['world'] }] }),
    ]);
    expect(() => check(tables, 'shop/api', 'kube-apiserver', 443)).toThrow('whether the API server runs on a node');
    expect(['world', 'host'].map((peer) => check(tables, 'shop/api', peer, 443).verdict)).toEqual(['allow', 'deny']);
  });
});
