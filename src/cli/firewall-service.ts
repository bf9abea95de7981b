import type { Server } from 'node:http';
import { join } from 'node:path';
import { Checker, type ConnectionQuery } from '../analysis/check/check.ts';
import { buildPcapHeader } from '../capture/pcap.ts';
import { preparePcapAppend } from '../capture/pcap-append.ts';
import { createOperations } from '../daemon/control/operations.ts';
import { getLiveCheckInputs } from '../daemon/control/queries.ts';
import { serveControl } from '../daemon/control/server.ts';
import { getHealthStatus } from '../daemon/control/status.ts';
import { ControlPlane } from '../daemon/control-plane.ts';
import type { FileOptions } from '../daemon/file-source.ts';
import type { PortSpec } from '../daemon/port-spec.ts';
import { getRuntimeDirectory } from '../daemon/runtime-directory.ts';
import { LogFile } from '../daemon/telemetry/log-file.ts';
import { parseEthertype } from '../packet/ethertypes.ts';
import { scheduleExit, waitForStopSignal } from './exit.ts';
import { buildLoadOptions, checkOutputPaths } from './manifests.ts';
import type { LiveFlags } from './options.ts';
import { formatTotals } from './summary-text.ts';
import { describeError, EXIT_SUCCESS, formatPlural, logToStderr } from './terminal.ts';

const DEFAULT_MAX_FLOWS = 1 << 20;
const FLUSH_TIMEOUT_MILLISECONDS = 2000;

export type ControlApi = ReturnType<typeof createControlApi>;

/** The daemon's operations, and `check`, which needs the analysis layer. */
function createControlApi(firewall: ControlPlane) {
  return {
    ...createOperations(firewall),
    async check(query: {
      ends: [src: string, dst: string, port: string];
      namespace?: string;
      request: ConnectionQuery;
    }) {
      const { compiled, ...options } = await getLiveCheckInputs(firewall);
      const namespace = query.namespace ?? options.namespace;
      return Checker.fromQuery(compiled, query.ends, { ...options, namespace }).check(...query.ends, query.request);
    },
  };
}

/** Runs a firewall with its control socket and logs until SIGINT or SIGTERM. Calls `onReady` once it is enforcing. */
export async function runFirewall(
  flags: LiveFlags,
  specs: readonly PortSpec[],
  onReady: (firewall: ControlPlane, socket: string) => unknown,
  createExtraManifests?: FileOptions['createExtraManifests'],
): Promise<number> {
  const loadOptions = buildLoadOptions(flags);
  checkOutputPaths([flags.flows, flags.dropped], flags);
  // Ignore write errors, so that a closed terminal or pipe does not stop the firewall.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
  let onSighup = (): void => {};
  process.on('SIGHUP', () => onSighup());
  const passedEthertypes = (flags.passEthertype ?? []).flatMap((list) => list.split(',')).map(parseEthertype);
  const socket = flags.socket ?? join(getRuntimeDirectory(), `${process.pid}.sock`);
  const firewall = await ControlPlane.create({
    ...loadOptions,
    createExtraManifests,
    specs,
    stateDirectory: flags.state,
    passedEthertypes,
    allowsTakeOver: flags.takeOver ?? false,
    auditMode: flags.policyAuditMode ?? false,
    maxFlows: flags.maxFlows ?? DEFAULT_MAX_FLOWS,
    responses: { egress: flags.policyDenyResponse, ingress: flags.ingressDenyResponse },
    dns: { refusal: flags.dnsRefusal, minTtl: flags.dnsMinTtl },
    log: logToStderr,
  });
  const reloadManifests = (): void => void firewall.reload().catch(() => {});
  onSighup = reloadManifests;
  const stopRequested = waitForStopSignal();

  const servers: Server[] = [];
  let stopWatching: (() => Promise<void>) | undefined;
  try {
    servers.push(await serveControl(createControlApi(firewall), socket));
    if (flags.metrics)
      servers.push(await (await import('../daemon/telemetry/metrics.ts')).serveMetrics(flags.metrics, firewall));
    await firewall.open();
    if (flags.flows) await firewall.events.sendFlows(new LogFile(flags.flows, logToStderr), flags.flowsFormat);
    if (flags.dropped) {
      if (flags.dropped !== '-') preparePcapAppend(flags.dropped, logToStderr);
      await firewall.events.sendDropped(new LogFile(flags.dropped, logToStderr, buildPcapHeader()));
    }
    if (flags.watch)
      stopWatching = await firewall.policyStore.sources.files.watch(reloadManifests, (error) =>
        logToStderr(`--watch: ${describeError(error)}`),
      );
    await firewall.start();
    await onReady(firewall, socket);
    await stopRequested;
  } finally {
    onSighup = () => {};
    await stopWatching?.();
    for (const server of servers) server.close();
    await firewall.stop();
    await firewall.events.flushLogs(FLUSH_TIMEOUT_MILLISECONDS);
  }
  const { counters, logs } = getHealthStatus(firewall);
  for (const { path, eventsLost } of logs)
    if (eventsLost > 0) logToStderr(`${path}: ${formatPlural(eventsLost, 'event')} lost`);
  logToStderr(formatTotals(counters).join('\n'));
  // A blocked log pipe would otherwise keep the process alive.
  scheduleExit();
  return EXIT_SUCCESS;
}
