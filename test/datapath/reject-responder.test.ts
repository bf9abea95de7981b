import { execFileSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { createPodBridge, openConnection } from '../support/connection.ts';
import { hasRequirements } from '../support/environment.ts';
import { buildGet, createHttpPolicy } from '../support/http1.ts';
import { CLIENT, compileObjects, createClientServerObjects, OTHER, SERVER } from '../support/objects.ts';
import {
  BROADCAST,
  buildEthernet,
  buildIcmp,
  buildPcap,
  buildSctp,
  buildTcp,
  buildUdp,
  fragmentPacket,
} from '../support/packets.ts';
import { replayCapture } from '../support/replay.ts';

const policy = await compileObjects(createClientServerObjects());
const collectResponses = async (frames, options = { policyDenyResponse: 'icmp' }) =>
  (await replayCapture(policy, buildPcap(frames), options)).responseFrames;
const REPLY_MACS = { from: '02:00:00:00:00:02', to: '02:00:00:00:00:01' };

describe.each([4, 6])('RejectResponder over IPv%i', (family) => {
  const [client, server, otherClient] = [CLIENT[family], SERVER[family], OTHER[family]];
  const [type, code] = family === 4 ? [3, 13] : [1, 1];
  const getIpPayload = (frame) => frame.subarray(family === 4 ? 34 : 54);

  test('denied egress gets Destination Unreachable with the invoking packet', async () => {
    const denied = buildTcp(client, 9, server, 81);
    const [response, ...extraResponses] = await collectResponses([
      buildEthernet(denied),
      buildEthernet(buildTcp(client, 9, server, 80)),
      buildEthernet(buildTcp(otherClient, 9, server, 80)),
    ]);
    const expected = buildEthernet(
      buildIcmp(server, client, type, { code, rest: [0, 0, 0, 0], data: denied }),
      REPLY_MACS,
    );
    expect(extraResponses).toEqual([]);
    expect([response.subarray(0, 14), getIpPayload(response)]).toEqual([
      expected.subarray(0, 14),
      getIpPayload(expected),
    ]);
  });

  test('the response fits the minimum MTU and keeps VLAN tags', async () => {
    const [response] = await collectResponses([
      buildEthernet(buildUdp(client, 9, server, 81, 'x'.repeat(1400)), { tags: [0x81000007] }),
    ]);
    expect([response.readUInt32BE(12), response.length - 18]).toEqual([0x81000007, family === 4 ? 576 : 1280]);
  });

  test('reset mode responds to TCP with RST, and to other protocols with ICMP', async () => {
    const frames = [
      buildTcp(otherClient, 9, server, 80, 'S', { seq: 7 }),
      buildTcp(otherClient, 40000, server, 80, 'A', { ack: 99 }),
      buildUdp(otherClient, 9, server, 80),
    ];
    const [syn, ack, datagram] = (
      await collectResponses(
        frames.map((packet) => buildEthernet(packet)),
        { ingressDenyResponse: 'reset' },
      )
    ).map(getIpPayload);
    expect([syn[13], syn.readUInt32BE(8), ack[13], ack.readUInt32BE(4), datagram[0]]).toEqual([
      0x14,
      8,
      0x04,
      99,
      type,
    ]);
  });

  test('packets that RFC 1812 and RFC 4443 exclude get no response', async () => {
    const frames = [
      buildEthernet(buildIcmp(client, server, type, { data: buildUdp(server, 1, client, 2) })),
      buildEthernet(buildIcmp(client, server, family === 4 ? 5 : 137)),
      buildEthernet(buildUdp(client, 9, family === 4 ? '224.0.0.251' : 'ff02::fb', 5353)),
      buildEthernet(buildUdp(client, 9, server, 81), { to: BROADCAST }),
      buildEthernet(buildUdp(family === 4 ? '0.0.0.0' : '::', 9, server, 81)),
      buildEthernet(buildTcp(client, 40000, server, 81, 'R')),
      buildEthernet(buildTcp(client, 9, server, 81)).subarray(0, 50),
    ];
    const { responseFrames, result } = await replayCapture(policy, buildPcap(frames), {
      policyDenyResponse: 'icmp',
      ingressDenyResponse: 'icmp',
    });
    expect([result.dropped, responseFrames]).toEqual([frames.length, []]);
  });

  test('only the first fragment gets a response', async () => {
    const fragments = fragmentPacket(buildUdp(client, 9, server, 81, 'x'.repeat(64)), [[48], [0, 24], [24, 48]]);
    expect(await collectResponses(fragments.map((packet) => buildEthernet(packet)))).toHaveLength(1);
  });
});

test('no response is sent by default', async () => {
  expect(await collectResponses([buildEthernet(buildTcp(CLIENT[4], 9, SERVER[4], 81))], {})).toEqual([]);
});

test('responses are rate-limited', async () => {
  const buildBurst = (seconds) =>
    Array(1500).fill({ seconds, frame: buildEthernet(buildUdp(CLIENT[4], 9, SERVER[4], 81)) });
  const { result } = await replayCapture(policy, buildPcap([...buildBurst(0), ...buildBurst(2)]), {
    policyDenyResponse: 'icmp',
  });
  expect(result).toMatchObject({ responses: 1200, responsesRateLimited: 1800 });
});

test.skipIf(!hasRequirements('tshark'))('tshark validates every response checksum', async () => {
  const frames = [4, 6].flatMap((family) =>
    [buildUdp, buildSctp, buildTcp].map((packet) => buildEthernet(packet(CLIENT[family], 9, SERVER[family], 81))),
  );
  const { responsesPath } = await replayCapture(policy, buildPcap(frames), { policyDenyResponse: 'reset' });
  const fields = ['ip', 'icmp', 'icmpv6', 'tcp'].flatMap((layer) => ['-e', `${layer}.checksum.status`]);
  const options = [
    '-o',
    'ip.check_checksum:TRUE',
    '-o',
    'tcp.check_checksum:TRUE',
    '-E',
    'occurrence=f',
    '-E',
    'separator=,',
  ];
  const report = execFileSync('tshark', ['-r', responsesPath, '-T', 'fields', ...options, ...fields], {
    encoding: 'utf8',
    stdio: 'pipe',
  });
  expect(report.trim().split('\n')).toEqual(['1,1,,', '1,1,,', '1,,,1', ',,1,', ',,1,', ',,,1']);
});

test('a live firewall counts a 403 among its deny responses', () => {
  const bridge = createPodBridge(createHttpPolicy());
  openConnection(bridge).client(buildGet('/secret'));
  expect(bridge.liveFilter.responder.sentCount).toBe(1);
});
