import { describe, expect, test } from 'vitest';
import { createEgressPolicy, createPodBridge, createPortRule, openConnection } from '../../support/connection.ts';
import { buildGet, buildPost, createHttpPolicy, OK_RESPONSE, openHttpConnection } from '../../support/http1.ts';
import { CLIENT, compileObjects, PODS, SERVER } from '../../support/objects.ts';
import { buildTcp } from '../../support/packets.ts';
import { replayPackets } from '../../support/replay.ts';

const HTTP_DENIED = 'policy-http-refused';

describe('TCP evasion', () => {
  test('out-of-order segments are queued until the gap is filled', () => {
    for (const [path, reason] of [
      ['/public/a', 'allowed'],
      ['/secret/a', HTTP_DENIED],
    ]) {
      const { client, getDeliveredData } = openHttpConnection();
      expect(client(buildGet(path).slice(20), { offset: 20 })).toBeUndefined();
      expect(client(buildGet(path).slice(0, 20), { offset: 0 })).toBe(reason);
      expect(getDeliveredData('server')).toBe(reason === 'allowed' ? buildGet(path) : buildGet(path).slice(0, 20));
    }
  });

  test('an initial sequence number that has carried data cannot be reused on the same 5-tuple', () => {
    const bridge = createPodBridge(createHttpPolicy());
    const { client } = openConnection(bridge, 80, 1000);
    client(buildGet('/public/a'));
    client('', { flags: 'R' });
    const sendSyn = (seq) =>
      bridge.send('client', 'server', buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'S', { seq })).reason;
    expect([sendSyn(1000), sendSyn(2000)]).toEqual(['l7-inconsistent', 'allowed']);
  });

  test('a retransmission must carry the same bytes', () => {
    const { client } = openHttpConnection();
    client(buildGet('/public/a'));
    expect([
      client(buildGet('/secret/a'), { offset: 0 }),
      client(buildGet('/public/a').slice(3), { offset: 3 }),
    ]).toEqual(['l7-inconsistent', 'allowed']);
  });

  test('a FIN after incomplete headers is denied', () => {
    const { client, delivered } = openHttpConnection();
    client(buildGet('/secret').slice(0, -2));
    expect(client('', { flags: 'FA' })).toBe('l7-ambiguous');
    expect(delivered.server.map(({ flags }) => flags)).toEqual(['S', 'A', 'R']);
  });

  test('a FIN cannot truncate a request that the server has not acknowledged', () => {
    const { client } = openHttpConnection();
    client(buildGet('/public/a'));
    expect([client('', { flags: 'FA', offset: 8 }), client('', { flags: 'FA' })]).toEqual([
      'l7-inconsistent',
      'allowed',
    ]);
  });

  test.each([
    ['in order', 60_000],
    ['with gaps', 1 << 20],
  ])('an unacknowledged body sent %s stops at 64 MiB, before sequence numbers wrap', (_, stride) => {
    const { client, delivered } = openHttpConnection();
    const head = buildPost(`Content-Length: ${2 ** 33}`);
    const data = 'x'.repeat(60_000);
    client(head);
    let bodyOffset = 0;
    for (
      ;
      bodyOffset < 70 << 20 && client(data, { offset: head.length + bodyOffset }) === 'allowed';
      bodyOffset += stride
    )
      delivered.server.length = 0;
    expect(Math.round(bodyOffset / 2 ** 20)).toBe(64);
  });

  test('urgent data and a stream with no handshake are denied', () => {
    const buildSegment = (flags, data = '') => buildTcp(CLIENT[4], 40000, SERVER[4], 80, flags, { data });
    const bridge = createPodBridge(createHttpPolicy());
    expect(
      createPodBridge(createHttpPolicy()).send('client', 'server', buildSegment('A', buildGet('/public/a'))),
    ).toMatchObject({
      reason: 'l7-incomplete',
      to: ['client'],
    });
    openConnection(bridge);
    expect(bridge.send('client', 'server', buildSegment('A', 'x').fill(0x30, 33, 34)).reason).toBe('l7-uninspectable');
  });
});

test('a 5-tuple can be reused after a denial, but an initial sequence number cannot', () => {
  const bridge = createPodBridge(createHttpPolicy());
  openConnection(bridge, 80, 1).client(buildGet('/secret'));
  expect(openConnection(bridge, 80, 2).client(buildGet('/public/a'))).toBe('allowed');
  openConnection(bridge, 80, 3);
  expect(openConnection(bridge, 80, 2).client(buildGet('/public/a'))).toBe('l7-incomplete');
});

