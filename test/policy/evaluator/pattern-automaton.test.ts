import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { compileRegex } from '../../../src/manifests/schemas/regex.ts';
import { PatternAutomaton } from '../../../src/policy/evaluator/pattern-automaton.ts';
import { FAST_CHECK_OPTIONS } from '../../support/property-options.ts';

const atom = fc.constantFrom(
  ...String.raw`a b / . (?s:.) [^/] [a-c] \d \pL (?i:a) (?i:é) 😀 ^ $ \b \B (?m:^) (?m:$) \n (a|) [^\s\S]`.split(' '),
);
const { pattern } = fc.letrec<{ pattern: string }>((tie) => ({
  pattern: fc.oneof(
    { maxDepth: 3 },
    atom,
    fc.tuple(tie('pattern'), fc.constantFrom('', '', '|'), tie('pattern')).map((parts) => parts.join('')),
    fc
      .tuple(tie('pattern'), fc.constantFrom('*', '+', '?', '*?', '{2}'))
      .map(([inner, suffix]) => `(${inner})${suffix}`),
  ),
}));
const value = fc.string({ unit: fc.constantFrom(...'aAb/1\nÉ😀'), maxLength: 4 });

test('the automaton matches the same values as re2js', async () => {
  await fc.assert(
    fc.property(
      fc.array(fc.option(pattern, { nil: undefined }), { maxLength: 40, size: 'max' }),
      fc.array(value),
      (patterns, values) => {
        const automaton = new PatternAutomaton(patterns);
        const regexes = patterns.map((source) => compileRegex(source ?? '(?s).*'));
        for (const text of values) {
          const matches = automaton.match(text).bits;
          expect(patterns.map((_, index) => (matches[index >> 5]! & (1 << index)) !== 0)).toEqual(
            regexes.map((regex) => regex.testExact(text)),
          );
        }
      },
    ),
    { ...FAST_CHECK_OPTIONS, numRuns: 200 },
  );
});

test('a pattern with more DFA states than the cache holds still matches', () => {
  const automaton = new PatternAutomaton(['.*1.{12}']);
  for (let number = 0; number < 1 << 14; number += 3) {
    const text = number.toString(2);
    expect(automaton.match(text).bits[0]).toBe(Number(text.at(-13) === '1'));
  }
});
