import { expect, test } from 'vitest';
import { HttpStream } from '../../../../src/datapath/l7/http/stream.ts';
import { createPodBridge, openConnection } from '../../../support/connection.ts';
import { HTTP2_POLICY } from '../../../support/http1.ts';
import * as Http2 from '../../../support/http2.ts';

const HTTP_DENIED = 'policy-http-refused';
const END_FLAGS = Http2.END_HEADERS | Http2.END_STREAM;
const SETTINGS = Http2.buildHttp2Frame(Http2.SETTINGS, 0, 0);

const TUNNEL = [
  [':method', 'CONNECT'],
  [':authority', 'db:5432'],
];
const buildExtendedConnect = (path, protocol = 'websocket') =>
  Http2.buildRequestFields(path, [':protocol', protocol]).with(0, [':method', 'CONNECT']);

function openHttp2Connection() {
  const [bridge, clock] = [createPodBridge(HTTP2_POLICY), { seconds: 0 }];
  const connection = openConnection({ send: (from, to, packet) => bridge.send(from, to, packet, { ...clock }) });
  const compress = Http2.createHeaderCompressor();
  connection.client(Http2.PREFACE + SETTINGS);
  connection.server(SETTINGS);
  return {
    ...connection,
    clock,
    compress,
    sendRequest: (stream, fields) =>
      connection.client(Http2.buildHttp2Frame(Http2.HEADERS, END_FLAGS, stream, compress(fields))),
    listServerStreams: () =>
      Http2.parseHttp2Frames(connection.getDeliveredData('server').slice(Http2.PREFACE.length)).flatMap(
        ({ stream }) => stream || [],
      ),
    /** The firewall injects its response only after the client has acknowledged all server data. */
    getLastClientFrames() {
      connection.client('');
      return Http2.parseHttp2Frames(connection.getDeliveredData('client')).slice(-2);
    },
  };
}

test.each([
  [Http2.buildRequestFields('/public/a'), 'allowed'],
  [Http2.buildRequestFields('/token', ['x-token', '7']), 'allowed'],
  [Http2.buildRequestFields('/token', ['x-token', '7'], ['x-token', '8']), HTTP_DENIED],
  [Http2.buildRequestFields('/secret'), HTTP_DENIED],
  [Http2.buildRequestFields('/public/%2e%2e/secret'), HTTP_DENIED],
  [Http2.buildRequestFields('/public/a').with(0, [':method', 'POST']), HTTP_DENIED],
  [Http2.buildRequestFields('/public/a').with(2, [':authority', 'other']), HTTP_DENIED],
  [TUNNEL, 'allowed'],
  [TUNNEL.with(1, [':authority', 'files.example']), HTTP_DENIED],
  [[...TUNNEL, [':path', '/secret']], 'l7-ambiguous'],
  [buildExtendedConnect('/public/a'), 'allowed'],
  [buildExtendedConnect('/chat'), 'allowed'],
  [Http2.buildRequestFields('/chat'), HTTP_DENIED],
  [buildExtendedConnect('/secret'), HTTP_DENIED],
  [buildExtendedConnect('/secret').with(2, [':authority', 'db:5432']), HTTP_DENIED],
  [buildExtendedConnect('/public/a', 'bytestream'), HTTP_DENIED],
  [buildExtendedConnect('/public/a', 'h2c'), 'l7-ambiguous'],
  [buildExtendedConnect('/public/a', ''), 'l7-ambiguous'],
  [Http2.buildRequestFields('/public/a', [':protocol', 'websocket']), 'l7-ambiguous'],
  [Http2.buildRequestFields('/public/a', [':path', '/secret']), 'l7-ambiguous'],
  [Http2.buildRequestFields('/public/a', ['host', 'other']), 'l7-ambiguous'],
  [Http2.buildRequestFields('/public/a HTTP/1.1'), 'l7-ambiguous'],
  [Http2.buildRequestFields('/public/a').with(1, [':scheme', 'http://files.example/secret?']), 'l7-ambiguous'],
  [
    Http2.buildRequestFields('/token', ['x-token', '7']).with(2, [':authority', 'files.example/secret?']),
    'l7-ambiguous',
  ],
  [Http2.buildRequestFields('/public/a', ['a', 'b\r\n\r\nGET /secret']), 'l7-ambiguous'],
  [Http2.buildRequestFields('/public/a', ['transfer-encoding', 'chunked']), 'l7-ambiguous'],
  [Http2.buildRequestFields('/public/a', ...Array(40).fill(['a', 'b'.repeat(3000)])), 'l7-limit'],
])('HTTP/2 request %# is forwarded only if the rules allow it', (fields, reason) => {
  const { sendRequest, listServerStreams } = openHttp2Connection();
  expect([sendRequest(1, fields), listServerStreams()]).toEqual([reason, reason === 'allowed' ? [1] : []]);
});

test.each([
  ['text/plain', /:status.403/s],
  ['application/grpc+proto', /grpc-status.7/s],
])('the response to a denied %s request follows the earlier responses', (type, expectedPayload) => {
  const { sendRequest, server, getLastClientFrames, listServerStreams } = openHttp2Connection();
  sendRequest(1, Http2.buildRequestFields('/public/a'));
  expect(sendRequest(3, Http2.buildRequestFields('/secret', ['content-type', type]))).toBe(HTTP_DENIED);
  expect(getLastClientFrames().map((frame) => frame.type)).toEqual([Http2.SETTINGS]);
  server(Http2.buildHttp2Frame(Http2.HEADERS, END_FLAGS, 1, '\x88'));
  const [goAway, response] = getLastClientFrames();
  expect([goAway.type, goAway.payload.readUInt32BE(), response.stream, listServerStreams()]).toEqual([
    Http2.GOAWAY,
    3,
    3,
    [1],
  ]);
  expect(response.payload.toString('latin1')).toMatch(expectedPayload);
});

