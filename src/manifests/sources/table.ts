import { parse } from 'csv-parse/sync';
import { findClosestMatch, formatSuggestion } from '../suggest.ts';

export interface TableRecord {
  readonly line: number;
  /** Keyed by lowercase column name. */
  readonly cells: ReadonlyMap<string, string>;
  /** Non-empty cells that have no column header. */
  readonly extraCells: readonly string[];
}

/**
 * Parses a tab-, comma-, semicolon- or space-separated table. `columns` are required, in any order. Other columns are
 * ignored, except that a likely typo of an `optional` column is an error.
 */
export function readRecords(
  file: string,
  text: string,
  columns: readonly string[],
  optional: readonly string[] = [],
): TableRecord[] {
  const lines = text.split(/\r\n|\r|\n/);
  const splitNames = (line: string): string[] => line.toLowerCase().split(/[\s,;"]+/);
  // Lines before the header, and Markdown code fences, are skipped.
  const headerIndex = lines.findIndex(
    (line) =>
      !line.startsWith('#') &&
      columns.filter((column) => splitNames(line).includes(column)).length > columns.length / 2,
  );
  if (headerIndex < 0) throw new Error(`${file}: no header row; the columns are ${columns.join(', ')}`);
  const delimiter = ['\t', ',', ';'].find((candidate) => lines[headerIndex]!.includes(candidate));
  const body = lines
    .map((line, i) =>
      i < headerIndex || line.startsWith('```') ? '' : delimiter ? line : line.trim().replace(/\s+/g, ' '),
    )
    .join('\n');
  const [header, ...records] = parseRecords(file, body, delimiter ?? ' ');
  const knownColumns = [...columns, ...optional];
  const headerNames = header!.record.map((name) => name.toLowerCase());
  const stripSeparators = (name: string): string => name.replace(/[-_ ]/g, '');
  const names = headerNames.map(
    (name) => knownColumns.find((column) => stripSeparators(column) === stripSeparators(name)) ?? name,
  );
  const errors = knownColumns.flatMap((column) => {
    const count = names.filter((name) => name === column).length;
    const isRequired = columns.includes(column);
    const isTypo = (name: string): unknown =>
      isRequired ? formatSuggestion(name, [column]) : isColumnTypo(name, column);
    const typo = names.find((name) => !knownColumns.includes(name) && isTypo(name));
    if (count === 1 || (count === 0 && !isRequired && !typo)) return [];
    const hint = count === 0 && typo ? ` (is it "${typo}"?)` : '';
    return `${file}:${headerIndex + 1}: ${count > 1 ? 'more than one' : 'no'} column "${column}"${hint}`;
  });
  if (errors.length > 0) throw new Error(errors.join('\n'));
  const columnCount = names.findLastIndex(Boolean) + 1;
  return records
    .filter(({ record }) => record.join().toLowerCase() !== headerNames.join())
    .map(({ record, line }) => ({
      line,
      cells: new Map(names.flatMap((name, i) => (name ? [[name, record[i] ?? '']] : []))),
      extraCells: record.filter((cell, i) => cell && (i >= columnCount || !names[i])),
    }));
}

/** Allows one edit or a permutation after the first letter. A looser test would match `note` or `cost` to `host`. */
function isColumnTypo(name: string, column: string): boolean {
  const isReordered = [...name].sort().join() === [...column].sort().join();
  return name[0] === column[0] && (isReordered || !!findClosestMatch(name, [column], 1));
}

function parseRecords(file: string, body: string, delimiter: string): { record: string[]; line: number }[] {
  const records: { record: string[]; line: number }[] = [];
  try {
    parse(body, {
      delimiter,
      comment: '#',
      comment_no_infix: true,
      relax_column_count: true,
      relax_quotes: true,
      ltrim: delimiter === ',' || delimiter === ';',
      on_record(cells: string[], { lines }): undefined {
        const record = cells.map((cell) => cell.trim());
        if (record.some(Boolean)) records.push({ record, line: lines });
      },
    });
  } catch (error) {
    throw new Error(`${file}: ${(error as Error).message}`);
  }
  return records;
}
