import { resolve } from 'node:path';
import type { PortStatus } from '../../daemon/control/status.ts';
import { loadAddon } from '../../devices/addon.ts';
import { HostNetwork } from '../../devices/host.ts';
import { lockInterface } from '../../devices/interface.ts';
import { sendRequest } from '../control.ts';
import type { ControlFlags } from '../options.ts';
import { EXIT_SUCCESS, formatColumns, logToStderr, printResult } from '../terminal.ts';

/** Makes a vhost: path absolute, because the firewall may have a different working directory. */
function resolveVhostPath(spec: string): string {
  return spec.replace(/(?<=^vhost:)[^,]+/, (path) => resolve(path));
}

export function formatPortBinding({ endpoint, nodes }: PortStatus): string {
  return endpoint ?? (nodes.map((node) => `node/${node}`).join() || '-');
}

export async function runPortListCommand(flags: ControlFlags): Promise<number> {
  printResult(flags.output, await sendRequest(flags, 'port/list'), (ports) =>
    formatColumns([
      ['PORT', 'STATE', 'BOUND TO', 'MAC', 'ADDRESSES'],
      ...ports.map((port) => [
        port.name,
        port.state,
        formatPortBinding(port),
        port.mac ?? '-',
        port.addresses.join(' ') || '-',
      ]),
    ]),
  );
  return EXIT_SUCCESS;
}

export async function runPortAddCommand(port: string, flags: ControlFlags): Promise<number> {
  const status = await sendRequest(flags, 'port/add', { port: resolveVhostPath(port) });
  printResult(flags.output, status, ({ name, state, endpoint, addresses }) => [
    `added ${name}${endpoint ? ` for ${endpoint} (${addresses.join(' ')})` : ''}${state === 'waiting' ? '; it waits for its device or guest' : ''}`,
  ]);
  return EXIT_SUCCESS;
}

export async function runPortDeleteCommand(port: string, flags: ControlFlags): Promise<number> {
  const name = await sendRequest(flags, 'port/delete', { port, path: resolve(port.replace(/^vhost:|,.*/g, '')) });
  printResult(flags.output, { name }, () => [`deleted ${name}`]);
  return EXIT_SUCCESS;
}

export async function runPortReleaseCommand(devices: string[]): Promise<number> {
  const host = new HostNetwork(loadAddon(), logToStderr);
  for (const name of devices.map((device) => device.replace(/^iface:/, ''))) {
    await using _lock = await lockInterface(name);
    logToStderr(host.release(name) ? `${name} is open to the host` : `${name} was not isolated by tapwall`);
  }
  return EXIT_SUCCESS;
}
