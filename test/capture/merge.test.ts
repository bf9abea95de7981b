import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { buildTimedPcap } from '../support/captures.ts';
import { createTempPath } from '../support/environment.ts';
import { CLIENT, compileObjects, createClientServerObjects, SERVER } from '../support/objects.ts';
import { buildPcap, buildTcp, parsePcap } from '../support/packets.ts';
import { replayCapture } from '../support/replay.ts';

describe('capture files', () => {
  const buildSyn = (port) => buildTcp(CLIENT[4], port, SERVER[4], 80);
  const readSourcePorts = (path) => parsePcap(readFileSync(path)).map((frame) => frame.readUInt16BE(34));

  test('are merged by timestamp, regardless of argument order or format', async () => {
    const tables = await compileObjects(createClientServerObjects());
    const [odd, even] = [
      buildTimedPcap([1, buildSyn(1)], [3, buildSyn(3)]),
      buildTimedPcap([2, buildSyn(2)], [4, buildSyn(4)]),
    ].map((item) => createTempPath('part.pcap', item));
    const forwarded = createTempPath('out.pcap');
    await replayCapture(tables, [even, createTempPath('empty.pcap', ''), odd], { forwarded });
    expect(readSourcePorts(forwarded)).toEqual([1, 2, 3, 4]);
    const raw = createTempPath(
      'raw.pcap',
      buildPcap([{ frame: buildSyn(2), seconds: 2 }], { link: 101, isBigEndian: true }),
    );
    expect((await replayCapture(tables, [raw, odd])).rows.map(({ sport }) => sport)).toEqual(['1', '2', '3']);
  });
});
