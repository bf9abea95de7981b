import { describe, expect, test } from 'vitest';
import { deniedPacket } from '../support/captures.ts';
import { listCorpusFiles, readCorpusFile } from '../support/corpus.ts';
import { CORPUS, hasCorpus, parseTsv } from '../support/environment.ts';
import { CLIENT, compileObjects, createClientServerObjects, PODS, SERVER } from '../support/objects.ts';
import {
  buildArp,
  buildEthernet,
  buildIp,
  buildPcap,
  buildTcp,
  buildUdp,
  concatBytes,
  encodeUint16,
} from '../support/packets.ts';
import { clientServerPolicy, replayCapture, replayPackets } from '../support/replay.ts';

const emptyPolicy = await compileObjects(PODS);
const EGRESS_DENIED = 'policy-default-deny-egress';
const INGRESS_DENIED = 'policy-default-deny-ingress';

describe.each([4, 6])('decoding over IPv%i', (family) => {
  const [client, server] = [CLIENT[family], SERVER[family]];

  test('policy applies to VLAN- and QinQ-tagged frames', async () => {
    const frames = [[0x81000005], [0x88a80005, 0x81000006]].flatMap((tags) =>
      [80, 81].map((port) => buildEthernet(buildTcp(client, 9, server, port), { tags })),
    );
    expect((await replayCapture(clientServerPolicy, buildPcap(frames))).reasons).toEqual([
      'allowed',
      EGRESS_DENIED,
      'allowed',
      EGRESS_DENIED,
    ]);
  });

  test('a frame truncated on the wire is malformed; one truncated by the snap length is not', async () => {
    const frame = buildEthernet(buildTcp(client, 9, server, 80, 'S', { data: 'payload' }));
    const lengths = [...frame.keys()];
    const truncated = await replayCapture(
      clientServerPolicy,
      buildPcap(lengths.map((length) => frame.subarray(0, length))),
    );
    expect(truncated.reasons.filter((reason) => !reason.startsWith('malformed-'))).toEqual([]);
    const snapped = await replayCapture(
      clientServerPolicy,
      buildPcap(lengths.map((captured) => ({ frame, captured }))),
    );
    const portsEnd = family === 4 ? 38 : 58;
    expect(snapped.rows.map(({ verdict, reason }) => (verdict === 'forwarded' ? verdict : reason))).toEqual(
      lengths.map((length) => (length < portsEnd ? 'headers-not-captured' : 'forwarded')),
    );
  });

  test('a segment whose length and checksum are offloaded is evaluated', async () => {
    const packet = buildTcp(client, 9, server, 80, 'S', { data: 'x'.repeat(60_000) });
    packet.writeUInt16BE(0, family === 4 ? 2 : 4);
    expect(await replayPackets(clientServerPolicy, [packet])).toEqual(['allowed']);
  });
});

test('ports are decoded after IPv4 options and IPv6 extension headers', async () => {
  const reasons = [80, 81].map((port) => {
    const [segment4, segment6] = [
      buildTcp(CLIENT[4], 9, SERVER[4], port).subarray(20),
      buildTcp(CLIENT[6], 9, SERVER[6], port).subarray(40),
    ];
    const chain = concatBytes(
      [43, 0, 1, 4, 0, 0, 0, 0],
      [44, 0, 4, 0, 0, 0, 0, 0],
      [51, 0, 0, 0, 0, 0, 0, 1],
      [60, 1],
      Buffer.alloc(10),
      [6, 1],
      Buffer.alloc(14),
    );
    return replayPackets(clientServerPolicy, [
      buildIp(CLIENT[4], SERVER[4], 6, segment4, { options: [1, 1, 1, 1, 1, 1, 1, 0] }),
      buildIp(CLIENT[6], SERVER[6], 0, concatBytes(chain, segment6)),
    ]);
  });
  expect(await Promise.all(reasons)).toEqual([
    ['allowed', 'allowed'],
    [EGRESS_DENIED, EGRESS_DENIED],
  ]);
});

