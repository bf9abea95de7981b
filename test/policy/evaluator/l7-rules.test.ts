import { expect, test } from 'vitest';
import { createEgressPolicy, createPodBridge, createPortRule, openConnection } from '../../support/connection.ts';
import { buildGet, createHttpPolicy, HTTP_RULES } from '../../support/http1.ts';
import { withAuditAnnotation } from '../../support/objects.ts';

const HTTP_DENIED = 'policy-http-refused';

test('an L4 allow overrides HTTP rules, and an audited rule reports without dropping', () => {
  expect(
    openConnection(
      createPodBridge(createEgressPolicy([createPortRule(80, { rules: { http: HTTP_RULES } }), createPortRule(80)])),
    ).client('anything'),
  ).toBe('allowed');
  const { client, getDeliveredData } = openConnection(createPodBridge(withAuditAnnotation(createHttpPolicy())));
  expect([client(buildGet('/secret')), client(buildGet('/public/a')), client('junk')]).toEqual([
    HTTP_DENIED,
    'allowed',
    'l7-uninspectable',
  ]);
  expect([getDeliveredData('server'), getDeliveredData('client')]).toEqual([
    `${buildGet('/secret')}${buildGet('/public/a')}junk`,
    '',
  ]);
});
