import dns from 'dns-packet';
import { describe, expect, test } from 'vitest';
import { FqdnCache } from '../../../src/datapath/fqdn/fqdn-cache.ts';
import { isSameAddress, toIpv4Address } from '../../../src/net/address.ts';
import {
  createEgressPolicy,
  createEgressPolicyForAll,
  createPodBridge,
  createPortRule,
} from '../../support/connection.ts';
import {
  buildAddressRecord,
  buildDnsQuery,
  buildDnsResponse,
  buildQuestion,
  createDnsBridge,
  FQDN_RULES,
  PAY_RECORDS,
  RESOLVER,
} from '../../support/dns.ts';
import { getWorldAddress, replayFlood } from '../../support/flood.ts';
import {
  CLIENT,
  compileObjects,
  createAdminPolicy,
  createCiliumPolicy,
  OTHER,
  PODS,
  SERVER,
  withAuditAnnotation,
} from '../../support/objects.ts';
import { buildTcp, buildUdp } from '../../support/packets.ts';
import { replayPackets } from '../../support/replay.ts';

const listNames = (cache, address) =>
  [...cache.entries()]
    .filter((entry) => isSameAddress(entry.address, toIpv4Address(address)))
    .flatMap(({ names }) => names);

describe('toFQDNs', () => {
  test('allows the addresses at the end of the CNAME chain, and no others', () => {
    const { resolveName, canConnect } = createDnsBridge(createEgressPolicy(FQDN_RULES));
    expect(canConnect('203.0.113.9')).toBe(false);
    resolveName('other.example.com', [buildAddressRecord('other.example.com', '203.0.113.7')]);
    resolveName('pay.example.com', [
      buildAddressRecord('CDN.test', '203.0.113.9'),
      { type: 'CNAME', name: 'pay.example.com', data: 'cdn.test' },
      buildAddressRecord('cdn.test', '2001:db8::9'),
      buildAddressRecord('stray.test', '203.0.113.8'),
    ]);
    expect(['203.0.113.9', '2001:db8::9', '203.0.113.8', '203.0.113.7'].map((address) => canConnect(address))).toEqual([
      true,
      true,
      false,
      false,
    ]);
  });

  test('does not cache a response with a different ID, question or connection', () => {
    const { resolveName, canConnect, send } = createDnsBridge(createEgressPolicy(FQDN_RULES));
    resolveName('pay.example.com', PAY_RECORDS, { id: 2 });
    resolveName('pay.example.com', PAY_RECORDS, { port: 10 });
    const secondBridge = createDnsBridge(createEgressPolicy(FQDN_RULES));
    secondBridge.send('client', 'server', buildDnsQuery('www.example.com'));
    secondBridge.send('server', 'client', buildDnsResponse('pay.example.com', PAY_RECORDS));
    expect([canConnect('203.0.113.9'), secondBridge.canConnect('203.0.113.9')]).toEqual([false, false]);
    send('server', 'client', buildDnsResponse('pay.example.com', PAY_RECORDS));
    expect(canConnect('203.0.113.9')).toBe(true);
  });

  test.each([
    [0, 60],
    [90, 90],
  ])('an unused address with a TTL of %i s expires after %i s', (ttl, seconds) => {
    const canConnectAfter = (time) => {
      const { resolveName, canConnect } = createDnsBridge(createEgressPolicy(FQDN_RULES));
      resolveName('pay.example.com', [buildAddressRecord('pay.example.com', '203.0.113.9', ttl)]);
      return canConnect('203.0.113.9', time);
    };
    expect([canConnectAfter(seconds), canConnectAfter(seconds + 1)]).toEqual([true, false]);
  });

  test('an expired address is freed with no further traffic', () => {
    const { resolveName, expire, liveFilter } = createDnsBridge(createEgressPolicy(FQDN_RULES));
    resolveName('pay.example.com', [buildAddressRecord('pay.example.com', '203.0.113.9', 90)]);
    resolveName('www.example.com', [buildAddressRecord('www.example.com', '203.0.113.8', 200)]);
    const countAddressesAt = (seconds) => {
      for (let i = 0; i < 2; i++) expire(seconds);
      return liveFilter.filter.inspector.fqdnCache.size;
    };
    expect([90, 100, 210].map(countAddressesAt)).toEqual([2, 1, 0]);
  });

  test('an address persists across a reload, and stays allowed while a connection uses it', () => {
    const { resolveName, canConnect, send, reload } = createDnsBridge(createEgressPolicy(FQDN_RULES));
    resolveName('pay.example.com', [buildAddressRecord('pay.example.com', '203.0.113.9', 0)]);
    const sendDatagram = (seconds) =>
      send('client', 'uplink', buildUdp(CLIENT[4], 9, '203.0.113.9', 443), { seconds }).reason;
    reload([...PODS, createEgressPolicy(FQDN_RULES)]);
    expect([sendDatagram(50), canConnect('203.0.113.9', 60), canConnect('203.0.113.9', 61)]).toEqual([
      'allowed',
      true,
      true,
    ]);
    reload([...PODS, createEgressPolicy(FQDN_RULES)]);
    expect(sendDatagram(100)).toBe('allowed');
    reload([...PODS, createEgressPolicy(FQDN_RULES.slice(0, 1))]);
    expect(sendDatagram(101)).toBe('policy-default-deny-egress');
  });

  test('a deny rule takes precedence, and an FQDN never allows a pod address', () => {
    const { resolveName, canConnect, send } = createDnsBridge(
      createEgressPolicy(FQDN_RULES, { egressDeny: [{ toCIDR: ['203.0.113.0/24'] }] }),
    );
    resolveName('pay.example.com', [...PAY_RECORDS, buildAddressRecord('pay.example.com', OTHER[4])]);
    expect([canConnect('203.0.113.9'), send('client', 'other', buildTcp(CLIENT[4], 9, OTHER[4], 443)).to]).toEqual([
      false,
      [],
    ]);
  });

  test('FQDNs are shared only with pods that may query the same server, and an audited rule caches none', () => {
    const createOtherPolicy = (egress) =>
      createCiliumPolicy('t/q', { endpointSelector: { matchLabels: { app: 'other' } }, egress });
    const results = [
      [createEgressPolicy(FQDN_RULES), createOtherPolicy(FQDN_RULES)],
      [createEgressPolicy(FQDN_RULES), createOtherPolicy(FQDN_RULES.slice(1))],
      [withAuditAnnotation(createEgressPolicy(FQDN_RULES)), createOtherPolicy(FQDN_RULES)],
    ].map((policies) => {
      const { resolveName, canConnect } = createDnsBridge(...policies);
      resolveName('pay.example.com', PAY_RECORDS);
      return canConnect('203.0.113.9', 0, 'other');
    });
    expect(results).toEqual([true, false, false]);
  });

  test('an answer from another port of the same resolver address is cached separately', async () => {
    const createPolicy = (app, port) =>
      createCiliumPolicy(`t/${app}`, {
        endpointSelector: { matchLabels: { app } },
        egress: [createPortRule(port, { rules: { dns: [{ matchPattern: '*' }] } }, 'UDP'), FQDN_RULES[1]],
      });
    const buildExchange = (client, port) => {
      const question = buildQuestion('pay.example.com');
      return [
        buildUdp(client[4], 40000, SERVER[4], port, dns.encode(question)),
        buildUdp(
          SERVER[4],
          port,
          client[4],
          40000,
          dns.encode({ ...question, type: 'response', answers: PAY_RECORDS }),
        ),
      ];
    };
    const reasons = await replayPackets(
      await compileObjects([...PODS, createPolicy('client', 53), createPolicy('other', 8053)]),
      [
        ...buildExchange(CLIENT, 53),
        ...buildExchange(OTHER, 8053),
        ...[CLIENT, OTHER].map((client) => buildTcp(client[4], 9, '203.0.113.9', 443)),
      ],
    );
    expect(reasons.slice(-2)).toEqual(['allowed', 'allowed']);
  });

  test("an admin policy's domainNames are evaluated in rule order", () => {
    const egress = [
      { action: 'Allow', to: [{ namespaces: {} }] },
      { action: 'Allow', to: [{ domainNames: ['*.example.com'] }] },
      { action: 'Deny', to: [{ networks: ['0.0.0.0/0'] }] },
    ];
    const { resolveName, canConnect } = createDnsBridge(
      createAdminPolicy('a', { priority: 1, subject: { namespaces: {} }, egress }),
    );
    resolveName('a.b.example.com', [buildAddressRecord('a.b.example.com', '203.0.113.9')]);
    resolveName('example.com', [buildAddressRecord('example.com', '203.0.113.8')]);
    expect([canConnect('203.0.113.9'), canConnect('203.0.113.8')]).toEqual([true, false]);
  });
});

