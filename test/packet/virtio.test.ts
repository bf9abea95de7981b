import { describe, expect, test } from 'vitest';
import { buildDropResult, buildForwardResult, createNodeBridge } from '../support/bridge-topologies.ts';
import { CLIENT, SERVER } from '../support/objects.ts';
import { buildIcmp, buildTcp, buildUdp, concatBytes, fragmentPacket } from '../support/packets.ts';

describe.each([4, 6])('virtio offloads over IPv%i', (family) => {
  const [client, server] = [CLIENT[family], SERVER[family]];

  test('the checksum offload offset cannot point to the destination port', () => {
    const start = family === 4 ? 34 : 54;
    const sendWithChecksumOffset = (offset) =>
      createNodeBridge().send('client', 'server', buildTcp(client, 9, server, 80), {
        virtio: concatBytes([1, 0, 0, 0, 0, 0, start, 0, offset, 0]),
      });
    expect([sendWithChecksumOffset(16), sendWithChecksumOffset(2)]).toMatchObject([
      buildForwardResult('server'),
      buildDropResult('bad-offload'),
    ]);
  });

  test('the checksum offload offset cannot point into the invoking packet of an ICMP error', () => {
    const { send } = createNodeBridge();
    const packet = buildUdp(client, 9, server, 80);
    const sendWithChecksumOffset = (offset) =>
      send('server', 'client', buildIcmp(server, client, family === 4 ? 3 : 1, { data: packet }), {
        virtio: concatBytes([1, 0, 0, 0, 0, 0, family === 4 ? 34 : 54, 0, offset, 0]),
      });
    send('client', 'server', packet);
    expect([sendWithChecksumOffset(2), sendWithChecksumOffset(26)]).toMatchObject([
      buildForwardResult('client'),
      buildDropResult('bad-offload'),
    ]);
  });

  test('only an unfragmented packet with no padding may be segmented', () => {
    const packet = buildTcp(client, 9, server, 80, 'A', { data: 'x'.repeat(44) });
    const virtio = concatBytes([0, family === 4 ? 1 : 4, 0, 0, 16, 0, 0, 0, 0, 0]);
    const results = [packet, concatBytes(packet, 'padding'), fragmentPacket(packet, [[0, 32]])[0]].map((frame) =>
      createNodeBridge().send('client', 'server', frame, { virtio }),
    );
    expect(results).toMatchObject([
      buildForwardResult('server'),
      buildDropResult('bad-offload'),
      buildDropResult('bad-offload'),
    ]);
  });
});
