import { compareVersions, type Difference, type DiffResult } from '../../analysis/diff/compare.ts';
import type { BaseOptions } from '../../analysis/diff/inputs.ts';
import { escapeControlCharacters } from '../../flows/escape.ts';
import type { CapturedVerdictChange } from '../../replay/verdict-changes.ts';
import { buildLoadOptions, checkOutputPaths } from '../manifests.ts';
import type { ScopeFlags } from '../options.ts';
import { describeComparison, describeScope } from '../report-subject.ts';
import {
  EXIT_FAILURE,
  EXIT_SUCCESS,
  formatColumns,
  formatNotes,
  formatPlural,
  logToStderr,
  printResult,
} from '../terminal.ts';

interface Flags extends ScopeFlags, BaseOptions {
  readonly failOn: 'any' | 'gained';
  readonly decap?: boolean;
}

/** Keeps the output within GitHub's comment size limit. */
const MAX_MARKDOWN_ROWS = 200;

export async function runDiffCommand(paths: string[], flags: Flags): Promise<number> {
  checkOutputPaths([flags.html], flags, flags.base, paths);
  const options = { ...flags, ...buildLoadOptions(flags), traffic: paths, onWarning: logToStderr };
  const { result, diff, trafficChanges } = await compareVersions(options);
  if (flags.html) {
    const [{ writeReport }, { buildDiffReport }] = await Promise.all([
      import('../../report/html.ts'),
      import('../../report/diff-report.ts'),
    ]);
    const subject = [
      ...describeComparison(flags),
      ...(trafficChanges ? [`Traffic: ${paths.join(', ')}.`] : []),
      ...describeScope(flags),
    ];
    const notes = [...(trafficChanges?.warnings ?? []), ...(result.notes ?? [])];
    writeReport(flags.html, buildDiffReport(diff, trafficChanges, { subject, notes }));
  }
  printResult(
    flags.output,
    result,
    flags.output === 'markdown' ? toMarkdown : toText,
    flags.html === '-' ? process.stderr : process.stdout,
  );
  const { gained, lost, flips: verdictChanges = [] } = result;
  const hasGained = gained.length > 0 || verdictChanges.some(({ isNowAllowed }) => isNowAllowed);
  const hasLost = lost.length > 0 || verdictChanges.some(({ isNowAllowed }) => !isNowAllowed);
  return hasGained || (hasLost && flags.failOn === 'any') ? EXIT_FAILURE : EXIT_SUCCESS;
}

function buildTables({ gained, lost, flips }: DiffResult): { title: string; rows: string[][] }[] {
  const toRow = ({ src, dst, ports, family }: Difference): string[] => [
    src,
    dst,
    family ? `${ports} over ${family}` : ports,
  ];
  const toVerdictChangeRow = ({
    src,
    dst,
    client,
    server,
    proto,
    before,
    after,
    frames,
  }: CapturedVerdictChange): string[] => [src, dst, `${client} -> ${server} ${proto}`, before, after, String(frames)];
  return [
    { title: 'Gained', rows: [['Source', 'Destination', 'Ports'], ...gained.map(toRow)] },
    { title: 'Lost', rows: [['Source', 'Destination', 'Ports'], ...lost.map(toRow)] },
    {
      title: 'Captured connections whose verdict changes',
      rows: [
        ['Source', 'Destination', 'Connection', 'Before', 'After', 'Frames'],
        ...(flips ?? []).map(toVerdictChangeRow),
      ],
    },
  ].filter(({ rows }) => rows.length > 1);
}

function formatSummary({ gained, lost, flips }: DiffResult): string {
  const connectivity =
    gained.length + lost.length === 0
      ? 'no difference in connectivity'
      : `${gained.length} gained, ${lost.length} lost`;
  return flips
    ? `${connectivity}; ${formatPlural(flips.length, 'captured connection changes', 'captured connections change')} verdict`
    : connectivity;
}

function toText(result: DiffResult): string[] {
  const toLines = ({ title, rows: [header, ...rows] }: { title: string; rows: string[][] }): string[] => [
    `${title}:`,
    ...formatColumns([header!.map((cell) => cell.toUpperCase()), ...rows], '  '),
    '',
  ];
  return [...buildTables(result).flatMap(toLines), ...formatNotes(result.notes ?? []), formatSummary(result)];
}

function toMarkdown(result: DiffResult): string[] {
  // A code span disables markup, links and mentions. A backtick would close the span, and a pipe the cell.
  const formatCodeSpan = (text: string): string =>
    `\`${escapeControlCharacters(text)
      .replaceAll('`', '\\u{60}')
      .replace(/\\(?=\|)/g, '\\u{5c}')
      .replaceAll('|', '\\|')}\``;
  const formatRow = (cells: string[]): string => `| ${cells.join(' | ')} |`;
  const toLines = ({ title, rows: [header, ...rows] }: { title: string; rows: string[][] }): string[] => [
    ...['', `#### ${title}`, '', formatRow(header!), formatRow(header!.map(() => '---'))],
    ...rows.slice(0, MAX_MARKDOWN_ROWS).map((row) => formatRow(row.map(formatCodeSpan))),
    ...(rows.length > MAX_MARKDOWN_ROWS
      ? ['', `And ${rows.length - MAX_MARKDOWN_ROWS} more, which \`-o json\` lists.`]
      : []),
  ];
  return [
    `### Network policy: ${formatSummary(result)}`,
    ...(result.notes ?? []).flatMap((note) => ['', `> Note: ${formatCodeSpan(note)}`]),
    ...buildTables(result).flatMap(toLines),
  ];
}
