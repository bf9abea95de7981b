import { resolve } from 'node:path';
import { type Diagnostic, type FieldPath, formatDiagnostic } from '../../manifests/diagnostic.ts';
import { readManifests } from '../../manifests/read.ts';
import type { Manifest } from '../../manifests/schemas/kinds.ts';
import type { SourceFile } from '../../manifests/sources/sources.ts';
import type { FileSet } from '../file-source.ts';
import type { PolicyInputs } from '../policy-state.ts';
import { formatPortName, type PortSpec, parsePortSpec } from '../port-spec.ts';
import type { StateStore } from './state-store.ts';

// Persists the changes made by `port add` and `policy import` in the `--state` directory.

const STATE_NAME = 'firewall';

/** The source text of imported policies. */
export interface ImportSource {
  readonly sources: readonly SourceFile[];
  readonly namespace: string;
}

interface SavedChanges {
  /** The `--port` names, which identify the firewall that owns this file. */
  readonly given: readonly string[];
  readonly added: readonly string[];
  readonly imports: readonly (ImportSource & { readonly ids: readonly string[] })[];
  /** The policies within imported objects that were deleted by label. */
  readonly deleted: readonly { readonly id: string; readonly path?: FieldPath }[];
}

export const IMPORT_SOURCES = new WeakMap<Manifest, ImportSource>();

export function saveChanges(store: StateStore, initialSpecs: readonly PortSpec[], inputs: PolicyInputs): Promise<void> {
  const { portConfigs, imported, deleted } = inputs;
  const changes: SavedChanges = {
    given: initialSpecs.map(formatPortName),
    added: portConfigs.flatMap((config) => config?.spec.added ?? []),
    imports: [...new Set(imported.map((manifest) => IMPORT_SOURCES.get(manifest)!))].map((importSource) => ({
      ...importSource,
      ids: imported.filter((manifest) => IMPORT_SOURCES.get(manifest) === importSource).map(({ id }) => id),
    })),
    deleted: deleted.flatMap(({ manifest, subject }) =>
      IMPORT_SOURCES.has(manifest!) ? { id: manifest!.id, path: subject.path } : [],
    ),
  };
  return store.write(STATE_NAME, changes, true);
}

/** Starting without a saved policy could allow denied traffic, so the user must delete the file explicitly. */
function createDiscardError(store: StateStore, reason: string): Error {
  const path = store.getPath(STATE_NAME);
  return new Error(
    `the saved state ${path} ${reason}\nTo start without its imported policies and added ports, run: rm '${resolve(path).replaceAll("'", "'\\''")}'`,
  );
}

/** The command line and the manifests override what was saved. Throws if a saved policy cannot be restored. */
export function loadChanges(
  store: StateStore | undefined,
  initialSpecs: readonly PortSpec[],
  files: FileSet,
  log: (message: string) => void,
): Pick<PolicyInputs, 'imported' | 'deleted'> & { specs: PortSpec[] } {
  const specs = [...initialSpecs];
  let saved: SavedChanges | undefined;
  try {
    saved = store?.read(STATE_NAME);
  } catch (error) {
    throw createDiscardError(store!, (error as Error).message);
  }
  if (!store || !saved) return { specs, imported: [], deleted: [] };
  const savedPortNames = [...saved.given, ...saved.added.map((text) => text.split(',')[0]!.trim())];
  if (
    saved.given.length + initialSpecs.length > 0 &&
    !initialSpecs.some((spec) => savedPortNames.includes(formatPortName(spec)))
  ) {
    const reason = `belongs to a firewall with other ports (${savedPortNames.join(', ')})`;
    if (saved.imports.length > 0) throw createDiscardError(store, reason);
    store.quarantine(STATE_NAME, reason);
    return { specs, imported: [], deleted: [] };
  }
  for (const added of saved.added) {
    try {
      specs.push({ ...parsePortSpec(added, specs, 'the saved port'), added });
    } catch (error) {
      log(`skipping ${(error as Error).message}`);
    }
  }
  const imported = saved.imports.flatMap(({ ids, ...importSource }) => {
    const diagnostics: Diagnostic[] = [];
    const manifests = readManifests(importSource.sources, importSource.namespace, diagnostics).filter(({ id }) =>
      ids.includes(id),
    );
    const errors = diagnostics.filter(({ severity }) => severity === 'error').map(formatDiagnostic);
    if (errors.length > 0) throw createDiscardError(store, `has an invalid policy:\n${errors.join('\n')}`);
    for (const manifest of manifests) IMPORT_SOURCES.set(manifest, importSource);
    return manifests.filter(({ id }) => {
      const duplicate = files.manifests.find((manifest) => manifest.id === id);
      if (duplicate) log(`${id} was imported, and is now overridden by ${duplicate.origin.file}`);
      return !duplicate;
    });
  });
  const deleted = saved.deleted.flatMap(({ id, path }) =>
    imported.filter((manifest) => manifest.id === id).map((manifest) => ({ manifest, subject: { path } })),
  );
  return { specs, imported, deleted };
}