test('pending DNS queries and cached FQDNs are evicted under a flood', { tags: 'slow' }, async () => {
  const buildName = (i) => `${i}.${`${'x'.repeat(60)}.`.repeat(3)}test`;
  const { dropped } = await replayFlood(20_000, (i) => {
    const questions = [{ name: buildName(i), type: 'A' }];
    const answers = Array.from({ length: 16 }, (_, n) => ({
      type: 'A',
      name: buildName(i),
      data: getWorldAddress((i * 16 + n) % 8192),
    }));
    const queries = Array.from({ length: 10 }, (_, id) =>
      buildUdp(CLIENT[4], 1024 + i, SERVER[4], 53, dns.encode({ id, questions })),
    );
    return [
      ...queries,
      buildUdp(SERVER[4], 53, CLIENT[4], 1024 + i, dns.encode({ id: 0, type: 'response', questions, answers })),
      buildTcp(CLIENT[4], 1024 + i, answers[0].data, 8443),
    ];
  });
  expect(dropped).toBe(1);
});

test('FqdnCache limits addresses and names per address, and does not return evicted entries', () => {
  const cache = new FqdnCache();
  const insertName = (address, name) => cache.insert(toIpv4Address(address), { name, expires: 60, resolver: RESOLVER });
  for (let address = 0; address < 70_000; address++) insertName(address, 'a.test');
  const { size } = cache;
  for (let n = 0; n < 100; n++) insertName(69_999, `${n}.test`);
  expect([size, ...[0, 69_999].map((address) => listNames(cache, address).length)]).toEqual([65_536, 0, 64]);
});

