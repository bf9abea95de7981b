import { expect, test } from 'vitest';
import { startInformer } from '../support/informer.ts';
import { createListResponse } from '../support/mock-api-server.ts';
import { waitUntil } from '../support/network.ts';
import { createAdminPolicy } from '../support/objects.ts';

test('a 404 from an unready server removes no policy; a fail-closed fallback keeps only deny rules', async () => {
  const rules = ['Allow', 'Deny'].map((action) => ({ action, to: [{ fromTheFuture: {} }] }));
  let isListed = false;
  const { informer } = await startInformer((resource) => {
    if (resource === 'readyz') return [500, {}];
    if (resource !== 'adminnetworkpolicies') return undefined;
    if (isListed) return [404, {}];
    isListed = true;
    return createListResponse([createAdminPolicy('a', { priority: 1, subject: { namespaces: {} }, egress: rules })]);
  });
  await waitUntil(() => !informer.getStatus().isConnected);
  expect(informer.getSnapshot().manifests).toMatchObject([
    { body: { spec: { egress: [{ action: 'Deny', peers: [{ networks: [{ length: 0 }, { length: 0 }] }] }] } } },
  ]);
});
