import { describe, expect, test } from 'vitest';
import { createPodBridge } from '../../support/connection.ts';
import {
  CLIENT,
  createClientServerObjects,
  createNetworkPolicy,
  PODS,
  SERVER,
  selectApp,
} from '../../support/objects.ts';
import { buildTcp, buildUdp } from '../../support/packets.ts';

const DENIED = 'policy-default-deny-ingress';
const createIsolationPolicy = (name) => createNetworkPolicy('t/p', { podSelector: selectApp(name) });

describe.each([4, 6])('connection state over IPv%i', (family) => {
  const [client, server] = [CLIENT[family], SERVER[family]];

  /** Returns senders for an established connection. The next sequence numbers are 101 (client) and 501 (server). */
  function establishConnection() {
    const { send } = createPodBridge(...createClientServerObjects().slice(PODS.length));
    const peers = {
      client: (seconds, flags, fields) =>
        send('client', 'server', buildTcp(client, 9, server, 80, flags, fields), { seconds }).reason,
      server: (seconds, flags, fields) =>
        send('server', 'client', buildTcp(server, 80, client, 9, flags, fields), { seconds }).reason,
    };
    peers.client(0, 'S', { seq: 100 });
    peers.server(0, 'SA', { seq: 500, ack: 101 });
    peers.client(0, 'A', { seq: 101, ack: 501 });
    return peers;
  }

  test('a revoked flow does not block the same ports in reverse', () => {
    const { send, reload } = createPodBridge(createIsolationPolicy('client'));
    const sendFromServer = (seconds) =>
      send('server', 'client', buildUdp(server, 5000, client, 5000), { seconds }).reason;
    const sendFromClient = (seconds) =>
      send('client', 'server', buildUdp(client, 5000, server, 5000), { seconds }).reason;
    expect([sendFromClient(0), sendFromServer(0)]).toEqual(['allowed', 'reply']);
    reload([...PODS, createIsolationPolicy('server')]);
    expect([sendFromServer(10), sendFromServer(20), sendFromClient(21)]).toEqual(['allowed', 'allowed', 'reply']);
  });

  test('a revoked flow that is denied in both directions is dropped in both', () => {
    const { send, reload } = createPodBridge(createIsolationPolicy('client'));
    send('client', 'server', buildUdp(client, 5000, server, 5000));
    reload([...PODS, createNetworkPolicy('t/p', { podSelector: {} })]);
    const reasons = [
      send('server', 'client', buildUdp(server, 5000, client, 5000)),
      send('client', 'server', buildUdp(client, 5000, server, 5000)),
    ];
    expect(reasons.map(({ reason }) => reason)).toEqual([DENIED, DENIED]);
  });

  test.each([
    ['client', 100],
    ['client', 102],
    ['client', 2 ** 31],
    ['server', 0],
    ['server', 101],
    ['server', 502],
  ])('a reset from the %s with the wrong sequence number %i is ignored', (from, seq) => {
    const peers = establishConnection();
    peers[from](1, 'R', { seq });
    expect(peers.server(3600, 'A', { seq: 501, ack: 101 })).toBe('reply');
  });

  test('an invalid reset does not abort a handshake, and an out-of-window FIN does not close a connection', () => {
    const { send } = createPodBridge(createIsolationPolicy('client'));
    send('client', 'server', buildTcp(client, 9, server, 80, 'S', { seq: 100 }));
    send('server', 'client', buildTcp(server, 80, client, 9, 'RA', { seq: 0, ack: 7 }));
    expect(send('server', 'client', buildTcp(server, 80, client, 9, 'SA', { ack: 101 }), { seconds: 30 }).reason).toBe(
      'reply',
    );
    const peers = establishConnection();
    peers.client(1, 'FA', { seq: 101, ack: 501 });
    peers.server(1, 'FA', { seq: 2 ** 31, ack: 102 });
    expect(peers.server(3600, 'A', { seq: 501, ack: 102 })).toBe('reply');
  });

  test.each([
    ['a reset', (peers) => peers.client(1, 'R', { seq: 101 })],
    [
      'a reset after data',
      (peers) => [peers.server(1, 'A', { seq: 501, ack: 101, data: 'xyz' }), peers.server(1, 'R', { seq: 504 })],
    ],
    [
      'a reset in response to a segment',
      (peers) => [peers.server(1, 'A', { seq: 501, ack: 77 }), peers.client(1, 'R', { seq: 77 })],
    ],
    [
      'two FINs',
      (peers) => [peers.client(1, 'FA', { seq: 101, ack: 501 }), peers.server(1, 'FA', { seq: 501, ack: 102 })],
    ],
  ])('after %s, server packets do not refresh the timeout', (_, closeConnection) => {
    const peers = establishConnection();
    closeConnection(peers);
    const reasons = [6, 11, 16, 21, 26].map((seconds) => {
      const reason = peers.server(seconds, 'A', { seq: 502, ack: 102, data: 'x' });
      if (reason === 'reply') peers.client(seconds, 'R', { seq: 102 });
      return reason;
    });
    expect(reasons).toEqual(['reply', 'reply', ...Array(3).fill('policy-default-deny-ingress')]);
  });

  test('data can be retransmitted after close while the client acknowledges it', () => {
    const peers = establishConnection();
    peers.client(1, 'FA', { seq: 101, ack: 501 });
    peers.server(1, 'FA', { seq: 501, ack: 102, data: 'abc' });
    peers.client(9, 'A', { seq: 102, ack: 502 });
    expect(peers.server(18, 'A', { seq: 502, ack: 102, data: 'bc' })).toBe('reply');
  });

  test('the UDP timeout exceeds two minutes after a reply, and is one minute without one', () => {
    const { send } = createPodBridge(createIsolationPolicy('client'));
    const sendReply = (port, seconds) =>
      send('server', 'client', buildUdp(server, 53, client, port), { seconds }).reason;
    for (const port of [1, 2]) send('client', 'server', buildUdp(client, port, server, 53));
    expect([sendReply(1, 0), sendReply(2, 61), sendReply(1, 125), sendReply(1, 400)]).toEqual([
      'reply',
      DENIED,
      'reply',
      DENIED,
    ]);
  });
});
