import { resolve } from 'node:path';
import { loadAddon } from '../devices/addon.ts';
import { computeNamespaceId } from '../devices/host.ts';
import { PORT_COUNTERS } from '../devices/port-counters.ts';
import { formatSuggestion } from '../manifests/suggest.ts';
import type { Address } from '../net/address.ts';
import { toHostPrefix } from '../net/prefix.ts';
import { createInformer } from '../policy/load.ts';
import { waitForInitialSync } from './cluster-source.ts';
import type { PortConfig } from './endpoint-assignment.ts';
import { type FileOptions, FileSource } from './file-source.ts';
import { addPortConfig, buildState, type PolicyState } from './policy-state.ts';
import { type PolicySources, PolicyStore, type PolicyStoreOptions } from './policy-store.ts';
import { PortManager, type PortManagerOptions } from './port-manager.ts';
import { formatPortName, type PortSpec, parsePortSpec } from './port-spec.ts';
import { Checkpointer } from './state/checkpointer.ts';
import { loadChanges } from './state/saved-changes.ts';
import type { RestoredPort } from './state/saved-port.ts';
import { StateStore } from './state/state-store.ts';
import { EventHub } from './telemetry/event-hub.ts';
import { HitStatistics } from './telemetry/hit-statistics.ts';
import { Forwarder, type ForwarderOptions } from './worker/forwarder.ts';
import { CHANGE_COUNT } from './worker/gauges.ts';

export interface ControlPlaneOptions extends FileOptions, ForwarderOptions, PolicyStoreOptions, PortManagerOptions {
  /**
   * The directory for saved state, which then includes added ports and imported policies. If undefined, only learned
   * state is saved, in the default directory. If `false`, nothing is saved.
   */
  readonly stateDirectory?: string | false;
}

/** The main thread of a running firewall. It orders the steps that span policy, devices, the worker and saved state. */
export class ControlPlane {
  /** A hook that `reload` awaits before it reports success. */
  afterReload: () => Promise<void> = async () => {};
  /** `error` is set if the last reload failed. */
  readonly reloads: { succeeded: number; failed: number; error?: string } = { succeeded: 0, failed: 0 };
  readonly options: ControlPlaneOptions;
  readonly policyStore: PolicyStore;
  readonly portManager: PortManager;
  readonly forwarder: Forwarder;
  readonly events: EventHub;
  readonly hits = new HitStatistics();
  private readonly checkpointer: Checkpointer | undefined;
  private isStarted = false;

  /** Loads and compiles the policy. Forwarding begins only after `open` and `start`. */
  static async create(options: ControlPlaneOptions): Promise<ControlPlane> {
    const { stateDirectory, kubeconfig, log } = options;
    // Loaded first, so that a missing addon is not reported as a state error.
    const addon = loadAddon();
    const stateStore = stateDirectory ? new StateStore(stateDirectory, log) : undefined;
    stateStore?.lock(addon);
    const checkpointer = stateDirectory === false ? undefined : createCheckpointer(stateStore, options);
    const fileSource = new FileSource(options);
    const files = await fileSource.read(checkpointer?.loadPopulatedPaths());
    const { specs, ...imports } = loadChanges(stateStore, options.specs, files, log);
    const informer = kubeconfig ? await createInformer(kubeconfig, options.context) : undefined;
    if (informer) await waitForInitialSync(informer, log);
    const savedPorts = specs.map((spec) => checkpointer?.load(spec));
    const portConfigs = specs.map((spec, port) => createPortConfig(spec, savedPorts[port]));
    const state = buildState({ files, ...imports, portConfigs, cluster: informer?.getSnapshot() }, options);
    const controlPlane = new ControlPlane(options, state, { files: fileSource, informer, stateStore }, checkpointer);
    // The worker runs commands in order, so all state is restored before any port is attached.
    for (const [port, saved] of savedPorts.entries()) void controlPlane.restorePort(port, saved);
    return controlPlane;
  }

  private constructor(
    options: ControlPlaneOptions,
    state: PolicyState,
    sources: PolicySources,
    checkpointer?: Checkpointer,
  ) {
    this.options = options;
    this.checkpointer = checkpointer;
    this.forwarder = new Forwarder(state.revision, options)
      .on('leases', ({ port, addresses }) => this.updateLeases(port, addresses))
      .on('hits', ({ hits, uncounted }) => {
        for (const hit of hits) this.hits.add(hit);
        this.hits.uncounted += uncounted;
      });
    this.events = new EventHub(this.forwarder);
    this.events.registerRevision(state);
    this.activateTelemetry(state);
    this.policyStore = new PolicyStore(state, sources, options, (next) => this.enforceState(next));
    this.portManager = new PortManager(this.forwarder, options, this.policyStore.runExclusive);
  }

  /** Opens the ports' devices, which isolates them from the host. */
  open(): Promise<void> {
    return this.policyStore.runExclusive(async () => {
      for (const [port, config] of this.policyStore.state.inputs.portConfigs.entries())
        await this.portManager.open(port, config!.spec, !!config!.spec.added);
    });
  }

  start(): Promise<void> {
    const { policyStore } = this;
    return policyStore.runExclusive(async () => {
      await policyStore.saveChanges(policyStore.state.inputs).catch((error) => this.options.log(error.message));
      await this.checkpointer?.savePopulatedPaths(policyStore);
      await this.portManager.start();
      this.checkpointer?.start(this);
      this.isStarted = true;
    });
  }

