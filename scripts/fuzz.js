// Usage: npm run fuzz -- [INPUTS] [TARGET...]. Runs each target in test/fuzz on INPUTS generated inputs.
import { readFileSync, writeFileSync } from 'node:fs';
import { createInstrumenter } from 'istanbul-lib-instrument';
import { runFuzzer } from '../test/fuzz/engine.js';
import { buildBundle } from './bundle.js';

const [inputCount = '2500000', ...selectedTargets] = process.argv.slice(2);
const outputDirectory = `build/fuzz/${selectedTargets.join('-') || 'all'}`;
// Bundled as a single file, so that all of the code is instrumented.
await buildBundle({ targets: 'test/fuzz/targets.ts' }, outputDirectory, ['js-yaml', 'valibot'], false);
const path = `${outputDirectory}/targets.cjs`;
writeFileSync(path, createInstrumenter().instrumentSync(readFileSync(path, 'utf8'), path));
const targets = await import(`../${path}`);
const { SEEDS } = targets;

for (const name of selectedTargets.length > 0 ? selectedTargets : Object.keys(SEEDS)) {
  const { corpusSize, branchCount } = await runFuzzer(
    targets[name],
    SEEDS[name],
    Number(inputCount),
    globalThis.__coverage__[path],
  );
  console.log(`${name}: ${inputCount} inputs, ${corpusSize} kept, ${branchCount} branches reached`);
}
