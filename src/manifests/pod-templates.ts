import type { FieldPath } from './diagnostic.ts';
import { isMapping } from './schemas/schema.ts';

/** Kinds that only describe or patch the pod templates of other objects, and create no pods. */
const NON_WORKLOAD_KINDS =
  /(Policy|Template|Class|Definition|Kustomization|HelmRelease|Application(Set)?|Composition|Revision)$/;
const MAX_DEPTH = 4;

export interface TemplateMatch {
  /** The mapping that contains the template, and possibly a replica count. */
  readonly parent: Record<string, unknown>;
  readonly template: unknown;
  readonly path: FieldPath;
}

/** Returns the pod templates in an `object` of an unknown `kind`, such as a Rollout. */
export function findPodTemplates(kind: string, object: Record<string, unknown>): TemplateMatch[] {
  const findTemplates = (parent: unknown, path: FieldPath): TemplateMatch[] => {
    if (typeof parent !== 'object' || parent === null || path.length > MAX_DEPTH) return [];
    return Object.entries(parent).flatMap(([key, value]): TemplateMatch[] => {
      const spec = isMapping(value) && isMapping(value.spec) ? value.spec : {};
      // A virtual machine template has `domain` instead of `containers`.
      if (/^(pod)?template$/i.test(key) && (Array.isArray(spec.containers) || isMapping(spec.domain)))
        return [{ parent: parent as Record<string, unknown>, template: value, path: [...path, key] }];
      return findTemplates(value, [...path, Array.isArray(parent) ? Number(key) : key]);
    });
  };
  return NON_WORKLOAD_KINDS.test(kind) ? [] : findTemplates(object.spec, ['spec']);
}
