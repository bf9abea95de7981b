import { createReadStream, readdirSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, join, relative } from 'node:path';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import type { TableRecord } from './table.ts';

const MAX_FILE_BYTES = 256 << 20;

export const HOST_COLUMNS = ['name', 'addresses', 'labels'];

/** The contents of one input file. */
export interface SourceFile {
  readonly file: string;
  readonly text: string;
  /** True if `text` was generated from `file`, so its line numbers do not apply to the file. */
  readonly isRendered?: boolean;
  /** The rows of a `--hosts` table. */
  readonly hosts?: readonly TableRecord[];
}

export interface SourceOptions {
  /** Manifest files, directories, or `-` for standard input. */
  readonly files?: readonly string[];
  /** Directories to render with Kustomize. */
  readonly kustomize?: readonly string[];
  /** Host tables, with the columns `name`, `addresses` and `labels`. */
  readonly hosts?: readonly string[];
  /** Globs of files and subdirectories to skip when a directory is expanded. */
  readonly exclude?: readonly string[];
  /** The values of Flux's `${NAME}` variables. */
  readonly vars?: Readonly<Record<string, string>>;
}

export function isManifestName(name: string): boolean {
  return /\.(ya?ml|json)$/i.test(name);
}

/** Reads a regular file within MAX_FILE_BYTES synchronously: stream setup costs 10% of a short command's run time. */
function readChunks(path: string): Iterable<Buffer> | AsyncIterable<Buffer> {
  if (path === '-') return process.stdin;
  const stats = statSync(path);
  return stats.isFile() && stats.size <= MAX_FILE_BYTES ? [readFileSync(path)] : createReadStream(path);
}

let standardInput: Promise<SourceFile> | undefined;

/** Reads a text file, or standard input for `-`. */
export function readSource(path: string): Promise<SourceFile> {
  if (path !== '-') return readTextFile(path, path);
  // Cached because standard input can be read only once, but `diff` and reloads request it again.
  standardInput ??= readTextFile(path, '<stdin>');
  return standardInput;
}

async function readTextFile(path: string, file: string): Promise<SourceFile> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of readChunks(path)) {
      size += chunk.length;
      if (size > MAX_FILE_BYTES) throw new Error(`${file}: larger than the limit of ${MAX_FILE_BYTES >> 20} MiB`);
      chunks.push(chunk);
    }
  } catch (error) {
    throw Object.assign(error as Error, { path: file });
  }
  return { file, text: legacyHookDecode(chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks)) };
}

/** Loaded lazily to reduce start-up time. */
const loadPicomatch = (): typeof import('picomatch') => createRequire(import.meta.url)('picomatch');

/** Expands the directories in `paths` recursively. Files are deduplicated by real path. */
export function listManifestFiles(paths: readonly string[], exclude: readonly string[] = []): string[] {
  const visited = new Set<string>();
  const globs = exclude.map((glob) => glob.replace(/^\.\/|\/$/g, ''));
  const isExcluded = (path: string, root: string): boolean =>
    globs.length > 0 &&
    [path, relative(root, path), basename(path)].some((name) => loadPicomatch().isMatch(name, globs, { dot: true }));
  const expandPath = (path: string, root: string): string[] => {
    const stats = path === '-' ? undefined : statSync(path);
    // Pipes, such as a shell's <(...), have no real path.
    const realPath = stats?.isFile() || stats?.isDirectory() ? realpathSync(path) : path;
    if (visited.has(realPath)) return [];
    visited.add(realPath);
    if (!stats?.isDirectory()) return [path];
    // Skip hidden entries: editors' temporary files and tool directories such as .git.
    return readdirSync(path)
      .filter((name) => !name.startsWith('.'))
      .sort()
      .map((name) => join(path, name))
      .filter((child) => isManifestName(child) || statSync(child, { throwIfNoEntry: false })?.isDirectory())
      .flatMap((child) => (isExcluded(child, root) ? [] : expandPath(child, root)));
  };
  return paths.flatMap((path) => expandPath(path, path));
}

export async function readSources(options: SourceOptions): Promise<SourceFile[]> {
  const { files = [], kustomize = [], hosts = [], exclude, vars } = options;
  const sources: SourceFile[] = [];
  for (const path of listManifestFiles(files, exclude)) sources.push(await readSource(path));
  for (const directory of kustomize)
    sources.push({
      ...(await (await import('./kustomize.ts')).renderKustomization(directory, MAX_FILE_BYTES)),
      isRendered: true,
    });
  const applyVariables = ({ text, ...rest }: SourceFile): SourceFile => ({
    ...rest,
    text: vars ? substituteVariables(text, vars) : text,
  });
  const tables: SourceFile[] = [];
  for (const path of new Set(hosts)) {
    const { file, text } = applyVariables(await readSource(path));
    tables.push({ file, text, hosts: (await import('./table.ts')).readRecords(file, text, HOST_COLUMNS) });
  }
  return [...sources.map(applyVariables), ...tables];
}

/** Substitutes `${NAME}` as Flux does, but preserves unset variables so that validation can report them. */
function substituteVariables(text: string, vars: Readonly<Record<string, string>>): string {
  return text.replace(/\$(\$?)\{(\w+)(?::?[-=]([^{}]*))?\}/g, (match, escaped, name, fallback) => {
    if (escaped) return match.slice(1);
    const value = Object.hasOwn(vars, name) ? vars[name] : undefined;
    return value || (fallback ?? value ?? match);
  });
}
