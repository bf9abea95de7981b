import { buildMatrix, qualifyScope } from '../../analysis/connectivity.ts';
import { buildBaselineTable } from '../../analysis/reachability/baseline-table.ts';
import type { Matrix } from '../../analysis/reachability/matrix.ts';
import { formatLinkPorts, toCsv, toDot, toJson, toMermaid, toTsv } from '../../analysis/reachability/matrix-formats.ts';
import { escapeControlCharacters } from '../../flows/escape.ts';
import { checkOutputPaths, loadFromFlags } from '../manifests.ts';
import type { ScopeFlags } from '../options.ts';
import { describeScope, formatSources } from '../report-subject.ts';
import { EXIT_SUCCESS, formatNotes, logToStderr, writeChunks, writeLines } from '../terminal.ts';

const COMMENT_PREFIXES: Record<string, string> = { text: '', csv: '# ', tsv: '# ', dot: '// ', mermaid: '%% ' };

export async function runMatrixCommand(
  flags: ScopeFlags & { readonly from?: string[]; readonly to?: string[] },
): Promise<number> {
  checkOutputPaths([flags.html], flags);
  const cluster = await loadFromFlags(flags);
  const { matrix, assumptions, notes } = buildMatrix(cluster, flags);
  for (const line of formatNotes(assumptions)) logToStderr(line);
  if (flags.html) {
    const [{ writeReport }, { buildMatrixReport }] = await Promise.all([
      import('../../report/html.ts'),
      import('../../report/matrix-report.ts'),
    ]);
    const subject = [`The connections that are allowed under ${formatSources(flags)}.`, ...describeScope(flags)];
    writeReport(flags.html, buildMatrixReport(matrix, { subject, notes }));
    if (flags.html === '-') return EXIT_SUCCESS;
  }
  const formatters: Record<string, (matrix: Matrix) => Iterable<string>> = {
    text: toText,
    json: () => toJson(matrix, notes),
    csv: toCsv,
    tsv: () => [toTsv(buildBaselineTable(cluster, matrix, qualifyScope(flags)))],
    dot: toDot,
    mermaid: toMermaid,
  };
  await writeChunks(formatters[flags.output]!(matrix));
  if (flags.output in COMMENT_PREFIXES)
    writeLines(process.stdout, formatNotes(cluster.omissions, COMMENT_PREFIXES[flags.output]));
  return EXIT_SUCCESS;
}

function* toText(matrix: Matrix): Generator<string> {
  const header = ['SOURCE', 'DESTINATION'] as const;
  const [sources, destinations] = [new Set<string>([header[0]]), new Set<string>([header[1]])];
  for (const { src, dst } of matrix.links()) {
    sources.add(src.name);
    destinations.add(dst.name);
  }
  const [sourceCells, destinationCells] = [sources, destinations].map((names) => {
    const width = [...names].reduce((maxWidth, name) => Math.max(maxWidth, escapeControlCharacters(name).length), 0);
    return new Map([...names].map((name) => [name, escapeControlCharacters(name).padEnd(width + 2)]));
  }) as [Map<string, string>, Map<string, string>];
  yield `${sourceCells.get(header[0])}${destinationCells.get(header[1])}PORTS\n`;
  for (const link of matrix.links())
    yield `${sourceCells.get(link.src.name)}${destinationCells.get(link.dst.name)}${escapeControlCharacters(formatLinkPorts(matrix, link))}\n`;
}
