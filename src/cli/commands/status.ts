import type { FirewallStatus } from '../../daemon/control/status.ts';
import { getQualifiedName } from '../../manifests/schemas/kinds.ts';
import { sendRequest } from '../control.ts';
import type { ControlFlags } from '../options.ts';
import { formatTotals } from '../summary-text.ts';
import { EXIT_SUCCESS, formatColumns, formatCount, formatNotes, formatPlural, printResult } from '../terminal.ts';
import { formatPortBinding } from './port.ts';

export async function runStatusCommand(flags: ControlFlags): Promise<number> {
  printResult(flags.output, await sendRequest(flags, 'status'), formatStatus);
  return EXIT_SUCCESS;
}

function formatStatus({
  revision,
  enforcedSince,
  reloads,
  cluster,
  logs,
  ports,
  endpoints,
  policies,
  counters,
  tables,
  notes,
}: FirewallStatus): string[] {
  const portRows = ports.map((port) => [
    port.name,
    port.state,
    formatPortBinding(port),
    port.mac ?? '-',
    port.rxFrames,
    port.rxErrors,
    port.txFrames,
    port.txDrops,
  ]);
  const endpointRows = endpoints.map(({ name, identity, ingress, egress, addresses }) => [
    name,
    String(identity),
    ingress,
    egress,
    addresses.join(' '),
  ]);
  const policyRows = policies.map(({ kind, namespace = '', name, status }) => {
    const { type, message } = status.conditions.at(-1)!;
    return [`${kind} ${getQualifiedName({ namespace, name })}`, type === 'Accepted' ? type : `${type}: ${message}`];
  });
  return [
    `revision ${revision}, in force since ${enforcedSince}`,
    ...(cluster
      ? [
          `${cluster.name}: ${cluster.isConnected ? 'connected' : `out of contact, policy age ${Math.round(cluster.ageSeconds)} s: ${cluster.error}`}`,
        ]
      : []),
    ...logs.flatMap(({ path, error, eventsLost }) =>
      error ? `the log ${path} is failing: ${error}; ${formatPlural(eventsLost, 'event')} lost` : [],
    ),
    ...(reloads.error ? `the last reload failed: ${reloads.error}`.split('\n') : []),
    ...formatNotes(notes),
    '',
    ...formatColumns([['PORT', 'STATE', 'BOUND TO', 'MAC', 'RX', 'RX ERRORS', 'TX', 'TX DROPS'], ...portRows]),
    '',
    ...formatColumns([['ENDPOINT', 'IDENTITY', 'INGRESS', 'EGRESS', 'ADDRESSES'], ...endpointRows]),
    '',
    ...formatColumns([['POLICY', 'CONDITION'], ...policyRows]),
    '',
    ...formatTotals(counters),
    `${formatPlural(counters.responses, 'deny response')}, ${formatCount(counters.responsesRateLimited)} withheld by the rate limit; ${formatPlural(counters.eventsLost, 'flow event')} lost`,
    `${formatCount(tables.flows)} of ${formatPlural(tables.maxFlows, 'flow')}, ${formatPlural(tables.heldBytes, 'byte')} held, ${formatPlural(tables.learnedAddresses, 'named address', 'named addresses')}, ${formatPlural(tables.identities, 'identity', 'identities')} in ${formatCount(tables.policyBytes / 1024)} KiB of tables`,
  ];
}
