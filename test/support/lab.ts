import { execFileSync } from 'node:child_process';
import { afterEach } from 'vitest';
import { CLI, runTapwall } from './environment.ts';
import { PEER_SCRIPT, Process } from './network.ts';

afterEach(() => void runTapwall(['lab', 'down']));

export function startLab(...args) {
  return JSON.parse(
    execFileSync(process.execPath, [CLI, 'lab', 'up', '-o', 'json', ...args], { encoding: 'utf8', stdio: 'pipe' }),
  );
}

export const startInHost = (host, ...command) =>
  new Process([process.execPath, CLI, 'lab', 'exec', host, '--', ...command]);
export const execInHost = (host, ...command) => runTapwall(['lab', 'exec', host, '--', ...command]);
export const startServer = (host, ...ports) =>
  startInHost(host, process.execPath, PEER_SCRIPT, 'serve', ...ports.map(String)).waitForOutput(/ready/);
export const probeTargets = (host, ...targets) =>
  JSON.parse(execInHost(host, process.execPath, PEER_SCRIPT, 'probe', JSON.stringify(targets)).stdout);
