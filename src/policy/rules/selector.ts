import type { LabelSelector } from '../../manifests/schemas/metadata.ts';

/**
 * The source of a label. `pod`, `namespace` and `node` are those objects' metadata.labels. `fact` has the pseudo-labels
 * `kind` and `namespace`. The rest are Cilium's label sources.
 */
export type LabelSource = 'fact' | 'pod' | 'namespace' | 'node' | 'k8s' | 'reserved' | 'any' | 'none';

export interface Requirement {
  readonly source: LabelSource;
  readonly key: string;
  readonly operator: 'In' | 'NotIn' | 'Exists' | 'DoesNotExist';
  readonly values: readonly string[];
}

/** A conjunction of requirements. The empty selector matches everything. */
export type Selector = readonly Requirement[];

export function requireLabel(source: LabelSource, key: string, value: string): Requirement {
  return { source, key, operator: 'In', values: [value] };
}

export function requireKey(source: LabelSource, key: string): Requirement {
  return { source, key, operator: 'Exists', values: [] };
}

function requireKeyAbsent(source: LabelSource, key: string): Requirement {
  return { source, key, operator: 'DoesNotExist', values: [] };
}

export function toRequirements(selector: LabelSelector | undefined, source: LabelSource, prefix = ''): Requirement[] {
  return [
    ...[...(selector?.matchLabels ?? [])].map(([key, value]) => requireLabel(source, prefix + key, value)),
    ...(selector?.matchExpressions ?? []).map(({ key, operator, values }) => ({
      source,
      key: prefix + key,
      operator,
      values,
    })),
  ];
}

export function matchesRequirement({ operator, values }: Requirement, value: string | undefined): boolean {
  if (value === undefined) return operator === 'NotIn' || operator === 'DoesNotExist';
  return operator === 'In'
    ? values.includes(value)
    : operator === 'NotIn'
      ? !values.includes(value)
      : operator === 'Exists';
}

export const IS_POD = requireLabel('fact', 'kind', 'pod');
export const IS_NODE = requireLabel('fact', 'kind', 'node');
export const IS_WORLD = requireKey('reserved', 'world');

/** Pods on which policy is enforced. */
export const MANAGED_PODS: Selector = [IS_POD, requireKeyAbsent('reserved', 'unmanaged')];

export function requireNamespace(namespace: string): Requirement {
  return requireLabel('fact', 'namespace', namespace);
}

/** Formats a requirement in kubectl's label selector syntax, for messages. */
export function formatRequirement({ key, operator, values }: Requirement): string {
  if (operator === 'Exists') return key;
  if (operator === 'DoesNotExist') return `!${key}`;
  if (values.length === 1) return `${key}${operator === 'In' ? '=' : '!='}${values[0]}`;
  return `${key} ${operator.toLowerCase()} (${values.join(',')})`;
}

/** The selector for an unresolved reference, such as a missing Service. */
export const MATCH_NONE: Selector = [requireKey('none', '')];
