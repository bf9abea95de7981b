import { close, rmSync } from 'node:fs';
import type { Server } from 'node:net';
import { promisify } from 'node:util';
import { checkErrno, loadAddon } from '../devices/addon.ts';
import { HostNetwork } from '../devices/host.ts';
import { type CloseMode, lockInterface, type PacketSocket } from '../devices/interface.ts';
import { openTap } from '../devices/tap.ts';
import type { VhostStatus } from '../devices/vhost/port.ts';
import { formatPortName, type PortSpec } from './port-spec.ts';
import type { SerialQueue } from './scheduling.ts';
import { clearSocketPath } from './sockets.ts';
import { WorkerChannel } from './worker/channel.ts';
import type { Forwarder } from './worker/forwarder.ts';
import type { InterfaceCommand } from './worker/messages.ts';

const RETRY_MILLISECONDS = 1000;

export type DeviceState = 'attached' | 'waiting' | 'device gone' | `stopped: ${string}`;

export interface PortManagerOptions {
  readonly allowsTakeOver: boolean;
  readonly log: (message: string) => void;
}

interface Device {
  readonly port: number;
  readonly spec: PortSpec;
  fd?: number;
  /** The ifindex of the device that was last opened, or 0 for a TAP or a socket. */
  index?: number;
  /** The last error from opening it. */
  lastError?: string;
  /** Held while the interface worker has this device. */
  lock?: Server;
  vhost?: VhostStatus;
}

/** Opens each port's device and attaches it to the forwarding worker. Reattaches devices that reappear. */
export class PortManager {
  private readonly host: HostNetwork;
  private readonly forwarder: Forwarder;
  private readonly options: PortManagerOptions;
  private readonly runExclusive: SerialQueue;
  private readonly devices = new Map<number, Device>();
  private interfaceWorker: WorkerChannel<InterfaceCommand> | undefined;
  private isForwarding = false;

  /** `runExclusive` runs a task once no port is being added or deleted. */
  constructor(forwarder: Forwarder, options: PortManagerOptions, runExclusive: SerialQueue) {
    this.host = new HostNetwork(loadAddon(), options.log);
    this.forwarder = forwarder;
    this.options = options;
    this.runExclusive = runExclusive;
    forwarder.on('vhost', ({ port, status }) => this.updateVhostStatus(port, status));
    forwarder.on('lost', ({ port }) => this.handleLostTap(this.devices.get(port)));
  }

  /** If the device cannot be opened, rolls back and throws; with `shouldRetry`, retries later instead. */
  async open(port: number, spec: PortSpec, shouldRetry = false): Promise<void> {
    const device: Device = { port, spec };
    try {
      await this.openDevice(device, shouldRetry);
    } catch (error) {
      if (!shouldRetry) throw error;
      this.scheduleRetry(device, error as Error);
    }
    this.devices.set(port, device);
  }

  async start(): Promise<void> {
    this.isForwarding = true;
    await Promise.all(this.devices.keys().map((port) => this.attach(port)));
  }

  /** Starts forwarding on `port`, if its device is open. */
  async attach(port: number, isNewDevice = false): Promise<void> {
    const { fd, spec } = this.devices.get(port)!;
    if (fd !== undefined && this.isForwarding)
      await this.forwarder.send({ type: 'attach', port, fd, kind: spec.kind, isNewDevice });
  }

  async remove(port: number, mode: CloseMode): Promise<void> {
    const device = this.devices.get(port)!;
    await this.closeDevice(device, mode);
    this.devices.delete(port);
    await this.detach(device);
    if (device.lock && mode === 'delete') this.logIsolation(device.spec.device);
  }

  getDeviceState(port: number): DeviceState {
    const { fd, index, vhost } = this.devices.get(port) ?? {};
    if (vhost) return vhost.state === 'stopped' ? `stopped: ${vhost.fault}` : vhost.state;
    return fd !== undefined ? 'attached' : index === undefined ? 'waiting' : 'device gone';
  }

  getIfindex(port: number): number | undefined {
    return this.devices.get(port)?.index;
  }

  /** Stops sending commands to the forwarding worker. Call before it stops. */
  stopForwarding(): void {
    this.isForwarding = false;
  }

  /** Call once the forwarding worker has stopped. */
  async close(mode: CloseMode): Promise<void> {
    const devices = [...this.devices.values()];
    this.devices.clear();
    await Promise.all(devices.map((device) => this.closeDevice(device, mode)));
    await this.interfaceWorker?.send({ type: 'stop' });
    const names = devices.flatMap(({ lock, spec }) => (lock ? spec.device : []));
    if (names.length > 0 && mode === 'stop') this.logIsolation(...names);
  }

