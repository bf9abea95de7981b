import type { Informer } from '../kubernetes/informer.ts';
import { formatDiagnostic } from '../manifests/diagnostic.ts';
import type { Prefix } from '../net/prefix.ts';
import type { LoadOptions } from '../policy/load.ts';
import type { FileSource } from './file-source.ts';
import { buildState, type PolicyInputs, type PolicyState } from './policy-state.ts';
import type { PortSpec } from './port-spec.ts';
import { coalesceCalls, createSerialQueue } from './scheduling.ts';
import { saveChanges } from './state/saved-changes.ts';
import type { StateStore } from './state/state-store.ts';

export interface PolicyStoreOptions extends LoadOptions {
  /** The ports specified with `--port`. */
  readonly specs: readonly PortSpec[];
  readonly log: (message: string) => void;
}

export interface PolicySources {
  readonly files: FileSource;
  readonly informer: Informer | undefined;
  /** The `--state` directory. */
  readonly stateStore: StateStore | undefined;
}

/** Holds the active policy, and serializes, persists and applies changes to it. */
export class PolicyStore {
  state: PolicyState;
  readonly sources: PolicySources;
  /** Callers of `saveChanges` and `applyState` must run in this queue. */
  readonly runExclusive = createSerialQueue();
  private readonly options: PolicyStoreOptions;
  private readonly enforceState: (state: PolicyState) => Promise<void>;
  /** Leases that are not compiled yet. Those that arrive during one compilation are batched into the next. */
  private readonly pendingLeases = new Map<PortSpec, Prefix[]>();
  private loggedWarnings = new Set<string>();

  /** `state` is already enforced. `enforceState` resolves once the datapath uses a later one. */
  constructor(
    state: PolicyState,
    sources: PolicySources,
    options: PolicyStoreOptions,
    enforceState: PolicyStore['enforceState'],
  ) {
    this.state = state;
    this.sources = sources;
    this.options = options;
    this.enforceState = enforceState;
    this.logNewWarnings();
    const { informer } = sources;
    informer?.startWatching(
      coalesceCalls(() => this.tryUpdateInputs((inputs) => ({ ...inputs, cluster: informer.getSnapshot() }))),
      options.log,
    );
  }

  getPortSpec(port: number): PortSpec | undefined {
    return this.state.inputs.portConfigs[port]?.spec;
  }

  /** Compiles and applies the inputs that `edit` returns. Calls are serialized; one that throws has no effect. */
  updateInputs(edit: (inputs: PolicyInputs) => PolicyInputs | Promise<PolicyInputs>): Promise<PolicyState> {
    return this.runExclusive(async () => {
      const inputs = await edit(this.state.inputs);
      if (inputs === this.state.inputs) return this.state;
      const state = buildState(inputs, this.options, this.state);
      if (inputs.imported !== this.state.inputs.imported) await this.saveChanges(inputs);
      await this.applyState(state);
      return this.state;
    });
  }

  /** Like `updateInputs`, but logs an error instead of rejecting. */
  private tryUpdateInputs(edit: (inputs: PolicyInputs) => PolicyInputs): Promise<unknown> {
    return this.updateInputs(edit).catch((error) => this.options.log(error.message));
  }

  setLeases(spec: PortSpec, leases: Prefix[]): Promise<unknown> {
    this.pendingLeases.set(spec, leases);
    return this.tryUpdateInputs((inputs) => {
      if (this.pendingLeases.size === 0) return inputs;
      const portConfigs = inputs.portConfigs.map(
        (config) => config && { ...config, leases: this.pendingLeases.get(config.spec) ?? config.leases },
      );
      this.pendingLeases.clear();
      return { ...inputs, portConfigs };
    });
  }

  reloadFiles(): Promise<PolicyState> {
    return this.updateInputs(async (inputs) => ({
      ...inputs,
      files: await this.sources.files.read((path) => inputs.files.populatedPaths.includes(path)),
      deleted: inputs.deleted.filter(({ manifest }) => !inputs.files.manifests.includes(manifest!)),
    }));
  }

  /** Call before `applyState`, so that a change is durable before it is enforced. */
  async saveChanges(inputs: PolicyInputs): Promise<void> {
    const { stateStore } = this.sources;
    if (!stateStore) return;
    await saveChanges(stateStore, this.options.specs, inputs).catch((error) => {
      throw new Error(`cannot write to --state ${stateStore.path}, so nothing was changed: ${error.message}`);
    });
  }

  async applyState(state: PolicyState): Promise<void> {
    await this.enforceState(state);
    this.state = state;
    this.logNewWarnings();
  }

  private logNewWarnings(): void {
    const { diagnostics, assignment } = this.state;
    const portErrors = [...assignment.errors.values()].map(
      (message) => `${message}; frames that depend on it are dropped`,
    );
    const loggedWarnings = new Set([...diagnostics.map(formatDiagnostic), ...portErrors, ...assignment.ignoredLeases]);
    for (const warning of loggedWarnings) if (!this.loggedWarnings.has(warning)) this.options.log(warning);
    this.loggedWarnings = loggedWarnings;
  }
}
