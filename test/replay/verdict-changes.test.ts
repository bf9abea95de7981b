import { describe, expect, test } from 'vitest';
import { createEgressPolicy, createPortRule } from '../support/connection.ts';
import { createTempPath, runTapwall } from '../support/environment.ts';
import { createManifestArgs, DB_POLICY, writeFlowLog } from '../support/flow-log.ts';
import { createFlow, DB, HOST, WEB, WORLD } from '../support/hubble.ts';
import { CLIENT, createCiliumPolicy, formatManifests, PODS, SERVER, selectApp } from '../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp, buildUdp } from '../support/packets.ts';

const writeEgressManifests = (...egress) =>
  createTempPath('m.yaml', formatManifests([...PODS, createEgressPolicy(egress)]));
const l4Manifests = writeEgressManifests(createPortRule(80, {}), createPortRule(7, {}, 'UDP'));
const l7Manifests = writeEgressManifests(
  createPortRule(80, { rules: { http: [{ path: '/public' }] } }),
  createPortRule(9, {}, 'UDP'),
);

const buildRequestSegment = (data, seq) => buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'PA', { seq, ack: 5001, data });
const buildDatagrams = (port, count) => Array(count).fill(buildUdp(CLIENT[4], 40000, SERVER[4], port));
// The request's second segment arrives first, so it stays queued while more than one batch of datagrams is processed.
const packets = [
  buildTcp(CLIENT[4], 40000, SERVER[4], 80, 'S'),
  buildTcp(SERVER[4], 80, CLIENT[4], 40000, 'SA', { seq: 5000, ack: 1001 }),
  buildRequestSegment(' HTTP/1.1\r\nHost: a\r\n\r\n', 1012),
  ...buildDatagrams(7, 300),
  ...buildDatagrams(9, 5),
  buildRequestSegment('GET /public', 1001),
  ...buildDatagrams(7, 11),
];
const capture = createTempPath('queued.pcap', buildPcap(packets.map((packet) => buildEthernet(packet))));

test.each([
  ['the new policy', l4Manifests, l7Manifests, false],
  ['the old policy', l7Manifests, l4Manifests, true],
])('frames stay paired while only %s queues some of them', (_, before, after, isPort7Allowed) => {
  const { flips } = runTapwall(['diff', capture, '--base', before, '-f', after, '-o', 'json']).json();
  expect(flips.map(({ server, isNowAllowed, frames }) => [server, isNowAllowed, frames])).toEqual([
    ['10.0.0.2:7', isPort7Allowed, 311],
    ['10.0.0.2:9', !isPort7Allowed, 5],
  ]);
});

const SHOP_CAPTURE = 'fixtures/pcaps/shop.pcap';

describe('diff with a capture', () => {
  test('lists the captured connections whose verdict changes', () => {
    const { flips } = runTapwall([
      'diff',
      SHOP_CAPTURE,
      '--base',
      'examples/shop/pods.yaml',
      '-f',
      'examples/shop',
      '-o',
      'json',
    ]).json();
    expect(flips.reduce((sum, { frames }) => sum + frames, 0)).toBe(48);
    expect(flips[0]).toMatchObject({
      src: 'shop/web',
      dst: 'shop/db',
      server: '10.0.0.12:5432',
      isNowAllowed: false,
      frames: 10,
    });
  });
});

test('diff lists the verdict changes in a flow log', () => {
  const [base, changed] = [
    createCiliumPolicy('shop/x', { endpointSelector: selectApp('x'), ingress: [{}] }),
    DB_POLICY,
  ].map((item) => createManifestArgs(item)[1]);
  expect(
    runTapwall([
      'diff',
      writeFlowLog([createFlow(WEB, DB, 5432), createFlow(HOST, DB, 80), createFlow(WEB, WORLD, 443)]),
      '--base',
      base,
      '-f',
      changed,
      '-o',
      'json',
    ]).json().flips,
  ).toMatchObject([{ src: 'shop/web', client: `${WEB.ip}:40000`, isNowAllowed: false }]);
});
