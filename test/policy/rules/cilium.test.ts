import { expect, test } from 'vitest';
import { compile, load } from '../../../src/index.ts';
import { CLIENT, createAdminPolicy, createClientPolicy, formatManifests, PODS } from '../../support/objects.ts';
import { buildTcp } from '../../support/packets.ts';
import { replayPackets } from '../../support/replay.ts';

test.each([
  [
    'mutual authentication',
    createClientPolicy({ egress: [{ toEntities: ['world'], authentication: { mode: 'required' } }] }),
  ],
  ['a cloud group', createClientPolicy({ egress: [{ toGroups: [{ aws: { securityGroupsIds: ['sg-1'] } }] }] })],
  [
    'a denied cloud group',
    createClientPolicy({ egress: [{ toEntities: ['all'] }], egressDeny: [{ toGroups: [{ aws: {} }] }] }),
  ],
  [
    'TLS termination',
    createClientPolicy({
      egress: [{ toPorts: [{ ports: [{ port: '80' }], terminatingTLS: { secret: { name: 's' } } }] }],
    }),
  ],
  [
    'a denied domain',
    createAdminPolicy('a', {
      priority: 1,
      subject: { namespaces: {} },
      egress: [{ action: 'Deny', to: [{ domainNames: ['example.com'] }] }],
    }),
  ],
])('%s fails closed, with a diagnostic and the policy-unenforceable reason', async (_, policy) => {
  const diagnostics = [];
  const compiled = compile(await load({ text: formatManifests([...PODS, policy]) }, diagnostics));
  expect(diagnostics).toMatchObject([{ severity: 'warning', code: 'unenforceable', line: 7 }]);
  expect(await replayPackets(compiled, [buildTcp(CLIENT[4], 9, '1.1.1.1', 80)])).toEqual([
    'policy-unenforceable-egress',
  ]);
});