test.each([
  ['segments', 1, 1024],
  ['bytes', 60_000, Math.floor((8 << 20) / 60_320)],
])('out-of-order %s are queued up to a limit, and none is forwarded', (_, size, limit) => {
  const { client, getDeliveredData } = openConnection(
    createPodBridge(createEgressPolicy([createPortRule(80, { rules: { http: [{ path: '/' }] } })])),
  );
  const reasons = Array.from({ length: limit + 1 }, (_, i) => client('x'.repeat(size), { offset: 1 + i * size }));
  expect([reasons.indexOf('l7-limit'), getDeliveredData('server')]).toEqual([limit, '']);
});

describe('packet loss', () => {
  const head = buildPost('Content-Length: 30');

  /** Opens a connection from `sourcePort`. Returns a function that sends client data at an offset in the stream. */
  function openClientStream({ send }, sourcePort) {
    send('client', 'server', buildTcp(CLIENT[4], sourcePort, SERVER[4], 80, 'S', { seq: 0 }));
    send('server', 'client', buildTcp(SERVER[4], 80, CLIENT[4], sourcePort, 'SA', { seq: 0, ack: 1 }));
    return (data, offset) =>
      send('client', 'server', buildTcp(CLIENT[4], sourcePort, SERVER[4], 80, 'A', { seq: 1 + offset, ack: 1, data }));
  }

  /** Leaves the client's port `freeBytes` of its buffer quota. Returns a function that restores the rest. */
  function exhaustBufferQuota({ liveFilter }, freeBytes) {
    const quota = liveFilter.filter.inspector.streamMemory.getQuotas(0).buffers;
    let byteCount = 0;
    for (let step = 1 << 27; step > 0; step >>= 1)
      if (quota.hasCapacity(byteCount + step + freeBytes)) byteCount += step;
    quota.charge(byteCount);
    return () => quota.charge(-byteCount);
  }

  test('the next in-order segment is accepted when out-of-order segments have filled their quota', () => {
    const bridge = createPodBridge(createHttpPolicy());
    const [longHead, data] = [buildPost('Content-Length: 9000000'), 'x'.repeat(60_000)];
    const streams = Array.from({ length: 12 }, (_, i) => openClientStream(bridge, 1024 + i));
    const lastReasons = streams.map((sendData) =>
      Array.from({ length: 100 }, (_, i) => sendData(data, longHead.length + i * data.length).reason).at(-1),
    );
    expect([lastReasons[0], lastReasons.at(-1)]).toEqual([undefined, 'l7-limit']);
    const results = streams.toReversed().map((sendData) => sendData(longHead, 0).reasons);
    expect(new Set(results.flat())).toEqual(new Set(['allowed']));
    expect(results.at(-1)).toHaveLength(101);
  });

  test('body segments after a gap are forwarded, and the next request is still evaluated', () => {
    const { client, getDeliveredData } = openHttpConnection();
    client(head);
    expect([
      client('c'.repeat(10), { offset: head.length + 20 }),
      client('b'.repeat(10), { offset: head.length + 10 }),
      client('d'.repeat(10), { offset: head.length + 20 }),
      client(buildGet('/secret'), { offset: head.length + 30 }),
      client('a'.repeat(10), { offset: head.length }),
    ]).toEqual(['allowed', 'allowed', 'l7-inconsistent', HTTP_DENIED, 'allowed']);
    expect(getDeliveredData('server')).toBe(head + [...'cba'].map((letter) => letter.repeat(10)).join(''));
  });

  test('a segment is held if the gap before it extends beyond the body', () => {
    const { client } = openHttpConnection();
    client(head);
    expect(client(buildGet('/public/a'), { offset: head.length + 31 })).toBeUndefined();
  });

  test('a segment that fills a gap cannot carry an unevaluated request', () => {
    const { client, getDeliveredData } = openHttpConnection();
    client(head);
    client('x'.repeat(10), { offset: head.length + 20 });
    expect(client('x'.repeat(30) + buildGet('/secret'), { offset: head.length })).toBe(HTTP_DENIED);
    expect(getDeliveredData('server')).not.toContain('secret');
  });

  test('at the buffer quota, body data passes and a request does not', () => {
    const bridge = createPodBridge(createHttpPolicy());
    const { client } = openConnection(bridge);
    client(head);
    exhaustBufferQuota(bridge, 0);
    expect([client('x'.repeat(30)), client(buildGet('/public/a'))]).toEqual(['allowed', 'l7-limit']);
  });

  test("a dropped segment with the client's FIN can be retransmitted after the server's FIN", () => {
    const bridge = createPodBridge(createHttpPolicy());
    const { client, server } = openConnection(bridge);
    const sendRequest = () => client(buildGet('/public/a'), { flags: 'FA', offset: 0 });
    server('', { flags: 'FA' });
    const restoreQuota = exhaustBufferQuota(bridge, 0);
    expect(sendRequest()).toBe('l7-limit');
    restoreQuota();
    expect(sendRequest()).toBe('allowed');
  });

  describe('an out-of-order response is forwarded, and a later 403 follows it', () => {
    const response = OK_RESPONSE + OK_RESPONSE;

    /** `deliverRest` fills the gap, which is the first 5 bytes of the response. */
    function expectDenialAfterResponse(deliverRest) {
      const bridge = createPodBridge(createHttpPolicy());
      const connection = openConnection(bridge);
      const { client, server, delivered } = connection;
      client(buildGet('/public/a') + buildGet('/public/b'));
      server(response.slice(0, 5), { isLost: true });
      expect(server(response.slice(5))).toBe('reply');
      deliverRest(connection, bridge);
      expect(client(buildGet('/secret'))).toBe(HTTP_DENIED);
      expect(delivered.client.at(-1)).toMatchObject({
        seq: 5001 + response.length,
        data: expect.stringContaining(' 403 '),
      });
    }

    test('after a retransmission', () => {
      expectDenialAfterResponse(({ server }) => server(response.slice(0, 5), { offset: 0 }));
    });

    test('if the buffer quota was full when the gap was filled', () => {
      expectDenialAfterResponse(({ server }, bridge) => {
        const restoreQuota = exhaustBufferQuota(bridge, 5);
        expect(server(response.slice(0, 5), { offset: 0 })).toBe('reply');
        restoreQuota();
        server('');
      });
    });
  });
});

