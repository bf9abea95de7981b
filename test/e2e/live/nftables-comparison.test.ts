import { writeFileSync } from 'node:fs';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { inventories, networkPolicies } from '../../reference/arbitraries.ts';
import { toNftables } from '../../reference/nftables.ts';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { formatManifests } from '../../support/objects.ts';
import { network } from './rig.ts';

const HOST_ADDRESSES = [...[1, 2, 3, 4].map((n) => [`10.0.0.${n}`, `fd00::${n}`]), ['203.0.113.1', '2001:db8::1']];
const PORTS = [80, 81, 256];

/** The probe result from each host to every address and port of the others. */
async function probeAllPairs(hosts) {
  const lists = hosts.map(async (host, i) => {
    const targets = HOST_ADDRESSES.toSpliced(i, 1)
      .flat()
      .flatMap((address) =>
        PORTS.flatMap((port) => [
          ['tcp', address, port],
          ['udp', address, port],
        ]),
      );
    return (await host.probe(...targets)).map((outcome, j) => `${HOST_ADDRESSES[i][0]} to ${targets[j]}: ${outcome}`);
  });
  return (await Promise.all(lists)).flat();
}

test.skipIf(!hasRequirements('root', 'ip', 'nft'))(
  'random policies give real connections the same verdict as nftables does',
  async () => {
    const [inventory] = await fc.sample(inventories, { seed: 3, numRuns: 1 });
    const manifests = createTempPath('world.yaml', formatManifests(inventory));
    const [firewallHost, router] = [network.createHost(), network.createHost()];
    const ports = HOST_ADDRESSES.flatMap((_, i) => ['--port', `tap:p${i}`]);
    await firewallHost.startTapwall('run', '-f', manifests, ...ports).waitForOutput(/ready/);
    const tapwallHosts = HOST_ADDRESSES.map((addresses, i) =>
      network.createHost().moveDevice(`p${i}`, firewallHost).configure(addresses),
    );
    router.runScript(
      'sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0; ip address add 169.254.1.1 dev lo',
    );
    const nftablesHosts = HOST_ADDRESSES.map(([ipv4, ipv6], i) => {
      const host = network.createHost().createVeth(`p${i}`, router).configure([ipv4, ipv6]);
      router.runScript(
        `ip address add fe80::1/64 dev p${i} nodad; ip route add ${ipv4} dev p${i}; ip route add ${ipv6} dev p${i}`,
      );
      host.runScript(
        'ip route replace default via 169.254.1.1 dev eth0 onlink; ip -6 route replace default via fe80::1 dev eth0',
      );
      return host;
    });
    await Promise.all([...tapwallHosts, ...nftablesHosts].map((host) => host.serve(...PORTS)));

    const seen = [];
    const isolating = networkPolicies.filter((policies) => toNftables([...inventory, ...policies]).includes('return'));
    for (const policies of await fc.sample(isolating, { seed: 3, numRuns: 10 })) {
      writeFileSync(manifests, formatManifests([...inventory, ...policies]));
      expect(runTapwall(['policy', 'reload']).status).toBe(0);
      router.runScript(`nft -f ${createTempPath('rules.nft', toNftables([...inventory, ...policies]))}`);
      const expected = await probeAllPairs(nftablesHosts);
      expect(await probeAllPairs(tapwallHosts)).toEqual(expected);
      seen.push(...expected);
    }
    expect(new Set(seen.map((line) => line.split(' ').at(-1)))).toEqual(new Set(['ok', 'timeout']));
  },
  120_000,
);
