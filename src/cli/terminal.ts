import { once } from 'node:events';
import { getSystemErrorMap } from 'node:util';
import { escapeControlCharacters, toEscapedJson } from '../flows/escape.ts';

const BATCH_CHARACTERS = 1 << 16;

export const EXIT_SUCCESS = 0;
export const EXIT_FAILURE = 1;
export const EXIT_ERROR = 2;
export const EXIT_INTERRUPTED = 130;

export function writeLines(stream: NodeJS.WritableStream, lines: readonly string[]): void {
  if (lines.length > 0) stream.write(`${lines.map(escapeControlCharacters).join('\n')}\n`);
}

/** Streams `chunks` to stdout with backpressure, so that a large result is never buffered whole. */
export async function writeChunks(chunks: Iterable<string>): Promise<void> {
  let batch = '';
  for (const chunk of chunks) {
    batch += chunk;
    if (batch.length < BATCH_CHARACTERS) continue;
    if (!process.stdout.write(batch)) await once(process.stdout, 'drain');
    batch = '';
  }
  process.stdout.write(batch);
}

export function formatNotes(notes: readonly string[], prefix = ''): string[] {
  return notes.map((note) => `${prefix}note: ${note}`);
}

/** Writes `result` as JSON if `format` is 'json', and otherwise as formatted by `toLines`. */
export function printResult<T>(
  format: string,
  result: T,
  toLines: (result: T) => string[],
  stream: NodeJS.WritableStream = process.stdout,
): void {
  if (format === 'json') stream.write(`${toEscapedJson(result, 2)}\n`);
  else writeLines(stream, toLines(result));
}

export function logToStderr(message: string): void {
  writeLines(process.stderr, message.split('\n'));
}

/** Formats `error` for the user. Only a TypeError or ReferenceError includes a stack trace. */
export function describeError(error: unknown): string {
  const { errno, path, message, stack } = error as NodeJS.ErrnoException;
  if (error instanceof TypeError || error instanceof ReferenceError) return `internal error: ${stack}`;
  const errnoDescription = errno === undefined ? undefined : getSystemErrorMap().get(errno)?.[1];
  return errnoDescription && path ? `${path}: ${errnoDescription}` : message;
}

/** Pads table cells to their column's width. Numeric columns are right-aligned. */
export function formatColumns(rows: readonly (readonly (string | number)[])[], indent = ''): string[] {
  const texts = rows.map((row) =>
    row.map((cell) => (typeof cell === 'number' ? formatCount(cell) : escapeControlCharacters(cell))),
  );
  const widths = (texts[0] ?? []).map((_, column) =>
    texts.reduce((width, row) => Math.max(width, row[column]!.length), 0),
  );
  const isNumeric = (column: number): boolean => typeof rows.at(-1)![column] === 'number';
  return texts.map(
    (row) =>
      indent +
      row
        .map((text, i) => (isNumeric(i) ? text.padStart(widths[i]!) : text.padEnd(widths[i]!)))
        .join('  ')
        .trimEnd(),
  );
}

export function formatCount(count: number): string {
  return String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',');
}

export function formatPlural(count: number, singular: string, pluralForm = `${singular}s`): string {
  return `${formatCount(count)} ${count === 1 ? singular : pluralForm}`;
}
