import { writeFileSync } from 'node:fs';
import type { Network } from '../test/support/network.ts';
import { compareFqdnMemory, createMemoryTestbeds, runDnsperf } from './dns-load.ts';
import {
  addPacketLoss,
  createInspectionTestbed,
  createProxyTestbed,
  listHostNames,
  PROXY,
  startDnsServer,
  startOrigin,
} from './inspection-testbeds.ts';
import { compareTestbeds, type Measurement, measureFrameRate, measureTcpThroughput, runInNetwork } from './live.ts';
import { collectSamples, computeMedian, getTempPath, printHeading, printMeasurement } from './measure.ts';
import { SERVER, type Testbed } from './testbeds.ts';

const HOST_NAMES = listHostNames(1000);
const CURL_TIMEOUT_STATUS = 28;

const DNS_LOOKUP_SCRIPT = `
import socket, struct, sys, time
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.connect((sys.argv[1], 53))
times = []
for n in range(5000):
    query = struct.pack("!6H", n, 0x100, 1, 0, 0, 0) + b"\\x05n%04d\\x07example\\x03com\\0\\0\\1\\0\\1" % n
    started = time.perf_counter()
    dns.send(query)
    dns.recv(512)
    times.append(time.perf_counter() - started)
print(sorted(times)[4950] * 1000)`;

async function measureHttpRate({ client, pid }: Testbed, ...wrkOptions: string[]): Promise<Measurement> {
  writeFileSync(
    getTempPath('paths.lua'),
    'n = 0\nfunction request() n = n + 1; return wrk.format(nil, "/orders/" .. n) end',
  );
  const { stdout } = await client.run(
    'wrk',
    '-t1',
    '-c32',
    '-d2s',
    ...wrkOptions,
    '-s',
    getTempPath('paths.lua'),
    `http://${pid ? SERVER : PROXY}/`,
  );
  if (/Non-2xx|Socket errors/.test(stdout)) throw new Error(stdout);
  return { value: Number(/Requests\/sec: +([\d.]+)/.exec(stdout)![1]) / 1000 };
}

async function measureGrpcRate({ client, pid }: Testbed): Promise<Measurement> {
  writeFileSync(getTempPath('message'), Buffer.of(0, 0, 0, 0, 2, 8, 1));
  const headers = ['-H', 'content-type: application/grpc', '-H', 'te: trailers'];
  const url = `http://${pid ? SERVER : PROXY}:81/shop.Orders/Get`;
  const { stdout } = await client.run('h2load', '-c8', '-m8', '-D2', '-d', getTempPath('message'), ...headers, url);
  // As a proxy, nginx fails a few calls in 10,000 when the server responds before it has read the request.
  if (pid && !/ 0 failed, 0 errored/.test(stdout)) throw new Error(stdout);
  return { value: Number(/(\d+) succeeded/.exec(stdout)![1]) / 2000 };
}

async function measureLookupRate(testbed: Testbed): Promise<Measurement> {
  return { value: (await runDnsperf(testbed, HOST_NAMES, '-l', '2')) / 1000 };
}

async function measureDownloadRate({ client }: Testbed): Promise<Measurement> {
  const options = ['-fsS', '--noproxy', '*', '-m', '3', '-o', '/dev/null', '-w', '%{speed_download}'];
  const { status, stdout, stderr } = await client.run('curl', ...options, `http://${SERVER}/download`);
  if (status !== CURL_TIMEOUT_STATUS || Number(stdout) === 0) throw new Error(`curl exited with ${status}: ${stderr}`);
  return { value: Number(stdout) / 1e6 };
}

/** Adds packet loss to `tapwall` and `l4Only` permanently. */
async function compareLossyDownloads(network: Network, tapwall: Testbed, l4Only: Testbed): Promise<void> {
  const testbeds = {
    tapwall: addPacketLoss(network, tapwall, 1),
    'with no L7 rules': addPacketLoss(network, l4Only, 1),
  };
  for (const testbed of Object.values(testbeds)) await startOrigin(testbed);
  await compareTestbeds('a download under an HTTP rule, 1% loss', 'MB/s', measureDownloadRate, testbeds, {
    'with no L7 rules': { atLeast: 0.8 },
  });
}

export function benchInspection(): Promise<void> {
  return runInNetwork(async (network) => {
    printHeading('Names and requests');
    const memoryTestbeds = await createMemoryTestbeds(network);
    const tapwall = await createInspectionTestbed(network, true);
    const l4Only = await createInspectionTestbed(network, false);
    const proxy = await createProxyTestbed(network);
    for (const testbed of [tapwall, l4Only, proxy]) await startOrigin(testbed);
    for (const testbed of [tapwall, l4Only]) await startDnsServer(testbed, HOST_NAMES, 30);
    const testbeds = { tapwall, 'with no L7 rules': l4Only };
    await compareTestbeds('DNS lookups, 200 wildcard patterns', 'k/s', measureLookupRate, testbeds, {
      'with no L7 rules': { atLeast: 0.9 },
    });
    const createLookupTimer =
      ({ client }: Testbed) =>
      async (): Promise<number> =>
        Number((await client.run('python3', '-c', DNS_LOOKUP_SCRIPT, SERVER)).stdout);
    const times = await collectSamples({ inspected: createLookupTimer(tapwall), plain: createLookupTimer(l4Only) });
    printMeasurement(
      'added to a DNS lookup, 99th percentile',
      'ms',
      computeMedian(times.inspected) - computeMedian(times.plain),
      {
        atMost: 0.3,
      },
    );
    const measureConnectionRate = (testbed: Testbed) => measureHttpRate(testbed, '-H', 'Connection: close');
    await compareTestbeds('one-request HTTP connections', 'k/s', measureConnectionRate, testbeds, {
      'with no L7 rules': { atLeast: 0.9 },
    });
    const proxied = { tapwall, 'nginx as a proxy': proxy };
    const targets = { 'nginx as a proxy': { atLeast: 1 } };
    await compareTestbeds('HTTP requests, 32 connections', 'k/s', measureHttpRate, proxied, targets);
    await compareTestbeds('gRPC calls, 8 connections of 8 streams', 'k/s', measureGrpcRate, proxied, targets);
    await compareTestbeds('a TCP stream that no L7 rule covers', 'Gbit/s', measureTcpThroughput, testbeds, {
      'with no L7 rules': { atLeast: 0.95 },
    });
    await compareTestbeds('64-byte frames that none covers', 'kframes/s', measureFrameRate, testbeds, {
      'with no L7 rules': { atLeast: 0.95 },
    });
    await compareLossyDownloads(network, tapwall, l4Only);
    await compareFqdnMemory(memoryTestbeds);
  });
}
