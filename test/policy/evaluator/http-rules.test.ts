import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { ALLOWED, L7_AMBIGUOUS, L7_HTTP_DENIED } from '../../../src/packet/reasons.ts';
import { getPathForms, isNormalizedPath } from '../../../src/policy/evaluator/http-path.ts';
import { evaluateHttpRequest } from '../../../src/policy/evaluator/http-rules.ts';
import { ByteSpan } from '../../../src/policy/evaluator/pattern-automaton.ts';
import { FAST_CHECK_OPTIONS } from '../../support/property-options.ts';

function evaluateTarget(path: string | undefined, target: string, version: string): number {
  const rules = [{ kind: 'http', requests: [{ path, headers: [] }] }] as const;
  const request = { method: 'GET', target, version, headers: new Map() };
  return evaluateHttpRequest([{ kind: 'http', rules, isAudited: false, isIngress: false }], request);
}

test.each([
  ['/a/b/../c', '/a/c'],
  ['/a/..', '/'],
  ['/../a/.', '/a/'],
  ['/a%20b/%7Ec?x=/../%2f', '/a%20b/~c?x=/../%2f'],
])('path %s is normalized to %s', (path, expected) => {
  expect(getPathForms(path)?.normalized).toBe(expected);
});

test.each([
  [undefined, '/@scope%2fname', ALLOWED],
  [undefined, '/a%5Cb\\..%2F..;//../c', ALLOWED],
  [undefined, '/a%00', L7_AMBIGUOUS],
  [undefined, '/a#b', L7_AMBIGUOUS],
  ['/a/.*', '/a/@scope%2fname', ALLOWED],
  ['/a/.*', '/a/b%5Cc\\d', ALLOWED],
  ['/a/.*', '/a%2fb', L7_HTTP_DENIED],
  ['/a/.*', '/./a/b', L7_AMBIGUOUS],
  ['/a/.*', '/a/..%2fb', L7_AMBIGUOUS],
  ['/a/.*', '/a/%2e%2e%5cb', L7_AMBIGUOUS],
  ['/a/.*', '/a/..\\b', L7_AMBIGUOUS],
  ['/a/.*', '/a/..;/b', L7_AMBIGUOUS],
  ['/a/.*', '/a/x%2fy/../..%2fb', L7_AMBIGUOUS],
  ['/a/[^/]*', '/a/b%2Fc', L7_AMBIGUOUS],
  ['/a/[^/]*', '/a/b%5cc', L7_AMBIGUOUS],
  ['/a/[^/]*', '/a/b?c=%2f', ALLOWED],
])('the path rule %s gives %s the verdict %i', (path, target, expected) => {
  expect(['1.1', '2'].map((version) => evaluateTarget(path, target, version))).toEqual([expected, expected]);
});

test('a path that isNormalizedPath accepts has one form', async () => {
  const unit = fc.constantFrom('/', '/', 'a', '.', '..', ';', '?', '#', '\\', '%2f', '%61', '@');
  await fc.assert(
    fc.property(fc.string({ unit, maxLength: 6 }), (suffix) => {
      const span = new ByteSpan();
      span.set(Buffer.from(`/${suffix}`), 0, suffix.length + 1);
      if (isNormalizedPath(span)) expect(getPathForms(`${span}`)).toEqual({ normalized: `${span}`, alternatives: [] });
    }),
    { ...FAST_CHECK_OPTIONS, numRuns: 2000 },
  );
});
