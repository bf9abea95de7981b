import { expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import { createEgressPolicy } from '../../support/connection.ts';
import { FQDN_RULES } from '../../support/dns.ts';
import { compileObjects, PODS } from '../../support/objects.ts';

test('check accepts a domain, and allows it only if a DNS rule covers the source', async () => {
  const checkDomain = async (egress, name) =>
    check(await compileObjects([...PODS, createEgressPolicy(egress)]), 't/client', name, 443);
  expect([
    (await checkDomain(FQDN_RULES, 'Pay.example.com.')).verdict,
    (await checkDomain(FQDN_RULES, 'www.example.com')).verdict,
  ]).toEqual(['allow', 'deny']);
  expect(await checkDomain(FQDN_RULES.slice(1), 'pay.example.com')).toMatchObject({
    verdict: 'deny',
    notes: [expect.stringContaining('no DNS rule')],
  });
});
