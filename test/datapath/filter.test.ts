import { describe, expect, test } from 'vitest';
import { CLIENT, compileObjects, createClientServerObjects, OTHER, SERVER } from '../support/objects.ts';
import {
  buildArp,
  buildEthernet,
  buildIcmp,
  buildIp,
  buildPcap,
  buildSctp,
  buildTcp,
  buildUdp,
  encodeUint32,
} from '../support/packets.ts';
import { clientServerPolicy, replayCapture, replayPackets } from '../support/replay.ts';

const EGRESS_DENIED = 'policy-default-deny-egress';
const INGRESS_DENIED = 'policy-default-deny-ingress';

describe.each([4, 6])('Filter over IPv%i', (family) => {
  const [client, server, otherClient] = [CLIENT[family], SERVER[family], OTHER[family]];
  const router = family === 4 ? '192.0.2.1' : '2001:db8::1';
  const [echo, echoReply, unreachable] = family === 4 ? [8, 0, 3] : [128, 129, 1];

  test.each([buildTcp, buildUdp, buildSctp])('%o: replies pass only on an allowed connection', async (packet) => {
    const buildReply = (port) => packet(server, 80, client, port, 'SA');
    const reasons = await replayPackets(clientServerPolicy, [
      packet(client, 40000, server, 80),
      buildReply(40000),
      packet(client, 40000, server, 81),
      packet(server, 80, client, 40001),
    ]);
    expect(reasons).toEqual(['allowed', 'reply', EGRESS_DENIED, INGRESS_DENIED]);
  });

  test('a denied connection is dropped in both directions', async () => {
    const packets = [
      buildTcp(otherClient, 40000, server, 80),
      buildTcp(server, 80, otherClient, 40000, 'SA'),
      buildTcp(otherClient, 40000, server, 80, 'A'),
    ];
    expect(await replayPackets(clientServerPolicy, packets)).toEqual([INGRESS_DENIED, INGRESS_DENIED, INGRESS_DENIED]);
  });

  test("a SYN from the server neither matches nor modifies the client's connection", async () => {
    const packets = [
      buildTcp(client, 40000, server, 80),
      buildTcp(server, 80, client, 40000, 'S'),
      buildTcp(server, 80, client, 40000, 'SA'),
    ];
    expect(await replayPackets(clientServerPolicy, packets)).toEqual(['allowed', INGRESS_DENIED, 'reply']);
  });

  test('connections expire according to capture timestamps', async () => {
    const buildTimedFrame = (seconds, packet) => ({ seconds, frame: buildEthernet(packet) });
    const handshake = ['S', 'SA', 'A'].map((flags, i) =>
      buildTimedFrame(0, i === 1 ? buildTcp(server, 80, client, 9, flags) : buildTcp(client, 9, server, 80, flags)),
    );
    const { reasons } = await replayCapture(
      clientServerPolicy,
      buildPcap([
        ...handshake,
        buildTimedFrame(0, buildUdp(client, 9, server, 80)),
        buildTimedFrame(60, buildUdp(server, 80, client, 9)),
        buildTimedFrame(241, buildUdp(server, 80, client, 9)),
        buildTimedFrame(7000, buildTcp(server, 80, client, 9, 'R', { seq: 1001 })),
        buildTimedFrame(7011, buildTcp(server, 80, client, 9, 'A')),
      ]),
    );
    expect(reasons.slice(4)).toEqual(['reply', INGRESS_DENIED, 'reply', 'reply (direction inferred)']);
  });

  test('an echo reply passes, but its identifier does not allow a request in reverse', async () => {
    const anyPort = await compileObjects(createClientServerObjects([]));
    const packets = [
      buildIcmp(client, server, echo),
      buildIcmp(server, client, echoReply),
      buildIcmp(server, client, echo),
      buildIcmp(server, client, echoReply, { rest: encodeUint32(9) }),
    ];
    expect(await replayPackets(anyPort, packets)).toEqual(['allowed', 'reply', INGRESS_DENIED, INGRESS_DENIED]);
  });

  test('an ICMP error passes only if its invoking packet is allowed and it is sent to that source', async () => {
    const [allowed, denied] = [buildUdp(client, 9, server, 80), buildUdp(client, 9, server, 81)];
    const buildError = (to, invoking) => buildIcmp(router, to, unreachable, { data: invoking });
    const packets = [
      allowed,
      denied,
      buildError(client, allowed),
      buildError(client, denied),
      buildError(server, allowed),
      buildError(client, buildUdp(client, 10, server, 80)),
    ];
    expect((await replayPackets(clientServerPolicy, packets)).slice(2)).toEqual([
      'related-icmp-error',
      INGRESS_DENIED,
      INGRESS_DENIED,
      INGRESS_DENIED,
    ]);
  });

  test('other protocols are evaluated by protocol number and tracked', async () => {
    const buildGre = (from, to) => buildIp(from, to, 47, Buffer.alloc(4));
    expect(await replayPackets(clientServerPolicy, [buildGre(client, server)])).toEqual([EGRESS_DENIED]);
    expect(
      await replayPackets(await compileObjects(createClientServerObjects([])), [
        buildGre(client, server),
        buildGre(server, client),
      ]),
    ).toEqual(['allowed', 'reply']);
  });
});

test('ARP and NDP bypass policy, but an NDP type with a hop limit below 255 does not', async () => {
  const buildSolicitation = (hopLimit) =>
    buildEthernet(buildIcmp(CLIENT[6], SERVER[6], 135, { data: Buffer.alloc(16), hopLimit }));
  const { reasons } = await replayCapture(
    clientServerPolicy,
    buildPcap([buildArp(1, '02:00:00:00:00:01', CLIENT[4], SERVER[4]), buildSolicitation(255), buildSolicitation(64)]),
  );
  expect(reasons).toEqual(['address-resolution', 'address-resolution', EGRESS_DENIED]);
});

test('a full flow table keeps established connections, and a replay evaluates new ones statelessly', async () => {
  const [client, server] = [CLIENT[4], SERVER[4]];
  const buildHandshake = (port) => [
    buildTcp(client, port, server, 80),
    buildTcp(server, 80, client, port, 'SA'),
    buildTcp(client, port, server, 80, 'A'),
  ];
  const established = Array.from({ length: 16 }, (_, i) => buildHandshake(40000 + i)).flat();
  const reasons = await replayPackets(
    clientServerPolicy,
    [...established, buildTcp(client, 9, server, 80), buildTcp(client, 9, server, 81), established[1]],
    { maxFlows: 16 },
  );
  expect(reasons.slice(-3)).toEqual(['allowed', EGRESS_DENIED, 'reply']);
});
