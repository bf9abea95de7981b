import { expect, onTestFinished, test, vi } from 'vitest';
import { startInformer } from '../support/informer.ts';
import { createListResponse, HANG, RESET } from '../support/mock-api-server.ts';
import { waitUntil } from '../support/network.ts';

/** Advances the system clock by `seconds` without firing timers. */
function advanceClock(seconds) {
  vi.setSystemTime(Date.now() + seconds * 1000);
  onTestFinished(() => vi.useRealTimers());
}

test.each([
  ['resets connections', RESET, 'resetWatches'],
  ['closes idle watches and returns 404', [404, ''], 'endWatches'],
])('a server that %s does not reset the policy age', async (_, errorResponse, breakWatches) => {
  let isBroken = false;
  const { server, informer } = await startInformer(() => (isBroken ? errorResponse : undefined));
  await waitUntil(() => server.watches.size === 13);
  isBroken = true;
  advanceClock(30);
  server[breakWatches]();
  await waitUntil(() => !informer.getStatus().isConnected);
  expect(informer.getStatus().ageSeconds).toBeGreaterThanOrEqual(30);
});

test('a server that accepts watches but sends no data does not reset the policy age', async () => {
  let isUnresponsive = false;
  const { server, informer } = await startInformer((_, { watch }) => (isUnresponsive && !watch ? HANG : undefined));
  await waitUntil(() => server.watches.size === 13);
  isUnresponsive = true;
  advanceClock(30);
  const initialCount = server.requests.length;
  server.endWatches();
  await waitUntil(() => server.requests.length === initialCount + 13);
  advanceClock(30);
  expect(informer.getStatus().isConnected).toBe(false);
  expect(informer.getStatus().ageSeconds).toBeGreaterThanOrEqual(60);
});

test.each([
  [
    'may',
    [200, createListResponse([{ metadata: { name: 'x' } }])[1]('GlobalNetworkPolicy')],
    { severity: 'error', code: 'foreign-policy' },
  ],
  ['may not', [403, ''], { severity: 'warning', code: 'unlisted-kind' }],
])('third-party policies are reported when the role %s list them', async (_, response, diagnostic) => {
  const groupVersion = 'crd.projectcalico.org/v1';
  const kind = 'GlobalNetworkPolicy';
  const responses = {
    apis: [200, { kind: 'APIGroupList', groups: [{ name: 'crd.projectcalico.org', versions: [{ groupVersion }] }] }],
    v1: [200, { kind: 'APIResourceList', groupVersion, resources: [{ name: 'globalnetworkpolicies', kind }] }],
    globalnetworkpolicies: response,
  };
  const { informer } = await startInformer((resource, { watch }) => (watch ? undefined : responses[resource]));
  expect(informer.getSnapshot().diagnostics).toMatchObject([diagnostic]);
});
