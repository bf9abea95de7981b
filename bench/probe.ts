import { readFileSync } from 'node:fs';
import { loadAll } from 'js-yaml';
import { check, compile, load, replay } from '../src/index.ts';
import { countTableBytes } from '../src/policy/compiler/tables.ts';
import { timeCall } from './measure.ts';

// Times the library in a fresh process, with no JIT warm-up. Arguments: STEP MANIFESTS [CAPTURE].

const [step, manifests = '', capture = ''] = process.argv.slice(2);
const getPeakMegabytes = (): number => process.resourceUsage().maxRSS / 1024;
const printMetrics = (metrics: object): void =>
  console.log(JSON.stringify({ ...metrics, peakMegabytes: getPeakMegabytes() }));

async function runProbe(): Promise<void> {
  if (step === 'parse') return printMetrics({ load: await timeCall(() => loadAll(readFileSync(manifests, 'utf8'))) });
  const startTime = performance.now();
  const cluster = await load({ files: [manifests] });
  const loadEndTime = performance.now();
  const compiled = compile(cluster);
  const metrics = {
    load: (loadEndTime - startTime) / 1e3,
    compile: (performance.now() - loadEndTime) / 1e3,
    tableMegabytes: countTableBytes(compiled.tables) / 1e6,
    identities: compiled.identityCount,
  };
  const [src, dst] = cluster.endpoints.map(({ name }) => name) as [string, string];
  const checkSeconds = await timeCall(() => Array.from({ length: 1000 }, (_, port) => check(compiled, src, dst, port)));
  printMetrics({
    ...metrics,
    check: checkSeconds / 1000,
    ...(step === 'replay' && { frames: (await replay(compiled, capture)).frames }),
  });
}

runProbe();
