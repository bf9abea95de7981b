export type FieldPath = readonly (string | number)[];

/** The source of an object. Line numbers are computed lazily, because only diagnostics need them. */
export interface Origin {
  readonly file: string;
  /** True if read from an API server, where one tenant's invalid object must not abort the whole load. */
  readonly isLive?: boolean;
  getLine(path: FieldPath): number;
  getExcerpt?(path: FieldPath): Excerpt;
}

/** The YAML text of a field. `firstLine` is 0 if the text was generated rather than read from a file. */
export interface Excerpt {
  readonly firstLine: number;
  readonly lines: readonly string[];
}

export interface SourceLocation {
  readonly file: string;
  /** 0 for an object that came from an API server. */
  readonly line: number;
  /** In the API server's notation: `spec.ingress[0].from`. */
  readonly field: string;
}

export interface Diagnostic extends SourceLocation {
  readonly severity: 'error' | 'warning';
  /** A stable identifier for the diagnostic type. */
  readonly code: string;
  /** `Kind namespace/name`, if the diagnostic concerns a single object. */
  readonly object?: string;
  readonly generation?: number;
  /** True if the rejected object was replaced by a fail-closed fallback, so loading continues. */
  readonly isContained?: boolean;
  readonly message: string;
}

export interface LocatedObject {
  readonly id: string;
  readonly origin: Origin;
  readonly generation?: number;
}

export function formatFieldPath(path: FieldPath): string {
  return path
    .map((segment, i) => (typeof segment === 'number' ? `[${segment}]` : i > 0 ? `.${segment}` : segment))
    .join('');
}

/**
 * Returns an origin that resolves paths under `from` to `to`. The closures are created here, not in the caller, so that
 * they do not retain the parsed document.
 */
export function remapOrigin(origin: Origin, from: FieldPath, to: FieldPath): Origin {
  const isRemapped = (path: FieldPath): boolean => from.every((segment, i) => path[i] === segment);
  const remapPath = (path: FieldPath): FieldPath => (isRemapped(path) ? [...to, ...path.slice(from.length)] : path);
  const { getLine, getExcerpt } = origin;
  return {
    ...origin,
    getLine: (path) => getLine(remapPath(path)),
    getExcerpt: getExcerpt && ((path) => getExcerpt(remapPath(path))),
  };
}

export function getSourceLocation(origin: Origin, path: FieldPath = []): SourceLocation {
  return { file: origin.file, line: origin.getLine(path), field: formatFieldPath(path) };
}

export function formatLocation({ file, line }: SourceLocation): string {
  return line > 0 ? `${file}:${line}` : file;
}

export function createError(object: LocatedObject, path: FieldPath, message: string): Diagnostic {
  return {
    severity: 'error',
    code: 'invalid',
    ...getSourceLocation(object.origin, path),
    object: object.id,
    generation: object.generation,
    isContained: object.origin.isLive,
    message,
  };
}

export function createWarning(object: LocatedObject, path: FieldPath, code: string, message: string): Diagnostic {
  return { ...createError(object, path, message), severity: 'warning', code };
}

export function formatDiagnostic(diagnostic: Diagnostic): string {
  const subject = [diagnostic.object, diagnostic.field].filter(Boolean).map((part) => `${part}: `);
  return `${formatLocation(diagnostic)}: ${diagnostic.severity}: ${subject.join('')}${diagnostic.message}`;
}

/** Thrown for manifests that cannot be enforced. `diagnostics` lists every error, not only the first. */
export class ManifestError extends Error {
  readonly problems: readonly Diagnostic[];

  constructor(diagnostics: readonly Diagnostic[]) {
    super(diagnostics.map(formatDiagnostic).join('\n'));
    this.name = 'ManifestError';
    this.problems = diagnostics;
  }
}
