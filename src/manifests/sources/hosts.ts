import { isSubnet, type Prefix, parseAddressOrSubnet } from '../../net/prefix.ts';
import type { Diagnostic } from '../diagnostic.ts';
import { readObjects } from '../objects.ts';
import type { Manifest } from '../schemas/kinds.ts';
import { HOST_COLUMNS } from './sources.ts';
import type { TableRecord } from './table.ts';

/** Converts each row of a `--hosts` table to a Pod, so that pod selectors match it. */
export function readHosts(
  file: string,
  records: readonly TableRecord[],
  defaultNamespace: string,
  diagnostics: Diagnostic[],
): Manifest[] {
  const lineByName = new Map<string, number>();
  return records.flatMap((record) => {
    const { line } = record;
    try {
      const { namespace = defaultNamespace, name, labels, prefixes } = parseRow(record);
      const firstLine = lineByName.get(`${namespace}/${name}`);
      if (firstLine)
        throw new Error(`${namespace}/${name} is also on line ${firstLine}; list all its addresses in one row`);
      lineByName.set(`${namespace}/${name}`, line);
      const podIPs = prefixes.filter((prefix) => !isSubnet(prefix)).map(({ text }) => ({ ip: text }));
      const value = {
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name, namespace, labels },
        spec: {},
        status: { podIPs },
      };
      const pods = readObjects({ value, origin: { file, getLine: () => line } }, defaultNamespace, diagnostics);
      return pods.map((pod) => ({ ...pod, isFromCluster: false, subnets: prefixes.filter(isSubnet) }));
    } catch (error) {
      diagnostics.push({
        severity: 'error',
        code: 'invalid',
        file,
        line,
        field: '',
        message: (error as Error).message,
      });
      return [];
    }
  });
}

function parseRow({ cells, extraCells }: TableRecord): {
  namespace?: string;
  name: string;
  labels: Record<string, string>;
  prefixes: Prefix[];
} {
  const [, namespace, name] = /^(?:([^/\s]+)\/)?([^/\s]+)$/.exec(cells.get('name')!.toLowerCase()) ?? [];
  if (!name) throw new Error(`"${cells.get('name')}" is not NAME or NAMESPACE/NAME`);
  if (extraCells.length > 0 && cells.size > HOST_COLUMNS.length)
    throw new Error(`"${extraCells[0]}" has no column header; separate the columns with tabs`);
  // Only labels contain "=", so tokens are classified correctly even if a space or comma shifts them to the next cell.
  const tokens = [cells.get('addresses'), cells.get('labels'), ...extraCells].join(' ').split(/[\s,;]+/);
  const labels = new Map<string, string>();
  const prefixes: Prefix[] = [];
  for (const token of tokens.filter((text) => text && text !== '-')) {
    const [, key, value = ''] = /^([^=]*)=(.*)$/.exec(token) ?? [];
    const prefix = parseAddressOrSubnet(token);
    if (prefix) prefixes.push(prefix);
    else if (key === undefined) throw new Error(`"${token}" is not an address, a subnet or a label such as KEY=VALUE`);
    else if ((labels.get(key) ?? value) !== value)
      throw new Error(`label ${key} has two values: "${labels.get(key)}", "${value}"`);
    else labels.set(key, value);
  }
  return { namespace, name, labels: Object.fromEntries(labels), prefixes };
}
