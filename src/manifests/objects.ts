import { dirname } from 'node:path';
import * as v from 'valibot';
import {
  createError,
  type Diagnostic,
  type FieldPath,
  getSourceLocation,
  type Origin,
  remapOrigin,
} from './diagnostic.ts';
import { detectKind } from './kind-detection.ts';
import { findPodTemplates } from './pod-templates.ts';
import { getQualifiedName, KINDS, type Manifest, type ManifestKind } from './schemas/kinds.ts';
import { isMapping } from './schemas/schema.ts';
import { diagnoseKind, type KindDiagnostic } from './unsupported-kinds.ts';
import type { ParsedDocument } from './yaml/documents.ts';
import { MAX_DEPTH, MAX_OBJECT_VALUES, resolveNulls } from './yaml/limits.ts';

type Mapping = Record<string, unknown>;

interface TypeMeta {
  readonly apiVersion?: unknown;
  readonly kind?: unknown;
}

interface Rejection extends Partial<KindDiagnostic> {
  readonly field?: string;
  readonly message: string;
}

const KUSTOMIZATION = /(^|\/)kustomization\.ya?ml$/i;
export const PATCH_HINT = 'if it is a Kustomize patch, render its directory with -k, or skip it with --exclude';

/** A document with one of these fields and no `kind` is invalid. Other YAML, such as values.yaml, is skipped. */
const MANIFEST_FIELDS = ['spec', 'specs', 'items', 'endpointSelector', 'podSelector', 'Kind'];

/** Returns the valid objects in `document`, expanding lists. Appends validation errors to `diagnostics`. */
export function readObjects(document: ParsedDocument, defaultNamespace: string, diagnostics: Diagnostic[]): Manifest[] {
  const manifests: Manifest[] = [];
  const visitedLists = new Set<unknown>();

  const visitValue = (value: unknown, origin: Origin, defaults: TypeMeta): void => {
    const rejection = Array.isArray(value) ? readList(value, origin, [], {}) : readObject(value, origin, defaults);
    if (!rejection) return;
    const { field, message, severity = 'error', code = 'invalid' } = rejection;
    diagnostics.push({ severity, code, ...getSourceLocation(origin, field ? [field] : []), message });
  };

  const readList = (items: unknown, origin: Origin, path: FieldPath, type: TypeMeta): Rejection | undefined => {
    if (!Array.isArray(items)) return { field: 'items', message: 'must be a list' };
    if (visitedLists.has(items)) return { message: 'a list of objects may not be repeated through an alias' };
    visitedLists.add(items);
    for (const [i, item] of items.entries()) visitValue(item, remapOrigin(origin, [], [...path, i]), type);
    return undefined;
  };

  const readObject = (value: unknown, origin: Origin, defaults: TypeMeta): Rejection | undefined => {
    if (!isMapping(value))
      return origin === document.origin ? { message: 'is a scalar, not a Kubernetes object' } : undefined;
    const kind = value.kind ?? defaults.kind;
    const apiVersion = value.apiVersion ?? defaults.apiVersion;
    if (String(apiVersion).startsWith('kustomize.config.k8s.io/') || (!kind && KUSTOMIZATION.test(origin.file))) {
      const message = `this directory is a kustomization; render it with -k ${dirname(origin.file)} instead of -f, or skip it with --exclude`;
      return { code: 'kustomization', message };
    }
    if (typeof kind !== 'string') {
      const manifestField = MANIFEST_FIELDS.find((key) => key in value);
      return manifestField
        ? {
            field: 'kind',
            message: `required in an object that has "${manifestField}"; use --exclude to skip non-manifest files`,
          }
        : undefined;
    }
    const itemKind = /^(.*)List$/.exec(kind)?.[1];
    if (itemKind !== undefined && (itemKind === '' || Array.isArray(value.items) || Object.hasOwn(KINDS, itemKind))) {
      const items = 'items' in value ? (value.items ?? []) : undefined;
      return readList(items, origin, ['items'], itemKind ? { apiVersion, kind: itemKind } : {});
    }
    const detection = detectKind(typeof apiVersion === 'string' ? apiVersion : undefined, kind);
    if (detection && 'message' in detection) return detection;
    if (detection && 'kind' in detection) return addManifest(detection.kind, detection.kind, value, origin);
    if (Array.isArray(value.items)) return { field: 'kind', message: `unknown kind of list "${kind}"` };
    const diagnostic = detection && diagnoseKind(detection.thirdPartyGroup, kind, value);
    return diagnostic
      ? { ...diagnostic, field: 'kind' }
      : detection && readCustomWorkloads(detection.thirdPartyGroup, kind, value, origin);
  };

  const readCustomWorkloads = (group: string, kind: string, value: Mapping, origin: Origin): Rejection | undefined => {
    // The prefix avoids an ID collision: a Knative Service creates a Kubernetes Service with the same name.
    const displayKind = kind in KINDS ? `${group.includes('knative') ? 'Knative' : 'Custom'}${kind}` : kind;
    const templates = findPodTemplates(kind, value);
    const rejections = templates.map(({ parent: { replicas, parallelism }, template, path }, i) => {
      const metadata = isMapping(value.metadata) ? value.metadata : {};
      const name = templates.length > 1 ? `${metadata.name}-${i + 1}` : metadata.name;
      const workload = { metadata: { ...metadata, name }, spec: { replicas, parallelism, template } };
      return addManifest('CustomWorkload', displayKind, workload, remapOrigin(origin, ['spec', 'template'], path));
    });
    return rejections.find(Boolean);
  };

  const addManifest = (
    kind: ManifestKind,
    displayKind: string,
    value: Mapping,
    origin: Origin,
  ): Rejection | undefined => {
    if (!resolveNulls(value))
      return { message: `is past the limit of ${MAX_OBJECT_VALUES} values or ${MAX_DEPTH} levels in one object` };
    const manifest = validateManifest(kind, displayKind, value, origin, defaultNamespace, diagnostics);
    if (manifest) manifests.push(manifest);
    return undefined;
  };

  visitValue(document.value, document.origin, {});
  return manifests;
}

