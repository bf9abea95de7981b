import { describe, expect, test } from 'vitest';
import { buildDnsExchange, buildTimedPcap, compileFqdnPolicy } from '../../support/captures.ts';
import { CLIENT } from '../../support/objects.ts';
import { buildTcp } from '../../support/packets.ts';
import { replayCapture } from '../../support/replay.ts';

describe('FQDNs', () => {
  test('do not expire while a connection uses the address, and a drop reason reports a missing one', async () => {
    const handshake = [
      buildTcp(CLIENT[4], 1, '203.0.113.1', 443),
      buildTcp('203.0.113.1', 443, CLIENT[4], 1, 'SA', { ack: 1001 }),
      buildTcp(CLIENT[4], 1, '203.0.113.1', 443, 'A', { seq: 1001 }),
    ];
    const laterSyns = [buildTcp(CLIENT[4], 2, '203.0.113.1', 443), buildTcp(CLIENT[4], 3, '203.0.113.2', 443)];
    const { reasons } = await replayCapture(
      await compileFqdnPolicy(),
      buildTimedPcap(
        ...[...buildDnsExchange(2), ...handshake].map((item) => [0, item]),
        ...laterSyns.map((item) => [90, item]),
      ),
    );
    expect(reasons.slice(-2)).toEqual([
      'allowed',
      'policy-default-deny-egress (no DNS name was learned for the address)',
    ]);
  });
});
