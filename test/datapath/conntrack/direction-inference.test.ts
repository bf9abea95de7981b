import { describe, expect, test } from 'vitest';
import { CLIENT, OTHER, SERVER } from '../../support/objects.ts';
import { buildIcmp, buildTcp, buildUdp } from '../../support/packets.ts';
import { clientServerPolicy, replayPackets } from '../../support/replay.ts';

const INGRESS_DENIED = 'policy-default-deny-ingress';

describe.each([4, 6])('direction inference over IPv%i', (family) => {
  const [client, server, otherClient] = [CLIENT[family], SERVER[family], OTHER[family]];
  const unreachable = family === 4 ? 3 : 1;

  test('mid-stream pickup infers the direction from the ports, whichever peer sends first', async () => {
    const packets = [
      buildTcp(server, 80, client, 40000, 'A'),
      buildTcp(client, 40000, server, 80, 'A'),
      buildTcp(server, 5432, otherClient, 50000, 'A'),
    ];
    expect(await replayPackets(clientServerPolicy, packets)).toEqual(
      ['reply', 'allowed', INGRESS_DENIED].map((reason) => `${reason} (direction inferred)`),
    );
  });

  test('an ICMP error does not finalize the direction of a flow first captured at a reply', async () => {
    const request = buildUdp(client, 40000, server, 80);
    const icmpError = buildIcmp(server, client, unreachable, { data: request });
    const reasons = await replayPackets(clientServerPolicy, [buildUdp(server, 80, client, 40000), icmpError, request]);
    expect(reasons.at(-1)).toBe('allowed');
  });
});
