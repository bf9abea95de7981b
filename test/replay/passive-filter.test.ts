import { describe, expect, test } from 'vitest';
import { CLIENT, compileObjects, createClientServerObjects, OTHER, SERVER } from '../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp, buildUdp } from '../support/packets.ts';
import { replayCapture, replayPackets } from '../support/replay.ts';

const INGRESS_DENIED = 'policy-default-deny-ingress';

describe('PassiveFilter', () => {
  test('reverses a connection picked up at a reply, but not one that starts with a denied request', async () => {
    const tables = await compileObjects(createClientServerObjects());
    const [request, reply] = [buildUdp(CLIENT[4], 40000, SERVER[4], 80), buildUdp(SERVER[4], 80, CLIENT[4], 40000)];
    expect(await replayPackets(tables, [reply, request, reply, request])).toEqual([
      INGRESS_DENIED,
      'allowed',
      'reply',
      'allowed',
    ]);
    expect(
      await replayPackets(tables, [buildUdp(OTHER[4], 40000, SERVER[4], 80), buildUdp(SERVER[4], 80, OTHER[4], 40000)]),
    ).toEqual([INGRESS_DENIED, INGRESS_DENIED]);
  });

  test('warns and drops nothing when the connection table is full', async () => {
    const packets = Array.from({ length: 40 }, (_, i) => [
      buildTcp(CLIENT[4], 40000 + i, SERVER[4], 80),
      buildTcp(SERVER[4], 80, CLIENT[4], 40000 + i, 'SA', { ack: 1001 }),
      buildTcp(CLIENT[4], 40000 + i, SERVER[4], 80, 'A'),
    ]);
    const { result } = await replayCapture(
      await compileObjects(createClientServerObjects()),
      buildPcap(packets.flat().map((item) => buildEthernet(item))),
      { maxFlows: 16 },
    );
    expect(result).toMatchObject({ dropped: 0, warnings: [expect.stringMatching(/incomplete.*--max-flows/)] });
  });
});
