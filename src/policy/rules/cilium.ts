import type { FieldPath } from '../../manifests/diagnostic.ts';
import type { CiliumEntry, CiliumRule } from '../../manifests/schemas/cilium.ts';
import type { Manifest } from '../../manifests/schemas/kinds.ts';
import type { EnforcementMode } from './builtin.ts';
import {
  type ReferencedObjects,
  type SelectorScope,
  toCiliumPeers,
  toNodeSelector,
  toSubjectSelector,
} from './cilium-peers.ts';
import { getDomainPattern, toPortConditions } from './cilium-ports.ts';
import {
  ANY_PEER,
  createDefaultDenyRule,
  DIRECTIONS,
  type Direction,
  getPolicyMetadata,
  type Policy,
  type Rule,
  type Unenforceable,
} from './model.ts';

export type CiliumManifest = Manifest<'CiliumNetworkPolicy' | 'CiliumClusterwideNetworkPolicy'>;

export function listCiliumSpecs({ body: { spec, specs } }: CiliumManifest): { spec: CiliumRule; path: FieldPath }[] {
  return [...(spec ? [{ spec, path: ['spec'] }] : []), ...specs.map((item, i) => ({ spec: item, path: ['specs', i] }))];
}

export function translateCiliumPolicy(
  manifest: CiliumManifest,
  references: ReferencedObjects,
  mode: EnforcementMode,
): Policy[] {
  const { namespace } = manifest;
  const common = getPolicyMetadata(manifest);
  return listCiliumSpecs(manifest).map(({ spec, path }) => {
    const subjectPath = [...path, spec.nodeSelector ? 'nodeSelector' : 'endpointSelector'];
    const selector = spec.nodeSelector
      ? toNodeSelector(spec.nodeSelector)
      : toSubjectSelector(spec.endpointSelector!, namespace);
    const scope = {
      ...references,
      namespace,
      selectsInit: selector.some(({ source, key }) => source === 'reserved' && key === 'init'),
    };
    const rules = DIRECTIONS.flatMap((direction) => {
      const [allowEntries, denyEntries] = [spec[direction], spec[`${direction}Deny`]];
      // In `always` mode a built-in policy isolates every pod; a node is isolated only if a host policy selects it.
      const hasDefaultDeny =
        (allowEntries.length + denyEntries.length > 0 && (spec.enableDefaultDeny[direction] ?? true)) ||
        (mode === 'always' && spec.nodeSelector);
      return [
        ...denyEntries.flatMap((entry, i) =>
          toRules(entry, direction, 'deny', [...path, `${direction}Deny`, i], scope),
        ),
        ...allowEntries.flatMap((entry, i) => toRules(entry, direction, 'allow', [...path, direction, i], scope)),
        ...(hasDefaultDeny ? [createDefaultDenyRule(direction, subjectPath)] : []),
      ];
    });
    const labels = spec.labels.map(
      ({ source, key, value }) => `${source || 'unspec'}:${key}${value ? `=${value}` : ''}`,
    );
    return {
      ...common,
      subject: { selector, path: subjectPath },
      rules,
      labels: [...labels, ...common.labels],
      description: spec.description,
      log: spec.log?.value,
    };
  });
}

function toRules(
  entry: CiliumEntry,
  direction: Direction,
  action: 'allow' | 'deny',
  path: FieldPath,
  scope: SelectorScope,
): Rule[] {
  const prefix = direction === 'ingress' ? 'from' : 'to';
  const peers = toCiliumPeers(entry.peers, scope, (kind, i) => [...path, prefix + kind, i]);
  const portConditions = toPortConditions(entry, path);
  // An empty Cilium rule matches nothing, whereas an empty NetworkPolicy rule matches everything.
  if (!peers && !portConditions) return [];
  const domains = entry.peers.FQDNs?.length ? entry.peers.FQDNs.map(getDomainPattern) : undefined;
  let unenforceable: Unenforceable | undefined;
  if (entry.peers.Groups?.length) {
    unenforceable = {
      path: [...path, `${prefix}Groups`],
      reason: "tapwall does not ask a cloud for a group's addresses",
      part: 'peers',
    };
  } else if (entry.authentication && entry.authentication.mode !== 'disabled') {
    unenforceable = {
      path: [...path, 'authentication'],
      reason: 'tapwall does no mutual authentication',
      part: 'condition',
    };
  }
  return (portConditions ?? [{}]).map((conditions) => ({
    path,
    direction,
    action,
    peers: peers ?? ANY_PEER,
    domains,
    ...conditions,
    ...(unenforceable && { unenforceable }),
  }));
}
