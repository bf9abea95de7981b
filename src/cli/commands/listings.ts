import type { ConnectionPeer, ListResult } from '../../daemon/control/queries.ts';
import type { FlowFilter } from '../../flows/flow-filter.ts';
import { formatSocket } from '../../net/port.ts';
import { buildFlowFilter, sendRequest } from '../control.ts';
import type { ControlFlags } from '../options.ts';
import { EXIT_SUCCESS, formatColumns, formatCount, logToStderr, printResult } from '../terminal.ts';

type Flags = ControlFlags & FlowFilter & { readonly limit: number };
type ListingRow = (string | number)[];

function printListing<T>(
  flags: Flags,
  { total, items }: ListResult<T>,
  header: ListingRow,
  toRow: (item: T) => ListingRow,
): number {
  printResult(flags.output, items, () => formatColumns([header, ...items.map(toRow)]));
  if (total > items.length)
    logToStderr(`showing ${formatCount(items.length)} of ${formatCount(total)}; add a filter, or raise --limit`);
  return EXIT_SUCCESS;
}

export async function runConnectionsCommand(flags: Flags): Promise<number> {
  const formatPeer = ({ endpoint, address, port }: ConnectionPeer, name = endpoint): string =>
    `${formatSocket(address, port)}${name ? ` (${name})` : ''}`;
  const header = ['PROTO', 'CLIENT', 'SERVER', 'STATE', 'FRAMES', 'EXPIRES', 'FROM'];
  const result = await sendRequest(flags, 'connections', { filter: buildFlowFilter(flags), limit: flags.limit });
  return printListing(flags, result, header, ({ client, server, state, verdict, ...rest }) => [
    rest.proto,
    formatPeer(client),
    formatPeer(server, server.endpoint ?? rest.names[0]),
    verdict === 'forwarded' ? state : `${state}, ${verdict}`,
    rest.frames,
    `${rest.expiresInSeconds} s`,
    rest.from ?? '-',
  ]);
}

export async function runNamesCommand(flags: Flags): Promise<number> {
  const result = await sendRequest(flags, 'names', { filter: buildFlowFilter(flags), limit: flags.limit });
  return printListing(flags, result, ['NAME', 'ADDRESS', 'EXPIRES', 'RESOLVER', 'ASKED BY'], (entry) => [
    entry.name,
    entry.address,
    `${entry.expiresInSeconds} s`,
    entry.resolver,
    entry.endpoint ?? entry.from ?? '-',
  ]);
}
