import { afterEach } from 'vitest';
import { createTempPath } from '../../support/environment.ts';
import { Network } from '../../support/network.ts';
import { CLIENT, createClientServerObjects, formatManifests, SERVER } from '../../support/objects.ts';

export const network = new Network();
afterEach(() => network.remove());

export const MACS = ['02:00:00:00:00:01', '02:00:00:00:00:02'];

/** A client and a server, on the ports c and s of a running firewall. */
export async function startPair({
  kind = 'tap',
  objects = createClientServerObjects(),
  isBound = true,
  args = [],
} = {}) {
  const [firewallHost, client, server] = [network.createHost(), network.createHost(), network.createHost()];
  const endpoints = [
    [client, 'c', 'client', CLIENT],
    [server, 's', 'server', SERVER],
  ];
  if (kind === 'iface') for (const [host, device] of endpoints) host.createVeth(`to-${device}`, firewallHost);
  const manifests = createTempPath('manifests.yaml', formatManifests(objects));
  const ports = endpoints.flatMap(([, device, name]) => [
    '--port',
    `${kind}:to-${device}${isBound ? `,endpoint=t/${name}` : ''}`,
  ]);
  const start = () => firewallHost.startTapwall('run', '-f', manifests, ...ports, ...args);
  const firewall = await start().waitForOutput(/ready/);
  for (const [i, [host, device, , addresses]] of endpoints.entries())
    (kind === 'tap' ? host.moveDevice(`to-${device}`, firewallHost) : host).configure(
      Object.values(addresses),
      MACS[i],
    );
  return { box: firewallHost, client, server, firewall, manifests, start };
}
