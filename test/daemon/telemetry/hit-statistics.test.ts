import dns from 'dns-packet';
import { describe, expect, test } from 'vitest';
import { HitStatistics } from '../../../src/daemon/telemetry/hit-statistics.ts';
import { getDstIpcacheIndex, getSrcIpcacheIndex } from '../../../src/datapath/conntrack/ipcache.ts';
import { HitCounter, isHit } from '../../../src/datapath/hit-counter.ts';
import { PolicyEvaluator } from '../../../src/policy/evaluator/evaluator.ts';
import { createMemoryBridge } from '../../support/bridge.ts';
import { buildClientHello, buildTlsRecord, createEgressPolicy, createPortRule } from '../../support/connection.ts';
import { createTempPath, runTapwall } from '../../support/environment.ts';
import {
  CLIENT,
  createCiliumPolicy,
  formatManifests,
  PODS,
  SERVER,
  selectApp,
  withAuditAnnotation,
} from '../../support/objects.ts';
import { buildArp, buildEthernet, buildPcap, buildTcp, buildUdp } from '../../support/packets.ts';

const MACS = { client: '02:00:00:00:00:01', server: '02:00:00:00:00:02' };
const NAMES = ['a.test', 'good.test', 'b.test', 'c.test'];

const fromClient = (packet) => ['client', buildEthernet(packet, { from: MACS.client, to: MACS.server })];
const fromServer = (packet) => ['server', buildEthernet(packet, { from: MACS.server, to: MACS.client })];
const buildQuery = (name, port) => [
  fromClient(buildUdp(CLIENT[4], port, SERVER[4], 53, dns.encode({ id: 1, questions: [{ name, type: 'A' }] }))),
];
const buildRequest = (text, port) => [
  fromClient(buildTcp(CLIENT[4], port, SERVER[4], 80, 'S', { seq: 1000 })),
  fromServer(buildTcp(SERVER[4], 80, CLIENT[4], port, 'SA', { seq: 5000, ack: 1001 })),
  fromClient(
    buildTcp(CLIENT[4], port, SERVER[4], 80, 'A', { seq: 1001, ack: 5001, data: Buffer.from(text, 'latin1') }),
  ),
];
const buildTls = (name, port) => buildRequest(buildTlsRecord(buildClientHello(name)), port);
const buildHttp = (name, port) => buildRequest(`GET /${name} HTTP/1.1\r\nHost: x\r\n\r\n`, port);
const createClientPolicy = (...portRule) =>
  createEgressPolicy([{ toEndpoints: [selectApp('server')], ...createPortRule(...portRule) }]);
const createServerPolicy = (...portRule) =>
  createCiliumPolicy('t/server', {
    endpointSelector: selectApp('server'),
    ingress: [{ fromEndpoints: [selectApp('client')], ...createPortRule(...portRule) }],
  });
const HTTP_RULES = { rules: { http: [{ path: '/good.test' }] } };

function createBridge(policies, options) {
  const ports = Object.keys(MACS).map((name) => `tap:${name},endpoint=t/${name}`);
  const bridge = createMemoryBridge([...PODS, ...policies], ports, undefined, options);
  for (const [port, mac] of Object.entries(MACS)) bridge.send(port, buildArp(1, mac, '0.0.0.0', '10.0.0.99'));
  return bridge;
}

/** Sends `frames` through the live datapath. `onFrame` is called with the statistics after each one. */
function countLiveHits(policies, frames, onFrame = (_statistics) => {}) {
  const [counter, statistics] = [new HitCounter(), new HitStatistics()];
  let activePolicy: unknown;
  let evaluator: PolicyEvaluator;
  const onReport = (frame, compiled) => {
    if (compiled !== activePolicy) {
      statistics.setPolicy(compiled);
      evaluator = new PolicyEvaluator(compiled.tables);
    }
    activePolicy = compiled;
    if (isHit(frame))
      counter.add(
        frame,
        getSrcIpcacheIndex(compiled.tables, frame),
        getDstIpcacheIndex(compiled.tables, frame),
        evaluator,
      );
    onFrame({ counter, statistics });
  };
  const bridge = createBridge(policies, { onReport });
  for (const [port, frame] of frames) bridge.send(port, frame);
  drainHits({ counter, statistics });
  return statistics;
}

function drainHits({ counter, statistics }) {
  for (const hit of counter.drain().hits) statistics.add(hit);
}

/** Returns the connections per rule, as `[live, replayed]`. */
function compareWithCoverage(statistics, policies, frames) {
  const capture = createTempPath('in.pcap', buildPcap(frames.map(([, frame]) => frame)));
  const manifests = createTempPath('m.yaml', formatManifests([...PODS, ...policies]));
  const { coverage } = runTapwall(['replay', capture, '-f', manifests, '--coverage', '-o', 'json']).json();
  return coverage.map(({ policy, field, connections }) => [
    statistics.rules.getRuleCounts(policy, field).connections,
    connections,
  ]);
}

