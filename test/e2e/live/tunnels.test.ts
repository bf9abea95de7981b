import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements, runTapwall } from '../../support/environment.ts';
import { waitUntil } from '../../support/network.ts';
import { CLIENT, formatManifests, PODS, SERVER } from '../../support/objects.ts';
import { buildGsoRecord, buildTunneledFrame, KINDS } from '../../support/tunnels.ts';
import { MACS, network } from './rig.ts';

const getStatus = () => runTapwall(['status', '-o', 'json']).json();
const TEXT = 'segmented '.repeat(30);
const listSegments = (wire) => wire.getReceivedFrames().filter((frame) => frame.includes('segmented'));

/**
 * A packet socket cannot send tunnel GSO through a veth, and the kernel may lack a tunnel's driver. A frame that is
 * written to a TAP arrives with its virtio-net header as it was.
 */
async function startWithHypervisor() {
  const [firewallHost, server] = [network.createHost(), network.createHost()];
  const script = `import fcntl, os, struct, sys
tap = os.open('/dev/net/tun', os.O_RDWR)
fcntl.ioctl(tap, 0x400454ca, struct.pack('16sH22x', b'vm', 0x5002))
print('ready', flush=True)
for line in sys.stdin: os.write(tap, bytes.fromhex(line))`;
  const hypervisor = await firewallHost.start('python3', '-c', script).waitForOutput(/ready/);
  server.createVeth('to-s', firewallHost).runScript('ip link set eth0 up');
  await firewallHost
    .startTapwall(
      'run',
      '-f',
      createTempPath('open.yaml', formatManifests(PODS)),
      '--port',
      'iface:vm',
      '--port',
      'iface:to-s',
    )
    .waitForOutput(/ready/);
  const send = (record) => hypervisor.child.stdin.write(`${record.toString('hex')}\n`);
  return { box: firewallHost, send, far: await server.openRawSocket() };
}

describe.skipIf(!hasRequirements('root', 'ip', 'tc', 'python3'))("a guest's own tunnel", () => {
  test.each(['iface', 'tap'])('carries bulk TCP in VXLAN from a veth to a %s port', async (kind) => {
    const [firewallHost, client, server] = [network.createHost(), network.createHost(), network.createHost()];
    client.createVeth('to-c', firewallHost);
    if (kind === 'iface') server.createVeth('to-s', firewallHost);
    const ports = ['iface:to-c,endpoint=t/client', `${kind}:to-s,endpoint=t/server`].flatMap((port) => [
      '--port',
      port,
    ]);
    await firewallHost
      .startTapwall('run', '-f', createTempPath('open.yaml', formatManifests(PODS)), ...ports)
      .waitForOutput(/ready/);
    client.configure(Object.values(CLIENT), MACS[0]);
    (kind === 'tap' ? server.moveDevice('to-s', firewallHost) : server).configure(Object.values(SERVER), MACS[1]);
    const variants = [
      [4, 'udpcsum'],
      [4, 'noudpcsum'],
      [6, ''],
      [6, 'udp6zerocsumtx udp6zerocsumrx'],
    ];
    for (const [i, [family, checksums]] of variants.entries()) {
      // The server's end comes first. A new device sends MLD reports, and Linux counts an IPv6 datagram that has no
      // checksum and finds no tunnel as a checksum error.
      for (const [host, end, remote] of [
        [server, 2, CLIENT],
        [client, 1, SERVER],
      ])
        host.runScript(`ip link add vx${i} up mtu 1400 type vxlan id 42 dstport ${5000 + i} remote ${remote[family]} ${checksums}
          ip address add 172.16.${i}.${end}/24 dev vx${i}; ip address add 2001:db8:${i}::${end}/64 dev vx${i} nodad`);
    }
    await server
      .start(
        'python3',
        '-c',
        `import hashlib, socket
listener = socket.create_server(('', 80), family=socket.AF_INET6, dualstack_ipv6=True)
print('ready', flush=True)
for _ in range(8):
    with listener.accept()[0] as peer: peer.sendall(hashlib.sha256(peer.makefile('rb').read()).digest())`,
      )
      .waitForOutput(/ready/);
    const targets = variants.flatMap((_, i) => [`172.16.${i}.2`, `2001:db8:${i}::2`]);
    const { stdout, stderr } = await client.run(
      'python3',
      '-c',
      `import hashlib, os, socket, sys
data = os.urandom(8 << 20)
for target in sys.argv[1:]:
    peer = socket.create_connection((target, 80), 20)
    peer.sendall(data)
    peer.shutdown(socket.SHUT_WR)
    print(peer.recv(32) == hashlib.sha256(data).digest())`,
      ...targets,
    );
    expect(stdout, stderr).toBe('True\n'.repeat(8));
    const errors = server.runScript('nstat -asz TcpInCsumErrors UdpInCsumErrors Udp6InCsumErrors');
    expect(errors.match(/Errors +0 /g), errors).toHaveLength(3);
    const {
      counters,
      ports: [near],
    } = getStatus();
    expect(Object.keys(counters.reasons).join()).not.toMatch(/send-failed|bad-offload|exceeds-mtu/);
    // Frames this long were offloaded.
    expect(near.rxBytes / near.rxFrames).toBeGreaterThan(1514);
  });

  test('each kind is segmented into the packets that its sender would have built', async () => {
    const { send, far } = await startWithHypervisor();
    for (const kind of KINDS) {
      const before = listSegments(far).length;
      const expected = [0, 1, 2].map((index) =>
        buildTunneledFrame(kind, TEXT.slice(index * 111, (index + 1) * 111), {
          index,
          offset: index * 111,
          flags: index === 2 ? 'PA' : 'A',
        }),
      );
      send(buildGsoRecord(kind, TEXT, 111));
      await waitUntil(
        () => listSegments(far).length >= before + 3,
        () => JSON.stringify([kind, getStatus().counters]),
      );
      expect(listSegments(far).slice(before), JSON.stringify(kind)).toEqual(expected);
    }
  });

  test('a frame that asks for too many segments, or holds no packet, or has segments over the MTU, is dropped once', async () => {
    const { box: firewallHost, send, far } = await startWithHypervisor();
    const [kind] = KINDS;
    firewallHost.runScript('ip link set to-s mtu 1280');
    const hollow = buildGsoRecord(kind, TEXT, 111);
    hollow[hollow.length - TEXT.length - 40] = 0;
    for (const record of [
      buildGsoRecord(kind, TEXT.repeat(10), 8),
      hollow,
      buildGsoRecord(kind, TEXT.repeat(10), 1400),
    ])
      send(record);
    await waitUntil(() => getStatus().counters.reasons['exceeds-mtu'] && listSegments(far).length > 0);
    expect(getStatus().counters.reasons).toMatchObject({ 'bad-offload': 2, 'exceeds-mtu': 1 });
    // Only the short last segment fits.
    expect(listSegments(far)).toHaveLength(1);
  });
});
