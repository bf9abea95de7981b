import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { waitUntil } from '../../support/network.ts';
import { CLIENT, formatManifests, PODS, SERVER } from '../../support/objects.ts';
import { BROADCAST, buildEthernet, buildUdp, parsePcap } from '../../support/packets.ts';
import { network } from './rig.ts';

const getStatus = () => runTapwall(['status', '-o', 'json']).json();
const buildDatagram = (port, length = 4) => buildEthernet(buildUdp(CLIENT[4], port, SERVER[4], 80, 'x'.repeat(length)));

/** A firewall between hosts that send nothing by themselves, so that counts are exact. The first port is a veth. */
async function startQuietFirewall(...kinds) {
  const [firewallHost, ...hosts] = [0, 1, ...kinds].map(() => network.createHost());
  const [flows, dropped] = [createTempPath('flows.json'), createTempPath('dropped.pcap')];
  for (const host of [firewallHost, ...hosts]) host.runScript('sysctl -qw net.ipv6.conf.default.disable_ipv6=1');
  const ports = ['iface', ...kinds].flatMap((kind, i) => {
    if (kind === 'iface') hosts[i].createVeth(`p${i}`, firewallHost).runScript('ip link set eth0 up');
    return ['--port', `${kind}:p${i}`];
  });
  const manifests = createTempPath('open.yaml', formatManifests(PODS));
  const firewall = await firewallHost
    .startTapwall('run', '-f', manifests, ...ports, '--flows', flows, '--dropped', dropped)
    .waitForOutput(/ready/);
  return { box: firewallHost, hosts, firewall, flows, dropped, near: await hosts[0].openRawSocket() };
}

const waitForFrameCount = (frames) =>
  waitUntil(() => [getStatus().counters].find((counters) => counters.frames === frames));

describe.skipIf(!hasRequirements('root', 'ip', 'tc', 'python3'))('a frame that could not be sent', () => {
  test.each([
    ['exceeds-mtu', 'iface', ({ box: firewallHost }) => firewallHost.runScript('ip link set p1 mtu 1000')],
    ['port-down', 'iface', ({ box: firewallHost }) => firewallHost.runScript('ip link set p1 down')],
    ['port-down', 'iface', ({ hosts }) => hosts[1].runScript('ip link set eth0 down')],
    [
      'port-down',
      'iface',
      ({ box: firewallHost, firewall }) =>
        firewallHost.runScript('ip link delete p1') || firewall.waitForOutput(/was removed/),
    ],
    ['port-down', 'tap', () => {}],
    ['port-full', 'iface', ({ box: firewallHost }) => firewallHost.runScript('tc qdisc add dev p1 root pfifo limit 0')],
  ])('is dropped as %s, once, wherever frames are reported (%s, case %#)', async (reason, kind, injectFault) => {
    const rig = await startQuietFirewall(kind);
    const { box: firewallHost, firewall, flows, dropped, near } = rig;
    const observer = await firewallHost.startTapwall('observe').waitForOutput(/observing/);
    await injectFault(rig);
    if (reason === 'port-down') await waitUntil(() => !firewallHost.runScript('ip link show').match(/p1.*state UP/));
    const frames = [buildDatagram(9, 1200), buildDatagram(9, 1201)];
    near.send(...frames);
    const { forwarded, reasons } = await waitForFrameCount(2);
    expect([forwarded, reasons, getStatus().ports[1].txDrops]).toEqual([0, { [reason]: 2 }, 2]);
    await observer.waitForOutput(new RegExp(`DROPPED ${reason}`), 2);
    await firewall.stop();
    expect(readFileSync(flows, 'utf8').match(/"verdict":"\w+"/g)).toEqual(Array(2).fill('"verdict":"DROPPED"'));
    expect(parsePcap(readFileSync(dropped))).toEqual(frames);
  });

  test('is counted separately from the rest of its batch', async () => {
    const { box: firewallHost, firewall, dropped, near } = await startQuietFirewall('iface');
    firewallHost.runScript('ip link set p1 mtu 1000');
    const frames = Array.from({ length: 150 }, (_, i) => buildDatagram(1000 + i, i % 3 ? 4 : 1200));
    near.send(...frames);
    expect(await waitForFrameCount(150)).toMatchObject({ forwarded: 100, reasons: { 'exceeds-mtu': 50 } });
    await firewall.stop();
    expect(parsePcap(readFileSync(dropped))).toEqual(frames.filter(({ length }) => length > 1000));
  });

  test('counts as forwarded if it was flooded and one port sent it', async () => {
    const { box: firewallHost, near } = await startQuietFirewall('tap', 'iface', 'tap');
    firewallHost.runScript('ip link set p2 mtu 1000');
    const buildFloodedFrame = (length) =>
      buildEthernet(buildUdp(CLIENT[4], 9, '255.255.255.255', 80, 'x'.repeat(length)), { to: BROADCAST });
    near.send(buildFloodedFrame(4), buildFloodedFrame(1200));
    expect(await waitForFrameCount(2)).toMatchObject({ forwarded: 1, dropped: 1 });
    expect(getStatus().ports.map(({ txDrops }) => txDrops)).toEqual([0, 2, 1, 2]);
  });
});
