import { isSameAddress, isUnspecified } from '../../net/address.ts';
import { type Prefix, toPrefixKey } from '../../net/prefix.ts';
import { type Inventory, listAllAddresses } from './endpoints.ts';
import { type Backend, listExternalIps, type Service } from './services.ts';

export interface FrontendPort {
  readonly protocol: number;
  readonly port: number;
  readonly backends: readonly Backend[];
  /** Absent for a hostPort. */
  readonly service?: Service;
}

/** An address whose connections are translated to a backend before policy evaluation. */
export interface Frontend {
  readonly address: Prefix;
  /** Set for a ClusterIP, where ports not in `ports` are unreachable. At other addresses they are not translated. */
  readonly clusterIpService?: Service;
  readonly ports: FrontendPort[];
}

/** Builds the frontends for ClusterIPs, externalIPs, load balancers, NodePorts and hostPorts. */
export function buildFrontends(services: readonly Service[], { endpoints }: Inventory): Frontend[] {
  const frontends = new Map<string, Frontend>();
  const addFrontend = (address: Prefix, ports: readonly FrontendPort[], clusterIpService?: Service): void => {
    if (ports.length === 0 && !clusterIpService) return;
    const frontend = frontends.get(toPrefixKey(address)) ?? { address, clusterIpService, ports: [] };
    frontend.ports.push(...ports);
    frontends.set(toPrefixKey(address), frontend);
  };
  const nodes = endpoints.filter(({ kind }) => kind === 'node');
  for (const service of services) {
    const ports = service.ports.map((port) => ({ ...port, service }));
    for (const address of service.clusterIps) addFrontend(address, ports, service);
    for (const address of listExternalIps(service.manifest)) addFrontend(address, ports);
    const nodePorts = ports.flatMap((port) => (port.nodePort ? { ...port, port: port.nodePort } : []));
    const isLocal = service.manifest.body.spec.externalTrafficPolicy === 'Local';
    for (const node of nodePorts.length > 0 ? nodes : []) {
      const nodeFrontendPorts = nodePorts.map((port) => {
        const local = isLocal ? port.backends.filter((backend) => (backend.node ?? node) === node) : [];
        return local.length > 0 ? { ...port, backends: local } : port;
      });
      for (const address of listAllAddresses(node)) addFrontend(address, nodeFrontendPorts);
    }
  }
  for (const { ports, addresses, node, workload } of endpoints) {
    // A DaemonSet whose pods are not in the manifests is assumed to run on every node.
    const hosts = node ? [node] : workload.kind === 'DaemonSet' ? nodes : [];
    for (const { protocol, port, hostPort, hostIp } of ports.filter((port) => port.hostPort)) {
      const backends = addresses.map((address) => ({ address, port }));
      const hostAddresses = hosts
        .flatMap(listAllAddresses)
        .filter((address) => !hostIp || isUnspecified(hostIp) || isSameAddress(hostIp, address));
      for (const address of hostAddresses) addFrontend(address, [{ protocol, port: hostPort!, backends }]);
    }
  }
  return [...frontends.values()];
}
