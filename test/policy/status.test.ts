import { expect, test } from 'vitest';
import { runTapwall } from '../support/environment.ts';
import { createClientPolicy, createNetworkPolicy, formatManifests } from '../support/objects.ts';

test('validate reports a NetworkPolicyStatus for each policy', () => {
  const invalidPolicy = {
    ...createNetworkPolicy('t/bad', { policyTypes: ['x'] }),
    metadata: { name: 'bad', generation: 7 },
  };
  const input = formatManifests([invalidPolicy, createClientPolicy({ egress: [{ toGroups: [{}] }] })]);
  const { status, json } = runTapwall(['validate', '-f', '-', '-o', 'json'], { input });
  const [partial, rejected] = json().policies.map((policy) => policy.status.conditions);
  expect([status, ...partial.map(({ type }) => type)]).toEqual([1, 'Accepted', 'PartialFailure']);
  expect(rejected[0]).toEqual({
    type: 'Accepted',
    status: 'False',
    reason: 'Invalid',
    message: expect.stringContaining('spec.policyTypes[0]'),
    lastTransitionTime: expect.stringMatching(/^\d{4}-.*Z$/),
    observedGeneration: 7,
  });
});
