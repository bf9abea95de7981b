import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import Benchmark from 'benchmark';
import { compile, load } from '../src/index.ts';
import { isForwarded } from '../src/packet/reasons.ts';
import { lookUpIpv4 } from '../src/policy/compiler/ipcache.ts';
import { PolicyEvaluator } from '../src/policy/evaluator/evaluator.ts';
import { createRandom, generateCluster, writeManifests } from './cluster.ts';
import {
  collectSamples,
  compileC,
  computeMedian,
  getTempPath,
  printComparison,
  printHeading,
  timeCall,
} from './measure.ts';

/** Each policy expands to 96 rules: 3 client apps, 2 ports, 4 source pods and 4 destination pods. */
const CLUSTER_SIZE = { pods: 2000, apps: 500, policies: 1042 };
const QUERY_COUNT = 1 << 20;
const FIRST_POD_ADDRESS = 0x0a010000;

function classifyQueries(evaluator: PolicyEvaluator, queries: Int32Array, verdicts: Int32Array): void {
  const trie = evaluator.tables.ipv4Trie;
  for (let i = 0; i < QUERY_COUNT; i++) {
    verdicts[i] = evaluator.getVerdict(
      lookUpIpv4(trie, queries[i * 4]!),
      lookUpIpv4(trie, queries[i * 4 + 1]!),
      queries[i * 4 + 2]!,
      queries[i * 4 + 3]!,
    );
  }
}

export async function benchClassify(): Promise<void> {
  printHeading('Classification');
  const { objects, allowedConnections } = generateCluster(CLUSTER_SIZE);
  const replicas = Array.from(
    { length: CLUSTER_SIZE.pods / CLUSTER_SIZE.apps },
    (_, i) => FIRST_POD_ADDRESS + i * CLUSTER_SIZE.apps,
  );
  const rules = allowedConnections.flatMap(({ src, dst, protocol, port }) =>
    replicas.flatMap((a) => replicas.map((b) => [a + src, b + dst, protocol === 'TCP' ? 6 : 17, port])),
  );
  const nextRandom = createRandom(3);
  const queries = new Int32Array(QUERY_COUNT * 4);
  for (let i = 0; i < QUERY_COUNT;) {
    // Half of the queries match a rule. The others differ from a rule in the source address or the port.
    const [src, dst, protocol, port] = rules[nextRandom(rules.length)] as [number, number, number, number];
    const mutation = nextRandom(4);
    const query = [
      mutation === 0 ? FIRST_POD_ADDRESS + nextRandom(CLUSTER_SIZE.pods) : src,
      dst,
      protocol,
      mutation === 1 ? 1 + nextRandom(20_000) : port,
    ];
    if (query[0] !== dst) queries.set(query, 4 * i++);
  }
  writeFileSync(getTempPath('rules'), new Int32Array(rules.flat()));
  writeFileSync(getTempPath('queries'), queries);
  const flags = execFileSync('pkg-config', ['--cflags', '--libs', 'libdpdk'], { encoding: 'utf8' }).trim().split(/\s+/);
  const aclProgram = compileC('acl', ...flags);
  const cluster = await load({ files: [writeManifests('acl.yaml', objects)] });
  const evaluator = new PolicyEvaluator(compile(cluster).tables, { auditMode: false });
  const verdicts = new Int32Array(QUERY_COUNT);

  const samples = await collectSamples({
    tapwall: async () => [
      await timeCall(() => compile(cluster)),
      new Benchmark(() => classifyQueries(evaluator, queries, verdicts), { maxTime: 0.5 }).run().hz * QUERY_COUNT,
    ],
    peer: () =>
      execFileSync(aclProgram, ['rules', 'queries', 'verdicts'].map(getTempPath), { encoding: 'utf8' })
        .split(' ')
        .map(Number),
  });
  const expected = readFileSync(getTempPath('verdicts'));
  if (verdicts.some((verdict, i) => isForwarded(verdict) !== (expected.readInt32LE(i * 4) === 1)))
    throw new Error("tapwall's verdicts differ from those of DPDK ACL");
  const getMedian = (implementation: 'tapwall' | 'peer', field: number): number =>
    computeMedian(samples[implementation].map((sample) => sample[field]!));
  printComparison(
    `addresses and port to verdict, ${rules.length.toLocaleString('en')} five-tuple rules`,
    'M/s',
    getMedian('tapwall', 1) / 1e6,
    'DPDK ACL',
    getMedian('peer', 1) / 1e6,
    { atLeast: 2 },
  );
  printComparison('compiling them', 'ms', getMedian('tapwall', 0) * 1e3, 'DPDK ACL', getMedian('peer', 0) * 1e3, {
    atMost: 0.1,
  });
}
