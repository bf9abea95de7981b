import { createError, type Diagnostic, formatLocation, getSourceLocation } from '../../manifests/diagnostic.ts';
import { readManifests } from '../../manifests/read.ts';
import { getQualifiedName, KINDS } from '../../manifests/schemas/kinds.ts';
import { throwOnErrors } from '../../policy/load.ts';
import type { Policy } from '../../policy/rules/model.ts';
import type { ControlPlane } from '../control-plane.ts';
import type { PolicyRef, PolicyState } from '../policy-state.ts';
import type { PolicyStore } from '../policy-store.ts';
import { IMPORT_SOURCES, type ImportSource } from '../state/saved-changes.ts';

export interface PolicyQuery {
  /** `name`, `namespace/name`, or either after `Kind/`. */
  readonly name?: string;
  /** Each is `key`, `key=value` or `source:key=value`; a policy must have them all. */
  readonly labels?: readonly string[];
}

/** Printed by `policy list -o json`, so its keys are public. `hits` counts connections allowed and packets denied. */
export type PolicyListing = ReturnType<typeof toListing>;

function selectPolicies({ compiled }: PolicyState, { name, labels = [] }: PolicyQuery): Policy[] {
  const hasLabel = (policy: Policy, expected: string): boolean =>
    policy.labels.some((label) =>
      [label, label.replace(/^[^:]*:/, '')].some(
        (candidate) => candidate === expected || candidate.startsWith(`${expected}=`),
      ),
    );
  const hasName = ({ manifest }: Policy): boolean =>
    [manifest!.name, getQualifiedName(manifest!)].some(
      (candidate) => name === candidate || name?.toLowerCase() === `${manifest!.kind}/${candidate}`.toLowerCase(),
    );
  return compiled.cluster.policies.filter(
    (policy) => (name === undefined || hasName(policy)) && labels.every((label) => hasLabel(policy, label)),
  );
}

function toListing(
  { policyStore, hits }: ControlPlane,
  { id, manifest, subject, audited, rules, labels, description }: Policy,
) {
  const rulesByPath = new Map(
    rules
      .filter(({ action }) => action !== 'isolate')
      .reverse()
      .map((rule) => [rule.path, rule]),
  );
  return {
    policy: id,
    isImported: policyStore.state.inputs.imported.includes(manifest!),
    place: formatLocation(getSourceLocation(manifest!.origin, subject.path)),
    audited,
    rules: rulesByPath.size,
    hits: [...rulesByPath.values()].reverse().map(({ path, action }) => {
      const ruleLocation = getSourceLocation(manifest!.origin, path);
      return {
        field: ruleLocation.field,
        action,
        place: formatLocation(ruleLocation),
        hits: hits.rules.getRuleCounts(id, ruleLocation.field).connections,
      };
    }),
    labels,
    description,
  };
}

export async function listPolicies(controlPlane: ControlPlane, query: PolicyQuery): Promise<PolicyListing[]> {
  await controlPlane.forwarder.send({ type: 'flushHits' });
  return selectPolicies(controlPlane.policyStore.state, query).map((policy) => toListing(controlPlane, policy));
}

/** Adds policies, replacing imported ones of the same name. Returns their ids. */
export async function importPolicies(policyStore: PolicyStore, origin: ImportSource): Promise<string[]> {
  const diagnostics: Diagnostic[] = [];
  const manifests = readManifests(origin.sources, origin.namespace, diagnostics);
  for (const manifest of manifests) {
    if (KINDS[manifest.kind].role !== 'policy')
      diagnostics.push(createError(manifest, ['kind'], 'only policies can be imported'));
    const duplicate = policyStore.state.inputs.files.manifests.find(({ id }) => id === manifest.id);
    if (duplicate)
      diagnostics.push(
        createError(
          manifest,
          ['metadata', 'name'],
          `the name is already defined at ${formatLocation(getSourceLocation(duplicate.origin))}`,
        ),
      );
  }
  throwOnErrors(diagnostics);
  if (manifests.length === 0) throw new Error('there is no policy to import');
  for (const manifest of manifests) IMPORT_SOURCES.set(manifest, origin);
  const ids = new Set(manifests.map(({ id }) => id));
  await policyStore.updateInputs((inputs) => ({
    ...inputs,
    imported: [...inputs.imported.filter(({ id }) => !ids.has(id)), ...manifests],
  }));
  return [...ids];
}

export async function deletePolicies(controlPlane: ControlPlane, query: PolicyQuery): Promise<PolicyListing[]> {
  let listings: PolicyListing[] = [];
  await controlPlane.policyStore.updateInputs((inputs) => {
    const { state } = controlPlane.policyStore;
    const matched = selectPolicies(state, query);
    const ids = [...new Set(matched.map(({ id }) => id))];
    if (ids.length === 0) throw new Error('no policy matches; "tapwall policy list" shows the active policies');
    if (ids.length > 1 && !query.labels?.length)
      throw new Error(
        `"${query.name}" is ambiguous; expected one of: ${ids.map((id) => id.replace(' ', '/')).join(', ')}`,
      );
    listings = matched.map((policy) => toListing(controlPlane, policy));
    const remaining = new Set(
      state.compiled.cluster.policies.filter((policy) => !matched.includes(policy)).map(({ manifest }) => manifest),
    );
    const imported = inputs.imported.filter((manifest) => remaining.has(manifest) || !ids.includes(manifest.id));
    const isLoaded = ({ manifest }: PolicyRef): boolean =>
      imported.includes(manifest!) || !inputs.imported.includes(manifest!);
    return { ...inputs, imported, deleted: [...inputs.deleted, ...matched].filter(isLoaded) };
  });
  return listings;
}
