import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Diff } from '../../../src/analysis/reachability/diff.ts';
import { inventories, listConnections, loadOptions, mixedPolicies } from '../../reference/arbitraries.ts';
import { isConnectionAllowed } from '../../reference/evaluate.ts';
import { createCiliumPolicy, createNamespace, selectApp } from '../../support/objects.ts';
import {
  API_PEER,
  createDbPolicy,
  createNamespacePeer,
  loadObjects,
  RUN_COUNT,
  SHOP_WORKLOADS,
} from '../../support/shop.ts';

async function listChanges(before, after) {
  const diff = Diff.compare(
    await loadObjects([...SHOP_WORKLOADS, ...before]),
    await loadObjects([...SHOP_WORKLOADS, ...after]),
  );
  return diff.changes.map(
    ({ src, dst, gained }) => `${gained === diff.sets.none ? '-' : '+'} ${src.name} -> ${dst.name}`,
  );
}

describe('diff with hypothetical endpoints', () => {
  test('reports no difference only if no verdict changes for pods and namespaces added later', {
    tags: 'slow',
    timeout: 300_000,
  }, async () => {
    const counts = { same: 0, onlyHypothetical: 0 };
    const property = fc.asyncProperty(
      inventories,
      inventories,
      mixedPolicies,
      fc.nat(),
      fc.nat(2),
      loadOptions,
      async (inventory, laterInventory, policies, removedIndex, count, options) => {
        const enforced = policies.filter(({ metadata }) => !metadata.annotations);
        const versions = [enforced, enforced.toSpliced(removedIndex % 7, 1)];
        const knownObjects = inventory.slice(0, 3 + count);
        const diff = Diff.compare(
          ...(await Promise.all(versions.map((version) => loadObjects([...knownObjects, ...version], options)))),
        );
        if (diff.changes.length > 0)
          return void (
            diff.changes.every(({ src, dst }) => /pod[s ]/.test(src.name + dst.name)) && counts.onlyHypothetical++
          );
        counts.same++;
        const added = laterInventory
          .slice(3 + count)
          .map((pod, i) => (i === 0 ? { ...pod, metadata: { ...pod.metadata, namespace: 'c' } } : pod));
        const allObjects = [
          ...knownObjects,
          ...added,
          ...['b', 'c'].map((name, i) => createNamespace(name, [laterInventory, inventory][i][0].metadata.labels)),
        ];
        const [before, after] = versions.map((version) => [...allObjects, ...version]);
        expect(
          listConnections(allObjects).filter(
            (connection) =>
              isConnectionAllowed(before, connection, options) !== isConnectionAllowed(after, connection, options),
          ),
        ).toEqual([]);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: RUN_COUNT });
    expect(Math.min(counts.same, counts.onlyHypothetical)).toBeGreaterThan(3);
  });

  test('finds no difference when every policy is renamed and duplicated', {
    tags: 'slow',
    timeout: 300_000,
  }, async () => {
    const property = fc.asyncProperty(inventories, mixedPolicies, async (inventory, policies) => {
      const normal = policies.filter(({ kind }) => !/Admin|^Cluster/.test(kind));
      const reverseArrays = (value) =>
        Array.isArray(value)
          ? value.map(reverseArrays).reverse()
          : value?.constructor === Object
            ? Object.fromEntries(Object.entries(value).map(([key, item]) => [key, reverseArrays(item)]))
            : value;
      const copies = ['x', 'y'].flatMap((suffix) =>
        normal.map((policy) => ({
          ...reverseArrays(policy),
          metadata: { ...policy.metadata, name: policy.metadata.name + suffix },
        })),
      );
      const orderedPolicies = policies.filter((policy) => !normal.includes(policy));
      expect(
        Diff.compare(
          await loadObjects([...inventory, ...policies]),
          await loadObjects([...inventory, ...orderedPolicies, ...copies]),
        ).changes,
      ).toEqual([]);
    });
    await fc.assert(property, { seed: 1, numRuns: RUN_COUNT / 3 });
  });

  test.each([
    ['a namespace', [API_PEER, createNamespacePeer('dev')], ['+ any pod in namespace dev -> shop/db']],
    ['a label', [API_PEER, { podSelector: selectApp('job') }], ['+ pods with app=job in namespace shop -> shop/db']],
    [
      'every namespace',
      [{ ...API_PEER, namespaceSelector: {} }],
      ['+ pods with app=api in any other namespace -> shop/db'],
    ],
    [
      'a rewrite',
      [
        {
          ...createNamespacePeer('shop'),
          podSelector: { matchExpressions: [{ key: 'app', operator: 'In', values: ['api'] }] },
        },
      ],
      [],
    ],
  ])('reports a row only if a rule matches more than the known pods: %s', async (_, from, rows) => {
    expect(await listChanges([createDbPolicy([API_PEER])], [createDbPolicy(from)])).toEqual(rows);
  });

  test('reports no difference between a NetworkPolicy and its Cilium equivalent', async () => {
    const ingress = [{ fromEndpoints: [selectApp('api')], toPorts: [{ ports: [{ port: '5432', protocol: 'TCP' }] }] }];
    expect(
      await listChanges(
        [createDbPolicy([API_PEER])],
        [createCiliumPolicy('shop/db', { endpointSelector: selectApp('db'), ingress })],
      ),
    ).toEqual([]);
  });

  test('detects a label added to a namespace with no pods', async () => {
    const policy = createDbPolicy([{ namespaceSelector: { matchLabels: { team: 'x' } } }]);
    expect(
      await listChanges([policy, createNamespace('dev', {})], [policy, createNamespace('dev', { team: 'x' })]),
    ).toEqual(['+ any pod in namespace dev -> shop/db']);
  });

  test('lists entities that have no address', async () => {
    const createApiPolicy = (...extraRules) =>
      createCiliumPolicy('shop/api', {
        endpointSelector: selectApp('api'),
        egress: [{ toEndpoints: [selectApp('db')] }, ...extraRules],
      });
    expect(
      await listChanges([createApiPolicy()], [createApiPolicy({ toEntities: ['kube-apiserver', 'host'] })]),
    ).toEqual(['+ shop/api -> its own node (host)', '+ shop/api -> the API server (kube-apiserver)']);
  });
});