test('FqdnCache limits the total number of names', { tags: 'slow' }, () => {
  const cache = new FqdnCache();
  for (let address = 0; address < 5000; address++)
    for (let n = 0; n < 64; n++)
      cache.insert(toIpv4Address(address), { name: `${n}.test`, expires: 60, resolver: RESOLVER });
  expect(cache.size).toBe(2 ** 18 / 64);
});

test.each([
  ['that no rule matches', 'client', (i) => `${i}.noise.test`],
  ['that another rule matches', 'client', (i) => `${i}.cdn.test`],
  ['by another endpoint', 'other', (i) => `${i}.cdn.test`],
])('lookups of names %s evict no name that a rule needs', (_, from, formatName) => {
  const { send } = createPodBridge(
    createEgressPolicyForAll(
      createPortRule(53, { rules: { dns: [{ matchPattern: '*' }] } }, 'UDP'),
      { toFQDNs: [{ matchName: 'pay.test' }], ...createPortRule(443, {}) },
      { toFQDNs: [{ matchPattern: '*.cdn.test' }], ...createPortRule(80, {}) },
    ),
  );
  const resolveName = (port, name) => {
    const [clientAddress, questions] = [{ client: CLIENT, other: OTHER }[port][4], [{ name, type: 'A' }]];
    const answers = [{ name, type: 'A', data: '203.0.113.9' }];
    send(port, 'server', buildUdp(clientAddress, 9, SERVER[4], 53, dns.encode({ questions })));
    send(
      'server',
      port,
      buildUdp(SERVER[4], 53, clientAddress, 9, dns.encode({ type: 'response', questions, answers })),
    );
  };
  resolveName('client', 'pay.test');
  for (let i = 0; i < 200; i++) resolveName(from, formatName(i));
  expect(send('client', 'uplink', buildTcp(CLIENT[4], 9, '203.0.113.9', 443)).reason).toBe('allowed');
});

test('a cached FQDN survives a flood of addresses, even if its rule was added later', { tags: 'slow' }, () => {
  const names = new FqdnCache({ portCount: 2 });
  const insertFqdn = (address, name, port) =>
    names.insert(toIpv4Address(address), { name, expires: 60, resolver: RESOLVER }, port);
  insertFqdn(1, 'pay.test', 0);
  names.setPatterns(['pay.test']);
  for (let address = 2; address < 70_000; address++) {
    insertFqdn(address, 'noise.test', 0);
    insertFqdn(address, 'pay.test', 1);
  }
  expect(listNames(names, 1)).toMatchObject([{ name: 'pay.test' }]);
});

test('an answer over TCP does not extend the expiry of an entry that was learned over UDP', () => {
  const cache = new FqdnCache();
  const entries = [
    { name: 'a.test', expires: 60, resolver: RESOLVER },
    { name: 'a.test', expires: 600, resolver: { ...RESOLVER, protocol: 6 } },
  ];
  for (const entry of entries) cache.insert(toIpv4Address(1), { ...entry });
  expect(listNames(cache, 1)).toEqual(entries);
});
