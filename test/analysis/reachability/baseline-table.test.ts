import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseTestTable } from '../../../src/analysis/check/table-rows.ts';
import { TableTest } from '../../../src/analysis/check/test-table.ts';
import { buildBaselineTable } from '../../../src/analysis/reachability/baseline-table.ts';
import { Matrix } from '../../../src/analysis/reachability/matrix.ts';
import { toTsv } from '../../../src/analysis/reachability/matrix-formats.ts';
import { inventories, listConnections, mixedPolicies } from '../../reference/arbitraries.ts';
import { isConnectionAllowed } from '../../reference/evaluate.ts';
import { writeManifests } from '../../support/cli.ts';
import { createTempPath, runTapwall } from '../../support/environment.ts';
import { compileObjects, createNetworkPolicy, selectApp } from '../../support/objects.ts';
import { loadObjects, RUN_COUNT } from '../../support/shop.ts';

test('the baseline table passes `test` for any policy', { tags: 'slow' }, async () => {
  const property = fc.asyncProperty(inventories, mixedPolicies, async (inventory, policies) => {
    const tables = await compileObjects([...inventory, ...policies]);
    const rows = parseTestTable({
      file: 'matrix',
      text: toTsv(buildBaselineTable(tables.cluster, new Matrix(tables.cluster))),
    });
    expect(new TableTest(tables.cluster, rows).run('matrix', rows).failures).toEqual([]);
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test('the baseline table fails when a policy allows more', () => {
  const table = createTempPath('baseline.tsv', runTapwall(['matrix', '-f', 'examples/shop', '-o', 'tsv']).stdout);
  const wider = writeManifests([
    createNetworkPolicy('shop/permissive', { podSelector: selectApp('db'), ingress: [{ ports: [{ port: 5432 }] }] }),
  ]);
  expect(
    [[], ['-f', wider]].map((extraArgs) => runTapwall(['test', table, '-f', 'examples/shop', ...extraArgs]).status),
  ).toEqual([0, 1]);
});

test('the baseline table fails if the verdict of any known pair changes', {
  tags: 'slow',
  timeout: 300_000,
}, async () => {
  const property = fc.asyncProperty(inventories, mixedPolicies, fc.nat(), async (inventory, policies, removedIndex) => {
    const enforced = policies.filter(({ metadata }) => !metadata.annotations);
    const [before, after] = [enforced, enforced.toSpliced(removedIndex % 7, 1)].map((version) => [
      ...inventory,
      ...version,
    ]);
    const isLocal = ({ src, dst }) =>
      [
        [src, dst],
        [dst, src],
      ].some(([a, b]) => a.node && b.pod?.spec.nodeName === a.node.metadata.name);
    const options = { enablePolicy: 'default', semantics: 'kubernetes' };
    const hasChanged = listConnections(inventory).some(
      (connection) =>
        !isLocal(connection) &&
        isConnectionAllowed(before, connection, options) !== isConnectionAllowed(after, connection, options),
    );
    const baseline = await loadObjects(before);
    const rows = buildBaselineTable(baseline, new Matrix(baseline));
    expect(new TableTest(baseline, rows).run('table', rows).failures).toEqual([]);
    if (hasChanged) expect(new TableTest(await loadObjects(after), rows).run('table', rows).failed).toBeGreaterThan(0);
  });
  await fc.assert(property, { seed: 2, numRuns: RUN_COUNT / 3 });
});
