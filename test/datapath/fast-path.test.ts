import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { NO_MAC } from '../../src/datapath/bridge/port-bindings.ts';
import { BridgeState } from '../../src/datapath/bridge/state.ts';
import { EnforcingMode } from '../../src/datapath/enforcing-mode.ts';
import { Filter } from '../../src/datapath/filter.ts';
import { PassiveMode } from '../../src/datapath/passive-mode.ts';
import { decodeBatch } from '../../src/packet/decode.ts';
import { IS_EVALUATED } from '../../src/packet/descriptor.ts';
import { forEachFrame } from '../../src/packet/frame.ts';
import { ALLOWED } from '../../src/packet/reasons.ts';
import { PolicyEvaluator } from '../../src/policy/evaluator/evaluator.ts';
import { buildBatch } from '../support/batch.ts';
import {
  CLIENT,
  compileObjects,
  createCiliumPolicy,
  createClientServerObjects,
  createNode,
  OTHER,
  SERVER,
} from '../support/objects.ts';
import {
  buildEthernet,
  buildIcmp,
  buildTcp,
  buildUdp,
  concatBytes,
  encodeUint16,
  encodeUint32,
} from '../support/packets.ts';

const FQDN_ADDRESS = '203.0.113.9';
const NODES = ['10.0.9.1', '10.0.9.2'];
const policy = await compileObjects([
  ...createClientServerObjects(
    [80, 53, 40000].flatMap((port) => ['TCP', 'UDP'].map((protocol) => ({ protocol, port }))),
  ),
  ...NODES.map((address, i) => createNode(`n${i}`, {}, [address])),
  createCiliumPolicy('names', {
    endpointSelector: { matchLabels: { app: 'client' } },
    egress: [
      { toEndpoints: [{}], toPorts: [{ ports: [{ port: '53' }], rules: { dns: [{ matchPattern: '*' }] } }] },
      { toFQDNs: [{ matchName: 'a' }] },
    ],
  }),
]);

const question = [1, 97, 0, ...encodeUint16(1), ...encodeUint16(1)];
const dnsExchange = [
  buildUdp(
    CLIENT[4],
    5000,
    SERVER[4],
    53,
    concatBytes(encodeUint16(7), encodeUint16(0x100), encodeUint16(1), encodeUint16(0), encodeUint32(0), question),
  ),
  buildUdp(
    SERVER[4],
    53,
    CLIENT[4],
    5000,
    concatBytes(
      encodeUint16(7),
      encodeUint16(0x8180),
      encodeUint16(1),
      encodeUint16(1),
      encodeUint32(0),
      question,
      question,
      encodeUint32(30),
      encodeUint16(4),
      FQDN_ADDRESS.split('.').map(Number),
    ),
  ),
];
const vxlan = concatBytes([8, 0, 0, 0], encodeUint32(256), buildEthernet(buildTcp(CLIENT[4], 40000, SERVER[4], 81)));

const flowArbitrary = fc.record({
  peers: fc.constantFrom(
    [CLIENT[4], SERVER[4]],
    [CLIENT[6], SERVER[6]],
    [OTHER[4], SERVER[4]],
    [CLIENT[4], FQDN_ADDRESS],
    ['fe80::1', SERVER[6]],
    NODES,
  ),
  ports: fc.oneof(
    fc.constantFrom([40000, 80]),
    fc.tuple(fc.constantFrom(40000, 80, 4789, 51820), fc.constantFrom(80, 81, 40000, 4789, 51820)),
  ),
  isTcp: fc.boolean(),
});
const stepArbitrary = fc.record({
  flowIndex: fc.nat(),
  isReply: fc.boolean(),
  flags: fc.constantFrom('S', 'S', 'SA', 'A', 'A', 'PA', 'FA', 'R', 'RA', 'SF', 'SR', ''),
  seq: fc.constantFrom(1000, 1001, 1002),
  ack: fc.constantFrom(1001, 1002),
  port: fc.nat(1),
  delaySeconds: fc.constantFrom(0, 0, 0, 0, 0, 0, 11, 70),
  kind: fc.constantFrom(...Array(30).fill('packet'), 'error', 'error', 'lookup'),
});

function buildStepPackets(flows, { flowIndex, isReply, flags, seq, ack, kind }) {
  if (kind === 'lookup') return dnsExchange;
  const { peers, ports, isTcp } = flows[flowIndex % flows.length];
  const [from, to] = isReply ? [1, 0] : [0, 1];
  const key = [peers[from], ports[from], peers[to], ports[to]] as const;
  const packet = isTcp ? buildTcp(...key, flags, { seq, ack }) : buildUdp(...key, vxlan);
  return [
    kind === 'error' ? buildIcmp(peers[to], peers[from], peers[0].includes(':') ? 1 : 3, { data: packet }) : packet,
  ];
}

