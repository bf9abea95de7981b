import { hash } from 'node:crypto';
import { resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { BridgePortSnapshot } from '../../datapath/bridge/state.ts';
import { hasExpired } from '../../datapath/limits/expiry.ts';
import type { NamedAddress, SerializedConnections } from '../../datapath/snapshot.ts';
import { loadAddon } from '../../devices/addon.ts';
import { getNowSeconds } from '../../devices/clock.ts';
import type { PolicyStore } from '../policy-store.ts';
import type { PortManager } from '../port-manager.ts';
import type { PortSpec } from '../port-spec.ts';
import type { Forwarder } from '../worker/forwarder.ts';
import { CHANGE_COUNT, FLOWS_IN_USE } from '../worker/gauges.ts';
import {
  decodePort,
  encodePort,
  formatBinding,
  getPortStateName,
  type PortIdentity,
  type RestoredPort,
  type SavedPort,
} from './saved-port.ts';
import type { StateStore } from './state-store.ts';

const POLL_MILLISECONDS = 50;
/** The delay before a second checkpoint after a change, which captures handshakes that were in progress. */
const FOLLOW_UP_MILLISECONDS = 250;
/** Traffic refreshes connection timeouts without counting as a change, so they are also saved at this interval. */
const REFRESH_MILLISECONDS = 5000;
/** The minimum interval between checkpoints, as a multiple of the last checkpoint's event-loop time. */
const IDLE_TO_WORK_RATIO = 20;

const SOURCES_PREFIX = 'sources-';

interface CheckpointSource {
  readonly policyStore: PolicyStore;
  readonly forwarder: Forwarder;
  readonly portManager: PortManager;
}

/** Saves each port's learned state shortly after it changes, to minimize the loss from a crash. */
export class Checkpointer {
  private readonly store: StateStore;
  private readonly namespaceId: string;
  private readonly defaultNamespace: string;
  private timer: NodeJS.Timeout | undefined;
  private pendingWrite: Promise<void> = Promise.resolve();
  private lastError: string | undefined;

  constructor(store: StateStore, namespaceId: string, defaultNamespace: string) {
    this.store = store;
    this.namespaceId = namespaceId;
    this.defaultNamespace = defaultNamespace;
  }

  /** Returns the port's saved state, if its device and binding are unchanged. `index` is its ifindex. */
  load(
    spec: PortSpec,
    index = spec.kind === 'iface' ? loadAddon().getInterfaceIndex(spec.device) : 0,
  ): RestoredPort | undefined {
    try {
      const saved = this.store.read<SavedPort>(getPortStateName(spec));
      if (!saved || !isDeepStrictEqual(saved.identity, this.buildIdentity(spec, index))) return undefined;
      const snapshot = decodePort(saved);
      const leases = snapshot.knowledge.leases.filter(({ expires }) => !hasExpired(expires, getNowSeconds()));
      return { replica: saved.replica, snapshot: { ...snapshot, knowledge: { ...snapshot.knowledge, leases } } };
    } catch (error) {
      this.store.quarantine(getPortStateName(spec), (error as Error).message);
      return undefined;
    }
  }

  /** Returns a predicate for manifest paths that had objects in an earlier run; always true on a read error. */
  loadPopulatedPaths(): (path: string) => boolean {
    try {
      const paths = new Set(this.store.list(SOURCES_PREFIX).flatMap((name) => this.store.read<string[]>(name)));
      return (path) => paths.has(path);
    } catch {
      return () => true;
    }
  }

  savePopulatedPaths(policyStore: PolicyStore): Promise<void> {
    return this.enqueueWrite(() => this.writePopulatedPaths(policyStore));
  }

  start(source: CheckpointSource): void {
    const { gauges } = source.forwarder.shared;
    let [lastChangeCount, earliestTime, dueTime] = [gauges[CHANGE_COUNT], 0, performance.now() + REFRESH_MILLISECONDS];
    this.timer = setInterval(async () => {
      const startTime = performance.now();
      const hasChanged = gauges[CHANGE_COUNT] !== lastChangeCount;
      if (startTime < earliestTime || !(hasChanged || (startTime >= dueTime && gauges[FLOWS_IN_USE]! > 0))) return;
      [lastChangeCount, earliestTime] = [gauges[CHANGE_COUNT], Number.POSITIVE_INFINITY];
      const startUtilization = performance.eventLoopUtilization();
      await this.save(source);
      earliestTime = performance.now() + performance.eventLoopUtilization(startUtilization).active * IDLE_TO_WORK_RATIO;
      dueTime = performance.now() + (hasChanged ? FOLLOW_UP_MILLISECONDS : REFRESH_MILLISECONDS);
    }, POLL_MILLISECONDS);
  }

  /** Writes the final checkpoint, unless `start` was never called. Call while the worker is paused. */
  async finish(source: CheckpointSource): Promise<void> {
    clearInterval(this.timer);
    if (this.timer) await this.save(source);
  }

  removePort(spec: PortSpec): Promise<void> {
    return this.enqueueWrite(() => this.store.remove(getPortStateName(spec)));
  }

  private save({ policyStore, forwarder, portManager }: CheckpointSource): Promise<void> {
    return this.enqueueWrite(async () => {
      await this.writePopulatedPaths(policyStore);
      const { portConfigs } = policyStore.state.inputs;
      const indexes = portConfigs.map((_, port) => portManager.getIfindex(port));
      const knowledge: BridgePortSnapshot[] = [];
      const connections = portConfigs.map((): SerializedConnections[] => []);
      const names = portConfigs.map((): NamedAddress[] => []);
      await forwarder.dumpTable('knowledge', (port, bridgeSnapshot) => (knowledge[port] = bridgeSnapshot));
      await forwarder.dumpTable('connections', (port, chunk) => connections[port]?.push(chunk));
      await forwarder.dumpTable('names', (port, entry) => names[port]?.push(entry));
      for (const [port, config] of portConfigs.entries()) {
        // The port number may have been reassigned during the dumps.
        if (!config || indexes[port] === undefined || policyStore.getPortSpec(port) !== config.spec) continue;
        const snapshot = { knowledge: knowledge[port]!, connections: connections[port]!, names: names[port]! };
        await this.store.write(
          getPortStateName(config.spec),
          encodePort(this.buildIdentity(config.spec, indexes[port]), config.replica, snapshot),
        );
      }
    });
  }

  private writePopulatedPaths({ sources, state }: PolicyStore): Promise<void> {
    // Several firewalls can share the default directory, so each set of inputs has its own record.
    const key = hash('sha256', JSON.stringify(sources.files.paths.map((path) => resolve(path)).sort())).slice(0, 16);
    return this.store.write(SOURCES_PREFIX + key, state.inputs.files.populatedPaths, true);
  }

  /** Serializes writes. Errors are only logged, because a full disk must not stop the firewall. */
  private enqueueWrite(task: () => Promise<void>): Promise<void> {
    this.pendingWrite = this.pendingWrite.then(task).then(
      () => {
        this.lastError = undefined;
      },
      ({ code, message }) => {
        if (this.lastError !== (code ?? message))
          this.store.log(`cannot save the state, so a restart would lose it: ${message}`);
        this.lastError = code ?? message;
      },
    );
    return this.pendingWrite;
  }

  private buildIdentity(spec: PortSpec, index: number): PortIdentity {
    return { namespace: this.namespaceId, index, binding: formatBinding(spec, this.defaultNamespace) };
  }
}
