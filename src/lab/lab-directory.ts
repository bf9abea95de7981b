import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { getRuntimeDirectory } from '../daemon/runtime-directory.ts';
import { isNamespaceName } from '../manifests/schemas/metadata.ts';

/** A lab's process. Its start time, `started`, guards against PID reuse. */
export interface LabProcess {
  readonly pid: number;
  readonly started: string;
  readonly hasUserNamespace: boolean;
}

/** An entry of hosts.json, which `lab exec` reads. */
export interface HostRecord {
  readonly names: readonly string[];
  readonly namespace: string;
  readonly device: string;
  readonly addresses: readonly string[];
  /** True if its DNS server forwards queries through the uplink. */
  readonly isDnsForwarder: boolean;
}

/** The runtime directory of one lab. */
export class LabDirectory {
  readonly name: string;
  readonly path: string;
  readonly socket: string;

  constructor(name: string, root: string = getRuntimeDirectory()) {
    if (!isNamespaceName(name))
      throw new Error(`"${name}" is not a valid lab name; use lowercase letters, digits and "-"`);
    this.name = name;
    this.path = join(root, `lab-${name}`);
    this.socket = `${this.path}.sock`;
  }

  /** The socket through which the lab's DNS server queries the host's resolver. */
  get upstreamSocket(): string {
    return this.getPath('dns');
  }

  /** The socket to which the uplink's host side reports the machine's addresses. */
  get addressSocket(): string {
    return this.getPath('ips');
  }

  /** Returns the control socket's path, which `--socket` may have overridden. */
  getControlSocket(): string {
    return this.readJson<{ socket: string }>('firewall.json')?.socket ?? this.socket;
  }

  getPath(name: string): string {
    return join(this.path, name);
  }

  readJson<T>(name: string): T | undefined {
    return existsSync(this.getPath(name)) ? JSON.parse(readFileSync(this.getPath(name), 'utf8')) : undefined;
  }

  /** Returns the process recorded in `fileName` if it is still running. */
  findProcess(fileName = 'owner.json'): LabProcess | undefined {
    const record = this.readJson<LabProcess>(fileName);
    return record && readStartTime(record.pid) === record.started ? record : undefined;
  }
}

/** Returns the start time from /proc/PID/stat, or undefined if the process has exited. */
export function readStartTime(pid: number): string | undefined {
  try {
    const [state, ...fields] = readFileSync(`/proc/${pid}/stat`, 'utf8')
      .replace(/^.*\) /s, '')
      .split(' ');
    return state === 'Z' ? undefined : fields[18];
  } catch {
    return undefined;
  }
}