test('each kind of malformed frame gets its drop reason, with or without a policy', async () => {
  const patchByte = (packet, offset, value) =>
    buildEthernet(Buffer.from(packet).fill(value, offset, offset + 1), { type: 0x0800 });
  const [segment, datagram] = [buildTcp(CLIENT[4], 9, SERVER[4], 81), buildUdp(CLIENT[4], 9, SERVER[4], 81)];
  const cases = [
    [patchByte(segment, 0, 0x44), 'malformed-ip'],
    [patchByte(segment, 0, 0x65), 'malformed-ip'],
    [patchByte(segment, 3, 19), 'malformed-ip'],
    [patchByte(segment, 32, 0x40), 'malformed-transport'],
    [patchByte(segment, 32, 0xf0), 'malformed-transport'],
    [patchByte(datagram, 25, 200), 'malformed-transport'],
    [buildEthernet(buildIp(CLIENT[4], SERVER[4], 17, Buffer.alloc(32), { offset: 65528 })), 'malformed-ip'],
    [buildEthernet(buildIp(CLIENT[6], SERVER[6], 60, concatBytes([6, 9], Buffer.alloc(6)))), 'malformed-ip'],
    [buildEthernet(segment, { tags: Array(9).fill(0x81000001) }), 'malformed-link'],
    [buildEthernet(segment, { type: 0x8847 }), 'unsupported-ethertype'],
    [buildArp(9, '02:00:00:00:00:01', CLIENT[4], SERVER[4]), 'malformed-link'],
  ];
  for (const tables of [clientServerPolicy, emptyPolicy]) {
    expect((await replayCapture(tables, buildPcap(cases.map(([frame]) => frame)))).reasons).toEqual(
      cases.map(([, reason]) => reason),
    );
  }
});

test.each([
  ['raw IP', 101, () => []],
  ['loopback', 0, (isV6) => [isV6 ? 30 : 2, 0, 0, 0]],
  ['Linux cooked v1', 113, (isV6) => concatBytes(Buffer.alloc(14), encodeUint16(isV6 ? 0x86dd : 0x0800))],
  ['Linux cooked v2', 276, (isV6) => concatBytes(encodeUint16(isV6 ? 0x86dd : 0x0800), Buffer.alloc(18))],
])('frames of link type %s are decoded and evaluated', async (_, link, header) => {
  const frames = [4, 6].flatMap((family) =>
    [80, 81].map((port) => concatBytes(header(family === 6), buildUdp(CLIENT[family], 9, SERVER[family], port))),
  );
  expect((await replayCapture(clientServerPolicy, buildPcap(frames, { link }))).reasons).toEqual([
    'allowed',
    EGRESS_DENIED,
    'allowed',
    EGRESS_DENIED,
  ]);
});

describe.skipIf(!hasCorpus)('decoding of public captures matches tshark', { tags: 'slow' }, () => {
  test.each(listCorpusFiles('captures', /\.pcap(ng)?$/))('%s', async (name) => {
    const expected = parseTsv(readCorpusFile(`captures/${name}.tsv`));
    const { rows, result } = await replayCapture(await compileObjects(PODS), `${CORPUS}/captures/${name}`);
    expect(rows).toMatchObject(expected.map((row) => (row.src === '*' ? { frame: row.frame } : row)));
    expect(Object.keys(result.reasons).filter((reason) => reason !== 'unsupported-ethertype')).toEqual([]);
  });
});

describe('capture files', () => {
  test.each([true, false])('with link type NFLOG are read in either byte order', async (isLittleEndian) => {
    const buildAttribute = (type, data) =>
      concatBytes(
        ...[4 + data.length, type].map((value) =>
          isLittleEndian ? encodeUint16(value).reverse() : encodeUint16(value),
        ),
        data,
        Buffer.alloc(-data.length & 3),
      );
    const record = concatBytes(
      [2, 0, 0, 1],
      buildAttribute(10, Buffer.from('DROP\0')),
      buildAttribute(9, deniedPacket),
    );
    expect(
      (await replayCapture(await compileObjects(createClientServerObjects()), buildPcap([record], { link: 239 })))
        .reasons,
    ).toEqual([INGRESS_DENIED]);
  });
});
