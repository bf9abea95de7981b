import { describe, expect, test } from 'vitest';
import { createPodBridge, openConnection } from '../../../support/connection.ts';
import { buildGet, buildPost, createHttpPolicy, OK_RESPONSE, openHttpConnection } from '../../../support/http1.ts';
import { PODS } from '../../../support/objects.ts';

const HTTP_DENIED = 'policy-http-refused';

test.each([
  [buildGet('/public/a?b=c'), 'allowed'],
  [buildGet('//public/%61'), 'allowed'],
  [buildGet('/public/./@scope%2fname'), 'allowed'],
  [buildGet('http://files.example/public/a'), 'allowed'],
  [buildGet('/token', 'x-token: 7\r\nX-Present:\r\n'), 'allowed'],
  [buildGet('/token', `${'A: b\r\n'.repeat(70)}X-Token: 7\r\nX-Present: 1\r\n`), 'allowed'],
  [buildGet('/edit', 'X-Id: 1\r\n'), 'allowed'],
  [buildGet('/secret'), HTTP_DENIED],
  [buildGet('/x/public/a'), HTTP_DENIED],
  [buildGet('/public/%2e%2e/secret'), HTTP_DENIED],
  [buildGet('/token', 'X-Token: 7\r\nX-Token: 8\r\nX-Present: 1\r\n'), HTTP_DENIED],
  [buildPost('Content-Length: 0').replace('files', 'other'), HTTP_DENIED],
  [buildGet('/public/a/../b'), 'allowed'],
  [buildGet('/secret/../public/a'), 'l7-ambiguous'],
  [buildGet('/public/..%2fsecret'), 'l7-ambiguous'],
  [buildGet('/public//../secret'), 'l7-ambiguous'],
  [buildGet('/public/a', 'Host: other\r\n'), 'l7-ambiguous'],
  [buildGet('http://other/public/a'), 'l7-ambiguous'],
  [buildPost('Content-Length: 1\r\nTransfer-Encoding: chunked'), 'l7-ambiguous'],
  [buildPost('Content-Length: 1\r\nContent-Length: 2'), 'l7-ambiguous'],
  [buildPost('Transfer-Encoding: gzip, chunked'), 'l7-ambiguous'],
  [buildGet('/public/a').replaceAll('\r', ''), 'l7-ambiguous'],
  [buildGet('/edit', 'X-Id: 2\r\n'), 'l7-uninspectable'],
  ['GET /secret\r\n', 'l7-uninspectable'],
  [buildGet('/public/a', `A: ${'b'.repeat(63_000)}\r\n`), 'l7-limit'],
])('HTTP/1 request %# is forwarded unmodified, or denied with a 403', (request, reason) => {
  const { client, getDeliveredData } = openHttpConnection();
  expect(client(request)).toBe(reason);
  expect([getDeliveredData('server'), getDeliveredData('client').slice(0, 12)]).toEqual(
    reason === 'allowed' ? [request, ''] : ['', 'HTTP/1.1 403'],
  );
});

describe('pipelining', () => {
  const allowedRequests = [
    buildGet('/public/1'),
    buildPost(`Content-Length: ${buildGet('/secret').length}`, buildGet('/secret')),
    buildPost('Transfer-Encoding: chunked', '4\r\n\r\n\r\n\r\n0\r\nT: v\r\n\r\n'),
  ].join('');
  const stream = `${allowedRequests}${buildGet('/secret')}${buildGet('/public/2')}`;

  test('for every segment boundary, forwards the allowed requests and never the end of the denied one', {
    tags: 'slow',
  }, () => {
    for (let splitOffset = 1; splitOffset < stream.length; splitOffset++) {
      const { client, getDeliveredData } = openHttpConnection();
      client(stream.slice(0, splitOffset));
      client(stream.slice(splitOffset));
      expect(getDeliveredData('server').slice(0, allowedRequests.length)).toBe(allowedRequests);
      expect(getDeliveredData('server').slice(allowedRequests.length)).not.toContain('\r\n\r\n');
    }
  });

  test('the 403 follows the earlier responses, and the server is reset', () => {
    const { client, server, getDeliveredData, delivered } = openHttpConnection();
    client(stream);
    server(`HTTP/1.1 100 Continue\r\n\r\n${OK_RESPONSE}${OK_RESPONSE}`);
    client('');
    expect(getDeliveredData('client')).not.toContain('403');
    server(OK_RESPONSE);
    client('');
    expect(getDeliveredData('client')).toMatch(/ok.*ok.*okHTTP\/1\.1 403/s);
    expect(delivered.server.at(-1)).toMatchObject({ flags: 'R', seq: allowedRequests.length - 9 });
  });
});

describe('upgrades', () => {
  const upgradeConnection = (protocol, response) => {
    const bridge = createPodBridge(createHttpPolicy());
    const connection = openConnection(bridge);
    connection.client(buildGet('/public/a', `Connection: upgrade\r\nUpgrade: ${protocol}\r\n`));
    const reason = connection.server(
      response ?? `HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: ${protocol}\r\n\r\n`,
    );
    return { ...connection, bridge, reason };
  };

  test('an accepted upgrade is opaque, persists across a reload, and is denied when its request is no longer allowed', () => {
    const { client, bridge } = upgradeConnection('websocket');
    expect([client('\x81\x00'), client('more')]).toEqual(['allowed', 'allowed']);
    bridge.reload([...PODS, createHttpPolicy()]);
    expect(client('more')).toBe('allowed');
    bridge.reload([...PODS, createHttpPolicy([{ path: '/other' }])]);
    expect(client('more')).toBe(HTTP_DENIED);
  });

  test('a new connection on the 5-tuple of an upgraded one is inspected', () => {
    const { client, bridge } = upgradeConnection('websocket');
    client('\x81\x00');
    expect(openConnection(bridge, 80, 777).client(buildGet('/secret'))).toBe(HTTP_DENIED);
  });

  test.each([
    ['200 Connected\r\n', 'allowed'],
    ['407 Who\r\nContent-Length: 0\r\n', 'l7-uninspectable'],
  ])('CONNECT opens a tunnel only after a 2xx response', (status, reason) => {
    const { client, server } = openConnection(
      createPodBridge(createHttpPolicy([{ method: 'CONNECT', host: 'db:5432' }])),
    );
    const reasons = [client('CONNECT db:5432 HTTP/1.1\r\nHost: db:5432\r\n\r\n'), server(`HTTP/1.1 ${status}\r\n`)];
    expect([...reasons, client('\x00opaque\n')]).toEqual(['allowed', 'reply', reason]);
  });

  test.each([
    ['Content-Length: 0', 'allowed'],
    ['Content-Length: 40', 'l7-ambiguous'],
    ['Transfer-Encoding: chunked', 'l7-ambiguous'],
  ])('CONNECT with %s is %s', (field, reason) => {
    const { client } = openConnection(createPodBridge(createHttpPolicy([{ method: 'CONNECT' }])));
    expect(client(`CONNECT db:5432 HTTP/1.1\r\nHost: db:5432\r\n${field}\r\n\r\n`)).toBe(reason);
  });

  test('requests after a declined upgrade are still evaluated', () => {
    expect(upgradeConnection('websocket', OK_RESPONSE).client(buildGet('/secret'))).toBe(HTTP_DENIED);
  });
});
