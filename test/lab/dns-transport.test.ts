import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { createUdpServer, queryOverUdp } from '../../src/lab/dns-transport.ts';

test('queryOverUdp rejects, without an uncaught error, if connect(2) fails', async () => {
  // Loopback's broadcast address fails in connect(2), as an address with no route does.
  await expect(queryOverUdp('127.255.255.255', 53, Buffer.alloc(12))).rejects.toMatchObject({ code: 'EACCES' });
});

test('the UDP server ignores a query from source port 0', async () => {
  const queries = [];
  await using socket = createUdpServer('udp4', async (query) => queries[queries.push(query) - 1]);
  socket.emit('message', Buffer.alloc(12), { address: '127.0.0.1', port: 0 });
  await setImmediate();
  expect(queries).toEqual([]);
});
