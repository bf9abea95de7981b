import { spawn } from 'node:child_process';
import { getServers } from 'node:dns';
import { once } from 'node:events';
import { openSync, statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createStreamServer, queryOverStream, queryOverUdp } from './dns-transport.ts';
import type { LabDirectory } from './lab-directory.ts';
import { reportMachineAddresses } from './machine-addresses.ts';
import { getToolEnvironment } from './tool.ts';
import { PASTA_DEVICE, PASTA_NETWORK } from './uplink.ts';

// The uplink's host side, which runs in the host's network namespace: pasta, the address reporter and a DNS relay.

const POLL_INTERVAL_MILLISECONDS = 50;
const DNS_FLAG_TC = 2;
/** Disables port forwarding in both directions, and the mapping of the gateway address to the host's loopback. */
const NO_FORWARDING = ['-t', 'none', '-u', 'none', '-T', 'none', '-U', 'none', '--no-map-gw'];

/** Runs until the lab exits. Calls `onReady` once pods have external connectivity. */
export async function serveUplink(directory: LabDirectory, onReady: () => void): Promise<void> {
  const { pid, hasUserNamespace } = directory.findProcess()!;
  let failure: string | undefined;
  using _reporter = await reportMachineAddresses(directory.addressSocket, (error) => (failure ??= error.message));
  const relay = createStreamServer(queryHostResolver).listen(directory.upstreamSocket);
  await once(relay, 'listening');
  const namespaceOptions = hasUserNamespace
    ? [String(pid)]
    : ['--runas', '0', '--netns-only', '--netns', '/proc/self/fd/0', '--no-netns-quit'];
  // pasta drops the capability needed to open another process's namespace, so pass this descriptor as its stdin.
  const namespaceFd = openSync(`/proc/${pid}/ns/net`, 'r');
  const pastaOptions = [
    '--foreground',
    '--stderr',
    '--quiet',
    '--config-net',
    '--mtu',
    '1500',
    '--ns-ifname',
    PASTA_DEVICE,
  ];
  const pasta = spawn(
    'pasta',
    [...pastaOptions, ...PASTA_NETWORK, ...NO_FORWARDING, '--pid', directory.getPath('pasta.pid'), ...namespaceOptions],
    {
      stdio: [namespaceFd, 'ignore', 'inherit'],
      env: getToolEnvironment(),
    },
  );
  pasta
    .on('error', () => (failure = '--uplink requires pasta, from the package passt'))
    .on('exit', () => (failure ??= 'pasta exited'));
  try {
    for (let isReady = false; directory.findProcess() && !failure; await sleep(POLL_INTERVAL_MILLISECONDS)) {
      if (isReady || !statSync(directory.getPath('pasta.pid'), { throwIfNoEntry: false })?.size) continue;
      isReady = true;
      onReady();
    }
    if (failure) throw new Error(failure);
  } finally {
    pasta.kill('SIGKILL');
    relay.close();
  }
}

async function queryHostResolver(query: Buffer): Promise<Buffer> {
  for (const server of getServers()) {
    const [, host = server, port = '53'] = /^\[(.*)\]:(\d+)$/.exec(server) ?? /^([\d.]+):(\d+)$/.exec(server) ?? [];
    try {
      const response = await queryOverUdp(host, Number(port), query);
      return response[2]! & DNS_FLAG_TC ? await queryOverStream({ host, port: Number(port) }, query) : response;
    } catch {
      // Try the next server.
    }
  }
  throw new Error(`no response from the DNS servers ${getServers().join(', ')}`);
}
