import { describe, expect, test } from 'vitest';
import { writeManifests } from '../../support/cli.ts';
import { runTapwall } from '../../support/environment.ts';
import { createCiliumPolicy, createNetworkPolicy, PODS, selectApp } from '../../support/objects.ts';

describe('the diff command', () => {
  test('reports no difference for an equivalent policy of another kind', () => {
    const blocks = ['203.0.113.0/25', '203.0.113.128/25'].map((cidr) => ({ ipBlock: { cidr } }));
    const before = createNetworkPolicy('t/a', {
      podSelector: selectApp('server'),
      ingress: [{ from: blocks, ports: [{ port: 80 }, { port: 81 }] }],
    });
    const after = createCiliumPolicy('t/b', {
      endpointSelector: selectApp('server'),
      ingress: [{ fromCIDR: ['203.0.113.0/24'], toPorts: [{ ports: [{ port: '80', endPort: 81, protocol: 'TCP' }] }] }],
    });
    expect(
      runTapwall(['diff', '--base', writeManifests([...PODS, before]), '-f', writeManifests([...PODS, after])]),
    ).toMatchObject({
      status: 0,
      stdout: 'no difference in connectivity\n',
    });
  });

  test('compares Kubernetes and Cilium semantics on the same files', () => {
    const manifests = writeManifests([
      ...PODS,
      createNetworkPolicy('t/a', {
        podSelector: selectApp('server'),
        ingress: [{ from: [{ ipBlock: { cidr: '10.0.0.1/32' } }] }],
      }),
    ]);
    const { status, json } = runTapwall([
      'diff',
      '-f',
      manifests,
      '--base-semantics',
      'kubernetes',
      '--semantics',
      'cilium',
      '-o',
      'json',
    ]);
    expect([status, json()]).toEqual([
      1,
      { gained: [], lost: [{ src: 't/client', dst: 't/server', ports: 'all', family: 'IPv4' }] },
    ]);
  });
});
