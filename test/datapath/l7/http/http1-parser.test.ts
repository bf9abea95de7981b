import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { head } from '../../../../src/datapath/l7/http/http1-head.ts';
import { MessageParser } from '../../../../src/datapath/l7/http/http1-parser.ts';
import { evaluateHttpRequest } from '../../../../src/policy/evaluator/http-rules.ts';
import { listLlhttpEvents } from '../../../support/llhttp.ts';
import { FAST_CHECK_OPTIONS } from '../../../support/property-options.ts';

const NUM_RUNS = Number(process.env.HTTP_FUZZ_RUNS ?? 3000);

/** Returns events in the format of `listLlhttpEvents`, and the length of the prefix that they describe. */
function parseStream(bytes: Buffer, segmentBytes: number, isResponse: boolean, isBodyless = false, onHead = () => {}) {
  const parser = new MessageParser(isResponse);
  const events: string[] = [];
  let [body, acceptedBytes, isInMessage, isLast] = ['', 0, false, false];
  for (let offset = 0; offset < bytes.length;) {
    const isData = parser.bodyBytes > 0;
    const end = Math.min(bytes.length, offset - (offset % segmentBytes) + segmentBytes);
    const nextOffset = parser.read(bytes, offset, end);
    if (nextOffset < 0) return { events, acceptedBytes, isRejected: true };
    if (isData) body += bytes.toString('latin1', offset, nextOffset);
    offset = nextOffset;
    if (parser.hasHead) {
      const startLine = isResponse ? head.status : `${head.method} ${head.target}`;
      events.push(`head ${startLine} ${head.version} ${JSON.stringify([...head.headers])}`);
      onHead();
      [acceptedBytes, isInMessage, isLast] = [offset, true, isResponse ? head.status === 101 : head.isUpgrade];
      // llhttp ends the connection after an informational response that is not keep-alive.
      isLast ||= isResponse && head.status < 200 && !head.isKeepAlive;
      parser.startBody(isBodyless);
    }
    if (isInMessage && !parser.isInBody) {
      events.push(`end ${body}`);
      [body, acceptedBytes, isInMessage] = ['', offset, false];
      if (isLast) break;
    }
  }
  return { events, acceptedBytes, isRejected: false };
}

const pick = (...values: string[]) => fc.constantFrom(...values);
const concat = (...parts: fc.Arbitrary<string>[]) => fc.tuple(...parts).map((texts) => texts.join(''));
const repeat = (part: fc.Arbitrary<string>, maxLength: number, minLength = 0) =>
  fc.array(part, { minLength, maxLength }).map((texts) => texts.join(''));

const whitespace = pick('', '', '', ' ', ' ', '\t', ' \t');
const buildField = (name: fc.Arbitrary<string>, value: fc.Arbitrary<string>) =>
  concat(name, pick(':'), whitespace, value, whitespace, pick('\r\n'));
const option = concat(whitespace, pick('close', 'Keep-Alive', 'upgrade', 'closed', 'close x', 'x', ''), whitespace);
const field = fc.oneof(
  { weight: 6, arbitrary: buildField(pick('Host', 'X-A', 'x-a', 'Upgrade'), pick('a', 'b c', '', '\xe9', 'a@b')) },
  {
    weight: 3,
    arbitrary: buildField(pick('Connection', 'proxy-connection'), concat(option, repeat(concat(pick(','), option), 2))),
  },
  buildField(pick('Content-Length'), pick('0', '2', '02', '+2', '2,2', '', '18446744073709551618')),
  buildField(
    pick('Transfer-Encoding'),
    pick('chunked', 'gzip', 'gzip, chunked', 'chunked, gzip', 'chunked,chunked', ''),
  ),
);
const extension = pick('', '', '', ';a', ';a=b;c', ';a="b\\"; c"', ';', ' ', ';a=');
const chunk = fc
  .tuple(pick('a', '0\r\n\r\n', '0123456789ab'), extension)
  .map(([data, suffix]) => `${data.length.toString(16)}${suffix}\r\n${data}\r\n`);
