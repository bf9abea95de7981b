import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, existsSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { type HostRecord, type LabDirectory, type LabProcess, readStartTime } from './lab-directory.ts';

// A lab is one process tree in its own mount, network and PID namespaces. When its PID 1 exits, for any reason, the
// kernel kills the other processes and frees every namespace, device and mount.

const POLL_INTERVAL_MILLISECONDS = 20;
const STOP_TIMEOUT_MILLISECONDS = 3000;

const START_SCRIPT = `
command -v unshare >/dev/null || { echo 'lab requires unshare and nsenter, from util-linux'; exit 1; }
trap '' HUP
exec "$@"`;

/** Starts `command` as the lab's firewall, with `input` on its stdin, and waits until the hosts are connected. */
export async function startLab(
  directory: LabDirectory,
  command: readonly string[],
  input: string,
): Promise<HostRecord[]> {
  if (directory.findProcess())
    throw new Error(`the lab "${directory.name}" is already up; run "lab down" first, or use another --name`);
  await stopLab(directory);
  mkdirSync(directory.path, { mode: 0o700 });
  const hasUserNamespace = process.getuid!() !== 0;
  const namespaces = [
    ...(hasUserNamespace ? ['--user', '--map-root-user'] : []),
    '--net',
    '--pid',
    '--fork',
    '--kill-child',
    '--mount-proc',
  ];
  // The lab is detached, so without this handler it would keep starting after Ctrl-C.
  let isInterrupted = false;
  const onInterrupt = (): void => {
    isInterrupted = true;
  };
  process.once('SIGINT', onInterrupt).once('SIGTERM', onInterrupt);
  const logFd = openSync(directory.getPath('log'), 'w');
  // The second shell remains PID 1, to reap orphans. Only the firewall handles SIGHUP.
  const unshareCommand = ['unshare', ...namespaces, 'sh', '-c', '"$@"; exit', 'sh', ...command];
  const child = spawn('sh', ['-c', START_SCRIPT, 'sh', ...unshareCommand], {
    detached: true,
    stdio: ['pipe', logFd, logFd],
  });
  closeSync(logFd);
  child.on('error', (error) => writeFileSync(directory.getPath('log'), error.message));
  child.stdin!.on('error', () => {}).end(input);
  const labProcess: LabProcess = {
    pid: child.pid ?? 0,
    started: readStartTime(child.pid ?? 0) ?? '',
    hasUserNamespace,
  };
  writeFileSync(directory.getPath('owner.json'), JSON.stringify(labProcess));
  do await sleep(POLL_INTERVAL_MILLISECONDS);
  while (!existsSync(directory.getPath('hosts.json')) && directory.findProcess() && !isInterrupted);
  child.unref();
  if (directory.findProcess() && !isInterrupted) return directory.readJson<HostRecord[]>('hosts.json')!;
  const cause = isInterrupted
    ? 'it was interrupted'
    : readFileSync(directory.getPath('log'), 'utf8')
        .replace(/^tapwall: /m, '')
        .trim();
  await stopLab(directory);
  throw new Error(
    `the lab did not start: ${cause}${cause.startsWith('unshare') ? '\nIt requires root, or unprivileged user namespaces.' : ''}`,
  );
}

/** Starts `command` as the uplink's host side. Stops the lab if that fails. */
export async function startUplink(directory: LabDirectory, command: readonly string[]): Promise<void> {
  const logFd = openSync(directory.getPath('uplink.log'), 'w');
  const child = spawn(command[0]!, command.slice(1), { detached: true, stdio: ['ignore', 'pipe', logFd] });
  closeSync(logFd);
  writeFileSync(
    directory.getPath('uplink.json'),
    JSON.stringify({ pid: child.pid, started: readStartTime(child.pid!) }),
  );
  await once(child.stdout!, 'readable');
  const isReady = child.stdout!.read() !== null;
  child.stdout!.destroy();
  child.unref();
  if (isReady) return;
  const cause = readFileSync(directory.getPath('uplink.log'), 'utf8')
    .replace(/^(tapwall: |Failed to send .* syslog\n)/gm, '')
    .trim();
  await stopLab(directory);
  throw new Error(`the lab's uplink did not start: ${cause}`);
}

/** Returns the PID, in the caller's PID namespace, of the first child of the lab's PID 1. */
export function findFirewallPid(directory: LabDirectory): number {
  const readFirstChildPid = (pid: number): number =>
    Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8'), 10);
  return readFirstChildPid(readFirstChildPid(directory.findProcess()!.pid));
}

/** Returns whether the lab was running. */
export async function stopLab(directory: LabDirectory): Promise<boolean> {
  const labProcess = directory.findProcess();
  for (const file of ['uplink.json', 'owner.json']) {
    const { pid } = directory.findProcess(file) ?? {};
    if (!pid) continue;
    process.kill(-pid, 'SIGTERM');
    for (
      const deadline = Date.now() + STOP_TIMEOUT_MILLISECONDS;
      directory.findProcess(file);
      await sleep(POLL_INTERVAL_MILLISECONDS)
    )
      if (Date.now() > deadline) process.kill(pid, 'SIGKILL');
  }
  for (const path of [directory.path, directory.socket]) rmSync(path, { recursive: true, force: true });
  return labProcess !== undefined;
}