test('an open stream delays a denial response by 1 s, and the response is injected between frames', () => {
  const { sendRequest, server, clock, getLastClientFrames } = openHttp2Connection();
  const data = Http2.buildHttp2Frame(Http2.DATA, 0, 1, 'abcdef');
  sendRequest(1, Http2.buildRequestFields('/public/a'));
  sendRequest(3, Http2.buildRequestFields('/secret'));
  server(data.slice(0, 12));
  clock.seconds = 2;
  server(data.slice(12));
  expect(getLastClientFrames().map(({ type }) => type)).toEqual([Http2.GOAWAY, Http2.HEADERS]);
});

test('for every frame and segment boundary, the end of a denied header block is not forwarded', () => {
  const block = Http2.createHeaderCompressor()(Http2.buildRequestFields('/secret'));
  const padded = Http2.buildHttp2Frame(Http2.HEADERS, END_FLAGS | Http2.PADDED, 1, `\x03${block}\0\0\0`);
  const continued =
    Http2.buildHttp2Frame(Http2.HEADERS, 0, 1, block.slice(0, 5)) +
    Http2.buildHttp2Frame(Http2.CONTINUATION, END_FLAGS, 1, block.slice(5));
  for (const [text, padding] of [
    [padded, 3],
    [continued, 0],
  ]) {
    for (let splitOffset = 1; splitOffset < text.length; splitOffset++) {
      const { client, getDeliveredData } = openHttp2Connection();
      const initialLength = getDeliveredData('server').length;
      expect([client(text.slice(0, splitOffset)), client(text.slice(splitOffset))]).toContain(HTTP_DENIED);
      expect(getDeliveredData('server').length - initialLength).toBeLessThan(text.length - padding);
    }
  }
});

test('a dynamic table entry added by trailers is available to later requests', () => {
  const { sendRequest, client, compress } = openHttp2Connection();
  client(Http2.buildHttp2Frame(Http2.HEADERS, Http2.END_HEADERS, 1, compress(Http2.buildRequestFields('/public/a'))));
  expect(sendRequest(1, [['x-token', '7']])).toBe('allowed');
  expect(sendRequest(3, Http2.buildRequestFields('/token', ['x-token', '7']))).toBe('allowed');
  expect(sendRequest(3, Http2.buildRequestFields('/secret'))).toBe('l7-ambiguous');
});

test.each([
  [
    'a header block of more than 64 frames',
    Http2.buildHttp2Frame(Http2.HEADERS, 0, 1) + Http2.buildHttp2Frame(Http2.CONTINUATION, 0, 1).repeat(64),
    'l7-limit',
  ],
  [
    'another frame inside a block',
    Http2.buildHttp2Frame(Http2.HEADERS, 0, 1) + Http2.buildHttp2Frame(Http2.DATA, 0, 1),
    'l7-ambiguous',
  ],
  ['a table of 2 MB', Http2.buildHttp2Frame(Http2.HEADERS, END_FLAGS, 1, '\x3f\xff\xff\x7f'), 'l7-ambiguous'],
  ['an index past the table', Http2.buildHttp2Frame(Http2.HEADERS, END_FLAGS, 1, '\xff\x10'), 'l7-ambiguous'],
])('%s closes the connection with GOAWAY', (_, text, reason) => {
  const { client, getLastClientFrames } = openHttp2Connection();
  expect([client(text), getLastClientFrames().at(-1).type]).toEqual([reason, Http2.GOAWAY]);
});

test('an h2c upgrade frees its request, which is no longer charged to the memory quota', () => {
  const stream = new HttpStream({ policy: { l7Rules: [] }, context: { countMessage: () => false } });
  const upgradeFields = 'Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n';
  const request = Buffer.from(`GET / HTTP/1.1\r\nCookie: ${'x'.repeat(50_000)}\r\n${upgradeFields}`);
  const response = Buffer.from(`HTTP/1.1 101 Switching\r\n${upgradeFields}`);
  stream.parseClientData(request, 0, request.length);
  expect(stream.bufferedBytes).toBeGreaterThan(50_000);
  stream.parseServerData(response, 0, response.length);
  expect([stream.bufferedBytes < 50_000, stream.pendingRequest === undefined]).toEqual([true, true]);
});

test('streams after an h2c upgrade are evaluated', () => {
  const { client, server } = openConnection(createPodBridge(HTTP2_POLICY));
  const compress = Http2.createHeaderCompressor();
  client('GET /public/a HTTP/1.1\r\nHost: files.example\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n');
  server(`HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n${SETTINGS}`);
  const buildRequest = (stream, path) =>
    Http2.buildHttp2Frame(Http2.HEADERS, END_FLAGS, stream, compress(Http2.buildRequestFields(path)));
  expect([client(Http2.PREFACE + SETTINGS + buildRequest(3, '/public/b')), client(buildRequest(5, '/secret'))]).toEqual(
    ['allowed', HTTP_DENIED],
  );
});
