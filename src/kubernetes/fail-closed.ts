import { isMapping } from '../manifests/schemas/schema.ts';
import type { RawObject } from './resource.ts';

// An API server accepts some objects that cannot be enforced. Skipping one could allow traffic that it denies, so it is
// replaced by a fail-closed fallback that keeps its deny rules and isolation but none of its allow rules.

type Spec = Record<string, unknown>;
type SpecValidator = (spec: Spec) => boolean;

const toSpecList = (value: unknown): Spec[] =>
  Array.isArray(value) ? value.map((item) => (isMapping(item) ? item : {})) : [];

export function buildFailClosedObject(object: RawObject, isValidObject: (candidate: object) => boolean): object {
  const { apiVersion, kind, metadata, spec, specs } = object;
  const { name, namespace, labels, ownerReferences, creationTimestamp, deletionTimestamp } = metadata;
  const header = {
    apiVersion,
    kind,
    metadata: { name, namespace, labels, ownerReferences, creationTimestamp, deletionTimestamp },
  };
  const isValid: SpecValidator = (candidate) => isValidObject({ ...header, spec: candidate });
  const originalSpec = isMapping(spec) ? spec : {};
  if (kind === 'NetworkPolicy') {
    const podSelector = isValid({ podSelector: originalSpec.podSelector }) ? originalSpec.podSelector : {};
    return { ...header, spec: { podSelector, policyTypes: originalSpec.policyTypes } };
  }
  if (/^Cilium.*Policy$/.test(String(kind)))
    return {
      ...header,
      specs: [...(spec ? [originalSpec] : []), ...toSpecList(specs)].flatMap((rule) =>
        buildCiliumFallback(rule, isValid),
      ),
    };
  return String(kind).endsWith('Policy')
    ? { ...header, spec: buildAdminFallback(originalSpec, isValid) }
    : { ...object, ...header };
}

function buildCiliumFallback(rule: Spec, isValid: SpecValidator): Spec[] {
  const field = rule.nodeSelector && isValid({ nodeSelector: {}, ingress: [{}] }) ? 'nodeSelector' : 'endpointSelector';
  const subject = { [field]: isValid({ [field]: rule[field], ingress: [{}] }) ? rule[field] : {} };
  const fallback: Spec = { ...subject };
  for (const [direction, entitiesField] of [
    ['ingress', 'fromEntities'],
    ['egress', 'toEntities'],
  ] as const) {
    const denyField = `${direction}Deny`;
    if (toSpecList(rule[direction]).length > 0) fallback[direction] = [{}];
    fallback[denyField] = toSpecList(rule[denyField]).map((entry) =>
      isValid({ ...subject, [denyField]: [entry] }) ? entry : { [entitiesField]: ['all'] },
    );
  }
  const withDefaultDeny = { ...fallback, enableDefaultDeny: rule.enableDefaultDeny };
  return [withDefaultDeny, fallback].filter(isValid).slice(0, 1);
}

function buildAdminFallback(spec: Spec, isValid: SpecValidator): Spec {
  const precedence = { tier: spec.tier, priority: spec.priority };
  const base = {
    ...precedence,
    subject: isValid({ ...precedence, subject: spec.subject }) ? spec.subject : { namespaces: {} },
  };
  const allPeers = { ingress: { from: [{ namespaces: {} }] }, egress: { to: [{ networks: ['0.0.0.0/0', '::/0'] }] } };
  const buildRules = (direction: 'ingress' | 'egress'): Spec[] =>
    toSpecList(spec[direction])
      .filter(({ action }) => action !== 'Allow' && action !== 'Accept')
      .map((rule) => (isValid({ ...base, [direction]: [rule] }) ? rule : { action: 'Deny', ...allPeers[direction] }));
  return { ...base, ingress: buildRules('ingress'), egress: buildRules('egress') };
}
