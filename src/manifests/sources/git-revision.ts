import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, realpathSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, relative } from 'node:path';
import { readSources, type SourceFile, type SourceOptions } from './sources.ts';

/** Reads the paths in `options` at a git `revision`, without modifying the work tree or the index. */
export async function readRevisionSources(revision: string, options: SourceOptions): Promise<SourceFile[]> {
  const { files = [], kustomize = [] } = options;
  if (files.includes('-')) throw new Error('--base-ref requires file paths; standard input has no git history');
  const paths = [...kustomize, ...files].map((path) => realpathSync(path));
  const directories = paths.map((path) => (statSync(path).isDirectory() ? path : dirname(path)));
  const root = directories.map(findRepositoryRoot).find(Boolean);
  if (!root) throw new Error('--base-ref: none of the paths is in a git repository');

  const tempDirectory = mkdtempSync(join(tmpdir(), 'tapwall-'));
  const tree = join(tempDirectory, 'tree');
  try {
    const runGit = (...args: string[]): string => execGit(root, args, { GIT_INDEX_FILE: join(tempDirectory, 'index') });
    try {
      runGit('read-tree', runGit('rev-parse', '--verify', '--end-of-options', `${revision}^{tree}`));
    } catch {
      throw new Error(`--base-ref: no revision "${revision}" in ${root}; in a shallow clone, fetch it first`);
    }
    runGit('checkout-index', '--all', '--ignore-skip-worktree-bits', `--prefix=${tree}/`);
    // Paths outside the repository, such as a snapshot, are read as is. Paths absent from `revision` are skipped.
    const mapPath = (path: string): string[] => {
      const relativePath = relative(root, realpathSync(path));
      return relativePath.startsWith('../') ? [path] : [join(tree, relativePath)].filter(existsSync);
    };
    // Globs relative to the working directory must also match in the temporary checkout.
    const workingDirectory = join(tree, relative(root, realpathSync('.')));
    const exclude = options.exclude?.flatMap((glob) => [glob, join(workingDirectory, glob)]);
    const sources = await readSources({
      ...options,
      exclude,
      files: files.flatMap(mapPath),
      kustomize: kustomize.flatMap(mapPath),
      hosts: options.hosts?.flatMap(mapPath),
    });
    return sources.map((source) => ({ ...source, file: source.file.replace(`${tree}/`, () => `${revision}:`) }));
  } finally {
    rmSync(tempDirectory, { recursive: true, force: true });
  }
}

function findRepositoryRoot(directory: string): string | undefined {
  try {
    return execGit(directory, ['rev-parse', '--show-toplevel']);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') throw new Error('--base-ref requires git on the PATH');
    return undefined;
  }
}

function execGit(cwd: string, args: string[], env: NodeJS.ProcessEnv = {}): string {
  return execFileSync('git', args, {
    cwd,
    env: { ...process.env, ...env },
    encoding: 'utf8',
    stdio: 'pipe',
  }).trim();
}
