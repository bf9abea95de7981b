import { readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Network } from '../test/support/network.ts';
import { createInspectionTestbed, listHostNames, startDnsServer } from './inspection-testbeds.ts';
import { getTempPath, printComparison } from './measure.ts';
import { SERVER, type Testbed } from './testbeds.ts';

const UNIQUE_NAME_COUNT = 150_000;
const TTL_SECONDS = 10;
/** Exceeds TTL_SECONDS, so that the expiry sweep and V8's garbage collector have run. */
const IDLE_SECONDS = 40;

/** Returns lookups a second. Throws if a response is not NOERROR, or if 1% of the queries or more are lost. */
export async function runDnsperf({ client }: Testbed, names: string[], ...limitOptions: string[]): Promise<number> {
  const queriesPath = getTempPath('queries');
  writeFileSync(queriesPath, names.map((name) => `${name} A\n`).join(''));
  const options = ['-s', SERVER, '-d', queriesPath, '-c', '32', '-q', '64', '-t', '1', ...limitOptions];
  const { stdout, stderr } = await client.run('dnsperf', ...options);
  if (!/Response codes: +NOERROR \d+ \(100\.00%\)\n/.test(stdout) || !/Queries lost: +\d+ \(0\./.test(stdout))
    throw new Error(`dnsperf: ${stdout}${stderr}`);
  return Number(/Queries per second: +([\d.]+)/.exec(stdout)![1]);
}

const readResidentMegabytes = ({ pid }: Testbed): number =>
  Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) / 1024;

/** Call this long before `compareFqdnMemory`, so that V8 has freed the start-up garbage by then. */
export async function createMemoryTestbeds(network: Network): Promise<{ tapwall: Testbed; l4Only: Testbed }> {
  const options = ['--dns-min-ttl', String(TTL_SECONDS)];
  return {
    tapwall: await createInspectionTestbed(network, true, options),
    l4Only: await createInspectionTestbed(network, false, options),
  };
}

/** Runs once, whatever BENCH_ROUNDS is, because each round would need new daemons and IDLE_SECONDS. */
export async function compareFqdnMemory({ tapwall, l4Only }: { tapwall: Testbed; l4Only: Testbed }): Promise<void> {
  const printMemory = (label: string): void =>
    printComparison(label, 'MB', readResidentMegabytes(tapwall), 'with no L7 rules', readResidentMegabytes(l4Only));
  const names = listHostNames(UNIQUE_NAME_COUNT);
  for (const testbed of [l4Only, tapwall]) await startDnsServer(testbed, names, TTL_SECONDS);
  printMemory('resident memory, before any lookup');
  for (const testbed of [l4Only, tapwall]) await runDnsperf(testbed, names, '-n', '1', '-l', '120');
  printMemory('after 150,000 lookups of different names');
  await sleep(IDLE_SECONDS * 1000);
  printMemory('after they expire');
}
