import { describe, expect, test } from 'vitest';
import { validateManifests } from '../../../src/analysis/lint/validate.ts';
import { load } from '../../../src/index.ts';
import { listCorpusFiles, readCorpusFile } from '../../support/corpus.ts';
import { CORPUS, hasCorpus, parseTsv } from '../../support/environment.ts';
import { createAdminPolicy, createCiliumPolicy, createClientPolicy, formatManifests } from '../../support/objects.ts';

const createDefaultAdminPolicy = (spec, kind) =>
  createAdminPolicy('a', { priority: 1, subject: { namespaces: {} }, ...spec }, kind);

describe('policy schemas', () => {
  const createPortPolicy = (item) =>
    createClientPolicy({ egress: [{ toPorts: [{ ports: [{ port: '80', protocol: 'TCP' }], ...item }] }] });
  test.each([
    ['spec', createClientPolicy({ ingress: [] })],
    ['spec', createCiliumPolicy('p', { endpointSelector: {}, nodeSelector: {}, ingress: [{}] })],
    ['spec.nodeSelector', createCiliumPolicy('t/p', { nodeSelector: {}, ingress: [{}] })],
    ['spec.egress[0].toCIDR', createClientPolicy({ egress: [{ toEntities: ['world'], toCIDR: ['1.0.0.0/8'] }] })],
    ['spec.egress[0].toEntities[0]', createClientPolicy({ egress: [{ toEntities: ['world-ipv4'] }] })],
    [
      'spec.egress[0].toCIDRSet[0].except[0]',
      createClientPolicy({ egress: [{ toCIDRSet: [{ cidr: '1.0.0.0/8', except: ['2.0.0.0/9'] }] }] }),
    ],
    ['spec.egressDeny[0].toFQDNs', createClientPolicy({ egressDeny: [{ toFQDNs: [{ matchName: 'a.b' }] }] })],
    [
      'spec.egress[0].toFQDNs[0].matchName',
      createClientPolicy({ egress: [{ toFQDNs: [{ matchName: `${'a'.repeat(200)}!` }] }] }),
    ],
    [
      'spec.egress[0].icmps[0].fields[0].type',
      createClientPolicy({ egress: [{ icmps: [{ fields: [{ type: 'PacketTooBig' }] }] }] }),
    ],
    ['spec.egress[0].toPorts[0].ports[0].port', createPortPolicy({ ports: [{ port: 80 }] })],
    ['spec.egress[0].toPorts[0].ports[0].port', createPortPolicy({ ports: [{ port: '80', protocol: 'GRE' }] })],
    [
      'spec.egress[0].toPorts[0].ports[0].protocol',
      createPortPolicy({ ports: [{ port: '80' }], rules: { http: [{}] } }),
    ],
    ['spec.egress[0].toPorts[0].rules.http[0].path', createPortPolicy({ rules: { http: [{ path: '(?=x)' }] } })],
    ['spec.egress[0].toPorts[0].serverNames', createPortPolicy({ serverNames: ['a.b'], rules: { http: [{}] } })],
    ['spec.priority', createDefaultAdminPolicy({ priority: 1001 })],
    ['spec.ingress[0].from[0]', createDefaultAdminPolicy({ ingress: [{ action: 'Deny', from: [{}] }] })],
    [
      'spec.egress[0]',
      createDefaultAdminPolicy({
        egress: [{ action: 'Deny', to: [{ networks: ['::/0'] }], ports: [{ namedPort: 'x' }] }],
      }),
    ],
    [
      'spec.egress[0].action',
      createDefaultAdminPolicy(
        { tier: 'Admin', egress: [{ action: 'Allow', to: [{ nodes: {} }] }] },
        'ClusterNetworkPolicy',
      ),
    ],
    ['metadata.name', createDefaultAdminPolicy({ priority: undefined }, 'BaselineAdminNetworkPolicy')],
  ])('rejects an invalid %s (%#)', async (field, policy) => {
    expect((await validateManifests({ text: formatManifests([policy]) })).errors).toMatchObject([{ field }]);
  });
});

describe.skipIf(!hasCorpus)('load rejects policies that the API server rejects', () => {
  test.each(listCorpusFiles('conformance/invalid', /\.yaml$/))('%s', async (name) => {
    const { field } = parseTsv(readCorpusFile('conformance/invalid/expected.tsv')).find(({ file }) => file === name);
    const { problems } = await load({ files: [`${CORPUS}/conformance/invalid/${name}`] }).catch((error) => error);
    expect(problems).toEqual([expect.objectContaining({ field })]);
    expect(problems[0].line).toBeGreaterThan(2);
  });
});
