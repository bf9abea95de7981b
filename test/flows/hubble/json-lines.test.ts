import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { createTempPath, runTapwall } from '../../support/environment.ts';
import { createManifestArgs, DB_POLICY, replayFlowLog, writeFlowLog } from '../../support/flow-log.ts';
import { formatFlowLines, LOG } from '../../support/hubble.ts';

describe('JSON lines', () => {
  test('reports the line number if no flow can be parsed', () => {
    const { status, stderr } = runTapwall([
      'replay',
      createTempPath('cut.json', formatFlowLines(LOG).slice(0, 200)),
      ...createManifestArgs(DB_POLICY),
    ]);
    expect([status, stderr]).toEqual([2, expect.stringContaining('cut.json:1: invalid or truncated JSON')]);
  });

  test.each([
    ['gzip', (text) => gzipSync(text)],
    ['PowerShell', (text) => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le')],
    ['jq', () => LOG.map((item) => JSON.stringify({ flow: item }, null, 2)).join('\n')],
    ['an array with no envelopes', () => JSON.stringify(LOG, null, 2)],
    [
      'log messages and a truncated last line',
      (text) => `connecting\n{"node_status":{}}\n{"lost_events":{"num_events_lost":"3"}}\n${text}{"flow":{"ti`,
    ],
  ])('gives the same verdicts for the format: %s', (_, encode) => {
    const args = createManifestArgs(DB_POLICY);
    expect(replayFlowLog(createTempPath('saved', encode(formatFlowLines(LOG))), ...args).reasons).toEqual(
      replayFlowLog(writeFlowLog(LOG), ...args).reasons,
    );
  });
});
