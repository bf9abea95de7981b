import { readFileSync, rmSync } from 'node:fs';
import { build } from 'rolldown';

const { dependencies, optionalDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
// valibot is bundled too; it is a dependency because the published types refer to it.
const lazyDependencies = Object.keys({ ...dependencies, ...optionalDependencies }).filter((name) => name !== 'valibot');

const FRAME_PATH =
  /src\/(packet\/(?!reasons)|datapath\/(?!limits\/constants)|devices\/addon|capture\/(pcap\.|pcapng|timestamp-repair|inputs|byte-source|capture-(copy|format|reader))|replay\/passive)/;

/** V8 cannot constant-fold an array imported from another chunk, so all users of the descriptors share one chunk. */
const FRAME_CHUNK_SPLITTING = { groups: [{ name: 'frames', test: FRAME_PATH, includeDependenciesRecursively: false }] };

/** Replaces export getters, which V8 cannot inline, with assignments for functions, classes and constants. */
const directExportsPlugin = {
  name: 'plain-exports',
  renderChunk(code) {
    const declarations = code.matchAll(/^(?:(?:async )?function|const|var(?= \S+ = class)) ([\w$]+)/gm);
    const immutableNames = new Set([...declarations].map(([, name]) => name));
    const getters = /Object\.defineProperty\(exports, ['"]([\w$]+)['"], \{[^{}]*\{\s*return ([\w$]+);\s*\}\s*\}\);/g;
    return code.replace(getters, (getter, key, name) =>
      immutableNames.has(name) ? `exports.${key} = ${name};` : getter,
    );
  },
};

/** Fails the build on circular chunk imports, which would otherwise yield undefined exports at run time. */
const cycleCheckPlugin = {
  name: 'no-cycles',
  generateBundle(_, chunks) {
    const canReach = (from, to, visited = new Set()) =>
      chunks[from]?.imports.some(
        (next) => next === to || (!visited.has(next) && canReach(next, to, visited.add(next))),
      );
    const cyclic = Object.keys(chunks).filter((name) => canReach(name, name));
    if (cyclic.length > 0) this.error(`these chunks require each other; see FRAME_PATH: ${cyclic.join(', ')}`);
  },
};

/** Empties `dir` and bundles `input` into it, to reduce start-up time. The package's `dependencies` load on demand. */
export function buildBundle(input, dir, external = [], codeSplitting = FRAME_CHUNK_SPLITTING) {
  rmSync(dir, { recursive: true, force: true });
  return addBundle(input, dir, external, codeSplitting);
}

export function addBundle(input, dir, external, codeSplitting) {
  return build({
    input,
    platform: 'node',
    plugins: [directExportsPlugin, cycleCheckPlugin],
    preserveEntrySignatures: 'allow-extension',
    external: (id) => [...lazyDependencies, ...external].some((name) => `${id}/`.startsWith(`${name}/`)),
    transform: { target: 'node26' },
    // V8 cannot fold a constant that is imported from another chunk, and the per-frame path has many.
    optimization: { inlineConst: { mode: 'all', pass: 2 } },
    // CommonJS, because its loader cuts the run time of `check` by about 10%.
    output: {
      dir,
      format: 'cjs',
      entryFileNames: '[name].cjs',
      chunkFileNames: '[name]-[hash].cjs',
      codeSplitting,
      minify: { compress: true, mangle: false, codegen: { removeWhitespace: false } },
      comments: false,
    },
  });
}
