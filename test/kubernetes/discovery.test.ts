import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { CILIUM_RESOURCE, INVALID_RESPONSES, serveCiliumPolicy, startInformer } from '../support/informer.ts';
import { createKubeconfig, createMockApiServer, openInformer } from '../support/mock-api-server.ts';
import { waitUntil } from '../support/network.ts';

test('no sequence of failures and recoveries makes an installed CRD appear absent', async () => {
  let script = [];
  // Only the requests that determine whether this CRD is absent use the scripted responses.
  const server = await createMockApiServer((resource, query) => {
    const errorResponse = [CILIUM_RESOURCE, 'readyz', 'apis', 'v2'].includes(resource) && script.shift();
    return errorResponse || serveCiliumPolicy(resource, query);
  });
  const informer = await openInformer(createKubeconfig(server));
  const responses = fc.constantFrom(undefined, INVALID_RESPONSES['404'], INVALID_RESPONSES['an empty object']);
  await fc.assert(
    fc.asyncProperty(fc.array(responses, { maxLength: 5 }), async (rest) => {
      script = [INVALID_RESPONSES['404'], ...rest];
      expect(await informer.sync().catch(() => 'rejected')).toBe('rejected');
    }),
    { numRuns: 40 },
  );
});

test('a CRD missing from discovery is absent, unless the server is starting', { tags: 'slow' }, async () => {
  let readyz = [500, ''];
  const { server, informer, getNames } = await startInformer((resource, query) =>
    resource === 'readyz' ? readyz : serveCiliumPolicy(resource, query),
  );
  await waitUntil(() => server.watches.size === 13);
  server.absentResources.add(CILIUM_RESOURCE);
  server.endWatches();
  await waitUntil(() => server.countRequests('readyz') > 1);
  expect([getNames(), informer.getStatus().isConnected]).toEqual(['guard', false]);
  readyz = [404, ''];
  await waitUntil(() => getNames() === '' && informer.getStatus().isConnected);
  server.absentResources.clear();
  await waitUntil(() => getNames() === 'guard');
});
