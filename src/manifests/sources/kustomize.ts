import { execFile } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';

const FILE_NAMES = ['kustomization.yaml', 'kustomization.yml', 'Kustomization'];
const RENDERERS = [
  ['kustomize', 'build'],
  ['kubectl', 'kustomize'],
] as const;

/** Renders the kustomization at `path`. Plugins stay disabled, so that a pull request cannot execute code. */
export async function renderKustomization(path: string, maxBuffer: number): Promise<{ file: string; text: string }> {
  const directory = statSync(path).isDirectory() ? path : dirname(path);
  const file = FILE_NAMES.map((name) => join(directory, name)).find(existsSync);
  if (!file) throw new Error(`${directory}: has no kustomization.yaml; use -f for plain manifests`);
  for (const [program, subcommand] of RENDERERS) {
    try {
      const { stdout } = await promisify(execFile)(program, [subcommand, resolve(directory)], { maxBuffer });
      return { file, text: stdout };
    } catch (error) {
      const { code, stderr, message } = error as NodeJS.ErrnoException & { stderr?: string };
      if (code !== 'ENOENT') throw new Error(`${file}: ${program} ${subcommand} failed: ${stderr?.trim() || message}`);
    }
  }
  throw new Error('-k requires kustomize or kubectl on the PATH');
}