describe.each([
  [
    'DNS',
    createClientPolicy(53, { rules: { dns: [{ matchName: 'good.test' }] } }, 'UDP'),
    buildQuery,
    't/client egress',
  ],
  ['TLS', createClientPolicy(80, { serverNames: ['good.test'] }), buildTls, 't/client egress'],
  ['HTTP egress', createClientPolicy(80, HTTP_RULES), buildHttp, 't/client egress'],
  ['HTTP ingress', createServerPolicy(80, HTTP_RULES), buildHttp, 't/server ingress'],
])('one allowed and three denied %s requests', (_, policy, buildFrames, subject) => {
  test.each([
    ['dropped', policy],
    ['audited', withAuditAnnotation(policy)],
  ])('are one rule hit and three %s packets', (disposition, manifest) => {
    const frames = NAMES.flatMap((name, i) => buildFrames(name, 40000 + i));
    const statistics = countLiveHits([manifest], frames);
    expect(compareWithCoverage(statistics, [manifest], frames)).toEqual([[1, 1]]);
    expect([...statistics.updatePolicyTotals().values()]).toEqual([1]);
    const denials = [...statistics.byEndpoint].filter(([, { verdict }]) => verdict !== 'forwarded');
    expect(denials.map(([key, { count }]) => [key, count])).toEqual([[`${subject} ${disposition}`, 3]]);
  });
});

test('an egress rule counts a connection that ingress denies by default, as in coverage', () => {
  const policies = [createClientPolicy(80), createServerPolicy(81)];
  const frames = [fromClient(buildTcp(CLIENT[4], 40000, SERVER[4], 80))];
  expect(compareWithCoverage(countLiveHits(policies, frames), policies, frames)).toEqual([
    [1, 1],
    [0, 0],
  ]);
});

test('a policy total does not decrease when a first request is denied', () => {
  const totals = [];
  countLiveHits([createClientPolicy(80, HTTP_RULES)], buildHttp('a.test', 40000), (state) => {
    drainHits(state);
    totals.push(...state.statistics.updatePolicyTotals().values());
  });
  expect(totals).toEqual([1, 1, 1]);
});

test('a port scan leaves no hit uncounted', () => {
  const frames = Array.from({ length: 9000 }, (_, i) => fromClient(buildTcp(CLIENT[4], 40000, SERVER[4], 100 + i)));
  const { byEndpoint } = countLiveHits([createClientPolicy(80)], frames);
  expect(byEndpoint.get('t/client egress dropped').count).toBe(9000);
});

test('connections whose FQDNs all differ share one hit for each set of matching rules', () => {
  const policy = createEgressPolicy([
    { toEndpoints: [selectApp('server')] },
    { toFQDNs: [{ matchPattern: '*.a.test' }] },
    { toFQDNs: [{ matchPattern: '*.b.test' }] },
  ]);
  const counter = new HitCounter();
  const onReport = (frame, { tables }) => {
    if (!isHit(frame)) return;
    const [evaluator, copy] = [new PolicyEvaluator(tables), frame.clone()];
    for (let i = 0; i < 10_000; i++) {
      copy.l7Metadata = { names: [`host${i}.${i % 2 ? 'a' : 'b'}.test`], records: [] };
      counter.add(copy, getSrcIpcacheIndex(tables, frame), getDstIpcacheIndex(tables, frame), evaluator);
    }
  };
  const bridge = createBridge([policy], { onReport });
  const [port, frame] = fromClient(buildTcp(CLIENT[4], 40000, SERVER[4], 80));
  bridge.send(port, frame);
  const { hits, uncounted } = counter.drain();
  expect([hits.map(({ frames }) => frames), uncounted]).toEqual([[5000, 5000], 0]);
});

test.each([
  [true, ['a.test', 'good.test', 'b.test', 'c.test']],
  [false, ['a.test', 'b.test', 'c.test']],
])('if canLog returns %s, the queries with an L7 record are %j', (canLog, expected) => {
  const policy = createClientPolicy(53, { rules: { dns: [{ matchName: 'good.test' }] } }, 'UDP');
  const queries = [];
  const onReport = (frame) => queries.push(...(frame.l7Metadata?.records.map(({ query }) => query) ?? []));
  const bridge = createBridge([policy], { onReport, canLog: () => canLog });
  for (const [port, frame] of NAMES.flatMap((name, i) => buildQuery(name, 40000 + i))) bridge.send(port, frame);
  expect(queries).toEqual(expected);
});
