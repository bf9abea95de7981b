import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { replay } from '../../src/index.ts';
import { createTempPath } from '../support/environment.ts';
import { CLIENT, compileObjects, createClientServerObjects, SERVER } from '../support/objects.ts';
import { buildEthernet, buildUdp, concatBytes, encodeUint16, encodeUint32 } from '../support/packets.ts';

// Files built from draft-ietf-opsawg-pcapng.

const tables = await compileObjects(createClientServerObjects());
const buildPacket = (port, srcPort = 9) => buildUdp(CLIENT[4], srcPort, SERVER[4], port, 'odd');
const padToWord = (data) => concatBytes(data, Buffer.alloc(-data.length & 3));

function createBlockBuilder(isLittleEndian) {
  const [encodeShort, encodeWord] = [encodeUint16, encodeUint32].map(
    (encode) => (value) => (isLittleEndian ? encode(value).reverse() : encode(value)),
  );
  const buildBlock = (type, ...parts) => {
    const body = padToWord(concatBytes(...parts));
    return concatBytes(encodeWord(type), encodeWord(body.length + 12), body, encodeWord(body.length + 12));
  };
  const encodeTimestamp = (ticks) =>
    concatBytes(encodeWord(Number(ticks >> 32n)), encodeWord(Number(ticks & 0xffffffffn)));
  return {
    buildBlock,
    buildOption: (code, value) => concatBytes(encodeShort(code), encodeShort(value.length), padToWord(value)),
    encodeLong: (value) =>
      isLittleEndian ? concatBytes(encodeWord(value), encodeWord(0)) : concatBytes(encodeWord(0), encodeWord(value)),
    buildSection: (major = 1, minor = 0) =>
      buildBlock(
        0x0a0d0d0a,
        encodeWord(0x1a2b3c4d),
        encodeShort(major),
        encodeShort(minor),
        encodeWord(-1),
        encodeWord(-1),
      ),
    buildInterface: (linkType, ...options) =>
      buildBlock(1, encodeShort(linkType), encodeShort(0), encodeWord(0), ...options),
    buildEnhanced: (interfaceId, data, ticks = 0n) =>
      buildBlock(
        6,
        encodeWord(interfaceId),
        encodeTimestamp(ticks),
        encodeWord(data.length),
        encodeWord(data.length),
        data,
      ),
    buildObsolete: (interfaceId, data) =>
      buildBlock(
        2,
        encodeShort(interfaceId),
        encodeShort(7),
        encodeTimestamp(0n),
        encodeWord(data.length),
        encodeWord(data.length),
        data,
      ),
    buildSimple: (data) => buildBlock(3, encodeWord(data.length), data),
  };
}

const replayBlocks = (blocks, options = {}) =>
  replay(tables, createTempPath('in.pcapng', concatBytes(...blocks)), options);

describe.each([
  ['little', true],
  ['big', false],
])('PcapngParser with a %s-endian file', (_, isLittleEndian) => {
  const {
    buildBlock,
    buildOption,
    encodeLong,
    buildSection,
    buildInterface,
    buildEnhanced,
    buildObsolete,
    buildSimple,
  } = createBlockBuilder(isLittleEndian);

  test('each packet block type uses its interface ID, and a new section resets the interfaces', async () => {
    const swapped = createBlockBuilder(!isLittleEndian);
    const { forwarded, reasons } = await replayBlocks([
      ...[
        buildSection(),
        buildInterface(1),
        buildSimple(buildEthernet(buildPacket(80))),
        buildBlock(0x0bad, 'custom'),
        buildInterface(101),
      ],
      ...[
        buildEnhanced(1, buildPacket(80)),
        buildObsolete(1, buildPacket(81)),
        buildEnhanced(0, buildEthernet(buildPacket(80))),
      ],
      ...[swapped.buildSection(), swapped.buildInterface(101), swapped.buildEnhanced(0, buildPacket(80))],
    ]);
    expect([forwarded, reasons]).toEqual([4, { 'policy-default-deny-egress': 1 }]);
  });

  test("timestamps use the interface's resolution and offset", async () => {
    const flows = createTempPath('flows.json');
    await replayBlocks(
      [
        ...[
          buildSection(),
          buildInterface(101),
          buildInterface(101, buildOption(9, [9])),
          buildInterface(101, buildOption(9, [0x8a]), buildOption(14, encodeLong(1e9))),
        ],
        buildEnhanced(0, buildPacket(80, 1), 1_000_000_000_000_001n),
        buildEnhanced(1, buildPacket(80, 2), 1_000_000_000_999_999_999n),
        buildEnhanced(2, buildPacket(80, 3), 1536n),
      ],
      { flows },
    );
    const lines = readFileSync(flows, 'utf8').trim().split('\n');
    expect(lines.map((line) => JSON.parse(line).time)).toEqual([
      '2001-09-09T01:46:40.000001000Z',
      '2001-09-09T01:46:40.999999999Z',
      '2001-09-09T01:46:41.500000000Z',
    ]);
  });

  test('a copy is version 1.0, and omits decryption secrets', async () => {
    const [forwarded, allowed] = [createTempPath('out.pcapng'), buildEnhanced(0, buildPacket(80))];
    await replayBlocks(
      [buildSection(1, 2), buildInterface(101), buildBlock(10, 'secrets'), buildEnhanced(0, buildPacket(81)), allowed],
      { forwarded },
    );
    expect(readFileSync(forwarded)).toEqual(concatBytes(buildSection(), buildInterface(101), allowed));
  });

  test.each([
    ['version 2.0', [buildSection(2, 0)], /version 2\.0 is not supported/],
    ['version 1.1', [buildSection(1, 1)], /version 1\.1 is not supported/],
    [
      "the previous section's interface",
      [buildSection(), buildInterface(101), buildSection(), buildEnhanced(0, buildPacket(80))],
      /interface 0 has no Interface Description Block/,
    ],
  ])('%s is rejected', (_, blocks, message) => expect(replayBlocks(blocks)).rejects.toThrow(message));
});
