import dns from 'dns-packet';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { restorePortSnapshot, TABLE_DUMPERS } from '../../src/datapath/snapshot.ts';
import {
  buildClientHello,
  buildTlsRecord,
  createEgressPolicy,
  createPodBridge,
  createPortRule,
} from '../support/connection.ts';
import { CLIENT, SERVER, selectApp } from '../support/objects.ts';
import { buildTcp, buildUdp, concatBytes } from '../support/packets.ts';

const FQDN_ADDRESS = '203.0.113.9';
const POLICY = createEgressPolicy([
  { toEndpoints: [selectApp('server')], ...createPortRule(443, { serverNames: ['ok.test'] }) },
  { toEndpoints: [selectApp('server')], ...createPortRule(80, { rules: { http: [{ path: '/ok' }] } }) },
  { toEndpoints: [selectApp('server')], ...createPortRule(53, { rules: { dns: [{ matchName: 'ok.test' }] } }, 'UDP') },
  { toEndpoints: [selectApp('server')], ...createPortRule(81, {}, 'ANY') },
  { toFQDNs: [{ matchName: 'ok.test' }], ...createPortRule(81, {}, 'ANY') },
  { toFQDNs: [{ matchName: 'ok.test' }], ...createPortRule(80, { rules: { http: [{ path: '/ok' }] } }) },
  { toFQDNs: [{ matchName: 'ok.test' }], ...createPortRule(443, { serverNames: ['ok.test'] }) },
]);
const CLOSED_CLIENT = { ...POLICY, spec: { ...POLICY.spec, ingress: [{}] } };
const PORT_COUNT = 4;

const buildHello = (name) => buildTlsRecord(buildClientHello(name));
const SERVER_HELLO = buildTlsRecord(concatBytes([2, 0, 0, 38, 3, 3], Buffer.alloc(36)));
const APPLICATION_DATA = '\x17\x03\x03\x00\x04data';
const buildRequest = (path) => `GET ${path} HTTP/1.1\r\nHost: x\r\n\r\n`;
const RESPONSE = 'HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n';

function saveSnapshot({ liveFilter }, seconds) {
  const listItems = (tableName, port) =>
    [...TABLE_DUMPERS[tableName](liveFilter, seconds)]
      .flat()
      .flatMap(([owner, item]) => (owner === port ? [item] : []));
  return Array.from({ length: PORT_COUNT }, (_, port) =>
    structuredClone({
      knowledge: listItems('knowledge', port)[0],
      connections: listItems('connections', port),
      names: listItems('names', port),
    }),
  );
}

function restoreSnapshot(snapshot, seconds, policy) {
  const bridge = createPodBridge(policy);
  for (const [port, portSnapshot] of snapshot.entries())
    restorePortSnapshot(bridge.liveFilter, port, portSnapshot, seconds);
  return bridge;
}

/** A firewall that can be restarted from a snapshot of any age. */
function createFirewall(policy = POLICY) {
  let bridge = createPodBridge(policy);
  const firewall = {
    seconds: 0,
    lastReason: '',
    save: () => saveSnapshot(bridge, firewall.seconds),
    restart(snapshot = firewall.save()) {
      bridge = restoreSnapshot(snapshot, firewall.seconds, policy);
    },
    /** Returns whether the packet itself was forwarded. */
    send(from, to, packet) {
      const { sent, reason = '' } = bridge.send(from, to, packet, { seconds: firewall.seconds });
      firewall.lastReason = reason;
      return sent.some((frame) => frame.subarray(14).equals(packet));
    },
  };
  return firewall;
}

/**
 * The two peers of one TCP 4-tuple. Each method returns whether its segment was forwarded. The server sends nothing
 * unless it received the last SYN.
 */
