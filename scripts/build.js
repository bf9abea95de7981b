import { execFileSync } from 'node:child_process';
import { chmodSync, copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { build } from 'rolldown';
import { addBundle, buildBundle } from './bundle.js';

const PAGE_DIRECTORY = 'src/report/page';

const { output } = await buildBundle(
  {
    main: 'src/cli/main.ts',
    index: 'src/index.ts',
    'read-ahead-worker': 'src/capture/read-ahead-worker.ts',
  },
  'dist',
);
// The forwarding worker shares no chunks with the other entry points, because it is fastest as a single file.
await addBundle({ worker: 'src/daemon/worker/main.ts' }, 'dist', [], false);
await addBundle({ 'interface-worker': 'src/daemon/worker/interface-worker.ts' }, 'dist', [], false);
copyFileSync('scripts/launcher.cjs', 'dist/tapwall.cjs');
chmodSync('dist/tapwall.cjs', 0o755);
const warmUpArgs = ['check', 'shop/api', 'shop/db', '5432', '-f', 'examples/shop'];
execFileSync(process.execPath, ['--require', './scripts/save-bytecode.cjs', 'dist/main.cjs', ...warmUpArgs]);
execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.types.json'], {
  stdio: ['ignore', 2, 2],
});

const page = await build({
  input: `${PAGE_DIRECTORY}/main.ts`,
  output: { dir: 'dist/page', format: 'iife', minify: true, comments: { legal: true } },
});
for (const name of ['style.css', 'template.txt']) copyFileSync(`${PAGE_DIRECTORY}/${name}`, `dist/page/${name}`);

writeFileSync('dist/page/licenses.txt', collectLicenses(page.output));
writeFileSync('dist/THIRD-PARTY-LICENSES.txt', collectLicenses([...output, ...page.output]));

function collectLicenses(chunks) {
  const modules = chunks.flatMap((chunk) => chunk.moduleIds ?? []);
  const bundled = new Set(modules.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const notices = [...bundled].sort().flatMap((directory) =>
    readdirSync(directory)
      .filter((name) => /^licen[cs]e/i.test(name))
      .map((name) => `${directory.replace(/.*node_modules\//, '')}\n\n${readFileSync(`${directory}/${name}`, 'utf8')}`),
  );
  return notices.join(`\n${'-'.repeat(80)}\n`);
}
