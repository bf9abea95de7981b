import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { DomainClassifier } from '../../../src/policy/evaluator/domain-classifier.ts';
import { matchesAnyDomain } from '../../../src/policy/rules/domains.ts';
import { FAST_CHECK_OPTIONS } from '../../support/property-options.ts';

const joinLabels = (maxLength, ...labels) =>
  fc.array(fc.constantFrom(...labels), { minLength: 1, maxLength }).map((parts) => parts.join('.'));
const patternLists = fc.array(fc.array(joinLabels(3, 'a', 'b', 'ab', '*', '**', 'a*', '*b'), { maxLength: 3 }));
const name = fc.oneof(
  { arbitrary: joinLabels(4, 'a', 'b', 'ab', 'a', 'b', '*', 'é', ''), weight: 9 },
  fc.constant('.'),
);

/** Asserts that inputs of one class match the same lists, and that class 0 is exactly those that match none. */
function expectConsistentClasses(lists, inputs, classify) {
  const matchesByClass = new Map();
  for (const names of inputs) {
    const matches = lists.map((list) => names.some((name) => matchesAnyDomain(list, name)));
    const nameClass = classify(names);
    expect([nameClass !== 0, matchesByClass.getOrInsert(nameClass, matches)]).toEqual([
      matches.includes(true),
      matches,
    ]);
  }
}

test('names and name sets of one class match the same pattern lists', async () => {
  const nameSets = fc.array(fc.array(name, { maxLength: 3 }), { minLength: 20, maxLength: 40 });
  await fc.assert(
    fc.property(patternLists, nameSets, (lists, nameSets) => {
      const classifier = new DomainClassifier(lists);
      const singletons = nameSets.flat().map((name) => [name]);
      expectConsistentClasses(lists, singletons, ([name]) => classifier.classify(name));
      expectConsistentClasses(lists, [...singletons, ...nameSets], (names) => classifier.classifySet(names));
    }),
    { ...FAST_CHECK_OPTIONS, numRuns: 200 },
  );
});

test('a TLS server name that is longer than any DNS name is classified, but not cached', () => {
  const classifier = new DomainClassifier([['*.test']]);
  const longLabel = 'x'.repeat(60_000);
  const classes = ['a.test', `${longLabel}.test`, `${longLabel}.other`].map((name) => classifier.classify(name));
  expect([classes, classifier.classByName.size]).toEqual([[1, 1, 0], 1]);
});