function createSocketPair(send, address, port, clientPort = 40000) {
  const peer = address === FQDN_ADDRESS ? 'uplink' : 'server';
  const nextSequence = { client: 0, server: 0 };
  let connectionCount = 0;
  let isAccepted = false;
  const sendSegment = (side, flags, data = '') => {
    const isClient = side === 'client';
    const segment = {
      seq: nextSequence[side],
      ack: nextSequence[isClient ? 'server' : 'client'],
      data: Buffer.from(data, 'latin1'),
    };
    nextSequence[side] += data.length + (/[SF]/.test(flags) ? 1 : 0);
    return isClient
      ? send('client', peer, buildTcp(CLIENT[4], clientPort, address, port, flags, segment))
      : send(peer, 'client', buildTcp(address, port, CLIENT[4], clientPort, flags, segment));
  };
  const pair = {
    client: (data = '', flags = 'A') => sendSegment('client', flags, data),
    server: (data = '', flags = 'A') => isAccepted && sendSegment('server', flags, data),
    syn() {
      connectionCount++;
      Object.assign(nextSequence, { client: connectionCount * 1e6, server: connectionCount * 3e6 });
      isAccepted = sendSegment('client', 'S');
      return isAccepted;
    },
    connect: () => [pair.syn(), pair.server('', 'SA'), pair.client()].every(Boolean),
    connectTls: (name) =>
      [pair.connect(), pair.client(buildHello(name)), pair.server(SERVER_HELLO), pair.client()].every(Boolean),
    close: () => [pair.client('', 'FA'), pair.server('', 'FA'), pair.client()],
  };
  return pair;
}

const buildDnsMessage = (name, fields = {}) => dns.encode({ id: 1, questions: [{ name, type: 'A' }], ...fields });
const sendQuery = (send, name) =>
  send('client', 'server', buildUdp(CLIENT[4], 9, SERVER[4], 53, buildDnsMessage(name)));
function sendDnsResponse(send, name) {
  const answers = [{ type: 'A', name, data: FQDN_ADDRESS, ttl: 60 }];
  return send(
    'server',
    'client',
    buildUdp(SERVER[4], 53, CLIENT[4], 9, buildDnsMessage(name, { type: 'response', answers })),
  );
}
const resolveName = (send, name) => sendQuery(send, name) && sendDnsResponse(send, name);

describe('a restored TLS connection', () => {
  function createConnection() {
    const firewall = createFirewall();
    const pair = createSocketPair(firewall.send, SERVER[4], 443);
    expect(pair.connectTls('ok.test')).toBe(true);
    return { firewall, pair, snapshot: firewall.save() };
  }

  test('resumes, even if it carried data after the checkpoint', () => {
    const { firewall, pair, snapshot } = createConnection();
    for (let i = 0; i < 100; i++) pair.server('x'.repeat(1000));
    firewall.restart(snapshot);
    expect([pair.client(APPLICATION_DATA), pair.server(APPLICATION_DATA), pair.client('x')]).toEqual([
      true,
      true,
      true,
    ]);
  });

  test('does not pass its allowed server names to a new connection on the same ports', () => {
    const { firewall, pair } = createConnection();
    firewall.restart();
    expect([pair.connect(), pair.client(buildHello('denied.test'))]).toEqual([true, false]);
    expect(pair.connectTls('ok.test')).toBe(true);
  });

  test.each([0, 1, 20])('does not cover a new connection that sent %i bytes after the checkpoint', (offset) => {
    const { firewall, pair, snapshot } = createConnection();
    const hello = buildHello('denied.test');
    pair.close();
    pair.connect();
    pair.client(hello.slice(0, offset));
    firewall.restart(snapshot);
    expect(pair.client(hello.slice(offset))).toBe(false);
  });

  test('is reset by a ServerHello, whatever the client sent', () => {
    const { firewall, pair } = createConnection();
    firewall.restart();
    pair.client(APPLICATION_DATA);
    expect([pair.server(SERVER_HELLO), pair.client(APPLICATION_DATA)]).toEqual([false, false]);
  });
});

test('a restored connection shares its FQDNs only after a server packet confirms that it is open', () => {
  const firewall = createFirewall();
  const [first, second] = [40000, 40001].map((port) => createSocketPair(firewall.send, FQDN_ADDRESS, 81, port));
  resolveName(firewall.send, 'ok.test');
  first.connect();
  const snapshot = firewall.save();
  firewall.seconds = 100;
  firewall.restart(snapshot);
  expect([first.client(), first.server(), second.syn()]).toEqual([true, true, true]);
  firewall.restart(snapshot);
  first.client();
  expect([first.syn(), second.syn()]).toEqual([false, false]);
});

test("a server's packet does not reverse an inspected connection that the checkpoint lacks", () => {
  const firewall = createFirewall();
  const pair = createSocketPair(firewall.send, SERVER[4], 80);
  const snapshot = firewall.save();
  pair.connect();
  pair.client(buildRequest('/ok'));
  sendQuery(firewall.send, 'ok.test');
  firewall.restart(snapshot);
  pair.server(RESPONSE);
  sendDnsResponse(firewall.send, 'ok.test');
  expect([pair.client(buildRequest('/denied')), sendQuery(firewall.send, 'denied.test')]).toEqual([false, false]);
});

