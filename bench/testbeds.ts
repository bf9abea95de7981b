import { mkdirSync } from 'node:fs';
import type { Host, Network, Process } from '../test/support/network.ts';
import { generateCluster, getPodIpv4, getPodName, writeManifests } from './cluster.ts';
import { compileC, getTempPath } from './measure.ts';
import { DEFAULT_CLUSTER_SIZE } from './replay.ts';

// A testbed is a client and a server with a firewall between them, which allows the client to reach one server port.

export const CLIENT = getPodIpv4(1);
export const SERVER = getPodIpv4(2);
export const PORT = 5201;

export interface Testbed {
  readonly firewallHost: Host;
  readonly client: Host;
  readonly server: Host;
  /** The firewall's process ID, or undefined for a kernel firewall or a proxy. */
  readonly pid?: number;
}

export type PortType = 'tap' | 'iface';

/** `startFirewall` creates the TAPs ta and tb, or attaches to the veths with those names. */
export async function createTestbed(
  network: Network,
  portType: PortType,
  startFirewall: (firewallHost: Host) => Promise<number | undefined>,
): Promise<Testbed> {
  const [firewallHost, client, server] = [network.createHost(), network.createHost(), network.createHost()];
  const peers = [
    [client, 'ta', CLIENT],
    [server, 'tb', SERVER],
  ] as const;
  if (portType === 'iface') for (const [host, device] of peers) host.createVeth(device, firewallHost);
  const pid = await startFirewall(firewallHost);
  for (const [host, device, address] of peers)
    (portType === 'tap' ? host.moveDevice(device, firewallHost) : host).configure([address]);
  return { firewallHost, client, server, pid };
}

export function writeLiveManifests(extraObjects: readonly object[] = []): string {
  const from = [{ podSelector: { matchLabels: { app: 'app-1' } } }];
  const spec = {
    podSelector: { matchLabels: { app: 'app-2' } },
    ingress: [{ from, ports: [{ port: PORT }, { port: PORT, protocol: 'UDP' }] }],
  };
  const allowPolicy = {
    apiVersion: 'networking.k8s.io/v1',
    kind: 'NetworkPolicy',
    metadata: { name: 'bench', namespace: 'team-0' },
    spec,
  };
  return writeManifests('live.yaml', [...generateCluster(DEFAULT_CLUSTER_SIZE).objects, allowPolicy, ...extraObjects]);
}

export function createTapwallTestbed(
  network: Network,
  portType: PortType,
  extra: { objects?: object[]; options?: string[] } = {},
): Promise<Testbed> {
  const manifests = writeLiveManifests(extra.objects);
  const ports = [
    '--port',
    `${portType}:ta,endpoint=${getPodName(1)}`,
    '--port',
    `${portType}:tb,endpoint=${getPodName(2)}`,
  ];
  return createTestbed(
    network,
    portType,
    async (firewallHost) =>
      (
        await firewallHost
          .startTapwall('run', '-f', manifests, ...ports, ...(extra.options ?? []))
          .waitForOutput(/ready/)
      ).child.pid,
  );
}

export function createLoopTestbed(network: Network, program = 'tap-loop'): Promise<Testbed> {
  return createTestbed(
    network,
    'tap',
    async (firewallHost) => (await firewallHost.start(compileC(program), 'ta', 'tb').waitForOutput(/ready/)).child.pid,
  );
}

/** The kernel routes between two veths. */
export function createNftablesTestbed(network: Network): Promise<Testbed> {
  return createTestbed(network, 'iface', async (firewallHost) => {
    firewallHost.runScript(`
      sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.proxy_arp=1 net.ipv4.neigh.ta.proxy_delay=0 net.ipv4.neigh.tb.proxy_delay=0
      ip address add 192.0.2.1/32 dev lo
      ip route add ${CLIENT} dev ta
      ip route add ${SERVER} dev tb
      nft 'table inet wall { chain through { type filter hook forward priority 0; policy drop; ct state established,related accept; ip saddr ${CLIENT} th dport ${PORT} accept; }; }'`);
    return undefined;
  });
}

/** Starts Open vSwitch with one userspace bridge, `wall`. `runOvsScript` runs a script with the OVS_* variables set. */
export async function startOvs(
  firewallHost: Host,
  directory: string,
  settings: string,
  program = 'ovs-vswitchd',
): Promise<{ runOvsScript: (script: string) => string; daemon: Process }> {
  const environment = ['RUN', 'LOG', 'DB'].map((part) => `OVS_${part}DIR=${directory}`);
  const runOvsScript = (script: string): string => firewallHost.runScript(`export ${environment.join(' ')}\n${script}`);
  runOvsScript(`ovsdb-tool create
      ovsdb-server --remote=punix:${directory}/db.sock --detach --pidfile >/dev/null 2>&1
      ovs-vsctl --no-wait init -- set Open_vSwitch . ${settings}`);
  const daemon = await firewallHost.start('env', ...environment, program, '--pidfile').waitForOutput(/connected/);
  runOvsScript('ovs-vsctl add-br wall -- set bridge wall datapath_type=netdev fail_mode=secure');
  return { runOvsScript, daemon };
}

/** Open vSwitch's userspace datapath, with conntrack. */
export async function createOvsTestbed(network: Network, portType: PortType, hasTso: boolean): Promise<Testbed> {
  const directory = getTempPath(`ovs-${portType}-${hasTso}`);
  mkdirSync(directory);
  const testbed = await createTestbed(network, portType, async (firewallHost) => {
    const { runOvsScript, daemon } = await startOvs(
      firewallHost,
      directory,
      `other_config:userspace-tso-enable=${hasTso}`,
    );
    const type = portType === 'tap' ? 'tap' : 'system';
    const flows = [
      'priority=9,arp,actions=normal',
      'priority=8,ip,ct_state=-trk,actions=ct(table=0)',
      'priority=7,ip,ct_state=+trk+est,actions=normal',
      ...['tcp', 'udp'].map(
        (protocol) =>
          `priority=6,${protocol},ct_state=+trk+new,nw_src=${CLIENT},tp_dst=${PORT},actions=ct(commit),normal`,
      ),
    ];
    runOvsScript(`for port in ta tb; do ovs-vsctl add-port wall $port -- set interface $port type=${type}; done
        ${flows.map((flow) => `ovs-ofctl add-flow wall '${flow}'`).join('\n')}`);
    return daemon.child.pid;
  });
  // Without TSO, OVS does not complete partial checksums, so checksum offload is disabled on the senders.
  if (portType === 'iface' && !hasTso)
    for (const host of [testbed.client, testbed.server]) host.runScript('ethtool -K eth0 tx off');
  return testbed;
}