describe('reassembly of a capture', () => {
  const compileHttpPolicy = () =>
    compileObjects([...PODS, createEgressPolicy([createPortRule(80, { rules: { http: [{ path: '/open' }] } })])]);
  const buildSegment = (seq, data) => buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'PA', { seq, ack: 1, data });
  const [SYN, SYN_ACK] = [
    buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'S', { seq: 0 }),
    buildTcp(SERVER[4], 80, CLIENT[4], 40000, 'SA', { seq: 0, ack: 1 }),
  ];
  const formatGetRequest = (path) => `GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`;

  test('evaluates a request after a gap only if the gap is within a body', async () => {
    const head = 'PUT /open HTTP/1.1\r\nHost: a\r\nContent-Length: 20\r\n\r\n';
    const bodyEnd = 1 + head.length + 20;
    const getLastReason = async (requestSeq, isGapAcked) =>
      (
        await replayPackets(await compileHttpPolicy(), [
          SYN,
          SYN_ACK,
          buildSegment(1, head),
          buildSegment(bodyEnd - 10, 'x'.repeat(10)),
          buildTcp(SERVER[4], 80, CLIENT[4], 40000, 'A', { seq: 1, ack: isGapAcked ? requestSeq : 1 }),
          buildSegment(requestSeq, formatGetRequest('/shut')),
        ])
      ).at(-1);
    for (const isGapAcked of [true, false])
      expect([await getLastReason(bodyEnd, isGapAcked), await getLastReason(bodyEnd + 1, isGapAcked)]).toEqual([
        HTTP_DENIED,
        'l7-incomplete',
      ]);
  });

  test.each([[[SYN_ACK, SYN]], [[SYN_ACK]], [[SYN]]])(
    'evaluates the request after an incomplete or reordered handshake',
    async (handshake) => {
      expect(
        (await replayPackets(await compileHttpPolicy(), [...handshake, buildSegment(1, formatGetRequest('/shut'))])).at(
          -1,
        ),
      ).toMatch(/^policy-http-refused/);
    },
  );
});
