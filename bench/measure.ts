import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

export const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);
export const TAPWALL_COMMAND = [process.execPath, resolve('dist/tapwall.cjs')];

const tempDirectory = mkdtempSync(join(tmpdir(), 'tapwall-bench-'));
process.on('exit', () => rmSync(tempDirectory, { recursive: true, force: true }));
// Node parses these certificates at every start, which would inflate the baseline of start-up ratios.
delete process.env.NODE_EXTRA_CA_CERTS;

export const getTempPath = (name: string): string => join(tempDirectory, name);

export function computeQuantile(values: readonly number[], fraction: number): number {
  return [...values].sort((a, b) => a - b)[Math.floor(values.length * fraction)]!;
}

export const computeMedian = (values: readonly number[]): number => computeQuantile(values, 0.5);

/** Runs `candidates` round-robin for `rounds` rounds, so that transient noise affects all of them equally. */
export async function collectSamples<K extends string, T>(
  candidates: Record<K, () => T | Promise<T>>,
  rounds = ROUNDS,
): Promise<Record<K, T[]>> {
  const results = {} as Record<K, T[]>;
  for (let round = 0; round < rounds; round++) {
    for (const name in candidates) results[name] = [...(results[name] ?? []), await candidates[name]()];
  }
  return results;
}

export async function measureMedians<K extends string>(
  candidates: Record<K, () => number | Promise<number>>,
  rounds = ROUNDS,
): Promise<Record<K, number>> {
  const results = await collectSamples(candidates, rounds);
  return Object.fromEntries(
    Object.entries<number[]>(results).map(([name, values]) => [name, computeMedian(values)]),
  ) as Record<K, number>;
}

/** Returns the wall-clock seconds that `command` takes. For tapwall, exit status 1 is a result, not a failure. */
export function timeCommand(...command: string[]): number {
  const startTime = performance.now();
  const { status, stderr, error } = spawnSync(command[0]!, command.slice(1), { stdio: ['ignore', 'ignore', 'pipe'] });
  if (status !== 0 && !(status === 1 && command[0] === process.execPath))
    throw error ?? new Error(`${command.join(' ')}: ${stderr}`);
  return (performance.now() - startTime) / 1000;
}

export async function timeCall(run: () => unknown): Promise<number> {
  const startTime = performance.now();
  await run();
  return (performance.now() - startTime) / 1000;
}

export function compileC(name: string, ...flags: string[]): string {
  execFileSync('cc', ['-O2', '-o', getTempPath(name), `bench/peers/${name}.c`, ...flags], { stdio: 'inherit' });
  return getTempPath(name);
}

export const formatQuantity = (value: number, unit: string): string =>
  `${Number(value.toPrecision(3)).toLocaleString('en')} ${unit}`.trim();

export function printHeading(title: string): void {
  console.log(`\n### ${title}\n\n| Work | tapwall | Peer | Ratio | Target |\n| --- | --- | --- | --- | --- |`);
}

export interface PerformanceTarget {
  readonly atLeast?: number;
  readonly atMost?: number;
}

function formatTargetStatus(value: number, unit: string, { atLeast, atMost }: PerformanceTarget): string {
  if (atLeast !== undefined) return `≥ ${atLeast}${unit}, ${value >= atLeast ? 'met' : '**missed**'}`;
  return atMost === undefined ? '' : `≤ ${atMost}${unit}, ${value <= atMost ? 'met' : '**missed**'}`;
}

/** Prints a Markdown table row that compares `value` with `peerValue`. */
export function printComparison(
  label: string,
  unit: string,
  value: number,
  peer: string,
  peerValue: number,
  target: PerformanceTarget = {},
): void {
  const ratio = value / peerValue;
  console.log(
    `| ${label} | ${formatQuantity(value, unit)} | ${peer}: ${formatQuantity(peerValue, unit)} | ${formatQuantity(ratio, '')}x | ${formatTargetStatus(ratio, 'x', target)} |`,
  );
}

/** Prints a Markdown table row for a `value` that has no peer to compare with. */
export function printMeasurement(label: string, unit: string, value: number, target: PerformanceTarget = {}): void {
  console.log(`| ${label} | ${formatQuantity(value, unit)} | | | ${formatTargetStatus(value, ` ${unit}`, target)} |`);
}
