import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { Counter, Gauge, Registry } from 'prom-client';
import { getHealthStatus, type HealthStatus, type PortStatus } from '../control/status.ts';
import type { ControlPlane } from '../control-plane.ts';
import type { HitStatistics } from './hit-statistics.ts';

type Samples = number | [Record<string, string>, number][];

/** Endpoints or policies beyond this count are aggregated under the label value `other`. */
const MAX_LABEL_VALUES = 1000;

function limitCardinality(label: string, samples: Exclude<Samples, number>): Samples {
  const values = new Set<string>();
  return samples.map(([labels, count]) => {
    if (values.size < MAX_LABEL_VALUES) values.add(labels[label]!);
    return [values.has(labels[label]!) ? labels : { ...labels, [label]: 'other' }, count];
  });
}

/** A metric whose name ends in `_total` is a counter. */
function listMetrics(
  { counters, tables, ports, reloads, revision, enforcedSince, cluster, logs }: HealthStatus,
  hits: HitStatistics,
): [string, string, Samples][] {
  const sampleByPort = (getValue: (port: PortStatus) => number): Samples =>
    ports.map((port) => [{ port: port.name }, getValue(port)]);
  const toSamples = (label: string, values: Record<string, number>): Samples =>
    Object.entries(values).map(([key, value]) => [{ [label]: key }, value]);
  const { forwarded, audited, dropped } = counters;
  return [
    ['frames_total', 'Frames evaluated', toSamples('verdict', { forwarded: forwarded - audited, audited, dropped })],
    ['drops_total', 'Frames dropped, by reason', toSamples('reason', counters.reasons)],
    [
      'endpoint_verdicts_total',
      'Connections allowed and packets denied, for each endpoint',
      limitCardinality(
        'endpoint',
        Array.from(hits.byEndpoint.values(), ({ count, ...labels }) => [labels, count]),
      ),
    ],
    [
      'policy_hits_total',
      "Connections allowed and packets denied by a policy's rules",
      limitCardinality(
        'policy',
        Array.from(hits.updatePolicyTotals(), ([policy, count]) => [{ policy }, count]),
      ),
    ],
    ['hits_uncounted_total', 'Verdicts omitted from the hit counters: too many distinct keys', hits.uncounted],
    [
      'deny_responses_total',
      'Responses to denied packets',
      toSamples('outcome', { sent: counters.responses, rate_limited: counters.responsesRateLimited }),
    ],
    ['events_lost_total', 'Flow events lost to a slow reader or a failing log', counters.eventsLost],
    ['log_failing', '1 while a log cannot be written', logs.map(({ path, error }) => [{ path }, Number(!!error)])],
    [
      'reloads_total',
      'Reloads of the manifest files',
      toSamples('outcome', { succeeded: reloads.succeeded, failed: reloads.failed }),
    ],
    ['port_received_frames_total', 'Frames read from a port', sampleByPort((port) => port.rxFrames)],
    ['port_received_bytes_total', 'Bytes read from a port', sampleByPort((port) => port.rxBytes)],
    ['port_receive_errors_total', 'Frames that were truncated or unreadable', sampleByPort((port) => port.rxErrors)],
    ['port_sent_frames_total', 'Frames written to a port', sampleByPort((port) => port.txFrames)],
    ['port_sent_bytes_total', 'Bytes written to a port', sampleByPort((port) => port.txBytes)],
    ['port_send_drops_total', 'Frames dropped on transmit', sampleByPort((port) => port.txDrops)],
    [
      'port_attached',
      '1 if the port has its device and endpoint',
      sampleByPort((port) => Number(port.state === 'attached')),
    ],
    ['flows', 'Connections tracked', tables.flows],
    ['flows_limit', 'Size of the connection table', tables.maxFlows],
    ['learned_addresses', 'Addresses in the FQDN cache', tables.learnedAddresses],
    ['identities', 'Identities in the compiled policy', tables.identities],
    ['cluster_connected', '1 while the API server is being watched', cluster ? Number(cluster.isConnected) : []],
    ['cluster_policy_age_seconds', 'Time since the API server was last reachable', cluster?.ageSeconds ?? []],
    ['policy_revision', 'The active policy revision', revision],
    ['policy_timestamp_seconds', 'Compilation time of the active revision', Date.parse(enforcedSince) / 1000],
  ];
}

function buildRegistry(controlPlane: ControlPlane): Registry {
  const registry = new Registry();
  for (const [name, help, value] of listMetrics(getHealthStatus(controlPlane), controlPlane.hits)) {
    const samples: Exclude<Samples, number> = typeof value === 'number' ? [[{}, value]] : value;
    if (samples.length === 0 && !name.endsWith('_total')) continue;
    const definition = {
      name: `tapwall_${name}`,
      help,
      labelNames: Object.keys(samples[0]?.[0] ?? {}),
      registers: [registry],
    };
    const metric = name.endsWith('_total') ? new Counter(definition) : new Gauge(definition);
    for (const [labels, sample] of samples) metric.inc(labels, sample);
  }
  return registry;
}

/** `address` is `PORT`, for loopback, or `HOST:PORT`. */
export async function serveMetrics(address: string, controlPlane: ControlPlane): Promise<Server> {
  const [, host, port] = /^(?:\[?(.*?)\]?:)?(\d{1,5})$/.exec(address) ?? [];
  if (!port || Number(port) > 65535) throw new Error(`--metrics ${address}: expected PORT or HOST:PORT`);
  const server = createServer(async (request, response) => {
    if (request.url?.split('?')[0] !== '/metrics') return void response.writeHead(404).end('see /metrics\n');
    await controlPlane.forwarder.send({ type: 'flushHits' });
    const registry = buildRegistry(controlPlane);
    response.setHeader('content-type', registry.contentType).end(await registry.metrics());
  });
  await once(server.listen(Number(port), host || '127.0.0.1'), 'listening').catch((error) =>
    Promise.reject(new Error(`--metrics ${address}: ${error.message}`)),
  );
  return server;
}
