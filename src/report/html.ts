import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { OutputFile } from '../capture/output-file.ts';
import { escapeControlCharacters } from '../flows/escape.ts';
import type { ReportData } from './data.ts';

const readAsset = (name: string): string => readFileSync(new URL(`./page/${name}`, import.meta.url), 'utf8');

/** Writes one self-contained file, whose CSP blocks all network access. The page inserts data only as text nodes. */
export function writeReport(path: string, { rows, ...rest }: ReportData): void {
  const script = readAsset('main.js');
  const policy = `default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-${createHash('sha256').update(script).digest('base64')}'`;
  const metadataJson = JSON.stringify(rest, (_, value) =>
    typeof value === 'string' ? escapeControlCharacters(value) : value,
  );
  const substitutions: Record<string, string> = {
    policy,
    script,
    style: readAsset('style.css'),
    licenses: readAsset('licenses.txt').replaceAll('&', '&amp;').replaceAll('<', '&lt;'),
    data: metadataJson.replaceAll('<', '\\u003c'),
    rows: JSON.stringify(rows),
  };
  const file = new OutputFile(path);
  file.write(readAsset('template.txt').replace(/\{\{(\w+)\}\}/g, (_, name) => substitutions[name]!));
  file.close();
}
