import { describe, expect, test } from 'vitest';
import { buildTimedPcap } from '../support/captures.ts';
import { CLIENT, compileObjects, createClientServerObjects, SERVER } from '../support/objects.ts';
import { buildUdp } from '../support/packets.ts';
import { replayCapture } from '../support/replay.ts';

describe('timestamp repair', () => {
  test('does not expire connections because of one invalid timestamp', async () => {
    const [request, reply] = [buildUdp(CLIENT[4], 40000, SERVER[4], 80), buildUdp(SERVER[4], 80, CLIENT[4], 40000)];
    for (const jump of [3e7, -3e7]) {
      const { reasons } = await replayCapture(
        await compileObjects(createClientServerObjects()),
        buildTimedPcap([0, request], [jump, request], [1, reply]),
      );
      expect(reasons).toEqual(['allowed', 'allowed', 'reply']);
    }
  });
});
