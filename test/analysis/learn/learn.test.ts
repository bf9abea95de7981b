import { describe, expect, test } from 'vitest';
import { learnPolicies } from '../../../src/analysis/learn/learn.ts';
import { load } from '../../../src/index.ts';
import { createTempPath, runTapwall } from '../../support/environment.ts';
import { replayFlowLog, writeFlowLog } from '../../support/flow-log.ts';
import { LOG } from '../../support/hubble.ts';
import {
  CLIENT,
  createPod,
  createService,
  formatManifests,
  OTHER,
  PODS,
  SERVER,
  selectApp,
} from '../../support/objects.ts';
import { buildEthernet, buildIcmp, buildPcap, buildTcp, buildUdp } from '../../support/packets.ts';

describe('learn', () => {
  test('uses stable labels, merges ports, and omits connections with no reply', async () => {
    const buildExchange = (dst, port, reply = 'SA') => [
      buildTcp(CLIENT[4], 40000, dst, port),
      buildTcp(dst, port, CLIENT[4], 40000, reply),
    ];
    const packets = [
      ...[8001, 8000, 8002].flatMap((port) => buildExchange(SERVER[4], port)),
      ...buildExchange('10.96.0.1', 80),
      ...buildExchange(SERVER[4], 22, 'RA'),
      buildTcp(CLIENT[4], 40000, SERVER[4], 23),
      buildUdp(SERVER[4], 123, CLIENT[4], 50000),
      buildUdp(CLIENT[4], 50000, SERVER[4], 123),
      buildIcmp(CLIENT[4], SERVER[4], 8),
    ];
    const objects = [
      createPod('t/web-5d8-x2', { 'pod-template-hash': '5d8', version: 'v3', tier: 'front', app: 'web' }, [CLIENT[4]]),
      createPod('u/db-0', { 'statefulset.kubernetes.io/pod-name': 'db-0', app: 'db' }, [SERVER[4]]),
      createService('u/db', {
        selector: { app: 'db' },
        clusterIP: '10.96.0.1',
        ports: [{ port: 80, targetPort: 5432 }],
      }),
    ];
    const notes = [];
    const { items: policies } = await learnPolicies(
      await load({ text: formatManifests(objects) }),
      [createTempPath('in.pcap', buildPcap(packets.map((packet) => buildEthernet(packet))))],
      { onWarning: (line) => notes.push(line.replace('note: ', '')) },
    );
    const [web] = JSON.parse(JSON.stringify(policies));
    expect(web).toMatchObject({
      metadata: { name: 'web-learned' },
      spec: { ingress: [], egress: [{ ports: [{ port: 53 }, { port: 53 }] }, {}] },
    });
    expect([web.spec.podSelector, web.spec.egress[1]]).toEqual([
      selectApp('web'),
      {
        to: [
          { namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': 'u' } }, podSelector: selectApp('db') },
        ],
        ports: [
          { protocol: 'TCP', port: 5432 },
          { protocol: 'TCP', port: 8000, endPort: 8002 },
        ],
      },
    ]);
    expect(notes.map((note) => /(\S+): it was never answered/.exec(note)[1]).sort()).toEqual([
      '123/UDP',
      '22/TCP',
      '23/TCP',
      '50000/UDP',
      '8/ICMP',
    ]);
  });
});

describe('learn with a flow log', () => {
  test.each([[[]], [['--cilium']]])(
    'matches the recorded verdicts under a policy learned with no manifests: %j',
    (learnArgs) => {
      const { stdout, stderr } = runTapwall(['learn', writeFlowLog(LOG), ...learnArgs]);
      expect(stderr).toContain('shop/web -> shop/db 5432/TCP: the cluster dropped it');
      const { differences, topDropped } = replayFlowLog(
        writeFlowLog(LOG),
        '-f',
        createTempPath('learned.yaml', stdout),
      );
      // Only a Cilium policy can deny a single L7 request.
      expect(differences.map(({ request }) => request)).toEqual(learnArgs.length > 0 ? [] : ['GET /admin']);
      expect(topDropped).toContainEqual(expect.objectContaining({ src: 'shop/web', dst: 'shop/db' }));
    },
  );
});

test('learn generates no rule for a pod created after the capture or missing from the manifests', () => {
  const latePod = { ...PODS[2], metadata: { ...PODS[2].metadata, creationTimestamp: '2030-01-01T00:00:00Z' } };
  const exchanges = [CLIENT[4], OTHER[4], '10.0.0.77'].flatMap((clientAddress) => [
    buildUdp(clientAddress, 40000, SERVER[4], 80),
    buildUdp(SERVER[4], 80, clientAddress, 40000),
  ]);
  const capture = createTempPath('in.pcap', buildPcap(exchanges.map((item) => buildEthernet(item))));
  const { stdout, stderr } = runTapwall([
    'learn',
    capture,
    '-f',
    createTempPath('m.yaml', formatManifests([PODS[0], PODS[1], latePod])),
    '--pod-cidr',
    '10.0.0.0/24',
  ]);
  expect(stdout).toContain('app: client');
  expect(stdout).not.toMatch(/other|10\.0\.0\.77/);
  expect(stderr).toMatch(/t\/other started later[\s\S]*10\.0\.0\.77 is in the pod network/);
});
