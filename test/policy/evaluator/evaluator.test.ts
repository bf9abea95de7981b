import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Checker } from '../../../src/analysis/check/check.ts';
import { parseAddress } from '../../../src/net/prefix.ts';
import { parseProtocol } from '../../../src/net/protocols.ts';
import { lookUpAddress } from '../../../src/policy/compiler/ipcache.ts';
import { PolicyEvaluator } from '../../../src/policy/evaluator/evaluator.ts';
import {
  ciliumPolicies,
  inventories,
  listConnections,
  loadOptions,
  mixedPolicies,
  networkPolicies,
  services,
} from '../../reference/arbitraries.ts';
import { isConnectionAllowed } from '../../reference/evaluate.ts';
import { compileObjects } from '../../support/objects.ts';
import { FAST_CHECK_OPTIONS } from '../../support/property-options.ts';

test.each([
  ['NetworkPolicy', networkPolicies],
  ['Cilium policies', ciliumPolicies],
  ['mixed policy kinds', mixedPolicies],
])('verdicts and explanations match the reference implementation for %s', { tags: 'slow' }, async (_, policies) => {
  const verdictCounts = { true: 0, false: 0 };
  const property = fc.asyncProperty(
    inventories,
    services,
    policies,
    loadOptions,
    async (inventory, frontService, policyObjects, options) => {
      const objects = [...inventory, frontService, ...policyObjects];
      const enforced = objects.filter(({ metadata }) => !metadata.annotations);
      const checker = new Checker(await compileObjects(objects, options));
      listConnections(objects).forEach((connection, i) => {
        const query = [connection.src.ip, connection.dst.ip, `${connection.port}/${connection.protocol}`];
        if (
          connection.dst.service &&
          checker.compiled.cluster.services[0].hasUnknownBackends &&
          options.enablePolicy !== 'never'
        ) {
          expect(() => checker.isAllowed(...query)).toThrow('the verdict is indeterminate');
          return;
        }
        const expected = isConnectionAllowed(enforced, connection, options);
        verdictCounts[expected]++;
        if (checker.isAllowed(...query) !== expected)
          throw new Error(`${query.join(' ')}: expected ${expected ? 'allowed' : 'denied'}`);
        if (i % 37 > 0 || connection.dst.service) return;
        const { paths, audited } = checker.check(...query);
        const [{ egress, ingress }] = paths;
        expect(audited).toBe(expected && !isConnectionAllowed(objects, connection, options));
        expect(egress?.verdict !== 'deny' && ingress?.verdict !== 'deny').toBe(expected);
      });
    },
  );
  await fc.assert(property, FAST_CHECK_OPTIONS);
  expect(Math.min(verdictCounts.true, verdictCounts.false)).toBeGreaterThan(
    (verdictCounts.true + verdictCounts.false) / 10,
  );
});

test('getVerdict matches getDecision, and getEquivalentDecision traces the same rules', async () => {
  const property = fc.asyncProperty(
    inventories,
    services,
    mixedPolicies,
    loadOptions,
    fc.boolean(),
    async (inventory, frontService, policyObjects, options, auditMode) => {
      const objects = [...inventory, frontService, ...policyObjects];
      const tables = await compileObjects(objects, options);
      const policy = PolicyEvaluator.createWithServices(tables, auditMode);
      for (const { src, dst, protocol, port } of listConnections(objects)) {
        const query = [
          ...[src, dst].map(({ ip }) => lookUpAddress(tables.tables, parseAddress(ip))),
          parseProtocol(protocol),
          port,
        ];
        const [fast, slow] = [policy.getVerdict(...query), policy.getDecision(...query).verdict];
        if (fast !== slow)
          throw new Error(`${src.ip} ${dst.ip} ${port}/${protocol}: ${fast} from the bitsets, ${slow} from the rules`);
        const [exact, equivalent] = [policy.getDecision(...query), policy.getEquivalentDecision(...query)].map(
          ({ verdict, paths }) =>
            JSON.stringify([verdict, paths.map(({ egress, ingress }) => [egress?.withAudited, ingress?.withAudited])]),
        );
        if (exact !== equivalent)
          throw new Error(
            `${src.ip} ${dst.ip} ${port}/${protocol}: expected ${exact}, got ${equivalent} from getEquivalentDecision`,
          );
      }
    },
  );
  await fc.assert(property, { ...FAST_CHECK_OPTIONS, numRuns: FAST_CHECK_OPTIONS.numRuns / 3 });
});
