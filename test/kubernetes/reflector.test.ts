import { expect, test } from 'vitest';
import { CILIUM_RESOURCE, INVALID_RESPONSES, serveCiliumPolicy, startInformer } from '../support/informer.ts';
import { createKubeconfig, createListResponse, openInformer } from '../support/mock-api-server.ts';
import { waitUntil } from '../support/network.ts';
import { createNetworkPolicy } from '../support/objects.ts';

const createPolicies = (...names) => names.map((name) => createNetworkPolicy(`t/${name}`, {}));

test('the informer relists after an expired resourceVersion and removes deleted objects', async () => {
  let listCount = 0;
  const { getNames } = await startInformer((resource, { watch }) => {
    if (resource !== 'networkpolicies') return undefined;
    if (watch) return listCount === 1 ? [200, { type: 'ERROR', object: { code: 410 } }] : undefined;
    return createListResponse(listCount++ === 0 ? createPolicies('old') : createPolicies('new'));
  });
  expect(await waitUntil(() => getNames() === 'new')).toBe(true);
});

test('the informer discards earlier pages when a continue token expires', async () => {
  const { getNames } = await startInformer((resource, query) => {
    if (resource !== 'networkpolicies' || query.watch) return undefined;
    return query.continue
      ? [410, {}]
      : query.limit
        ? createListResponse(createPolicies('stale'), { continue: 'x' })
        : createListResponse(createPolicies('a', 'b'));
  });
  expect(getNames()).toBe('a,b');
});

test.each(Object.entries(INVALID_RESPONSES))(
  'a gateway returning %s is an outage and removes no policy',
  { tags: 'slow' },
  async (_, errorResponse) => {
    let isBroken = false;
    const { server, informer, getNames, log } = await startInformer((...request) =>
      isBroken ? errorResponse : serveCiliumPolicy(...request),
    );
    await waitUntil(() => server.watches.size === 13);
    isBroken = true;
    server.endWatches();
    const initialCount = server.countRequests(CILIUM_RESOURCE);
    await waitUntil(() => server.countRequests(CILIUM_RESOURCE) > initialCount + 2);
    expect([getNames(), informer.getStatus().isConnected, log.length]).toEqual(['guard', false, 1]);
    expect(log[0]).not.toContain('secret');
    isBroken = false;
    await waitUntil(() => informer.getStatus().isConnected);
    expect(getNames()).toBe('guard');
    isBroken = true;
    await expect((await openInformer(createKubeconfig(server))).sync()).rejects.toThrow(/cannot list/);
  },
);

test('the initial list retries after a short Retry-After', async () => {
  let throttleCount = 1;
  const { getNames } = await startInformer((resource, query) =>
    resource === CILIUM_RESOURCE && throttleCount-- > 0
      ? [429, '', { 'retry-after': '1' }]
      : serveCiliumPolicy(resource, query),
  );
  expect(getNames()).toBe('guard');
});
