import junit, { type Builder } from 'junit-report-builder';
import { listL7Fields, type TableRow } from '../analysis/check/table-rows.ts';
import type { TestFailure } from '../analysis/check/test-table.ts';
import { escapeControlCharacters } from '../flows/escape.ts';
import { formatTestFailure, formatTestRow } from './explanation-text.ts';

/** Returns JUnit XML with one test case per table row. */
export function toJunit(
  file: string,
  rows: readonly TableRow[],
  failures: readonly TestFailure[],
  notes: readonly string[],
): string {
  // The package's types describe an ES module, but it is CommonJS.
  const report = (junit as unknown as Builder).newBuilder();
  const suite = report.testSuite().name(escapeControlCharacters(file));
  for (const note of notes) suite.property('note', escapeControlCharacters(note));
  const failuresByLine = new Map(failures.map((failure) => [failure.line, failure]));
  for (const row of rows) {
    const name = [`line ${row.line}:`, formatTestRow(row), ...listL7Fields(row), row.verdict].join(' ');
    const testCase = suite
      .testCase()
      .className('tapwall')
      .name(escapeControlCharacters(name))
      .file(escapeControlCharacters(file));
    const lines = failuresByLine.has(row.line)
      ? formatTestFailure(file, failuresByLine.get(row.line)!).map(escapeControlCharacters)
      : [];
    if (lines.length > 0) testCase.failure(lines[0]).stacktrace(lines.join('\n'));
  }
  return `${report.build()}\n`;
}