  /** Returns the new port's number. */
  addPort(input: string | PortSpec): Promise<number> {
    return this.changePorts(async (previous) => {
      const { portConfigs } = previous.inputs;
      const existingSpecs = portConfigs.flatMap((config) => config?.spec ?? []);
      const spec = typeof input === 'string' ? { ...parsePortSpec(input, existingSpecs, 'port'), added: input } : input;
      const port = portConfigs.includes(undefined) ? portConfigs.indexOf(undefined) : portConfigs.length;
      const saved = this.checkpointer?.load(spec);
      const state = addPortConfig(previous, port, createPortConfig(spec, saved), this.options);
      await this.portManager.open(port, spec);
      try {
        await this.policyStore.saveChanges(state.inputs);
      } catch (error) {
        await this.portManager.remove(port, 'rollback');
        throw error;
      }
      this.forwarder.shared.portCounters.fill(0, port * PORT_COUNTERS, (port + 1) * PORT_COUNTERS);
      await this.policyStore.applyState(state);
      await this.restorePort(port, saved);
      await this.portManager.attach(port);
      this.options.log(`${formatPortName(spec)} is added`);
      return port;
    });
  }

  /** `name` is a device name, with or without its kind prefix. `path` is its absolute form, for a vhost socket. */
  deletePort(name: string, path?: string): Promise<PortSpec> {
    return this.changePorts(async (previous) => {
      const portConfigs = [...previous.inputs.portConfigs];
      const names = portConfigs.flatMap((config) => (config ? [formatPortName(config.spec), config.spec.device] : []));
      const matchesName = (spec: PortSpec): boolean =>
        [formatPortName(spec), spec.device].includes(name.split(',')[0]!) ||
        (spec.kind === 'vhost' && resolve(spec.device) === path);
      const port = portConfigs.findIndex((config) => config && matchesName(config.spec));
      if (port < 0) throw new Error(`unknown port "${name}"${formatSuggestion(name, names)}`);
      const { spec } = portConfigs[port]!;
      portConfigs[port] = undefined;
      const state = buildState({ ...previous.inputs, portConfigs }, this.options, previous);
      await this.policyStore.saveChanges(state.inputs);
      await this.policyStore.applyState(state);
      await this.portManager.remove(port, 'delete');
      await this.checkpointer?.removePort(spec);
      this.forwarder.shared.gauges[CHANGE_COUNT]!++;
      this.options.log(`${formatPortName(spec)} is deleted`);
      return spec;
    });
  }

  /** Rereads the manifest files. If they are invalid, it rejects and the last valid policy stays active. */
  async reload(): Promise<PolicyState> {
    try {
      const state = await this.policyStore.reloadFiles();
      await this.checkpointer?.savePopulatedPaths(this.policyStore);
      await this.afterReload();
      this.reloads.succeeded++;
      this.reloads.error = undefined;
      this.options.log(`reloaded: revision ${state.revision.number} is active`);
      return state;
    } catch (error) {
      this.reloads.failed++;
      this.reloads.error = (error as Error).message;
      this.options.log(`reload failed, so the last valid policy stays active: ${this.reloads.error}`);
      throw error;
    }
  }

  /** Stops forwarding, saves the state, and only then closes the devices. */
  async stop(): Promise<void> {
    this.policyStore.sources.informer?.stop();
    const closeMode = this.isStarted ? 'stop' : 'rollback';
    await this.policyStore.runExclusive(async () => {
      this.isStarted = false;
      this.portManager.stopForwarding();
    });
    await this.forwarder.send({ type: 'pause' });
    await this.checkpointer?.finish(this);
    await this.forwarder.send({ type: 'stop' });
    this.events.close();
    await this.portManager.close(closeMode);
  }

  private changePorts<T>(task: (previous: PolicyState) => Promise<T>): Promise<T> {
    return this.policyStore.runExclusive(() => {
      if (!this.isStarted) throw new Error('the firewall is not ready');
      return task(this.policyStore.state);
    });
  }

  private async enforceState(state: PolicyState): Promise<void> {
    this.events.registerRevision(state);
    await this.forwarder.setPolicy(state.revision);
    this.activateTelemetry(state);
  }

  private activateTelemetry({ compiled, revision }: PolicyState): void {
    this.hits.setPolicy(compiled);
    this.events.setActiveRevision(revision.number);
  }

  private async restorePort(port: number, saved: RestoredPort | undefined): Promise<void> {
    if (saved) await this.forwarder.send({ type: 'restore', port, snapshot: saved.snapshot });
  }

  private async updateLeases(port: number, addresses: readonly Address[]): Promise<void> {
    const spec = this.policyStore.getPortSpec(port);
    if (!spec) return;
    await this.policyStore.setLeases(spec, addresses.map(toHostPrefix));
    if (this.policyStore.getPortSpec(port) === spec) await this.forwarder.send({ type: 'releaseLeases', port });
  }
}

function createCheckpointer(
  stateStore: StateStore | undefined,
  { namespace = 'default', log }: ControlPlaneOptions,
): Checkpointer | undefined {
  try {
    const namespaceId = computeNamespaceId(loadAddon());
    return new Checkpointer(stateStore ?? StateStore.openDefault(namespaceId, log), namespaceId, namespace);
  } catch (error) {
    log(`state is not persisted, so a restart would lose it; specify --state. ${(error as Error).message}`);
    return undefined;
  }
}

function createPortConfig(spec: PortSpec, saved: RestoredPort | undefined): PortConfig {
  return {
    spec,
    replica: spec.replica ?? saved?.replica,
    leases: saved?.snapshot.knowledge.leases.map(({ address }) => toHostPrefix(address)) ?? [],
  };
}