function createBridgeState() {
  const bridge = new BridgeState(new Float64Array(2).fill(NO_MAC), () => {});
  bridge.bind(policy.tables, Array(2).fill({ role: 'uplink', ipcacheIndexes: [], nodes: [] }));
  return bridge;
}

/** Runs `batches` through a new filter. Returns each frame's verdict and the final conntrack entries. */
function runFilter(batches, options, processBatch) {
  const verdictQueue = { enqueue: (frame) => frame.clone(), release: () => {}, inject: () => {} };
  const filter = new Filter(PolicyEvaluator.createWithServices(policy), verdictQueue, {
    ...options,
    mode: options.isPassive ? new PassiveMode() : new EnforcingMode(createBridgeState()),
    ports: { portCount: options.isPassive ? 1 : 2 },
    auditMode: false,
    logsAllowedRequests: () => true,
    dns: { refusal: 'refused', minTtl: 0 },
  });
  const frames = [];
  for (const inputFrames of batches) {
    const batch = buildBatch(inputFrames);
    decodeBatch(batch);
    processBatch(filter, batch);
    forEachFrame(batch, (frame) => frames.push([frame.verdict, frame.hasFlag(IS_EVALUATED), frame.l7Metadata?.names]));
  }
  const connections = [];
  filter.connections.forEachConnection((connection) => connections.push(connection));
  return { frames, words: [...filter.connections.serialize(connections)] };
}

/** Returns a batch processor that calls `onSlowPath` for each frame that takes the slow path. */
const createSlowPathSpy = (onSlowPath) => (filter, batch) => {
  const { mode } = filter;
  mode.evaluateFrame = (_, frame) => {
    onSlowPath(frame);
    return Object.getPrototypeOf(mode).evaluateFrame.call(mode, filter, frame);
  };
  filter.processBatch(batch);
};

test('the fast paths produce the same verdicts and conntrack state as the slow path', { tags: 'slow' }, async () => {
  const counts = { slow: 0, total: 0, withFqdn: 0 };
  const property = fc.property(
    fc.array(flowArbitrary, { minLength: 1, maxLength: 6 }),
    fc.array(fc.array(stepArbitrary, { minLength: 1, maxLength: 40, size: 'max' }), { maxLength: 3 }),
    fc.record({ isPassive: fc.boolean(), capacity: fc.constantFrom(4, 100) }),
    (flows, script, options) => {
      let seconds = 0;
      const batches = script.map((batch) =>
        batch.flatMap((step) => {
          seconds += step.delaySeconds;
          return buildStepPackets(flows, step).map((packet) => ({
            data: buildEthernet(packet),
            port: step.port,
            seconds,
          }));
        }),
      );
      const slow = runFilter(batches, options, (filter, batch) =>
        forEachFrame(batch, (frame) => filter.finishFrame(frame, filter.mode.evaluateFrame(filter, frame))),
      );
      const countingSpy = createSlowPathSpy(() => counts.slow++);
      const fast = runFilter(batches, options, countingSpy);
      expect(fast).toEqual(slow);
      counts.total += fast.frames.length;
      counts.withFqdn += fast.frames.filter(([, , names]) => names?.length > 0).length;
    },
  );
  await fc.assert(property, { numRuns: 3000 });
  expect(counts.slow).toBeLessThan(counts.total * 0.9);
  expect(counts.withFqdn).toBeGreaterThan(0);
});

describe('with a cached FQDN', () => {
  const buildSyn = (port, address) => buildTcp(CLIENT[4], port, address, 80, 'S');
  const buildBatches = (...lists) => lists.map((list) => list.map((packet) => ({ data: buildEthernet(packet) })));
  const options = { isPassive: true, capacity: 100 };

  test('a lookup and the connections after it take no slow path', () => {
    const slow = [];
    const recordingSpy = createSlowPathSpy((frame) => slow.push(frame.srcPort));
    const batches = buildBatches([...dnsExchange, buildSyn(1, FQDN_ADDRESS), buildSyn(2, SERVER[4])]);
    const { frames } = runFilter(batches, options, recordingSpy);
    expect([slow, frames[2]]).toEqual([[], [ALLOWED, true, ['a']]]);
  });

  test('a new connection inherits the FQDN from an open connection after cache eviction', () => {
    const { frames } = runFilter(
      buildBatches([...dnsExchange, buildSyn(1, FQDN_ADDRESS)], [buildSyn(2, FQDN_ADDRESS)]),
      options,
      (filter, batch) => {
        filter.processBatch(batch);
        filter.inspector.fqdnCache.removePort(0);
      },
    );
    expect(frames.at(-1)).toEqual([ALLOWED, true, ['a']]);
  });
});
