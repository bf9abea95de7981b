import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import { createHttpPolicy } from '../../support/http1.ts';
import { compileObjects, createCiliumPolicy, createPod, PODS } from '../../support/objects.ts';

const HTTP_DENIED = 'policy-http-refused';

test('a repeated header is combined into one comma-separated value', async () => {
  const http = [{ headers: ['X-Role: admin'] }];
  const ingress = [{ toPorts: [{ ports: [{ port: '80', protocol: 'TCP' }], rules: { http } }] }];
  const tables = await compileObjects([
    createPod('t/api', {}, ['10.0.0.1']),
    createCiliumPolicy('t/api', { endpointSelector: {}, ingress }),
  ]);
  const getVerdict = (...headers) => check(tables, '203.0.113.9', 't/api', 80, { headers }).verdict;
  expect([getVerdict('X-Role: admin'), getVerdict('X-Role: guest', 'x-role: admin')]).toEqual(['allow', 'deny']);
});

test('check returns the L7 conditions, and evaluates a request', async () => {
  const tables = await compileObjects([...PODS, createHttpPolicy()]);
  const checkRequest = (request) => check(tables, 't/client', 't/server', 80, request);
  expect(checkRequest({})).toMatchObject({ verdict: 'allow', paths: [{ conditions: [[{ kind: 'http' }]] }, {}] });
  expect([
    checkRequest({ path: '/public/a' }).reason,
    checkRequest({ method: 'put', path: '/public/a' }).reason,
  ]).toEqual(['allowed', HTTP_DENIED]);
});