  private logIsolation(...names: string[]): void {
    this.options.log(`isolated from the host until you run: tapwall port release ${names.join(' ')}`);
  }

  private async openDevice(device: Device, shouldRetry: boolean): Promise<void> {
    const { kind, device: name, mac } = device.spec;
    if (kind === 'iface') return this.openInterface(device, shouldRetry);
    if (kind === 'tap') device.fd = openTap(this.host, name, mac);
    else {
      await clearSocketPath(name);
      device.fd = checkErrno(this.host.addon.listenUnix(name), `listen on ${name}`);
      device.vhost = { state: 'waiting' };
    }
    device.index = 0;
  }

  private async openInterface(device: Device, shouldRetry: boolean): Promise<void> {
    const name = device.spec.device;
    const lock = await lockInterface(name);
    this.interfaceWorker ??= this.startInterfaceWorker();
    try {
      const socket = (await this.interfaceWorker.send({ type: 'add', name, shouldRetry })) as PacketSocket | undefined;
      Object.assign(device, socket, { lock });
    } catch (error) {
      lock.close();
      throw error;
    }
  }

  private startInterfaceWorker(): WorkerChannel<InterfaceCommand> {
    const { allowsTakeOver, log } = this.options;
    return new WorkerChannel(new URL('./interface-worker.cjs', import.meta.url), { allowsTakeOver })
      .on('log', ({ message }) => log(message))
      .on('socket', ({ name, socket }) => {
        const device = this.devices.values().find(({ spec }) => spec.device === name);
        void this.runExclusive(async () => {
          if (this.isCurrent(device)) await this.replaceSocket(device, socket);
          else if (socket) await promisify(close)(socket.fd);
        });
      });
  }

  private async replaceSocket(device: Device, socket: PacketSocket | undefined): Promise<void> {
    const previousIndex = device.index;
    await this.detach(device);
    if (!socket) return;
    Object.assign(device, socket);
    await this.resume(device, previousIndex);
  }

  private async resume(device: Device, previousIndex: number | undefined): Promise<void> {
    const { port, spec, index } = device;
    await this.attach(port, spec.kind !== 'iface' || index !== previousIndex);
    device.lastError = undefined;
    this.options.log(`${formatPortName(spec)} ${previousIndex === undefined ? 'is attached' : 'is reattached'}`);
  }

  private async closeDevice({ spec, lock, vhost }: Device, mode: CloseMode): Promise<void> {
    try {
      if (vhost) rmSync(spec.device, { force: true });
      if (lock) await this.interfaceWorker!.send({ type: 'remove', name: spec.device, mode });
    } catch (error) {
      this.options.log((error as Error).message);
    }
    lock?.close();
  }

  private async detach(device: Device): Promise<void> {
    const { fd, port } = device;
    device.fd = undefined;
    if (fd === undefined) return;
    if (this.isForwarding) await this.forwarder.send({ type: 'detach', port });
    await promisify(close)(fd);
  }

  private isCurrent(device: Device | undefined): device is Device {
    return device !== undefined && this.devices.get(device.port) === device;
  }

  private updateVhostStatus(port: number, status: VhostStatus): void {
    const device = this.devices.get(port);
    const previous = device?.vhost;
    if (!previous || (previous.state === status.state && previous.fault === status.fault)) return;
    device.vhost = status;
    const stateMessages = {
      attached: 'has a guest',
      waiting: 'has no guest',
      stopped: 'is stopped until its guest resets',
    };
    this.options.log(
      `${formatPortName(device.spec)} ${stateMessages[status.state]}${status.fault ? `: ${status.fault}` : ''}`,
    );
  }

  private handleLostTap(device: Device | undefined): void {
    void this.runExclusive(async () => {
      if (!this.isCurrent(device) || !this.isForwarding) return;
      this.options.log(`${formatPortName(device.spec)} was removed`);
      await this.detach(device);
      await this.reopen(device);
    });
  }

  private async reopen(device: Device): Promise<void> {
    if (!this.isCurrent(device)) return;
    const previousIndex = device.index;
    try {
      await this.openDevice(device, true);
      if (device.fd !== undefined) await this.resume(device, previousIndex);
    } catch (error) {
      this.scheduleRetry(device, error as Error);
    }
  }

  private scheduleRetry(device: Device, { message }: Error): void {
    if (message !== device.lastError) this.options.log(message);
    device.lastError = message;
    setTimeout(() => this.runExclusive(() => this.reopen(device)), RETRY_MILLISECONDS).unref();
  }
}
