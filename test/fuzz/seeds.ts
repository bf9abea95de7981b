import { buildClientHello, buildTlsRecord } from '../support/connection.ts';
import * as Http2 from '../support/http2.ts';
import { CLIENT, SERVER } from '../support/objects.ts';
import {
  BROADCAST,
  buildArp,
  buildDhcp,
  buildEthernet,
  buildIcmp,
  buildIp,
  buildPcap,
  buildSctp,
  buildTcp,
  buildUdp,
  concatBytes,
  encodeAddress,
  encodeMac,
  encodeUint16,
  encodeUint32,
  fragmentPacket,
} from '../support/packets.ts';
import { DNS_SEEDS } from './dns.ts';
import { LOG_SEEDS } from './logs.ts';
import { TUNNEL_SEEDS } from './tunnels.ts';
import { MESSAGE_SEEDS, RING_SEEDS } from './vhost.ts';

// The seed corpus: well-formed inputs for each fuzz target.

const MAC = '02:00:00:00:00:01';
const packets = [4, 6].flatMap((family) => {
  const socketPair = [CLIENT[family], 40000, SERVER[family], 80];
  const vxlan = concatBytes([8, 0, 0, 0, 0, 0, 1, 0], buildEthernet(buildTcp(...socketPair)));
  return [
    buildTcp(...socketPair),
    buildSctp(...socketPair),
    buildUdp(CLIENT[family], 40000, SERVER[family], 4789, vxlan),
    buildIcmp(CLIENT[family], SERVER[family], family === 4 ? 3 : 1, { data: buildUdp(...socketPair) }),
    ...fragmentPacket(buildUdp(...socketPair, Buffer.alloc(24)), [
      [0, 16],
      [16, 32],
    ]),
  ];
});
const linkFrames = [
  ...[
    ...packets,
    buildIp(
      CLIENT[6],
      SERVER[6],
      60,
      concatBytes([17, 0, 1, 4, 0, 0, 0, 0], encodeUint16(1), encodeUint16(2), encodeUint16(8), encodeUint16(0)),
    ),
    buildIcmp(CLIENT[6], 'ff02::1:ff00:2', 135, {
      rest: encodeUint32(0),
      data: encodeAddress(SERVER[6]),
      hopLimit: 255,
    }),
  ].map((packet) => buildEthernet(packet, { from: MAC, to: '02:00:00:00:00:02' })),
  buildEthernet(buildUdp('0.0.0.0', 68, '255.255.255.255', 67, buildDhcp(3, MAC)), { from: MAC, to: BROADCAST }),
  buildEthernet(packets[0], { from: MAC, tags: [0x88a80005, 0x81000006] }),
  ...[
    buildIcmp('::', 'ff02::1:ff00:1', 135, {
      data: concatBytes(encodeAddress(CLIENT[6]), [14, 1], 'nonce!'),
      hopLimit: 255,
    }),
    buildIcmp(CLIENT[6], SERVER[6], 136, {
      data: concatBytes(encodeAddress(CLIENT[6]), [2, 1], encodeMac(MAC)),
      hopLimit: 255,
    }),
    buildIcmp('fe80::9', 'ff02::2', 133, { data: concatBytes([1, 1], encodeMac(MAC)), hopLimit: 255 }),
    buildUdp(
      '0.0.0.0',
      68,
      '255.255.255.255',
      67,
      buildDhcp(1, MAC, { options: concatBytes([12, 2], 'vm', [55, 2, 3, 1]) }),
    ),
  ].map((packet) => buildEthernet(packet, { from: MAC, to: BROADCAST })),
  buildArp(1, MAC, CLIENT[4], SERVER[4]),
];

function buildPcapngBlock(type, ...parts) {
  const body = concatBytes(...parts);
  const padded = concatBytes(body, Buffer.alloc(-body.length & 3));
  return concatBytes(encodeUint32(type), encodeUint32(padded.length + 12), padded, encodeUint32(padded.length + 12));
}

