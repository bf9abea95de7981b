import type { SourceFile } from '../../manifests/sources/sources.ts';
import { readRecords } from '../../manifests/sources/table.ts';
import type { Request } from './request.ts';

const COLUMNS = ['src', 'dst', 'proto', 'port', 'verdict'] as const;
type Column = (typeof COLUMNS)[number];

/** The optional columns, which are named after `check`'s options. */
const REQUEST_COLUMNS = ['method', 'path', 'host', 'header', 'server-name', 'query'];

export interface TableRow extends Record<Column, string>, Request {
  readonly line: number;
}

/** Parses a table of expected verdicts. Columns may be in any order, and unknown columns are ignored. */
export function parseTestTable({ file, text }: SourceFile): TableRow[] {
  return readRecords(file, text, COLUMNS, REQUEST_COLUMNS).map(({ line, cells }) => {
    const [method, path, host, header, serverName, query] = REQUEST_COLUMNS.map((name) => {
      const value = cells.get(name);
      if (value === '*')
        throw new Error(`${file}:${line}: the ${name} must be one value, not *; leave it empty to test the port alone`);
      return value === '-' ? undefined : value || undefined;
    });
    const required = Object.fromEntries(COLUMNS.map((column) => [column, cells.get(column)])) as Record<Column, string>;
    return { line, method, path, host, headers: header?.split('\n'), serverName, query, ...required };
  });
}

/** Returns the L7 fields that are set. Empty for an L3/L4 row. */
export function listL7Fields({ method, path, host, headers = [], serverName, query }: Request): string[] {
  return [method, path, host, ...headers, serverName, query].filter((field) => field !== undefined);
}