const framedBody = fc.oneof(
  pick('\r\n', 'Content-Length: 0\r\n\r\n'),
  concat(buildField(pick('content-LENGTH'), pick('3')), pick('\r\nabc')),
  concat(
    buildField(pick('Transfer-Encoding'), pick('chunked', 'Chunked', 'gzip, chunked')),
    pick('\r\n'),
    repeat(chunk, 2),
    pick('0\r\n', '00;a\r\n'),
    repeat(field, 1),
    pick('\r\n'),
  ),
);
const requestLine = concat(
  pick('', '', '\r\n', '\n'),
  fc.oneof(
    {
      weight: 8,
      arbitrary: concat(
        pick('GET ', 'POST ', 'M-SEARCH ', 'QUERY '),
        pick('/', '/a/b?c', '/a/../%2f', '*', 'http://a/b'),
      ),
    },
    pick('CONNECT a:1'),
  ),
  pick(' HTTP/1.1\r\n', ' HTTP/1.1\r\n', ' HTTP/1.0\r\n'),
);
const statusLine = concat(
  pick('HTTP/1.1 ', 'HTTP/1.1 ', 'HTTP/1.0 '),
  pick('200', '200', '404', '100', '101', '103', '150', '204', '205', '304'),
  pick(' OK\r\n', ' \r\n', '\r\n'),
);
const mutation = fc.tuple(
  fc.noBias(fc.nat()),
  fc.nat(1),
  fc.oneof(
    pick('', '\r', '\n', '\r\n', ' ', '\t', ':', ',', ';', '0'),
    fc.noBias(fc.nat(255)).map(String.fromCharCode),
  ),
);
const buildStream = (startLine: fc.Arbitrary<string>) =>
  fc
    .tuple(repeat(concat(startLine, repeat(field, 3), framedBody), 3, 1), fc.array(mutation, { maxLength: 2 }))
    .map(([text, mutations]) =>
      mutations.reduce((result, [position, deletedCount, inserted]) => {
        const index = position % result.length;
        return result.slice(0, index) + inserted + result.slice(index + deletedCount);
      }, text),
    );

test.each([
  ['requests', false, false],
  ['responses', true, false],
  ['responses to HEAD', true, true],
])(
  'llhttp accepts the same %s with the same framing, at any segment size',
  { timeout: 60_000 },
  async (_, isResponse, isBodyless) => {
    let messageCount = 0;
    await fc.assert(
      fc.property(
        buildStream(isResponse ? statusLine : requestLine),
        fc.integer({ min: 1, max: 40 }),
        (text, segmentBytes) => {
          const bytes = Buffer.from(text, 'latin1');
          const result = parseStream(bytes, bytes.length, isResponse, isBodyless);
          expect(parseStream(bytes, segmentBytes, isResponse, isBodyless)).toEqual(result);
          expect(result.events).toEqual(
            listLlhttpEvents(bytes.subarray(0, result.acceptedBytes), isResponse, isBodyless),
          );
          messageCount += result.events.length / 2;
        },
      ),
      { ...FAST_CHECK_OPTIONS, numRuns: NUM_RUNS },
    );
    expect(messageCount).toBeGreaterThan(NUM_RUNS / 4);
  },
);

test('a request has the same verdict in place as from its strings', async () => {
  const requests = [
    { method: 'GET', path: '/a/.*', headers: [] },
    { host: 'a', headers: [] },
    { method: 'POST', headers: [{ name: 'x-a', value: 'a' }] },
    { method: 'QUERY', headers: [{ name: 'x-a' }] },
  ];
  const l7Rules = [{ kind: 'http', rules: [{ kind: 'http', requests }], isAudited: false, isIngress: false }] as const;
  const compareVerdicts = () =>
    expect(evaluateHttpRequest(l7Rules, head)).toBe(evaluateHttpRequest(l7Rules, head.copyRequest()));
  await fc.assert(
    fc.property(buildStream(requestLine), (text) => {
      parseStream(Buffer.from(text, 'latin1'), text.length, false, false, compareVerdicts);
    }),
    { ...FAST_CHECK_OPTIONS, numRuns: NUM_RUNS },
  );
});

test.each([
  [false, 'POST / HTTP/1.1\r\nContent-Length: 5000000000\r\n\r\nab', 4_999_999_998],
  [false, 'POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1F\r\nab', 29],
  [false, 'POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab', 0],
  [true, 'HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab', 7],
  [true, 'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\na\r\nab', 8],
  [true, 'HTTP/1.1 304 OK\r\nContent-Length: 9\r\n\r\n', 0],
  [true, 'HTTP/1.1 200 OK\r\n\r\nab', Number.POSITIVE_INFINITY],
])('bodyBytes is the rest of the body or chunk: case %#', (isResponse, text, expected) => {
  const parser = new MessageParser(isResponse);
  for (let offset = 0; offset >= 0 && offset < text.length;) {
    offset = parser.read(Buffer.from(text), offset, text.length);
    if (parser.hasHead) parser.startBody(false);
  }
  expect(parser.bodyBytes).toBe(expected);
});

test.each(['\x16', 'GET /a\r', 'GET /a HTTP/1.1\n', 'GET /a HTTP/1.1\r\nA: b\r\r', 'GET /a HTTP/1.1\r\nA: b\r\n '])(
  'the incomplete head %j is rejected at its last byte',
  (text) => {
    const isRejected = (prefix: string) => parseStream(Buffer.from(prefix), 1, false).isRejected;
    expect([isRejected(text.slice(0, -1)), isRejected(text)]).toEqual([false, true]);
  },
);
