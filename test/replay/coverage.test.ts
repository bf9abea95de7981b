import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { writeManifests } from '../support/cli.ts';
import { createTempPath, runTapwall } from '../support/environment.ts';
import { createManifestArgs, replayFlowLog, writeFlowLog } from '../support/flow-log.ts';
import { API, createFlow, WEB } from '../support/hubble.ts';
import {
  createAdminPolicy,
  createCiliumPolicy,
  createNetworkPolicy,
  createNode,
  createPod,
  createService,
  formatManifests,
  PODS,
  SERVER,
  selectApp,
} from '../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp } from '../support/packets.ts';

const runReplay = (objects, packets, ...extraArgs) =>
  runTapwall([
    'replay',
    createTempPath('in.pcap', buildPcap(packets.map((packet) => buildEthernet(packet)))),
    '-f',
    createTempPath('m.yaml', formatManifests(objects)),
    ...extraArgs,
  ]);
const countRuleHits = (objects, packets) =>
  runReplay(objects, packets, '--coverage', '-o', 'json')
    .json()
    .coverage.map(({ connections }) => connections);

test('coverage does not depend on the order of frames', () => {
  const createReplica = (n) => {
    const object = createPod(`t/web-${n}`, { app: 'web' }, [`10.0.0.${n}`], { nodeName: `n${n}` });
    return {
      ...object,
      metadata: { ...object.metadata, ownerReferences: [{ kind: 'ReplicaSet', name: 'web', controller: true }] },
    };
  };
  const objects = [
    ...[1, 2].flatMap((n) => [createNode(`n${n}`, {}, [`192.0.2.${n}`]), createReplica(n)]),
    createCiliumPolicy('t/p', { endpointSelector: selectApp('web'), ingress: [{ fromEntities: ['remote-node'] }] }),
  ];
  const packets = [1, 2].map((n) => buildTcp('192.0.2.1', 9, `10.0.0.${n}`, 80));
  expect([countRuleHits(objects, packets), countRuleHits(objects, packets.toReversed())]).toEqual([[1], [1]]);
});

test('a pod that reaches itself through a Service hits the admin rule that the flow log names', () => {
  const objects = [
    ...PODS,
    createService('t/front', {
      selector: { app: 'server' },
      clusterIP: '10.96.0.9',
      ports: [{ port: 8000, targetPort: 80 }],
    }),
    createAdminPolicy('a', {
      priority: 1,
      subject: { namespaces: {} },
      ingress: [{ action: 'Deny', from: [{ namespaces: {} }] }],
    }),
  ];
  const packets = [buildTcp(SERVER[4], 9, '10.96.0.9', 8000)];
  expect(countRuleHits(objects, packets)).toEqual([1]);
  expect(runReplay(objects, packets, '--flows', '-', '--flows-format', 'text').stdout).toMatch(
    /DROPPED .* by AdminNetworkPolicy a/,
  );
});

test('a port scan evicts no replied connection, rule hit or top dropped connection', { tags: 'slow' }, () => {
  const shop = readFileSync('fixtures/pcaps/shop.pcap');
  const [, podIP] = /ip: "?([\d.]+)/i.exec(readFileSync('examples/shop/pods.yaml', 'utf8'));
  const record = Buffer.from(buildPcap([buildEthernet(buildTcp('198.51.100.0', 40000, podIP, 1))]).subarray(24));
  shop.copy(record, 0, 24, 28);
  const scan = Array.from({ length: 600_000 }, (_, i) => {
    const copy = Buffer.from(record);
    copy[45] = i % 250;
    copy.writeUInt16BE(20_000 + Math.floor(i / 250), 52);
    return copy;
  });
  const scanCapture = createTempPath('scan.pcap', Buffer.concat([shop.subarray(0, 24), ...scan, shop.subarray(24)]));
  const [baseline, withScan] = ['fixtures/pcaps/shop.pcap', scanCapture].map((capture) => ({
    learned: runTapwall(['learn', capture, '-f', 'examples/shop/pods.yaml']),
    replayed: runTapwall(['replay', capture, '-f', 'examples/shop', '--coverage', '--top', '3', '-o', 'json']).json(),
  }));
  expect(withScan.learned.stdout).toBe(baseline.learned.stdout);
  expect(withScan.learned.stderr.split('\n').length).toBeLessThan(100);
  expect(withScan.replayed.coverage).toEqual(baseline.replayed.coverage);
  expect(withScan.replayed.topDropped[0]).toEqual(baseline.replayed.topDropped[0]);
});

const SHOP_CAPTURE = 'fixtures/pcaps/shop.pcap';

test('coverage counts hits for each rule, and lists unused rules', () => {
  const unused = writeManifests([
    createNetworkPolicy('shop/idle', { podSelector: selectApp('db'), ingress: [{ ports: [{ port: 9187 }] }] }),
  ]);
  const { coverage } = runTapwall([
    'replay',
    SHOP_CAPTURE,
    '-f',
    'examples/shop',
    '-f',
    unused,
    '--coverage',
    '-o',
    'json',
  ]).json();
  expect(coverage.filter(({ policy }) => policy.endsWith('/db'))).toMatchObject([
    { field: 'spec.ingress[0]', connections: 3, frames: 30 },
  ]);
  expect(coverage.filter(({ frames }) => frames === 0)).toMatchObject([{ policy: 'NetworkPolicy shop/idle' }]);
});

test.each([
  [['/ok', '/admin'], 1],
  [['/admin', '/other', '/ok'], 0],
])('in a flow log, a connection with the requests %j counts as %i allowed', (paths, connectionCount) => {
  const policy = createCiliumPolicy('shop/api', {
    endpointSelector: selectApp('api'),
    ingress: [{ toPorts: [{ ports: [{ port: '8080', protocol: 'TCP' }], rules: { http: [{ path: '/ok' }] } }] }],
  });
  const requests = paths.map((path) =>
    createFlow(WEB, API, 8080, { l7: { type: 'REQUEST', http: { method: 'GET', url: `http://api${path}` } } }),
  );
  const log = writeFlowLog([createFlow(WEB, API, 8080), ...requests]);
  const { coverage } = replayFlowLog(log, ...createManifestArgs(policy), '--coverage');
  expect(coverage.map(({ connections }) => connections)).toEqual([connectionCount]);
});
