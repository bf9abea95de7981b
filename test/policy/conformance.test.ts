import { describe, expect, test } from 'vitest';
import { parseTestTable } from '../../src/analysis/check/table-rows.ts';
import { TableTest } from '../../src/analysis/check/test-table.ts';
import { load } from '../../src/index.ts';
import { listCorpusFiles, readCorpusFile } from '../support/corpus.ts';
import { CORPUS, hasCorpus, parseTsv } from '../support/environment.ts';

describe.skipIf(!hasCorpus)('verdicts match the upstream conformance tests', () => {
  test.each(listCorpusFiles('conformance', /^(np|e2e|anp|cnp)-/))('%s', async (name) => {
    const cluster = await load({ files: [`${CORPUS}/conformance/${name}/manifests`] });
    for (const file of listCorpusFiles(`conformance/${name}`, /\.tsv$/)) {
      const text = readCorpusFile(`conformance/${name}/${file}`);
      const rows = parseTestTable({ file, text });
      expect(new TableTest(cluster, rows).run(file, rows)).toMatchObject({
        passed: parseTsv(text).length,
        failed: 0,
        failures: [],
      });
    }
  });
});
