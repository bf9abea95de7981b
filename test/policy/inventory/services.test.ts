import { describe, expect, test } from 'vitest';
import { check } from '../../../src/index.ts';
import { createEndpointSlice } from '../../support/cilium.ts';
import {
  CLIENT,
  compileObjects,
  createAdminPolicy,
  createClientServerObjects,
  createNetworkPolicy,
  createService,
  OTHER,
  PODS,
  SERVER,
  selectApp,
} from '../../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp } from '../../support/packets.ts';
import { replayCapture, replayPackets } from '../../support/replay.ts';

describe('Services', () => {
  const createFrontService = (selector) =>
    createService('t/front', { selector, clusterIP: '10.96.0.9', ports: [{ port: 8000, targetPort: 80 }] });

  test('a ClusterIP is evaluated against its backends and target port', async () => {
    const compiled = await compileObjects([...createClientServerObjects(), createFrontService({ app: 'server' })]);
    const packets = [
      buildTcp(CLIENT[4], 9, '10.96.0.9', 8000),
      buildTcp(OTHER[4], 9, '10.96.0.9', 8000),
      buildTcp(CLIENT[4], 9, '10.96.0.9', 80),
    ];
    expect(await replayPackets(compiled, packets)).toEqual(
      ['allowed', 'policy-default-deny-ingress', 'service-has-no-backend'].map(
        (reason) => `${reason} (by Service backends)`,
      ),
    );
    expect(check(compiled, 't/client', '10.96.0.9', 8000)).toMatchObject({
      verdict: 'allow',
      notes: [expect.stringContaining('t/front')],
      paths: [{ port: 80 }],
    });
  });

  test('a pod reaches itself through a Service unless an admin policy denies it', async () => {
    const getHairpinVerdict = async (policy) =>
      check(
        await compileObjects([...PODS, createFrontService({ app: 'server' }), policy]),
        't/server',
        '10.96.0.9',
        8000,
      ).verdict;
    const admin = createAdminPolicy('a', {
      priority: 1,
      subject: { namespaces: {} },
      ingress: [{ action: 'Deny', from: [{ namespaces: {} }] }],
    });
    expect([await getHairpinVerdict(createNetworkPolicy('t/p', {})), await getHairpinVerdict(admin)]).toEqual([
      'allow',
      'deny',
    ]);
  });

  test('a Service whose backends have different verdicts is denied, and the denied backends are listed', async () => {
    const backends = [
      createService('t/front', { clusterIP: '10.96.0.9', ports: [{ port: 8000 }] }),
      createEndpointSlice('t/front', [SERVER[4], OTHER[4]], [{ port: 80 }]),
    ];
    const compiled = await compileObjects([
      ...PODS,
      createNetworkPolicy('t/p', { podSelector: selectApp('other') }),
      ...backends,
    ]);
    expect(check(compiled, 't/client', '10.96.0.9', 8000)).toMatchObject({
      verdict: 'deny',
      notes: [expect.anything(), 'the verdicts differ: allowed to t/server; denied to t/other'],
    });
    const { result } = await replayCapture(
      compiled,
      buildPcap([buildEthernet(buildTcp(CLIENT[4], 9, '10.96.0.9', 8000))]),
    );
    expect(result.topDropped).toMatchObject([{ dst: 'service t/front', deniedBackends: ['t/other'] }]);
  });
});
