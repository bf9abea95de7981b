import { createWarning, type Diagnostic } from '../manifests/diagnostic.ts';
import { filterByKind, type Manifest } from '../manifests/schemas/kinds.ts';
import { listOmissions } from '../manifests/unsupported-kinds.ts';
import type { Prefix } from '../net/prefix.ts';
import type { Endpoint, Inventory } from './inventory/endpoints.ts';
import { buildFrontends, type Frontend } from './inventory/frontends.ts';
import { buildInventory } from './inventory/inventory.ts';
import { DEFAULT_CLUSTER_NAME } from './inventory/labels.ts';
import { addPodNetworkAddresses, listPodCidrs } from './inventory/pod-network.ts';
import { collectSlices, listClusterIps, listExternalIps, resolveServices, type Service } from './inventory/services.ts';
import { sampleSubnets } from './inventory/subnets.ts';
import { type AddressPlan, assignSyntheticAddresses } from './inventory/synthetic-addresses.ts';
import { translateAdminPolicy } from './rules/admin.ts';
import { type EnforcementMode, listBuiltinPolicies } from './rules/builtin.ts';
import { translateCiliumPolicy } from './rules/cilium.ts';
import { listCidrBlocks, listPolicyCidrs, type Policy } from './rules/model.ts';
import { type Semantics, translateNetworkPolicy } from './rules/network-policy.ts';

export interface ClusterOptions {
  readonly mode: EnforcementMode;
  readonly semantics: Semantics;
  readonly clusterName?: string;
  /** The pod CIDRs. A family has none if its range is unknown. */
  readonly podNetwork: readonly Prefix[];
}

/** Overrides that the daemon, or one side of a diff, applies on top of the manifests. */
export interface ClusterOverrides {
  /** True for live filtering, which disables address inference and simulated rollouts. */
  readonly isLive?: boolean;
  /** The objects before a change. Those no longer in the files are deleted from a snapshot. */
  readonly base?: readonly Manifest[];
  /** A hook that may add endpoints and addresses, called before synthetic addresses are assigned. */
  assignEndpoints?(inventory: Inventory): void;
  isDeleted?(policy: Policy): boolean;
  /** Built-in policies that are active in every enforcement mode. */
  readonly extraPolicies?: readonly Policy[];
}

/** All inputs to policy evaluation. */
export interface Cluster extends Inventory, ClusterOptions {
  readonly manifests: readonly Manifest[];
  readonly services: readonly Service[];
  readonly frontends: readonly Frontend[];
  readonly addressPlan: AddressPlan;
  /** The fallback for pods whose node is unknown. Set only for queries about `host`. */
  readonly defaultNode?: Endpoint;
  /** Hypothetical endpoints, keyed by reference. They are also included in `endpoints`. */
  readonly hypotheticalEndpoints?: ReadonlyMap<string, Endpoint>;
  /** Messages that describe the omitted policies. */
  readonly omissions: readonly string[];
  readonly apiServers: readonly Prefix[];
  /** The policies from the manifests, regardless of `mode`. */
  readonly policies: readonly Policy[];
  /** The policies enforced in `mode`, including built-in ones. */
  readonly activePolicies: readonly Policy[];
}

export function buildCluster(
  manifests: readonly Manifest[],
  options: ClusterOptions,
  diagnostics: Diagnostic[],
  overrides: ClusterOverrides = {},
): Cluster {
  const { mode, semantics, clusterName = DEFAULT_CLUSTER_NAME } = options;
  const inventory = buildInventory(manifests, clusterName, diagnostics);
  overrides.assignEndpoints?.(inventory);
  addPodNetworkAddresses(manifests, inventory.endpoints, !overrides.isLive);
  const slices = collectSlices(manifests);
  const references = {
    cidrGroups: filterByKind(manifests, 'CiliumCIDRGroup'),
    services: filterByKind(manifests, 'Service'),
    slices,
    clusterName,
  };
  const translated = manifests.flatMap((manifest): Policy[] => {
    switch (manifest.kind) {
      case 'NetworkPolicy':
        return [translateNetworkPolicy(manifest, semantics)];
      case 'CiliumNetworkPolicy':
      case 'CiliumClusterwideNetworkPolicy':
        return translateCiliumPolicy(manifest, references, mode);
      case 'AdminNetworkPolicy':
      case 'BaselineAdminNetworkPolicy':
      case 'ClusterNetworkPolicy':
        return [translateAdminPolicy(manifest)];
      default:
        return [];
    }
  });
  const policies = translated.filter((policy) => !overrides.isDeleted?.(policy));
  diagnostics.push(...policies.flatMap(findUnenforceableRules));
  const podNetwork = options.podNetwork.length > 0 ? options.podNetwork : listPodCidrs(manifests);
  const addressPlan: AddressPlan = {
    podNetwork,
    referenced: [
      ...listCidrBlocks(policies).map(({ cidr }) => cidr),
      ...references.services.flatMap((service) => [...listClusterIps(service), ...listExternalIps(service)]),
      ...inventory.endpoints.flatMap(({ subnets = [] }) => subnets),
      ...[...slices.values()].flat().flatMap(({ addresses }) => addresses),
    ],
    privateRanges: listCidrBlocks(policies).flatMap(({ cidr, except }) => (cidr.length === 0 ? except : [])),
  };
  sampleSubnets(inventory.endpoints, listPolicyCidrs(policies));
  assignSyntheticAddresses(inventory.endpoints, addressPlan);
  const services = resolveServices(manifests, inventory.members, slices);
  return {
    ...inventory,
    ...options,
    podNetwork,
    addressPlan,
    manifests,
    services,
    frontends: mode === 'never' ? [] : buildFrontends(services, inventory),
    omissions: listOmissions(diagnostics),
    apiServers: (slices.get('default/kubernetes') ?? []).flatMap(({ addresses }) => addresses),
    policies,
    activePolicies: (mode === 'never' ? [] : [...policies, ...listBuiltinPolicies(mode)]).concat(
      overrides.extraPolicies ?? [],
    ),
  };
}

function findUnenforceableRules({ manifest, rules }: Policy): Diagnostic[] {
  const findings = rules.flatMap(({ action, unenforceable, l7, path }) => {
    const headers = l7?.kind === 'http' ? l7.requests.flatMap((request) => request.headers) : [];
    if (unenforceable) {
      const effect = action === 'allow' ? 'this rule allows nothing' : 'this rule denies every outside address';
      return { path: unenforceable.path, message: `cannot be enforced (${unenforceable.reason}), so ${effect}` };
    }
    const message =
      'headerMatches that rewrite a header or read a Secret cannot be enforced, so requests that need them are denied';
    return headers.some(({ needs }) => needs) ? { path, message } : [];
  });
  const distinct = new Map(findings.map((finding) => [finding.path.join(), finding]));
  return [...distinct.values()].map(({ path, message }) => createWarning(manifest!, path, 'unenforceable', message));
}
