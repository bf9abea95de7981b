import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { json } from 'node:stream/consumers';
import { clearSocketPath } from '../sockets.ts';

/** A handler returns the response's JSON value, or undefined if it writes to `response` itself. */
type Operations = Readonly<Record<string, (parameters: never, response: ServerResponse) => unknown>>;

async function handleRequest(
  operations: Operations,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  try {
    const parameters = await json(request);
    const name = request.url!.slice(1);
    if (!Object.hasOwn(operations, name)) throw new Error(`unknown operation ${request.url}`);
    const result = await operations[name]!(parameters as never, response);
    if (result !== undefined) response.end(JSON.stringify(result));
  } catch (error) {
    response.writeHead(400).end(JSON.stringify({ error: (error as Error).message }));
  }
}

/** Serves the control API on a Unix socket with mode 0600. */
export async function serveControl(operations: Operations, path: string): Promise<Server> {
  await clearSocketPath(path);
  const server = createServer((request, response) => handleRequest(operations, request, response));
  // Set the mode through the umask, because a chmod after listen() would be racy.
  const previousUmask = process.umask(0o177);
  server.listen(path.includes('/') ? path : `./${path}`);
  process.umask(previousUmask);
  await once(server, 'listening');
  return server;
}
