import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { waitUntil } from '../../support/network.ts';
import { createNetworkPolicy, formatManifests, selectApp } from '../../support/objects.ts';
import { network } from './rig.ts';

const DENY_ALL = createTempPath(
  'deny.yaml',
  formatManifests([createNetworkPolicy('default/deny', { podSelector: {}, policyTypes: ['Ingress', 'Egress'] })]),
);

describe.skipIf(!hasRequirements('root', 'ip', 'bird', 'python3'))('on a wire between routers', () => {
  test('OSPF comes up and stays up beside an isolated machine, which receives none of it', async () => {
    const [firewallHost, hub, left, right, isolated] = Array.from({ length: 5 }, () => network.createHost());
    left.createVeth('a', firewallHost).configure(['10.1.0.1/24']);
    hub
      .createVeth('b', firewallHost)
      .runScript('ip link add br0 up type bridge mcast_snooping 0; ip link set eth0 master br0 up');
    right.createVeth('right', hub).configure(['10.1.0.2/24']);
    isolated.createVeth('isolated', hub).configure(['10.1.0.3/24']);
    hub.runScript('ip link set right master br0; ip link set isolated master br0');
    const hosts = createTempPath('hosts.csv', 'name,addresses,labels\nvault,10.1.0.3,\n');
    const firewall = await firewallHost
      .startTapwall('run', '-f', DENY_ALL, '--hosts', hosts, '--port', 'iface:a', '--port', 'iface:b')
      .waitForOutput(/ready/);
    await firewall.waitForOutput(/STP is dropped between a and b/);
    expect(await isolated.probe(['udp', '10.1.0.1', 9])).toEqual(['timeout']);
    const overheard = await isolated.openRawSocket();
    const sockets = [left, right].map((router, i) => {
      const settings = `router id 10.1.0.${i + 1}; protocol device {}
        protocol ospf v2 { area 0 { interface "eth0" { hello 1; dead 3; wait 2; }; }; }`;
      const socket = createTempPath('bird.ctl');
      router.start('bird', '-f', '-c', createTempPath('bird.conf', settings), '-s', socket);
      return socket;
    });
    const isUp = async () => /Full/.test((await left.run('birdc', '-s', sockets[0], 'show ospf neighbors')).stdout);
    await waitUntil(isUp);
    await sleep(5000);
    expect(await isUp()).toBe(true);
    const fromLeft = overheard
      .getReceivedFrames()
      .filter((frame) => frame.readUInt16BE(12) === 0x800 && frame[23] === 89 && frame[29] === 1);
    expect(fromLeft).toEqual([]);
  });

  test.each([
    ['v2', 'ipv4'],
    ['v3', 'ipv6'],
  ])('OSPF %s comes up between routers that may reach only each other', async (version, channel) => {
    const [firewallHost, left, right] = Array.from({ length: 3 }, () => network.createHost());
    left.createVeth('a', firewallHost).configure(['10.1.0.1/24']);
    right.createVeth('b', firewallHost).configure(['10.1.0.2/24']);
    const hosts = createTempPath(
      'hosts.csv',
      'name,addresses,labels\nleft,10.1.0.1,app=router\nright,10.1.0.2,app=router\n',
    );
    const peers = [{ podSelector: selectApp('router') }];
    const policy = createNetworkPolicy('default/p', {
      podSelector: {},
      ingress: [{ from: peers }],
      egress: [{ to: peers }],
    });
    const manifest = createTempPath('routers.yaml', formatManifests([policy]));
    await firewallHost
      .startTapwall('run', '-f', manifest, '--hosts', hosts, '--port', 'iface:a', '--port', 'iface:b')
      .waitForOutput(/ready/);
    const [socket] = [left, right].map((router, i) => {
      const settings = `router id 10.1.0.${i + 1}; protocol device {}
        protocol ospf ${version} { ${channel}; area 0 { interface "eth0" { hello 1; dead 3; wait 2; }; }; }`;
      const path = createTempPath('bird.ctl');
      router.start('bird', '-f', '-c', createTempPath('bird.conf', settings), '-s', path);
      return path;
    });
    await waitUntil(async () => /Full/.test((await left.run('birdc', '-s', socket, 'show ospf neighbors')).stdout));
  });
});

describe.skipIf(!hasRequirements('root', 'ip', 'dnsmasq', 'dhclient'))('DHCPv6', () => {
  test('an isolated guest gets a lease, and may use it', async () => {
    const [firewallHost, gateway, guest] = [network.createHost(), network.createHost(), network.createHost()];
    gateway.createVeth('up', firewallHost).configure(['fd00::1/64']);
    guest.createVeth('vm', firewallHost).configure([]);
    const hosts = createTempPath('hosts.csv', 'name,addresses,labels\nvm,10.0.0.2,\n');
    await firewallHost
      .startTapwall('run', '-f', DENY_ALL, '--hosts', hosts, '--port', 'iface:up', '--port', 'iface:vm,endpoint=vm')
      .waitForOutput(/ready/);
    const range = ['--dhcp-range=fd00::100,fd00::100', '-l', createTempPath('leases')];
    await gateway.start('dnsmasq', '-d', '-C', '/dev/null', '-p', '0', ...range).waitForOutput(/IP range/);
    const files = ['-cf', '/dev/null', '-sf', '/bin/true', '-lf', createTempPath('leases', ''), '--no-pid'];
    await guest.start('dhclient', '-6', '-d', ...files, 'eth0').waitForOutput(/Bound to lease/);
    expect(runTapwall(['port', 'list', '-o', 'json']).json()[1].addresses).toEqual(['10.0.0.2', 'fd00::100']);
    expect(runTapwall(['check', 'fd00::100', 'fd00::1', '80']).stdout).toMatch(/^deny.*default\/vm/s);
  });
});
