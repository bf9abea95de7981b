import type { InformerSnapshot } from '../kubernetes/informer.ts';
import type { Diagnostic, FieldPath } from '../manifests/diagnostic.ts';
import type { Manifest } from '../manifests/schemas/kinds.ts';
import { UNSUPPORTED_POLICY } from '../manifests/unsupported-kinds.ts';
import { type CompiledPolicy, compilePolicy } from '../policy/compiler/compile.ts';
import { assembleCluster, type LoadOptions, overlayManifests, throwOnErrors } from '../policy/load.ts';
import type { Policy } from '../policy/rules/model.ts';
import { buildPolicyStatuses, type PolicyStatus } from '../policy/status.ts';
import { EndpointAssignment, type PortConfig, type PortConfigs } from './endpoint-assignment.ts';
import type { FileSet } from './file-source.ts';
import type { Revision } from './worker/messages.ts';

/** One policy of an object that may have several. */
export interface PolicyRef {
  readonly manifest?: Manifest;
  readonly subject: { readonly path?: FieldPath };
}

/** The immutable inputs from which a running firewall's policy is compiled. */
export interface PolicyInputs {
  readonly files: FileSet;
  readonly cluster?: InformerSnapshot;
  readonly imported: readonly Manifest[];
  /** A deleted policy stays deleted until its manifest is reloaded. */
  readonly deleted: readonly PolicyRef[];
  readonly portConfigs: PortConfigs;
  readonly extraPolicies?: readonly Policy[];
}

export interface PolicyState {
  readonly inputs: PolicyInputs;
  readonly compiled: CompiledPolicy;
  readonly assignment: EndpointAssignment;
  readonly revision: Revision;
  readonly diagnostics: readonly Diagnostic[];
  readonly statuses: readonly PolicyStatus[];
  readonly time: Date;
}

function isSamePolicy(a: PolicyRef, b: PolicyRef): boolean {
  return a.manifest === b.manifest && a.subject.path?.join() === b.subject.path?.join();
}

/** Throws if `inputs` cannot be enforced, in which case `previous` stays active. */
export function buildState(inputs: PolicyInputs, options: LoadOptions, previous?: PolicyState): PolicyState {
  const diagnostics = [...inputs.files.warnings];
  const localManifests = [...inputs.files.manifests, ...inputs.imported];
  let assignment!: EndpointAssignment;
  const cluster = assembleCluster(
    inputs.cluster ? overlayManifests(inputs.cluster, localManifests, diagnostics) : localManifests,
    options,
    diagnostics,
    {
      isLive: true,
      extraPolicies: inputs.extraPolicies,
      assignEndpoints(inventory) {
        assignment = new EndpointAssignment(inventory, inputs.portConfigs, options.namespace ?? 'default');
      },
      isDeleted: (policy) => inputs.deleted.some((deleted) => isSamePolicy(deleted, policy)),
    },
  );
  // An unsupported policy kind that appears in the cluster after start-up is reported, but must not block updates.
  throwOnErrors(diagnostics.filter(({ code, line }) => !(previous && code === UNSUPPORTED_POLICY && line === 0)));
  // A cluster can lose its last pod, and the bound ports must then drop all traffic.
  if (cluster.endpoints.length === 0 && !(previous && inputs.cluster))
    throw new Error('the manifests have no endpoints (pods, workloads or nodes), so nothing would be filtered');
  // An error on a port restored from saved state must not prevent start-up.
  const portErrors = [...assignment.errors].filter(([port]) =>
    previous ? !previous.inputs.portConfigs[port] : !inputs.portConfigs[port]!.spec.added,
  );
  if (portErrors.length > 0) throw new Error(portErrors.map(([, message]) => message).join('\n'));
  const compiled = compilePolicy(cluster);
  const statuses = buildPolicyStatuses(cluster, diagnostics, previous?.statuses);
  return createNextState({ inputs, compiled, assignment, diagnostics, statuses }, previous);
}

/** Returns `previous` with `port` added. Recompiles only if the port adds an endpoint or an address. */
export function addPortConfig(
  previous: PolicyState,
  port: number,
  config: PortConfig,
  options: LoadOptions,
): PolicyState {
  const { cluster } = previous.compiled;
  const inputs = {
    ...previous.inputs,
    portConfigs: Object.assign([...previous.inputs.portConfigs], { [port]: config }),
  };
  const assignment = previous.assignment.tryAddPort(cluster, port, config, options.namespace ?? 'default');
  return assignment
    ? createNextState({ ...previous, inputs, assignment }, previous)
    : buildState(inputs, options, previous);
}

function createNextState(next: Omit<PolicyState, 'revision' | 'time'>, previous?: PolicyState): PolicyState {
  const { inputs, compiled, assignment } = next;
  const revision = {
    number: (previous?.revision.number ?? 0) + 1,
    tables: compiled.tables,
    bindings: assignment.buildBindings(compiled, inputs.portConfigs),
  };
  const portConfigs = inputs.portConfigs.map(
    (config, port) => config && { ...config, replica: assignment.endpoints[port]?.name ?? config.replica },
  );
  return { ...next, inputs: { ...inputs, portConfigs }, revision, time: new Date() };
}
