import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { dump } from 'js-yaml';
import { buildPod, generateCluster, writeManifests } from './cluster.ts';
import {
  getTempPath,
  measureMedians,
  printComparison,
  printHeading,
  printMeasurement,
  TAPWALL_COMMAND,
  timeCommand,
} from './measure.ts';

const createTimer =
  (...args: string[]) =>
  (): number =>
    timeCommand(...TAPWALL_COMMAND, ...args);

/** Writes two manifest files with the same workloads and different policies. */
function writeVersions(workloads: number, policies: number): [string, string] {
  return [11, 12].map((seed) =>
    writeManifests(
      `${workloads}-${policies}-${seed}.yaml`,
      generateCluster({ pods: workloads, apps: workloads, policies }, seed).objects,
    ),
  ) as [string, string];
}

/** Writes a List of pods with as many `managedFields` as an API server adds. */
function writeDump(megabytes: number): string {
  const managedFields = Array.from({ length: 40 }, (_, i) => ({
    manager: `manager-${i}`,
    operation: 'Update',
    fieldsV1: { 'f:spec': { [`f:field${i}`]: {} } },
  }));
  const formatItem = (pod: number): string => {
    const object = buildPod(pod, pod % 2000) as { metadata: object };
    return dump([{ ...object, metadata: { ...object.metadata, managedFields } }]);
  };
  const items = Array.from({ length: Math.round((megabytes * 1e6) / formatItem(9999).length) }, (_, pod) =>
    formatItem(pod),
  );
  writeFileSync(getTempPath('dump.yaml'), `apiVersion: v1\nitems:\n${items.join('')}kind: List\n`);
  return getTempPath('dump.yaml');
}

function measurePeakMegabytes(...args: string[]): number {
  writeFileSync(getTempPath('peak.cjs'), "process.on('exit', () => console.error(process.resourceUsage().maxRSS));");
  const [node, ...rest] = TAPWALL_COMMAND;
  const { stderr } = spawnSync(node!, ['--require', getTempPath('peak.cjs'), ...rest, ...args], { encoding: 'utf8' });
  return (Number(stderr.trim().split('\n').at(-1)) * 1024) / 1e6;
}

export async function benchAnalysis(): Promise<void> {
  printHeading('Workbench, 1,000 workloads and 1,000 policies');
  const [before, after] = writeVersions(1000, 1000);
  const seconds = await measureMedians({
    '`matrix`': createTimer('matrix', '-f', after),
    '`matrix --html`': createTimer('matrix', '-f', after, '--html', getTempPath('matrix.html')),
    '`diff`, every policy changed': createTimer('diff', '-f', after, '--base', before),
  });
  for (const [label, value] of Object.entries(seconds))
    printMeasurement(label, 's', value, label.includes('html') ? {} : { atMost: 2 });

  const createDiffTimer = ([base, changed]: [string, string]): (() => number) =>
    createTimer('diff', '--base', base, '-f', changed);
  const { large, small } = await measureMedians({
    large: createDiffTimer(writeVersions(5000, 50)),
    small: createDiffTimer(writeVersions(1000, 10)),
  });
  printComparison('`diff`, 5,000 barely isolated workloads', 's', large, 'a fifth as many', small, { atMost: 5 });
  printComparison(
    'peak memory, `validate` on one List',
    'MB',
    measurePeakMegabytes('validate', '-f', writeDump(100)),
    'its size',
    100,
    { atMost: 8 },
  );
}
