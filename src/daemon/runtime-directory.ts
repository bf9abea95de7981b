import { lstatSync, mkdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** Returns this user's private directory for control sockets, labs and saved state. */
export function getRuntimeDirectory(): string {
  const uid = process.getuid!();
  const { TAPWALL_RUNTIME_DIR: override, XDG_RUNTIME_DIR: sessionDirectory } = process.env;
  // Root in a user namespace cannot write to /run.
  const isRoot = uid === 0 && lstatSync('/run').uid === 0;
  return ensurePrivateDirectory(
    override ||
      (isRoot
        ? '/run/tapwall'
        : sessionDirectory
          ? join(sessionDirectory, 'tapwall')
          : join(tmpdir(), `tapwall-${uid}`)),
  );
}

/** Creates `path` if it is missing. Throws if another user could write to it. */
export function ensurePrivateDirectory(path: string): string {
  mkdirSync(path, { recursive: true, mode: 0o700 });
  const stats = lstatSync(path);
  if (!stats.isDirectory() || stats.uid !== process.getuid!() || stats.mode & 0o022)
    throw new Error(
      `${path} must be a directory owned by uid ${process.getuid!()} without group or other write permission (owner ${stats.uid}, mode ${(stats.mode & 0o777).toString(8)})`,
    );
  return path;
}
