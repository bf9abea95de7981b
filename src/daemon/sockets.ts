import { once } from 'node:events';
import { lstatSync, rmSync } from 'node:fs';
import { connect } from 'node:net';

const MAX_SOCKET_PATH = 107;

/** Returns false only if the socket is missing or stale (ECONNREFUSED), as after a crash. */
export function isListening(path: string): Promise<boolean> {
  const socket = connect({ path });
  return once(socket, 'connect')
    .then(
      () => true,
      ({ code }) => code !== 'ECONNREFUSED' && code !== 'ENOENT',
    )
    .finally(() => socket.destroy());
}

/** Removes a stale socket at `path`. Throws if `path` is a listening socket or another file type. */
export async function clearSocketPath(path: string): Promise<void> {
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH)
    throw new Error(`${path}: a socket's path is limited to ${MAX_SOCKET_PATH} bytes`);
  const existing = lstatSync(path, { throwIfNoEntry: false });
  if (existing && (!existing.isSocket() || (await isListening(path)))) throw new Error(`${path}: is already in use`);
  rmSync(path, { force: true });
}
