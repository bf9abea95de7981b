import dns from 'dns-packet';
import { toIpv4Address } from '../../src/net/address.ts';
import { createPodBridge, createPortRule } from './connection.ts';
import { CLIENT, OTHER, SERVER } from './objects.ts';
import { buildTcp, buildUdp } from './packets.ts';

export const createDnsRule = (...patterns) => ({
  toEndpoints: [{ matchLabels: { app: 'server' } }],
  ...createPortRule(53, { rules: { dns: patterns.map((matchPattern) => ({ matchPattern })) } }, 'ANY'),
});
export const FQDN_RULES = [createDnsRule('*.example.com'), { toFQDNs: [{ matchName: 'pay.example.com' }] }];
export const buildQuestion = (name, id = 1) => ({ id, questions: [{ name, type: 'A' }] });
export const buildAddressRecord = (name, data, ttl = 300) => ({
  type: data.includes(':') ? 'AAAA' : 'A',
  name,
  data,
  ttl,
});
export const buildDnsQuery = (name, from = CLIENT[4]) =>
  buildUdp(from, 9, SERVER[4], 53, dns.encode(buildQuestion(name)));
export const buildDnsResponse = (name, answers, { id = 1, port = 9 } = {}) =>
  buildUdp(SERVER[4], 53, CLIENT[4], port, dns.encode({ ...buildQuestion(name, id), type: 'response', answers }));
export const PAY_RECORDS = [buildAddressRecord('pay.example.com', '203.0.113.9')];

export function createDnsBridge(...policies) {
  const bridge = createPodBridge(...policies);
  let port = 1000;
  return {
    ...bridge,
    resolveName(name, answers, options?) {
      bridge.send('client', 'server', buildDnsQuery(name));
      bridge.send('server', 'client', buildDnsResponse(name, answers, options));
    },
    canConnect: (address, seconds = 0, from = 'client') =>
      bridge.send(
        from,
        'uplink',
        buildTcp((from === 'client' ? CLIENT : OTHER)[address.includes(':') ? 6 : 4], port++, address, 443),
        { seconds },
      ).to.length > 0,
  };
}

export const RESOLVER = { address: toIpv4Address(53), protocol: 17, port: 53 };