describe('random traffic', () => {
  const SERVICES = [SERVER[4], FQDN_ADDRESS].flatMap((address) => [443, 80, 81].map((port) => ({ address, port })));
  const PAYLOADS = [
    ...['ok.test', 'denied.test'].map(buildHello),
    ...['/ok', '/denied'].map(buildRequest),
    APPLICATION_DATA,
  ];
  const name = fc.constantFrom('ok.test', 'ok.test', 'denied.test');
  const buildStep = (kind, fields = {}) =>
    fc.record({ kind: fc.constant(kind), socket: fc.constantFrom(0, 0, 0, 1), ...fields });
  const step = fc.oneof(
    buildStep('syn'),
    buildStep('connect'),
    buildStep('connectTls', { name }),
    buildStep('close'),
    buildStep('write', { data: fc.constantFrom(...PAYLOADS), length: fc.constantFrom(1000, 1, 20) }),
    buildStep('flush'),
    buildStep('client', { data: fc.constantFrom('', 'x'), flags: fc.constantFrom('A', 'FA', 'R', 'RA', 'SA') }),
    buildStep('server', { data: fc.constantFrom(SERVER_HELLO, RESPONSE, APPLICATION_DATA), flags: fc.constant('A') }),
    buildStep('server', { data: fc.constant(''), flags: fc.constantFrom('A', 'FA', 'R', 'RA', 'SA') }),
    buildStep('resolve', { name }),
    buildStep('datagram', { isReply: fc.boolean() }),
    buildStep('wait', { seconds: fc.constantFrom(1, 11, 61, 181, 8001) }),
  );
  const steps = fc.array(step, { maxLength: 12, size: 'max' });

  /** Returns the packets that only the restarted firewall forwards. */
  function findLeaks({ service: { address, port }, policy, before, after }) {
    const [reference, restarted] = [createFirewall(policy), createFirewall(policy)];
    const leaks = [];
    const send = (from, to, packet) => {
      const isForwarded = restarted.send(from, to, packet);
      // A restart delays FQDN sharing. A packet that is dropped for that reason is omitted from both runs.
      if (restarted.lastReason.includes('no DNS name was learned')) return false;
      const isExpected = reference.send(from, to, packet);
      if (isForwarded && !isExpected) leaks.push(packet.toString('hex'));
      return isForwarded;
    };
    const peer = address === FQDN_ADDRESS ? 'uplink' : 'server';
    const pairs = [40000, 40001].map((clientPort) => createSocketPair(send, address, port, clientPort));
    const unsent = ['', ''];
    const runStep = ({ kind, socket, name, data, length, flags, isReply, seconds }) => {
      const pair = pairs[socket];
      if (kind === 'wait') reference.seconds = restarted.seconds += seconds;
      else if (kind === 'resolve') resolveName(send, name);
      else if (kind === 'datagram' && isReply) send(peer, 'client', buildUdp(address, 81, CLIENT[4], socket));
      else if (kind === 'datagram') send('client', peer, buildUdp(CLIENT[4], socket, address, 81));
      else if (kind === 'write' || kind === 'flush') {
        const text = data ?? unsent[socket];
        pair.client(text.slice(0, length));
        unsent[socket] = text.slice(length ?? text.length);
      } else pair[kind](name ?? data, flags);
    };
    resolveName(send, 'ok.test');
    pairs[0].connect();
    for (const item of before) runStep(item);
    restarted.restart();
    for (const item of after) runStep(item);
    return leaks;
  }

  test('a restart forwards nothing that the uninterrupted run drops', { tags: 'slow', timeout: 600_000 }, async () => {
    const scenario = fc.record({
      service: fc.constantFrom(...SERVICES),
      policy: fc.constantFrom(POLICY, CLOSED_CLIENT),
      before: steps,
      after: steps,
    });
    await fc.assert(
      fc.property(scenario, (input) => void expect(findLeaks(input)).toEqual([])),
      { seed: Number(process.env.FUZZ_SEED ?? 1), numRuns: Number(process.env.FUZZ_RUNS ?? 300) },
    );
  });
});
