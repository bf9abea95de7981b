// The benchmarks are bundled the same way as the product, so that they measure the same code.
import { buildBundle } from './bundle.js';

await buildBundle(
  {
    main: 'bench/main.ts',
    probe: 'bench/probe.ts',
    operator: 'bench/operator.ts',
    'read-ahead-worker': 'src/capture/read-ahead-worker.ts',
  },
  'build/bench',
  ['benchmark', 'pcap-parser'],
  true,
);
await import('../build/bench/main.cjs');
