import { truncateSync, writeFileSync } from 'node:fs';
import type { Network } from '../test/support/network.ts';
import { getTempPath } from './measure.ts';
import { CLIENT, createTapwallTestbed, createTestbed, PORT, SERVER, type Testbed } from './testbeds.ts';
import { formatIpv4 } from './traffic/topology.ts';

export const PROXY = '192.0.2.1';
/** The DNS rule and `toFQDNs` each have one wildcard pattern for each zone. */
const ZONES = [...Array.from({ length: 199 }, (_, index) => `zone-${index}.example`), 'example.com'];
/** The size of a sparse file, which no round downloads completely. */
const DOWNLOAD_BYTES = 2 ** 35;

function buildPolicy(hasL7Rules: boolean): object {
  const buildPortRule = (port: string, protocol: string, rules: object): object => ({
    ports: [{ port, protocol }],
    ...(hasL7Rules && { rules }),
  });
  const http = [
    { method: 'POST', path: '/orders' },
    { method: 'GET|HEAD', path: '/orders/[0-9]+' },
    { method: 'GET', path: '/download' },
  ];
  const grpc = [{ method: 'POST', path: '/shop.Orders/(Get|List)' }];
  const patterns = ZONES.map((zone) => ({ matchPattern: `*.${zone}` }));
  const specs = [
    {
      endpointSelector: { matchLabels: { app: 'app-2' } },
      ingress: [
        {
          toPorts: [
            buildPortRule('80', 'TCP', { http }),
            buildPortRule('81', 'TCP', { http: grpc }),
            { ports: [{ port: '53' }] },
          ],
        },
      ],
    },
    {
      endpointSelector: { matchLabels: { app: 'app-1' } },
      egress: [
        {
          toEndpoints: [{ matchLabels: { app: 'app-2' } }],
          toPorts: [{ ports: [80, 81, PORT].map((port) => ({ port: String(port) })) }],
        },
        { toPorts: [buildPortRule('53', 'UDP', { dns: patterns })] },
        ...(hasL7Rules ? [{ toFQDNs: patterns }] : []),
      ],
    },
  ];
  return {
    apiVersion: 'cilium.io/v2',
    kind: 'CiliumNetworkPolicy',
    metadata: { name: 'l7', namespace: 'team-0' },
    specs,
  };
}

function buildNginxCommand(name: string, http: string): string[] {
  writeFileSync(
    getTempPath(name),
    `daemon off; master_process off; error_log stderr notice; pid ${getTempPath(name)}.pid; events {} http { access_log off; keepalive_requests 100000000; ${http} }`,
  );
  return ['nginx', '-e', 'stderr', '-c', getTempPath(name)];
}

/** The origin server returns constant responses, so that the firewall or proxy is the bottleneck. */
export async function startOrigin({ server }: Testbed): Promise<void> {
  const downloadPath = getTempPath('download');
  writeFileSync(downloadPath, '');
  truncateSync(downloadPath, DOWNLOAD_BYTES);
  const config = `server { listen 80; location / { return 200 "ok"; } location = /download { sendfile on; alias ${downloadPath}; } }
    server { listen 81 http2; default_type application/grpc; location / { add_trailer grpc-status 0; return 200 "reply"; } }`;
  await server.start(...buildNginxCommand('origin.conf', config)).waitForOutput(/start worker|nginx\/|epoll/);
}

/** Lists `nameCount` different names that the DNS rule allows. */
export const listHostNames = (nameCount: number): string[] =>
  Array.from({ length: nameCount }, (_, index) => `host-${index}.${ZONES[index % ZONES.length]}`);

/** Each of `names` gets its own address in 100.64.0.0/10. The other names under example.com share one. */
export async function startDnsServer({ server }: Testbed, names: string[], ttlSeconds: number): Promise<void> {
  const hostsPath = getTempPath('hosts');
  writeFileSync(hostsPath, names.map((name, index) => `${formatIpv4(0x64400001 + index)} ${name}\n`).join(''));
  const records = [`--addn-hosts=${hostsPath}`, `--local-ttl=${ttlSeconds}`, '--address=/example.com/203.0.113.9'];
  await server.start('dnsmasq', '-d', '-C', '/dev/null', '-R', '-h', ...records).waitForOutput(/read .*hosts/);
}

/** Both settings of `hasL7Rules` allow the same ports. */
export const createInspectionTestbed = (
  network: Network,
  hasL7Rules: boolean,
  options: string[] = [],
): Promise<Testbed> => createTapwallTestbed(network, 'tap', { objects: [buildPolicy(hasL7Rules)], options });

/** Moves the server behind a bridge, which drops `lossPercent` of its TCP segments before they reach the firewall. */
export function addPacketLoss(network: Network, testbed: Testbed, lossPercent: number): Testbed {
  const bridgeHost = testbed.server;
  const mac = bridgeHost.runScript('cat /sys/class/net/eth0/address').trim();
  const server = network.createHost().createVeth('origin', bridgeHost).configure([SERVER], mac);
  // Without GSO, a drop loses one segment, not up to 64 KiB.
  server.runScript('ip link set eth0 gso_max_segs 1');
  bridgeHost.runScript(`
    sysctl -qw net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1
    ip address flush dev eth0
    ip link set eth0 address 02:00:00:00:00:01
    ip link add br0 up type bridge mcast_snooping 0
    for device in eth0 origin; do ip link set $device master br0; done
    nft 'table netdev loss { chain input { type filter hook ingress device origin priority 0; meta l4proto tcp numgen random mod 100 < ${lossPercent} drop; }; }'`);
  return { ...testbed, server };
}

/** nginx replaces the firewall, with keep-alive connections on both sides. */
export function createProxyTestbed(network: Network): Promise<Testbed> {
  return createTestbed(network, 'iface', async (firewallHost) => {
    firewallHost.runScript(
      `ip address add ${PROXY}/32 dev lo; ip route add ${CLIENT} dev ta; ip route add ${SERVER} dev tb`,
    );
    const location =
      'location ~ ^/orders/[0-9]+$ { proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; }';
    await firewallHost
      .start(
        ...buildNginxCommand(
          'proxy.conf',
          `upstream origin { server ${SERVER}; keepalive 64; keepalive_requests 100000000; } server { listen 80; ${location} }
           upstream rpc { server ${SERVER}:81; keepalive 128; keepalive_requests 100000000; }
           server { listen 81 http2; location ~ ^/shop.Orders/(Get|List)$ { grpc_pass rpc; } }`,
        ),
      )
      .waitForOutput(/epoll/);
    return undefined;
  });
}
