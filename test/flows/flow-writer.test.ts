import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { createTempPath, runTapwall } from '../support/environment.ts';
import { createClientServerObjects, formatManifests, SERVER } from '../support/objects.ts';
import { buildEthernet, buildPcap, buildTcp } from '../support/packets.ts';

function replayWithFlowLog(...options) {
  const path = createTempPath('flows');
  const { dropped } = runTapwall([
    'replay',
    'fixtures/pcaps/shop.pcap',
    '-f',
    'examples/shop',
    '--flows',
    path,
    '-o',
    'json',
    ...options,
  ]).json();
  return { dropped, lines: readFileSync(path, 'utf8').trim().split('\n') };
}

const [DROP_EVENT, POLICY_VERDICT_EVENT] = [1, 5];

test('FlowWriter writes one Hubble flow per allowed connection and two per dropped frame, with the policy', () => {
  const { dropped, lines } = replayWithFlowLog();
  const flows = lines.map((line) => JSON.parse(line).flow);
  const listDatabaseFlows = (verdict) =>
    flows.filter((flow) => flow.verdict === verdict && flow.destination.pod_name === 'db');
  for (const type of [DROP_EVENT, POLICY_VERDICT_EVENT])
    expect(flows.filter((flow) => flow.verdict === 'DROPPED' && flow.event_type.type === type)).toHaveLength(dropped);
  expect(listDatabaseFlows('FORWARDED')).toMatchObject(
    Array(3).fill({ is_reply: false, ingress_allowed_by: [{ name: 'db', namespace: 'shop', kind: 'NetworkPolicy' }] }),
  );
  expect(listDatabaseFlows('DROPPED')[0]).toMatchObject({
    time: expect.stringMatching(/^\d{4}-.*\.\d{9}Z$/),
    drop_reason: 133,
    drop_reason_desc: 'POLICY_DENIED',
    traffic_direction: 'EGRESS',
    IP: { source: '10.0.0.10', ipVersion: 'IPv4' },
    l4: { TCP: { destination_port: 5432, flags: { SYN: true } } },
    source: {
      namespace: 'shop',
      pod_name: 'web',
      labels: expect.arrayContaining(['k8s:app=web', 'k8s:io.kubernetes.pod.namespace=shop']),
    },
    egress_denied_by: [{ name: 'default-deny' }, { name: 'web' }],
  });
});

test('FlowWriter writes one line per flow with --flows-format text', () => {
  expect(replayWithFlowLog('--flows-format', 'text').lines[0]).toMatch(
    /Z 203\.0\.113\.9:\d+ -> shop\/web:8080 FORWARDED allowed by NetworkPolicy shop\/web \(TCP Flags: SYN\)$/,
  );
});

test('FlowWriter logs each dropped packet of a connection with its own timestamp, TCP flags and MAC addresses', () => {
  const macs = ['02:00:00:00:00:01', '02:00:00:00:00:03'];
  const segments = [
    ['S', 0],
    ['A', 0],
    ['A', 0],
    ['FA', 0],
    ['A', 1],
  ] as const;
  const frames = ['fd00::3', 'fd01::3'].flatMap((client) =>
    segments.map(([flags, macIndex]) =>
      buildEthernet(buildTcp(client, 40000, SERVER[6], 81, flags), { from: macs[macIndex] }),
    ),
  );
  const manifests = createTempPath('m.yaml', formatManifests(createClientServerObjects()));
  const { stdout } = runTapwall([
    'replay',
    createTempPath('in.pcap', buildPcap(frames.map((frame, seconds) => ({ frame, seconds })))),
    '-f',
    manifests,
    '--flows',
    '-',
  ]);
  const drops = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line).flow)
    .filter((flow) => flow.event_type.type === DROP_EVENT);
  expect(
    drops.map(({ IP, l4, ethernet }) => [
      IP.source,
      Object.keys(l4.TCP.flags)
        .map(([letter]) => letter)
        .sort()
        .join(''),
      ethernet.source,
    ]),
  ).toEqual(
    ['fd00::3', 'fd01::3'].flatMap((client) =>
      segments.map(([flags, macIndex]) => [client, [...flags].sort().join(''), macs[macIndex]]),
    ),
  );
  expect(new Set(drops.map(({ time }) => time)).size).toBe(frames.length);
});
