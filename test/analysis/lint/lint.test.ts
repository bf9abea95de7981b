import { describe, expect, test } from 'vitest';
import { validateManifests } from '../../../src/analysis/lint/validate.ts';
import { createClientPolicy, createNetworkPolicy, formatManifests, PODS, selectApp } from '../../support/objects.ts';

describe('lint findings', () => {
  const createIngressRule = (podSelector, ports) => ({ from: [{ podSelector }], ports });
  test.each([
    [
      'selects-nothing',
      'spec.ingress[0].from[0]',
      createNetworkPolicy('t/p', { ingress: [createIngressRule(selectApp('clinet'))] }),
    ],
    [
      'no-dns',
      'spec.podSelector',
      createNetworkPolicy('t/p', { egress: [{ to: [{ podSelector: selectApp('server') }] }] }),
    ],
    [
      'shadowed',
      'spec.ingress[0]',
      createNetworkPolicy('t/p', {
        ingress: [createIngressRule(selectApp('client'), [{ port: 80 }]), createIngressRule({})],
      }),
    ],
    [
      'shadowed',
      'spec.ingress[1]',
      createNetworkPolicy('t/p', { ingress: [createIngressRule({}), createIngressRule({})] }),
    ],
    [
      'shadowed',
      'spec.ingress[0]',
      createClientPolicy({
        ingress: [{ fromEndpoints: [selectApp('server')] }],
        ingressDeny: [{ fromEntities: ['cluster'] }],
      }),
    ],
    [
      'cilium-differs',
      'spec.ingress[0].from[0].ipBlock',
      createNetworkPolicy('t/p', { ingress: [{ from: [{ ipBlock: { cidr: '10.0.0.0/8' } }] }] }),
    ],
    ['cilium-differs', 'spec.egress', createNetworkPolicy('t/p', { policyTypes: ['Ingress'], egress: [{}] })],
    ['lone-deny', 'spec.ingressDeny', createClientPolicy({ ingressDeny: [{ fromEntities: ['world'] }] })],
    ['empty-rule', 'spec.ingress[0]', createClientPolicy({ ingress: [{}] })],
    [
      'no-dns-rule',
      'spec.egress[0]',
      createClientPolicy({ egress: [{ toFQDNs: [{ matchName: 'a.b' }] }, { toEntities: ['cluster'] }] }),
    ],
  ])('reports %s at %s', async (code, field, policy) => {
    expect(await validateManifests({ text: formatManifests([...PODS, policy]) })).toMatchObject({
      valid: true,
      findings: [{ code, field }],
    });
  });
});
