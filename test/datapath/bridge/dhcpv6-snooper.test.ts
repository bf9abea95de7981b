import { describe, expect, test } from 'vitest';
import { ALL_NODES_MAC, createLearnedMacBridge } from '../../support/bridge-topologies.ts';
import { SERVER } from '../../support/objects.ts';
import { buildUdp, concatBytes, encodeAddress, encodeUint16, encodeUint32 } from '../../support/packets.ts';

describe('DHCPv6', () => {
  const buildOption = (code, ...parts) =>
    concatBytes(encodeUint16(code), encodeUint16(concatBytes(...parts).length), ...parts);
  const buildIaNaOption = (leasedAddress, seconds = 600) =>
    buildOption(
      3,
      Buffer.alloc(12),
      buildOption(5, encodeAddress(leasedAddress), encodeUint32(seconds), encodeUint32(seconds)),
    );
  const buildRequest = (type, ...options) =>
    buildUdp('fe80::ff:fe00:1', 546, 'ff02::1:2', 547, concatBytes([type, 1, 2, 3], ...options));
  const buildReply = (leasedAddress, id = 3) =>
    buildUdp('fe80::1', 547, 'fe80::ff:fe00:1', 546, concatBytes([7, 1, 2, id], buildIaNaOption(leasedAddress)));

  test("an isolated endpoint's request keeps only lease options, and the reply is queued until the tables update", () => {
    const { send, applyLeases } = createLearnedMacBridge();
    const { to, sent } = send(
      'client',
      ALL_NODES_MAC,
      buildRequest(1, buildOption(39, 'secret'), buildOption(1, 'secret'.repeat(9)), buildOption(14)),
    );
    expect([to, sent[0].subarray(62)]).toEqual([['uplink'], concatBytes([1, 1, 2, 3], buildOption(14))]);
    expect(send('uplink', 'client', buildReply('fd01::5', 4)).to).toEqual([]);
    expect(send('uplink', 'client', buildReply('fd01::5'))).toMatchObject({
      to: [],
      leases: [{ addresses: ['fd01::5'] }],
    });
    expect(applyLeases().to).toEqual(['client']);
    expect(send('client', ALL_NODES_MAC, buildRequest(8, buildIaNaOption('fd01::5'))).leases).toEqual([
      { port: 'client', addresses: [] },
    ]);
  });

  test("an endpoint cannot lease or release another endpoint's address", () => {
    const { send } = createLearnedMacBridge();
    send('client', ALL_NODES_MAC, buildRequest(3));
    expect(send('uplink', 'client', buildReply(SERVER[6])).leases).toEqual([]);
    expect(send('client', ALL_NODES_MAC, buildRequest(8, buildIaNaOption(SERVER[6]))).reason).toBe('forged-source');
  });
});
