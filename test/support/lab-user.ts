import { spawnSync } from 'node:child_process';
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { AS_NOBODY, createUnprivilegedCopy } from './environment.ts';
import { PEER_SCRIPT, Process } from './network.ts';

/** Runs labs as root or as an ordinary user, inside `machine`, a test network namespace. */
export function createLabUser(user, machine) {
  const home = createUnprivilegedCopy();
  cpSync(PEER_SCRIPT, join(home, 'peer.js'));
  writeFileSync(join(home, 'resolv.conf'), 'nameserver 127.0.0.1\n');
  // These mounts are in the command's private mount namespace. /dev/net/tun gets the default mode, 0666.
  const script = `cd ${home}; mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200
    mount --bind resolv.conf /etc/resolv.conf; TAPWALL_RUNTIME_DIR=${home}/run exec "$@"`;
  const prefix = [
    'ip',
    'netns',
    'exec',
    machine.name,
    'sh',
    '-ec',
    script,
    'sh',
    ...(user === 'root' ? [] : AS_NOBODY),
  ];
  const command = [...prefix, './node', 'dist/tapwall.cjs'];
  const runTapwall = (...args) =>
    spawnSync(command[0], [...command.slice(1), ...args], { encoding: 'utf8', timeout: 50_000 });
  const exec = (host, ...args) => runTapwall('lab', 'exec', host, '--', ...args);
  onTestFinished(() => void runTapwall('lab', 'down'));
  return {
    home,
    tapwall: runTapwall,
    exec,
    up(...args) {
      const { status, stdout, stderr } = runTapwall('lab', 'up', '-o', 'json', ...args);
      if (status !== 0) throw new Error(stderr);
      return JSON.parse(stdout);
    },
    serve: (host, ...ports) =>
      new Process([
        ...command,
        'lab',
        'exec',
        host,
        '--',
        './node',
        'peer.js',
        'serve',
        ...ports.map(String),
      ]).waitForOutput(/ready/),
    probe: (host, ...targets) => JSON.parse(exec(host, './node', 'peer.js', 'probe', JSON.stringify(targets)).stdout),
  };
}