const buildPcapng = (frame) =>
  concatBytes(
    buildPcapngBlock(
      0x0a0d0d0a,
      encodeUint32(0x1a2b3c4d),
      encodeUint16(1),
      encodeUint16(0),
      encodeUint32(-1),
      encodeUint32(-1),
    ),
    buildPcapngBlock(
      1,
      encodeUint16(1),
      encodeUint16(0),
      encodeUint32(0),
      encodeUint16(9),
      encodeUint16(1),
      [9, 0, 0, 0],
      encodeUint32(0),
    ),
    buildPcapngBlock(
      6,
      encodeUint32(0),
      encodeUint32(0),
      encodeUint32(1),
      encodeUint32(frame.length),
      encodeUint32(frame.length),
      frame,
    ),
    buildPcapngBlock(3, encodeUint32(frame.length), frame),
  );

const request = 'POST /public/a HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody';
const hello = buildClientHello('ok.example.com');
const query = concatBytes(
  encodeUint16(7),
  encodeUint16(0x100),
  encodeUint16(1),
  Buffer.alloc(6),
  '\x01a\x07example\x03com\0',
  encodeUint16(1),
  encodeUint16(1),
);

/** Encodes `text` as two out-of-order segments for `fuzzStreams`, second half first. */
function buildReorderedSegments(portIndex, text) {
  const data = Buffer.from(text, 'latin1');
  const half = data.length >> 1;
  return concatBytes(
    [portIndex, 0, half, data.length - half],
    data.subarray(half),
    [0, 0, half],
    data.subarray(0, half),
  );
}

export const SEEDS = {
  tunnels: TUNNEL_SEEDS,
  rings: RING_SEEDS,
  messages: MESSAGE_SEEDS,
  logs: LOG_SEEDS,
  dns: DNS_SEEDS,
  frames: linkFrames.map((frame) => concatBytes(Buffer.alloc(10), frame)),
  captures: [
    ...linkFrames.flatMap((frame) => [buildPcap([frame]), buildPcapng(frame)]),
    buildPcap([concatBytes([2, 0, 0, 1, 4 + packets[0].length, 0, 9, 0], packets[0])], { link: 239 }),
    ...[
      [4, packets[0]],
      [47, concatBytes([0x20, 0, 8, 0, 0, 0, 0, 1], packets[0])],
      [47, concatBytes([0x10, 0, 0x88, 0xbe], Buffer.alloc(12), linkFrames[0])],
      [47, concatBytes([0x10, 0, 0x22, 0xeb], Buffer.alloc(16), linkFrames[0])],
    ].map(([protocol, inner]) => buildPcap([buildIp('192.0.2.1', '192.0.2.2', protocol, inner)], { link: 101 })),
    ...[0, 101, 113, 276].map((type) =>
      buildPcap(packets.slice(0, 2), { link: type, isBigEndian: true, isNanosecond: true }),
    ),
  ],
  streams: [
    concatBytes([0], ...Array(2).fill(concatBytes([0, 0, request.length], request))),
    buildReorderedSegments(0, 'GET /public/a HTTP/1.1\r\nHost: a\r\n\r\nGET /secret HTTP/1.1\r\nHost: a\r\n\r\n'),
    buildReorderedSegments(
      0,
      'POST /public/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n',
    ),
    buildReorderedSegments(0, 'GET /secret HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n'),
    buildReorderedSegments(1, concatBytes(encodeUint16(query.length), query).toString('latin1')),
    buildReorderedSegments(2, buildTlsRecord(hello)),
  ],
  http2: [
    ['/public/a', '/public/a', '/secret'],
    ['/secret', '/public/a'],
  ].flatMap((paths) => {
    const compress = Http2.createHeaderCompressor();
    const requests = paths.map((path, i) => {
      const [headerBlock, stream] = [compress(Http2.buildRequestFields(path)), 2 * i + 1];
      return i === 1
        ? Http2.buildHttp2Frame(Http2.HEADERS, Http2.PADDED, stream, `\x01${headerBlock[0]}\0`) +
            Http2.buildHttp2Frame(Http2.CONTINUATION, Http2.END_HEADERS, stream, headerBlock.slice(1))
        : Http2.buildHttp2Frame(Http2.HEADERS, Http2.END_HEADERS, stream, headerBlock) +
            Http2.buildHttp2Frame(Http2.DATA, Http2.END_STREAM, stream, 'body');
    });
    return ['\x06', '\xff'].map((size) => Buffer.from(size + requests.join(''), 'latin1'));
  }),
  hellos: [buildTlsRecord(hello), buildTlsRecord(hello.subarray(0, 9)) + buildTlsRecord(hello.subarray(9))].map(
    (text) => Buffer.from(text, 'latin1'),
  ),
};
