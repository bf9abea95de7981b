import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { getRuntimeDirectory } from '../runtime-directory.ts';
import { isListening } from '../sockets.ts';

/** Lists the control sockets of this user's running firewalls, except those started with --socket. */
export async function listSockets(): Promise<string[]> {
  const directory = getRuntimeDirectory();
  const paths = readdirSync(directory)
    .filter((name) => name.endsWith('.sock'))
    .map((name) => join(directory, name));
  const states = await Promise.all(paths.map(isListening));
  return paths.filter((_, i) => states[i]);
}

async function findSocket(): Promise<string> {
  const socketPaths = await listSockets();
  if (socketPaths.length === 1) return socketPaths[0]!;
  throw new Error(
    socketPaths.length === 0
      ? 'no running firewall found for this user; if it was started with --socket, specify the same path'
      : `several firewalls are running; choose one with --socket, or a lab with --name:\n${socketPaths.join('\n')}`,
  );
}

/** Sends a request to a running firewall. If `socket` is undefined, exactly one must be running. */
export async function openControlRequest(
  socket: string | undefined,
  operation: string,
  parameters: object,
): Promise<IncomingMessage> {
  const socketPath = socket ?? (await findSocket());
  const clientRequest = request({ socketPath, method: 'POST', path: `/${operation}` }).end(JSON.stringify(parameters));
  const [response] = await once(clientRequest, 'response').catch(({ code }) => {
    throw new Error(
      `${socketPath}: ${code === 'EACCES' ? 'permission denied; only the user who runs the firewall may use it' : 'no firewall is listening there'}`,
    );
  });
  if (response.statusCode !== 200) throw new Error(((await json(response)) as { error: string }).error);
  return response;
}
