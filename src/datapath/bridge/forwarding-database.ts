import { isGroupMac } from '../../packet/ethernet.ts';
import { MacTable, UNKNOWN_PORT } from './mac-table.ts';
import { NO_MAC, NO_OWNER, type PortBindings } from './port-bindings.ts';

/** Maps MACs to ports. Endpoint MACs are static entries; all others are learned on uplink ports, and may move. */
export class ForwardingDatabase {
  private readonly ports: PortBindings;
  private readonly dynamicTable = new MacTable();
  /** A separate table, so that MAC flooding cannot evict an endpoint's entry. */
  private staticTable = new MacTable();

  constructor(ports: PortBindings) {
    this.ports = ports;
  }

  /** Call when an endpoint port's MAC has changed. */
  refresh(): void {
    const { macs } = this.ports;
    // Retries with a new hash seed in the rare case that a set overflows.
    do {
      this.staticTable = new MacTable(this.ports.portCount * 16);
      for (const [port, mac] of macs.entries()) if (mac !== NO_MAC) this.staticTable.learn(mac, port);
    } while (macs.some((mac, port) => mac !== NO_MAC && this.staticTable.findPort(mac) !== port));
  }

  removePort(port: number): void {
    this.dynamicTable.removePort(port);
  }

  findEndpointPort(mac: number): number {
    return this.staticTable.findPort(mac);
  }

  findPort(mac: number): number {
    const endpointPort = this.findEndpointPort(mac);
    return endpointPort === NO_OWNER ? this.dynamicTable.findPort(mac) : endpointPort;
  }

  /** True if `port` may use `mac` as a source. An endpoint port with no MAC is bound to the first unused one. */
  admitSourceMac(port: number, mac: number): boolean {
    const { macs } = this.ports;
    if (macs[port] === mac) return true;
    if (macs[port] !== NO_MAC || isGroupMac(mac) || this.findEndpointPort(mac) !== NO_OWNER) return false;
    if (!this.ports.isEndpointPort(port)) {
      this.dynamicTable.learn(mac, port);
      return true;
    }
    if (this.dynamicTable.findPort(mac) !== UNKNOWN_PORT) return false;
    macs[port] = mac;
    this.refresh();
    return true;
  }
}
