import { isDeepStrictEqual } from 'node:util';
import { createError, type Diagnostic, formatLocation, getSourceLocation } from './diagnostic.ts';
import { PATCH_HINT, readObjects } from './objects.ts';
import { KINDS, type Manifest } from './schemas/kinds.ts';
import { readHosts } from './sources/hosts.ts';
import type { SourceFile } from './sources/sources.ts';
import { parseDocuments } from './yaml/documents.ts';

/** Returns the valid objects in `sources`. Appends errors and warnings to `diagnostics`. */
export function readManifests(
  sources: readonly SourceFile[],
  defaultNamespace: string,
  diagnostics: Diagnostic[],
): Manifest[] {
  return sources.flatMap((source) => {
    const { file, text, hosts } = source;
    // A failed export or `helm template` produces an empty file, which must not be mistaken for an empty cluster.
    if (hosts ? hosts.length === 0 : text.trim() === '') {
      const message = hosts ? 'has no rows' : 'is empty';
      diagnostics.push({ severity: 'warning', code: 'empty-file', file, line: 0, field: '', message });
    }
    if (hosts) return readHosts(file, hosts, defaultNamespace, diagnostics);
    return Array.from(parseDocuments(source, diagnostics), (document) =>
      readObjects(document, defaultNamespace, diagnostics),
    ).flat();
  });
}

/** Removes duplicate objects. Reports an error for objects with the same ID and different content. */
export function deduplicateManifests(manifests: readonly Manifest[], diagnostics: Diagnostic[]): Manifest[] {
  const byId = new Map<string, Manifest>();
  for (const manifest of manifests) {
    const first = byId.get(manifest.id);
    if (!first) byId.set(manifest.id, manifest);
    else if (!isDeepStrictEqual(normalizeBody(first), normalizeBody(manifest))) {
      const location = formatLocation(getSourceLocation(first.origin, ['metadata', 'name']));
      diagnostics.push(
        createError(
          manifest,
          ['metadata', 'name'],
          `a different object has the same name at ${location}; ${PATCH_HINT}`,
        ),
      );
    }
  }
  return [...byId.values()];
}

/** Returns the object's body without server-populated fields, for comparison. */
function normalizeBody({ kind, body }: Manifest): unknown {
  const { labels, annotations = {} } = body.metadata;
  const metadata = [labels, Object.entries(annotations).filter(([key]) => key.startsWith('tapwall/'))];
  return { ...body, apiVersion: 0, kind: 0, metadata, ...(KINDS[kind].role === 'policy' && { status: 0 }) };
}
