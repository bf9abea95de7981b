import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { compileObjects, createPod } from '../../support/objects.ts';
import { FAST_CHECK_OPTIONS } from '../../support/property-options.ts';

test('SelectorCache.select matches a linear scan of a large cluster', async () => {
  const createLabels = (i) => ({
    ...(i % 5 && { a: `v${i % 3}` }),
    ...(i % 7 && { b: `v${i % 40}` }),
    ...(i < 40 && { c: 'v0' }),
  });
  const pods = Array.from({ length: 1500 }, (_, i) =>
    createPod(`t/p${i}`, createLabels(i), [`10.0.${i >> 8}.${i & 255}`]),
  );
  const { selectorCache } = await compileObjects(pods);
  const requirementArbitrary = fc.record({
    source: fc.constant('pod'),
    key: fc.constantFrom('a', 'b', 'c'),
    operator: fc.constantFrom('In', 'NotIn', 'Exists', 'DoesNotExist'),
    values: fc.array(fc.constantFrom('v0', 'v1', 'v2', 'v39'), { minLength: 1, maxLength: 3 }),
  });
  const property = fc.property(fc.array(requirementArbitrary, { maxLength: 3 }), (selector) => {
    const expected = [...selectorCache.targets.keys()].filter((target) =>
      selector.every((requirement) => selectorCache.satisfies(target, requirement)),
    );
    expect(selectorCache.select({ selector })).toEqual(expected);
  });
  await fc.assert(property, FAST_CHECK_OPTIONS);
});
