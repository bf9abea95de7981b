import { readSource } from '../../manifests/sources/sources.ts';
import type { Cluster } from '../../policy/cluster.ts';
import type { CheckOptions } from './check.ts';
import { parseTestTable, type TableRow } from './table-rows.ts';
import { TableTest, type TestResult } from './test-table.ts';

/** Reads the test table at `path` and evaluates its rows. `file` is the table's name in messages. */
export async function runTestFile(
  cluster: Cluster,
  path: string,
  options: CheckOptions,
): Promise<{ file: string; rows: TableRow[]; result: TestResult }> {
  const source = await readSource(path);
  const rows = parseTestTable(source);
  const result = new TableTest(cluster, rows, options).run(source.file, rows);
  const notes = [...cluster.omissions, ...(result.notes ?? [])];
  return { file: source.file, rows, result: { ...result, notes: notes.length > 0 ? notes : undefined } };
}
