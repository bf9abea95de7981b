import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Checker } from '../../../src/analysis/check/check.ts';
import { Diff } from '../../../src/analysis/reachability/diff.ts';
import { describeEndpointSpec } from '../../../src/analysis/solver/endpoint-spec.ts';
import { inventories, listConnections, loadOptions, mixedPolicies } from '../../reference/arbitraries.ts';
import { isConnectionAllowed } from '../../reference/evaluate.ts';
import { createEgressPolicy, createPortRule } from '../../support/connection.ts';
import { compileObjects, PODS } from '../../support/objects.ts';

describe('diff', () => {
  test('is empty exactly when all verdicts agree', { tags: 'slow' }, async () => {
    const counts = { true: 0, false: 0 };
    const property = fc.asyncProperty(
      inventories,
      mixedPolicies,
      fc.nat(),
      loadOptions,
      async (inventory, policies, removedIndex, options) => {
        const versions = [policies, policies.toSpliced(removedIndex % 7, 1)].map((selectedPolicies) => [
          ...inventory,
          ...selectedPolicies.filter(({ metadata }) => !metadata.annotations),
        ]);
        const tables = await Promise.all(versions.map((objects) => compileObjects(objects, options)));
        const diff = Diff.compare(...tables.map(({ cluster }) => cluster));
        counts[diff.changes.length === 0]++;
        if (diff.changes.length === 0) {
          expect(
            listConnections(inventory).filter(
              (connection) =>
                isConnectionAllowed(versions[0], connection, options) !==
                isConnectionAllowed(versions[1], connection, options),
            ),
          ).toEqual([]);
        }
        // Every reported change must have a witness connection.
        const checkers = diff.reachabilities.map((reachability) => new Checker(reachability.compiled));
        for (const { src, dst, gained, lost } of diff.changes) {
          const listAddresses = (name) =>
            checkers[0].compiled.cluster.endpoints
              .find((endpoint) => (endpoint.spec ? describeEndpointSpec(endpoint.spec) : endpoint.name) === name)
              ?.addresses.map(({ text }) => text) ?? listRangeBounds(name);
          const ports = [gained, lost]
            .flatMap(({ starts, constraints }) => starts.filter((_, i) => constraints[i] !== undefined))
            .map(formatPortKey);
          const queries = listAddresses(src.name).flatMap((a) =>
            listAddresses(dst.name).flatMap((b) =>
              a.includes(':') === b.includes(':') ? ports.map((port) => [a, b, port]) : [],
            ),
          );
          expect(
            queries.some(
              (query) =>
                checkers[0].isAllowed(...query, { isLiteral: true }) !==
                checkers[1].isAllowed(...query, { isLiteral: true }),
            ),
          ).toBe(true);
        }
      },
    );
    const formatPortKey = (key) =>
      key >= 0x30200
        ? `0/${key - 0x30200}`
        : key >= 0x30000
          ? `${key & 255}/icmp`
          : `${key & 0xffff}/${['tcp', 'udp', 'sctp'][key >> 16]}`;
    const listRangeBounds = (range) => [range.split(/[-/]/)[0], ...range.split('-').slice(1)];
    await fc.assert(property, { seed: 1, numRuns: 200 });
    expect(Math.min(counts.true, counts.false)).toBeGreaterThan(10);
  });

  test('detects changed FQDN and HTTP rules', async () => {
    const compileVersion = (matchName, path) =>
      compileObjects([
        ...PODS,
        createEgressPolicy([
          createPortRule(53, { rules: { dns: [{ matchPattern: '*' }] } }, 'UDP'),
          { toFQDNs: [{ matchName }] },
          createPortRule(80, { rules: { http: [{ path }] } }),
        ]),
      ]);
    const listChangedDestinations = async (...after) =>
      Diff.compare(
        (await compileVersion('a.test', '/a')).cluster,
        (await compileVersion(...after)).cluster,
      ).changes.map(({ dst }) => dst.name);
    expect([await listChangedDestinations('A.test.', '/a'), await listChangedDestinations('b.test', '/a')]).toEqual([
      [],
      ['a.test', 'b.test'],
    ]);
    expect(await listChangedDestinations('a.test', '/b')).toContain('t/server');
  });
});
