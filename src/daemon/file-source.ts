import { resolve } from 'node:path';
import type { Diagnostic } from '../manifests/diagnostic.ts';
import { readManifests } from '../manifests/read.ts';
import type { Manifest } from '../manifests/schemas/kinds.ts';
import { isManifestName, readSources } from '../manifests/sources/sources.ts';
import { skipKinds } from '../manifests/unsupported-kinds.ts';
import { type LoadOptions, throwOnErrors } from '../policy/load.ts';

const DEBOUNCE_MILLISECONDS = 300;

export interface FileSet {
  readonly manifests: readonly Manifest[];
  readonly warnings: readonly Diagnostic[];
  /** The absolute paths of the files that contain objects. */
  readonly populatedPaths: readonly string[];
}

export interface FileOptions extends LoadOptions {
  /** Returns extra manifests to append to those from the files. */
  readonly createExtraManifests?: (manifests: readonly Manifest[]) => Manifest[];
}

/** Reads and watches the manifests specified with `-f`. */
export class FileSource {
  /** The files and directories that the options name. */
  readonly paths: string[];
  private readonly options: FileOptions;

  constructor(options: FileOptions) {
    const { files = [], kustomize = [], hosts = [] } = options;
    this.paths = [...files, ...kustomize, ...hosts].filter((path) => path !== '-');
    this.options = options;
  }

  /** Throws if a file is invalid, or is empty although it `wasPopulated`: editors truncate before writing. */
  async read(wasPopulated: (path: string) => boolean = () => false): Promise<FileSet> {
    const sources = await readSources(this.options);
    const warnings: Diagnostic[] = [];
    const manifests = readManifests(sources, this.options.namespace ?? 'default', warnings);
    skipKinds(warnings, this.options.skipKinds);
    throwOnErrors(warnings);
    const populated = new Set(manifests.map(({ origin }) => origin.file));
    const emptied = sources.find(
      ({ file, text }) => !populated.has(file) && wasPopulated(resolve(file)) && !/items"?: *\[\s*\]/.test(text),
    );
    if (emptied)
      throw new Error(
        `${emptied.file}: is now empty; to remove its objects, delete the file or write "{kind: List, items: []}" in it`,
      );
    return {
      manifests: [...manifests, ...(this.options.createExtraManifests?.(manifests) ?? [])],
      warnings,
      populatedPaths: Array.from(populated, (file) => resolve(file)),
    };
  }

  /** Calls `onChange`, debounced, when files change. Resolves to a stop function once the watcher is ready. */
  async watch(onChange: () => void, onError: (error: unknown) => void): Promise<() => Promise<void>> {
    const { watch } = await import('chokidar');
    const { paths } = this;
    let timer: NodeJS.Timeout | undefined;
    const isIgnored = (path: string, stats?: { isFile(): boolean }): boolean =>
      !!stats?.isFile() &&
      !isManifestName(path) &&
      !paths.some((watchedPath) => path.endsWith(watchedPath.replace(/^.*\//, '')));
    const watcher = watch(paths, { ignoreInitial: true, ignored: isIgnored }).on('error', onError);
    watcher.on('all', () => {
      clearTimeout(timer);
      timer = setTimeout(onChange, DEBOUNCE_MILLISECONDS);
    });
    if (paths.length > 0) await new Promise<void>((resolve) => watcher.once('ready', resolve));
    return () => {
      clearTimeout(timer);
      return watcher.close();
    };
  }
}
