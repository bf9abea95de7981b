import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { getToolEnvironment, runTool } from './tool.ts';

/**
 * Sends the machine's addresses to the socket `path`, initially and after each change, until disposed. Resolves once
 * the lab has blocked the first list. After `onError` the list may be stale, so the uplink must stop.
 */
export async function reportMachineAddresses(path: string, onError: (error: Error) => void): Promise<Disposable> {
  using resources = new DisposableStack();
  const command = ['--pdeathsig', 'KILL', 'ip', 'monitor', 'address', 'route'];
  const monitor = resources.use(spawn('setpriv', command, { env: getToolEnvironment() }));
  const socket = resources.adopt(connect(path), (connection) => connection.destroy());
  socket.on('error', onError).on('close', () => monitor.kill());
  let previousLine = '';
  const sendAddresses = async (): Promise<void> => {
    const line = `${JSON.stringify(await listMachineAddresses())}\n`;
    if (line === previousLine) return;
    previousLine = line;
    socket.write(line);
    await once(socket, 'data');
  };
  const watchChanges = async (): Promise<never> => {
    // Covers a change between the first list and the monitor's subscription.
    await sendAddresses();
    for await (const _events of monitor.stdout) await sendAddresses();
    throw new Error(`the machine's addresses are no longer monitored: "ip monitor" exited`);
  };
  await sendAddresses();
  watchChanges().catch(onError);
  return resources.move();
}

/** The local routing table adds ranges and broadcast addresses, but lacks tentative IPv6 addresses. */
async function listMachineAddresses(): Promise<string[]> {
  const [interfaces, ...routes] = await Promise.all(
    ['address', '-4 route show table local', '-6 route show table local'].map(async (query) =>
      JSON.parse(await runTool(['ip', '-json', ...query.split(' ')])),
    ),
  );
  return [
    ...interfaces.flatMap(({ addr_info = [] }) => addr_info.map(({ local }) => local)),
    ...routes.flat().flatMap(({ dst }) => (dst === 'default' ? [] : dst)),
  ];
}
