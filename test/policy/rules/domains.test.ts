import { expect, test } from 'vitest';
import { matchesDomain } from '../../../src/policy/rules/domains.ts';

test.each([
  ['*', 'any.thing', true],
  ['*.example.com', 'a.example.com', true],
  ['*.example.com', 'example.com', false],
  ['*.example.com', 'a.b.example.com', false],
  ['**.example.com', 'a.b.example.com', true],
  ['**.example.com', 'example.com', false],
  ['*example.com', 'example.com', true],
  ['*example.com', 'a.example.com', false],
  ['a*b*b.com', 'ab.com', false],
  ['a.**.com', 'a.b.c.com', false],
  [`${'*a'.repeat(30)}*b`, 'a'.repeat(63), false],
])('pattern %s against name %s returns %s', (pattern, name, expected) => {
  expect(matchesDomain(pattern, name)).toBe(expected);
});
