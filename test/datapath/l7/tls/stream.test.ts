import { createHash } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import {
  buildClientHello,
  buildTlsRecord,
  createEgressPolicy,
  createPodBridge,
  createPortRule,
  openConnection,
} from '../../../support/connection.ts';

describe('serverNames', () => {
  const openTlsConnection = () =>
    openConnection(createPodBridge(createEgressPolicy([createPortRule(443, { serverNames: ['*.example.com'] })])), 443);

  test.each([
    [['PAY.example.com'], 'allowed'],
    [['evil.test'], 'policy-server-name-refused'],
    [[], 'policy-server-name-refused'],
    [['pay.example.com', 'evil.test'], 'l7-uninspectable'],
  ])('a ClientHello for %j gets the same verdict at every record and segment boundary', (names, reason) => {
    const hello = buildClientHello(...names);
    for (let splitOffset = 1; splitOffset < hello.length; splitOffset++) {
      const { client, delivered, getDeliveredData } = openTlsConnection();
      const stream = buildTlsRecord(hello.subarray(0, splitOffset)) + buildTlsRecord(hello.subarray(splitOffset));
      expect([client(stream.slice(0, splitOffset)), client(stream.slice(splitOffset))]).toEqual(['allowed', reason]);
      if (reason === 'allowed') expect(getDeliveredData('server')).toBe(stream);
      else
        expect([getDeliveredData('server'), delivered.server.at(-1).flags, delivered.client.at(-1).flags]).toEqual([
          stream.slice(0, splitOffset),
          'R',
          'R',
        ]);
    }
  });

  const buildServerHello = (random) => buildTlsRecord(Buffer.concat([Buffer.of(2, 0, 0, 34, 3, 3), random]));
  const RETRY = buildServerHello(createHash('sha256').update('HelloRetryRequest').digest());
  const CHANGE_CIPHER_SPEC = '\x14\x03\x03\x00\x01\x01';

  test.each([
    ['pay.example.com', 'allowed'],
    ['evil.test', 'policy-server-name-refused'],
  ])(
    'a second ClientHello for %s is evaluated after a retry request, before one, or in the same record',
    (name, reason) => {
      const [first, second] = [buildClientHello('pay.example.com'), buildClientHello(name)];
      const [retried, pipelined] = [openTlsConnection(), openTlsConnection()];
      for (const { client } of [retried, pipelined]) client(buildTlsRecord(first));
      retried.server(RETRY);
      expect([
        retried.client(CHANGE_CIPHER_SPEC + buildTlsRecord(second)),
        pipelined.client(`\x17\x03\x03\x00\x05early${buildTlsRecord(second)}`),
        openTlsConnection().client(buildTlsRecord(Buffer.concat([first, second]))),
      ]).toEqual(Array(3).fill(reason));
    },
  );

  test('data after the ServerHello is not parsed', () => {
    const { client, server } = openTlsConnection();
    client(buildTlsRecord(buildClientHello('pay.example.com')));
    server(buildServerHello(Buffer.alloc(32)));
    expect(client(CHANGE_CIPHER_SPEC + buildTlsRecord(Buffer.from('\x01 encrypted Finished')))).toBe('allowed');
  });

  test('a retransmission cannot replace an allowed ClientHello, and non-TLS data is reset', () => {
    const { client } = openTlsConnection();
    client(buildTlsRecord(buildClientHello('pay.example.com')));
    expect(client(buildTlsRecord(buildClientHello('pay.example.org')), { offset: 0 })).toBe('l7-inconsistent');
    expect(openTlsConnection().client('GET / HTTP/1.1\r\n')).toBe('l7-uninspectable');
  });
});
