import { readdirSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { Diff } from '../../src/analysis/reachability/diff.ts';
import { Matrix } from '../../src/analysis/reachability/matrix.ts';
import { load } from '../../src/index.ts';
import { ROW_VERDICTS } from '../../src/report/data.ts';
import { buildDiffReport } from '../../src/report/diff-report.ts';
import { buildMatrixReport } from '../../src/report/matrix-report.ts';
import { CORPUS, hasCorpus } from '../support/environment.ts';

const HEADER = { subject: [], notes: [] };
const corpusNames = hasCorpus
  ? readdirSync(`${CORPUS}/conformance`).filter((name) => /^(np|e2e|anp|cnp)-/.test(name))
  : ['(no corpus)'];

/** Returns the rows whose verdict contradicts their explanations. An explanation allows if neither direction denies. */
function findContradictions({ rows, decisions, sides, ends, texts }, isConsistent) {
  const isPairAllowed = (pair = []) =>
    pair.length > 0 &&
    pair.every((side) => sides[side].length > 0 && sides[side].every(({ outcome }) => outcome !== 'denies'));
  return rows
    .filter(
      ([, kind, , , , decision]) =>
        !isConsistent(
          ROW_VERDICTS[kind],
          decisions[decision].map((explanation) => isPairAllowed(explanation.sides)),
        ),
    )
    .map(([, kind, src, dst, ports]) => `${ROW_VERDICTS[kind]} ${ends[src][0]} ${ends[dst][0]} ${texts[ports]}`);
}

describe.skipIf(!hasCorpus)("a report's rules agree with its verdicts", { tags: 'slow' }, () => {
  test.each(corpusNames)('%s', async (name) => {
    const files = [`${CORPUS}/conformance/${name}/manifests`];
    const [cluster, unenforced] = [await load({ files }), await load({ files, enablePolicy: 'never' })];
    const isMatrixConsistent = (kind, verdicts) =>
      kind === 'allowed' ? verdicts.length > 0 && !verdicts.includes(false) : verdicts.includes(false);
    const isDiffConsistent = (kind, verdicts) =>
      verdicts.length > 0 && verdicts.every((isAllowed, i) => (isAllowed === (i % 2 === 0)) === (kind === 'lost'));
    expect(findContradictions(buildMatrixReport(new Matrix(cluster), HEADER), isMatrixConsistent)).toEqual([]);
    expect(
      findContradictions(buildDiffReport(Diff.compare(unenforced, cluster), undefined, HEADER), isDiffConsistent),
    ).toEqual([]);
  });
});
