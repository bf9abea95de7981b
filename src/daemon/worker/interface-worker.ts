import { parentPort, workerData } from 'node:worker_threads';
import { loadAddon } from '../../devices/addon.ts';
import { InterfaceMonitor } from '../../devices/interface-monitor.ts';
import { receiveCommands } from './channel.ts';
import type { InterfaceCommand } from './messages.ts';

// The thread that isolates `iface:` devices. Compilation cannot delay it, and its netlink calls cannot delay forwarding.

const { wakeupFd, allowsTakeOver } = workerData;
const monitor = new InterfaceMonitor(loadAddon(), wakeupFd, allowsTakeOver, (event) => parentPort!.postMessage(event));
let isRunning = true;

function runCommand(command: InterfaceCommand): unknown {
  if (command.type === 'add') return monitor.add(command.name, command.shouldRetry);
  if (command.type === 'remove') return monitor.remove(command.name, command.mode);
  isRunning = false;
  return undefined;
}

while (isRunning) {
  monitor.processEvents();
  for (const command of receiveCommands<InterfaceCommand>()) {
    try {
      parentPort!.postMessage({ type: 'done', result: runCommand(command) });
    } catch (error) {
      parentPort!.postMessage({ type: 'failed', error });
    }
  }
}