function validateManifest(
  kind: ManifestKind,
  displayKind: string,
  value: Mapping,
  origin: Origin,
  defaultNamespace: string,
  diagnostics: Diagnostic[],
): Manifest | undefined {
  const { schema, scope, role } = KINDS[kind];
  value.metadata ??= {};
  const metadata = isMapping(value.metadata) ? value.metadata : {};
  // The API server would append a random suffix; the line number makes the name unique instead.
  if (typeof metadata.generateName === 'string' && (role === 'object' || metadata.name === undefined)) {
    metadata.name ??= `${metadata.generateName}${origin.getLine([])}`;
  }
  const name = typeof metadata.name === 'string' ? metadata.name : '(unnamed)';
  const namespace = scope === 'cluster' ? '' : String(metadata.namespace || defaultNamespace);
  const id = `${displayKind} ${getQualifiedName({ namespace, name })}`;
  const located = { id, origin, generation: typeof metadata.generation === 'number' ? metadata.generation : undefined };
  const result = v.safeParse(schema, value);
  for (const { path = [], message } of result.issues ?? []) {
    diagnostics.push(
      createError(
        located,
        path.map((segment) => segment.key as string | number),
        message + formatHint(message, value),
      ),
    );
  }
  const isFromCluster = !!(origin.isLive || metadata.uid || metadata.resourceVersion);
  return result.success
    ? ({ kind, name, namespace, isFromCluster, ...located, body: result.output } as Manifest)
    : undefined;
}

/** Returns a hint that names the option to use if `value` needs preprocessing, or an empty string. */
function formatHint(message: string, value: Mapping): string {
  const variable = /\$\{(\w+)/.exec(message)?.[1];
  if (variable) return `; set it with --var ${variable}=VALUE`;
  return message.startsWith('unknown field') && JSON.stringify(value).includes('"$patch"') ? `; ${PATCH_HINT}` : '';
}
