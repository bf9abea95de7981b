import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { parsePortSpecs } from '../../../src/daemon/port-spec.ts';
import { Checkpointer } from '../../../src/daemon/state/checkpointer.ts';
import { loadChanges } from '../../../src/daemon/state/saved-changes.ts';
import { decodePort } from '../../../src/daemon/state/saved-port.ts';
import { restorePortSnapshot } from '../../../src/datapath/snapshot.ts';
import { createMemoryBridge } from '../../support/bridge.ts';
import { createCiliumPolicy, createPod, selectApp } from '../../support/objects.ts';
import { buildEthernet, buildTcp } from '../../support/packets.ts';
import { createFixtureStore } from '../../support/state-store.ts';

test('StateStore restores ports, connections, leases and FQDNs from format version 1', async () => {
  const { store, messages } = createFixtureStore();
  const { specs } = await loadChanges(
    store,
    parsePortSpecs(['tap:gateway']),
    { manifests: [], warnings: [] },
    () => {},
  );
  expect([specs.map(({ device }) => device), messages]).toEqual([['gateway', 'vm0'], []]);

  const snapshot = decodePort(store.read('iface-vm0'));
  const policy = createCiliumPolicy('ci/p', {
    endpointSelector: selectApp('vm'),
    ingress: [{}],
    egress: [{ toFQDNs: [{ matchName: 'files.example.com' }] }],
  });
  const { liveFilter, send } = createMemoryBridge(
    [createPod('ci/vm', { app: 'vm' }, ['192.168.76.245']), policy],
    ['tap:vm,endpoint=ci/vm', 'tap:gateway'],
  );
  // Two seconds after the DNS record's TTL expires.
  const nowSeconds = 1799408200;
  restorePortSnapshot(liveFilter, 0, snapshot, nowSeconds);
  const buildSegment = (port) =>
    buildEthernet(buildTcp('203.0.113.9', 80, '192.168.76.245', port, 'A', { data: 'x' }), { to: '52:54:00:00:00:10' });
  expect([37738, 1].map((port) => send('gateway', buildSegment(port), { seconds: nowSeconds }).reason)).toEqual([
    'reply',
    'policy-default-deny-ingress',
  ]);
  expect(
    liveFilter.bridge.leases
      .listByPort(0)
      .map(({ source }) => source)
      .sort(),
  ).toEqual(['dhcp', 'slaac']);
  expect([liveFilter.bridge.ports.macs[0], liveFilter.filter.inspector.fqdnCache.size]).toEqual([0x525400000010, 2]);
});

describe.each([
  ['one changed digit', (text) => text.replace('52', '53'), 'is damaged'],
  ['no content', () => '', 'is damaged'],
  ['a newer format', (text) => text.replace('"version":1', '"version":2'), 'version 2'],
])('a state file with %s', (_, corruptText, message) => {
  function createCorruptStore(name) {
    const result = createFixtureStore();
    const file = `${result.path}/${name}.state`;
    writeFileSync(file, corruptText(readFileSync(file, 'utf8')));
    return result;
  }

  test('is quarantined if it holds port state', () => {
    const { store, path, messages } = createCorruptStore('iface-vm0');
    const saved = new Checkpointer(store, '', 'default').load(parsePortSpecs(['iface:vm0'])[0], 4);
    expect([saved, messages]).toEqual([undefined, [expect.stringContaining(message)]]);
    expect(readdirSync(path)).toContainEqual(expect.stringMatching(/^iface-vm0.*unused$/));
  });

  test('aborts start-up if it may hold policies', () => {
    const { store } = createCorruptStore('firewall');
    expect(() => loadChanges(store, [], { manifests: [] }, () => {})).toThrow(new RegExp(`${message}.*\\n.*run: rm`));
  });
});
