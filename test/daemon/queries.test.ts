import { expect, test } from 'vitest';
import { listNames } from '../../src/daemon/control/queries.ts';
import { toIpv4Address } from '../../src/net/address.ts';
import { RESOLVER } from '../support/dns.ts';
import { compileObjects, PODS } from '../support/objects.ts';

test('listNames has one row, with the later expiry, for a name resolved over both UDP and TCP', async () => {
  const nowSeconds = Math.floor(Date.now() / 1000);
  const names = [
    { name: 'a.test', expires: nowSeconds + 60, resolver: RESOLVER },
    { name: 'a.test', expires: nowSeconds + 6000, resolver: { ...RESOLVER, protocol: 6 } },
  ];
  const state = { compiled: await compileObjects(PODS), assignment: { endpoints: [] } };
  const controlPlane = {
    policyStore: { state, getPortSpec: () => undefined },
    forwarder: { dumpTable: async (_, visit) => visit(0, { address: toIpv4Address(1), names }) },
  };
  const { total, items } = await listNames(controlPlane, { filter: {}, limit: 10 });
  expect([total, items.length]).toEqual([1, 1]);
  expect(items[0].expiresInSeconds).toBeGreaterThan(60);
});
