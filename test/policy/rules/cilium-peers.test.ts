import { describe, expect, test } from 'vitest';
import { check, compile, load } from '../../../src/index.ts';
import { createEndpointSlice, listReachable } from '../../support/cilium.ts';
import {
  compileObjects,
  createCiliumPolicy,
  createClientPolicy,
  createNode,
  createPod,
  createService,
} from '../../support/objects.ts';

describe('Cilium entities', () => {
  const entityPods = ['health', 'init', 'ingress', 'unmanaged'].map((entity, i) => {
    const object = createPod(`kube-system/${entity}`, {}, [`10.9.0.${i}`]);
    object.metadata.annotations = { 'tapwall/entity': entity };
    return object;
  });
  const allowInitIngress = createCiliumPolicy('init', {
    endpointSelector: { matchLabels: { 'reserved:init': '' } },
    ingress: [{ fromEntities: ['all'] }],
  });
  const clusterObjects = [
    ...entityPods,
    createNode('n', {}, ['192.0.2.1']),
    createEndpointSlice('default/kubernetes', ['198.51.100.1']),
  ];
  const allDestinations = [
    ...entityPods.map(({ metadata }) => `kube-system/${metadata.name}`),
    'node/n',
    '198.51.100.1',
    '8.8.8.8',
    't/server',
  ];

  test.each([
    ['health', ['kube-system/health']],
    ['init', ['kube-system/init']],
    ['ingress', ['kube-system/ingress']],
    ['unmanaged', ['kube-system/unmanaged']],
    ['kube-apiserver', ['198.51.100.1']],
    ['world', ['198.51.100.1', '8.8.8.8']],
    ['cluster', allDestinations.filter((name) => name !== '8.8.8.8')],
  ])('toEntities: %s selects the expected endpoints', async (entity, expected) => {
    expect(
      await listReachable(
        [...clusterObjects, allowInitIngress, createClientPolicy({ egress: [{ toEntities: [entity] }] })],
        allDestinations,
      ),
    ).toEqual(expected);
  });

  test('an init endpoint is isolated without any policy', async () => {
    expect(await listReachable(clusterObjects, allDestinations)).toEqual(
      allDestinations.filter((name) => name !== 'kube-system/init'),
    );
  });

  test('the tapwall/entity annotation is rejected outside kube-system', async () => {
    await expect(
      compileObjects([{ ...entityPods[3], metadata: { ...entityPods[3].metadata, namespace: 't' } }]),
    ).rejects.toThrow('only in kube-system');
  });

  test('with enablePolicy "always", health checks are allowed only with the example policy', async () => {
    const getHealthVerdict = async (path) =>
      check(compile(await load({ files: [path], enablePolicy: 'always' })), '192.0.2.2', 'kube-system/health-n1', 4240)
        .verdict;
    expect([await getHealthVerdict('examples/health'), await getHealthVerdict('examples/health/cluster.yaml')]).toEqual(
      ['allow', 'deny'],
    );
  });
});

test('toCIDRSet resolves CIDR groups by name or label and applies except; a missing group matches nothing', async () => {
  const group = {
    apiVersion: 'cilium.io/v2',
    kind: 'CiliumCIDRGroup',
    metadata: { name: 'g', labels: { use: 'x' } },
    spec: { externalCIDRs: ['1.1.1.0/24', '2.2.2.0/24'] },
  };
  const listReachableWith = (item) =>
    listReachable(
      [group, createClientPolicy({ egress: [{ toCIDRSet: [item], toPorts: [{ ports: [{ port: '80' }] }] }] })],
      ['1.1.1.1', '2.2.2.2', '3.3.3.3'],
    );
  expect(await listReachableWith({ cidrGroupRef: 'g', except: ['2.0.0.0/8'] })).toEqual(['1.1.1.1']);
  expect(await listReachableWith({ cidrGroupSelector: { matchLabels: { use: 'x' } } })).toEqual(['1.1.1.1', '2.2.2.2']);
  expect(await listReachableWith({ cidrGroupRef: 'absent' })).toEqual([]);
});

test('toServices selects backends in allow and deny rules; an unresolved Service matches nothing', async () => {
  const services = [
    createService('t/s', { selector: { app: 'server' } }),
    createService('t/ext', {}),
    createEndpointSlice('t/ext', ['1.1.1.1']),
  ];
  const createToServicesRules = (serviceName) => [
    { toServices: [{ k8sService: { serviceName } }], toPorts: [{ ports: [{ port: '80' }] }] },
  ];
  const listReachableWith = (spec) =>
    listReachable([...services, createClientPolicy(spec)], ['t/server', 't/other', '1.1.1.1']);
  expect(await listReachableWith({ egress: createToServicesRules('s') })).toEqual(['t/server']);
  expect(await listReachableWith({ egress: createToServicesRules('ext') })).toEqual(['1.1.1.1']);
  expect(await listReachableWith({ egress: createToServicesRules('absent') })).toEqual([]);
  expect(
    await listReachableWith({ egressDeny: createToServicesRules('s'), enableDefaultDeny: { egress: false } }),
  ).toEqual(['t/other', '1.1.1.1']);
});
