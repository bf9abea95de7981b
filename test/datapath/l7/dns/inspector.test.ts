import dns from 'dns-packet';
import { describe, expect, test } from 'vitest';
import { buildDnsExchange, compileFqdnPolicy } from '../../../support/captures.ts';
import { createEgressPolicy, createPodBridge } from '../../../support/connection.ts';
import {
  buildAddressRecord,
  buildDnsQuery,
  buildDnsResponse,
  buildQuestion,
  createDnsRule,
  FQDN_RULES,
  PAY_RECORDS,
} from '../../../support/dns.ts';
import { runTapwall } from '../../../support/environment.ts';
import { CLIENT, compileObjects, PODS, SERVER } from '../../../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp, buildUdp, fragmentPacket } from '../../../support/packets.ts';
import { replayCapture, replayPackets } from '../../../support/replay.ts';

describe('DNS rules', () => {
  test('a denied query gets a REFUSED response and is not forwarded, even with default deny off', () => {
    const { send } = createPodBridge(
      createEgressPolicy([createDnsRule('*.example.com')], { enableDefaultDeny: { egress: false } }),
    );
    expect(send('client', 'server', buildDnsQuery('Pay.EXAMPLE.com')).to).toEqual(['server']);
    const { reason, to, sent } = send('client', 'server', buildDnsQuery('evil.test'));
    expect([reason, to]).toEqual(['policy-dns-refused', ['client']]);
    expect(dns.decode(sent[0].subarray(42))).toMatchObject({
      type: 'response',
      rcode: 'REFUSED',
      ...buildQuestion('evil.test'),
    });
  });

  test('an ambiguous or malformed query is denied', () => {
    const dotted = dns.encode(buildQuestion('a.example.com')).fill(9, 12, 13).fill('.', 14, 15);
    const twoQuestions = dns.encode({ questions: ['a.example.com', 'evil.test'].map((name) => ({ name, type: 'A' })) });
    const reasons = [dotted, twoQuestions, 'not DNS at all'].map(
      (data) =>
        createPodBridge(createEgressPolicy(FQDN_RULES)).send(
          'client',
          'server',
          buildUdp(CLIENT[4], 9, SERVER[4], 53, data),
        ).reason,
    );
    expect(reasons).toEqual(Array(3).fill('l7-uninspectable'));
  });

  test('the visibility example shows every lookup and blocks nothing', () => {
    const runReplay = (...extraArgs) =>
      runTapwall([
        'replay',
        'fixtures/pcaps/shop.pcap',
        '-f',
        'examples/dns-visibility',
        '--flows',
        '-',
        '--flows-format',
        'text',
        ...extraArgs,
      ]);
    for (const [manifests, dropped] of [
      ['examples/shop/pods.yaml', ' 0 dropped'],
      ['examples/shop', ' 48 dropped'],
    ]) {
      const { stdout, stderr } = runReplay('-f', manifests);
      expect([stdout.match(/DNS Query pay\.example\.com\. A/g).length, stderr]).toEqual([
        3,
        expect.stringContaining(dropped),
      ]);
      expect(stderr + stdout).toContain('shop/api:');
      expect(stdout).toContain('-> pay.example.com (203.0.113.9):443');
    }
  });

  test('in a capture, the response to a denied query is dropped too, and summaries show names', async () => {
    const packets = [
      buildDnsQuery('evil.test'),
      buildDnsResponse('evil.test', PAY_RECORDS),
      buildDnsQuery('www.example.com'),
      buildDnsResponse('www.example.com', [buildAddressRecord('www.example.com', '203.0.113.7')]),
      buildTcp(CLIENT[4], 9, '203.0.113.7', 80),
    ];
    const { reasons, result, responseFrames } = await replayCapture(
      await compileObjects([...PODS, createEgressPolicy(FQDN_RULES)]),
      buildPcap(packets.map((packet) => buildEthernet(packet))),
      { dnsRefusal: 'nxdomain' },
    );
    expect(reasons).toEqual([
      'policy-dns-refused',
      'policy-dns-refused',
      'allowed',
      'reply',
      'policy-default-deny-egress',
    ]);
    expect([result.topDropped[1].dst, dns.decode(responseFrames[0].subarray(42)).rcode]).toEqual([
      'www.example.com (203.0.113.7)',
      'NXDOMAIN',
    ]);
  });
});

describe('FQDNs', () => {
  test.each([false, true])('are learned from every fragment of an answer, in any order', async (isReversed) => {
    const [query, answer] = buildDnsExchange(100);
    const fragments = fragmentPacket(answer, [
      [0, 1480],
      [1480, answer.length - 20],
    ]);
    expect(
      (
        await replayPackets(await compileFqdnPolicy(), [
          query,
          ...(isReversed ? fragments.reverse() : fragments),
          buildTcp(CLIENT[4], 1, '203.0.113.100', 443),
        ])
      ).at(-1),
    ).toBe('allowed');
  });
});
