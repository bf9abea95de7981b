import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, openSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { open, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { renameAsUnused } from '../../capture/output-file.ts';
import { type Addon, checkErrno } from '../../devices/addon.ts';
import { ensurePrivateDirectory, getRuntimeDirectory } from '../runtime-directory.ts';

// A state file is two lines of JSON: a header with the format's version and the SHA-256 of the rest, and the state.

const FORMAT = 'tapwall-state';
const VERSION = 1;
const EXTENSION = '.state';
const STALE_MILLISECONDS = 7 * 24 * 3600 * 1000;

const computeDigest = (body: string | Buffer): string => createHash('sha256').update(body).digest('hex');

/** A private directory of state files. Each is replaced atomically, so a crash leaves the old or the new version. */
export class StateStore {
  readonly path: string;
  readonly log: (message: string) => void;
  private readonly digests = new Map<string, string>();

  /** Opens the default store of a network namespace, and deletes the stale stores of other namespaces. */
  static openDefault(namespaceId: string, log: (message: string) => void): StateStore {
    const root = join(getRuntimeDirectory(), 'state');
    mkdirSync(root, { recursive: true, mode: 0o700 });
    for (const path of readdirSync(root)
      .filter((name) => name !== namespaceId)
      .map((name) => join(root, name))) {
      const modifiedTime = statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
      if (Date.now() - modifiedTime > STALE_MILLISECONDS) rmSync(path, { recursive: true, force: true });
    }
    return new StateStore(join(root, namespaceId), log);
  }

  constructor(path: string, log: (message: string) => void) {
    this.path = ensurePrivateDirectory(path);
    this.log = log;
  }

  /** Locks the directory until this process exits. Throws if another process holds the lock. */
  lock(addon: Addon): void {
    checkErrno(addon.lockFile(openSync(this.path, 'r')), `lock --state ${this.path}`, {
      EAGAIN: 'Another firewall is using it; give each firewall its own directory',
    });
  }

  /** The names of the state files that start with `prefix`. */
  list(prefix: string): string[] {
    return readdirSync(this.path)
      .filter((file) => file.startsWith(prefix) && file.endsWith(EXTENSION))
      .map((file) => file.slice(0, -EXTENSION.length));
  }

  /** Undefined if there is no such file. If it is unusable, the error's message is a predicate such as "is damaged". */
  read<T>(name: string): T | undefined {
    let bytes: Buffer;
    try {
      bytes = readFileSync(this.getPath(name));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
      throw new Error(`cannot be read (${(error as Error).message})`);
    }
    const body = bytes.subarray(bytes.indexOf('\n') + 1);
    const { format, version, sha256 } = parseHeader(bytes.subarray(0, bytes.length - body.length));
    if (format === FORMAT && version! > VERSION) throw new Error(`has format version ${version}, from a newer tapwall`);
    if (format !== FORMAT || version !== VERSION || sha256 !== computeDigest(body)) throw new Error('is damaged');
    this.digests.set(name, sha256);
    return JSON.parse(body.toString());
  }

  /** Renames an unusable file and logs `reason`. On a read-only file system the file is only ignored. */
  quarantine(name: string, reason: string): void {
    const path = this.getPath(name);
    this.digests.delete(name);
    try {
      this.log(`the saved state ${path} ${reason}; it is quarantined as ${renameAsUnused(path)}`);
    } catch (error) {
      this.log(`the saved state ${path} ${reason}; it is not used, and cannot be renamed: ${(error as Error).message}`);
    }
  }

  /** With `isDurable`, the file survives a power failure once this resolves. If it rejects, the old file remains. */
  async write(name: string, state: object, isDurable = false): Promise<void> {
    const body = `${JSON.stringify(state)}\n`;
    const sha256 = computeDigest(body);
    const path = this.getPath(name);
    if (this.digests.get(name) === sha256 && existsSync(path)) return;
    // An idle firewall's default directory may have been deleted as stale.
    mkdirSync(this.path, { recursive: true, mode: 0o700 });
    const header = `${JSON.stringify({ format: FORMAT, version: VERSION, sha256 })}\n`;
    await writeFile(`${path}.new`, [header, body], { mode: 0o600, flush: isDurable });
    await rename(`${path}.new`, path);
    this.digests.delete(name);
    if (isDurable) {
      await using directory = await open(this.path);
      await directory.sync();
    }
    this.digests.set(name, sha256);
  }

  async remove(name: string): Promise<void> {
    this.digests.delete(name);
    await rm(this.getPath(name), { force: true });
  }

  getPath(name: string): string {
    return join(this.path, `${name}${EXTENSION}`);
  }
}

function parseHeader(line: Buffer): { format?: string; version?: number; sha256?: string } {
  try {
    return { ...JSON.parse(line.toString()) };
  } catch {
    return {};
  }
}
