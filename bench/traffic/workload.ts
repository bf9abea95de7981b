import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { OutputFile } from '../../src/capture/output-file.ts';
import { buildPcapHeader } from '../../src/capture/pcap.ts';
import { createRandom } from '../cluster.ts';
import { writeFrame } from './frames.ts';
import { buildPolicies, buildWorkloads, POLICY_SETS, type PolicySet } from './manifests.ts';
import { SessionGenerator, type SessionOptions } from './sessions.ts';

export interface WorkloadOptions extends SessionOptions {
  readonly frameCount: number;
  readonly isIpv6?: boolean;
  readonly patternCount?: number;
}

export interface Workload {
  readonly frameCount: number;
  readonly capturePath: string;
  /** The pods and Services. */
  readonly clusterPath: string;
  readonly policyPaths: Record<PolicySet, string>;
  readonly expectedDropCounts: Record<PolicySet, number>;
}

const CONCURRENT_SESSION_COUNT = 500;
const FRAME_INTERVAL_MICROSECONDS = 40;

/** Interleaves sessions at random, and returns each policy set's drop count. A shorter capture is a prefix. */
function writeSessions(path: string, options: WorkloadOptions): Record<PolicySet, number> {
  const nextRandom = createRandom(4);
  const generator = new SessionGenerator(options);
  const frameStacks = Array.from({ length: CONCURRENT_SESSION_COUNT }, () => generator.generateSession().reverse());
  const dropCounts = { l4: 0, fqdn: 0, l7: 0 };
  const file = new OutputFile(path);
  file.write(buildPcapHeader());
  for (let frameIndex = 0; frameIndex < options.frameCount; frameIndex++) {
    const sessionIndex = nextRandom(CONCURRENT_SESSION_COUNT);
    if (frameStacks[sessionIndex]!.length === 0) frameStacks[sessionIndex] = generator.generateSession().reverse();
    const frame = frameStacks[sessionIndex]!.pop()!;
    writeFrame(file, frame, frameIndex * FRAME_INTERVAL_MICROSECONDS, options.isIpv6 ?? false);
    for (const policySet of frame.droppedBy ?? []) dropCounts[policySet]++;
  }
  file.close();
  return dropCounts;
}

/** Writes a capture of cluster traffic, the cluster's manifests and the three policy sets to `outputDirectory`. */
export function writeWorkload(outputDirectory: string, options: WorkloadOptions): Workload {
  mkdirSync(outputDirectory, { recursive: true });
  const writeList = (name: string, items: object[]): string => {
    const path = join(outputDirectory, `${name}.json`);
    writeFileSync(path, JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
    return path;
  };
  const capturePath = join(outputDirectory, 'traffic.pcap');
  return {
    frameCount: options.frameCount,
    capturePath,
    clusterPath: writeList('cluster', buildWorkloads()),
    policyPaths: Object.fromEntries(
      POLICY_SETS.map((policySet) => [policySet, writeList(policySet, buildPolicies(policySet, options.patternCount))]),
    ) as Record<PolicySet, string>,
    expectedDropCounts: writeSessions(capturePath, options),
  };
}
