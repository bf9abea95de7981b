// Compiles the addon into prebuilds/. A missing compiler is not fatal, because only `run` and `lab` need the addon.
import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readdirSync, rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';

const target = `prebuilds/linux-${process.arch}/tapwall.node`;
const sources = ['binding.gyp', ...readdirSync('native').map((name) => `native/${name}`)];
const isUpToDate = existsSync(target) && sources.every((path) => statSync(path).mtimeMs <= statSync(target).mtimeMs);

if (process.platform === 'linux' && !isUpToDate) {
  // Most Node installations include their headers, so node-gyp does not have to download them.
  const prefix = dirname(dirname(process.execPath));
  const headerArgs = existsSync(join(prefix, 'include/node/node_api.h')) ? [`--nodedir=${prefix}`] : [];
  const { status, stderr, error } = spawnSync('node-gyp', ['rebuild', '--loglevel=error', ...headerArgs], {
    encoding: 'utf8',
  });
  rmSync(target, { force: true });
  if (status === 0) {
    mkdirSync(dirname(target), { recursive: true });
    copyFileSync('build/Release/tapwall.node', target);
    process.stderr.write(stderr);
  } else {
    console.error(
      `${stderr ?? error}\nThe addon was not built, so live ports will not work. It needs a C compiler, make and python3.`,
    );
  }
}
