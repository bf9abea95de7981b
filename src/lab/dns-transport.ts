import { createSocket, type Socket as UdpSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer, isIPv6, type NetConnectOpts, type Server, type Socket } from 'node:net';
import { addLengthPrefix, DnsFrameDecoder } from '../datapath/l7/dns/stream.ts';

// DNS over UDP, and over streams with a length prefix (RFC 1035 4.2).

const QUERY_TIMEOUT_MILLISECONDS = 3000;
const IDLE_TIMEOUT_MILLISECONDS = 30_000;

/** Resolves to the response, or to undefined to drop the query. */
export type DnsQueryHandler = (query: Buffer) => Promise<Buffer | undefined>;

async function* readMessages(socket: Socket): AsyncGenerator<Buffer> {
  const framing = new DnsFrameDecoder();
  for await (const chunk of socket.iterator({ destroyOnReturn: false })) {
    const messages: Buffer[] = [];
    framing.decode(chunk, (message) => messages.push(message) > 0);
    yield* messages;
  }
}

export function createUdpServer(family: 'udp4' | 'udp6', handleQuery: DnsQueryHandler): UdpSocket {
  const socket = createSocket(family).on('message', async (query, client) => {
    // Source port 0 means that no reply is expected (RFC 768), and `send` throws for it.
    const response = client.port === 0 ? undefined : await handleQuery(query);
    if (response) socket.send(response, client.port, client.address, () => {});
  });
  return socket;
}

export function createStreamServer(handleQuery: DnsQueryHandler): Server {
  return createServer({ allowHalfOpen: true }, async (socket) => {
    socket.on('error', () => {}).setTimeout(IDLE_TIMEOUT_MILLISECONDS, () => socket.destroy());
    try {
      for await (const query of readMessages(socket)) {
        const response = await handleQuery(query);
        if (response) socket.write(addLengthPrefix(response));
      }
      socket.end();
    } catch {
      socket.destroy();
    }
  });
}

export async function queryOverStream(
  options: NetConnectOpts,
  query: Buffer,
  timeoutMilliseconds = QUERY_TIMEOUT_MILLISECONDS,
): Promise<Buffer> {
  const socket = connect({ ...options, signal: AbortSignal.timeout(timeoutMilliseconds) }).on('error', () => {});
  try {
    socket.write(addLengthPrefix(query));
    for await (const response of readMessages(socket)) return response;
    throw new Error('the DNS server closed the connection without a response');
  } finally {
    socket.destroy();
  }
}

export async function queryOverUdp(host: string, port: number, query: Buffer): Promise<Buffer> {
  await using socket = createSocket(isIPv6(host) ? 'udp6' : 'udp4');
  const signal = AbortSignal.timeout(QUERY_TIMEOUT_MILLISECONDS);
  socket.connect(port, host);
  await once(socket, 'connect', { signal });
  socket.send(query);
  for (;;) {
    const [response] = await once(socket, 'message', { signal });
    if (query.compare(response, 0, 2, 0, 2) === 0) return response;
  }
}
