import dns from 'dns-packet';
import { describe, expect, test } from 'vitest';
import { createEgressPolicy, createPodBridge, openConnection } from '../../../support/connection.ts';
import { buildQuestion, createDnsBridge, FQDN_RULES, PAY_RECORDS } from '../../../support/dns.ts';

describe('DnsStream', () => {
  test('over TCP, a denial response follows the earlier response, which is cached', () => {
    const bridge = createDnsBridge(createEgressPolicy(FQDN_RULES));
    const { client, server, getDeliveredData } = openConnection(createPodBridge(createEgressPolicy(FQDN_RULES)), 53);
    const encodeForTcp = (message) => dns.streamEncode(message).toString('latin1');
    const [allowedQuery, reply] = [
      encodeForTcp(buildQuestion('pay.example.com')),
      encodeForTcp({ ...buildQuestion('pay.example.com'), type: 'response', answers: PAY_RECORDS }),
    ];
    client(allowedQuery + encodeForTcp(buildQuestion('evil.test', 2)));
    server(reply);
    client('');
    expect([
      getDeliveredData('server'),
      dns.streamDecode(Buffer.from(getDeliveredData('client').slice(reply.length), 'latin1')),
    ]).toMatchObject([allowedQuery, { id: 2, rcode: 'REFUSED' }]);
    const bytewise = openConnection(bridge, 53);
    for (const character of allowedQuery) bytewise.client(character);
    for (const character of reply) bytewise.server(character);
    expect(bridge.canConnect('203.0.113.9')).toBe(true);
  });
});
