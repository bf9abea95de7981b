import { createMemoryBridge } from './bridge.ts';
import { CLIENT, createCiliumPolicy, PODS, SERVER } from './objects.ts';
import { buildArp, buildEthernet, buildTcp, concatBytes, encodeUint16 } from './packets.ts';

const MACS = {
  client: '02:00:00:00:00:01',
  server: '02:00:00:00:00:02',
  other: '02:00:00:00:00:03',
  uplink: '02:00:00:00:00:09',
};

export const createEgressPolicy = (egress, extraSpec = {}) =>
  createCiliumPolicy('t/p', { endpointSelector: { matchLabels: { app: 'client' } }, egress, ...extraSpec });
export const createPortRule = (port, conditions, protocol = 'TCP') => ({
  toPorts: [{ ports: [{ port: String(port), protocol }], ...conditions }],
});

/** An in-memory bridge with the test pods and an uplink port. */
export function createPodBridge(...policies) {
  const bridge = createMemoryBridge(
    [...PODS, ...policies],
    Object.keys(MACS).map((name) => `tap:${name}${name === 'uplink' ? '' : `,endpoint=t/${name}`}`),
  );
  for (const [port, portMac] of Object.entries(MACS)) bridge.send(port, buildArp(1, portMac, '0.0.0.0', '10.0.0.99'));
  return {
    ...bridge,
    sendFrame: bridge.send,
    send: (from, to, packet, options?) =>
      bridge.send(from, buildEthernet(packet, { from: MACS[from], to: MACS[to] }), options),
  };
}

export function parseSegment(frame) {
  const flags = [...'FSRPA'].filter((_, bit) => frame[47] & (1 << bit)).join('');
  return {
    flags,
    seq: frame.readUInt32BE(38),
    ack: frame.readUInt32BE(42),
    data: frame.toString('latin1', 54, 14 + frame.readUInt16BE(16)),
  };
}

/** An open IPv4 connection from the client to the server, whose sequence numbers are about to wrap. */
export function openConnection(bridge, port = 80, initialSequence = 2 ** 32 - 10) {
  const nextSequence = { client: initialSequence + 1, server: 5001 };
  const delivered = { client: [], server: [] };
  const sendSegment = (from, flags, data, seq) => {
    const to = from === 'client' ? 'server' : 'client';
    const tuple = from === 'client' ? [CLIENT[4], 40000, SERVER[4], port] : [SERVER[4], port, CLIENT[4], 40000];
    const result = bridge.send(
      from,
      to,
      buildTcp(...tuple, flags, { seq, ack: nextSequence[to], data: Buffer.from(data, 'latin1') }),
    );
    for (const [i, frame] of result.sent.entries()) delivered[result.to[i]].push(parseSegment(frame));
    return result.reason;
  };
  const createSender =
    (from) =>
    (data, { flags = 'A', offset = undefined, isLost = false } = {}) => {
      const seq = offset === undefined ? nextSequence[from] : (from === 'client' ? initialSequence + 1 : 5001) + offset;
      if (offset === undefined) nextSequence[from] += data.length;
      return isLost ? undefined : sendSegment(from, flags, data, seq);
    };
  sendSegment('client', 'S', '', initialSequence);
  sendSegment('server', 'SA', '', 5000);
  return {
    delivered,
    client: createSender('client'),
    server: createSender('server'),
    /** The payload delivered to `receiver`, in order of arrival. */
    getDeliveredData: (receiver) => delivered[receiver].map(({ data }) => data).join(''),
  };
}

export function buildClientHello(...names) {
  const buildVector = (content) => concatBytes(encodeUint16(content.length), content);
  const extensions = concatBytes(
    [0, 43],
    buildVector([2, 3, 4]),
    ...names.map((name) => concatBytes([0, 0], buildVector(buildVector(concatBytes([0], buildVector(name)))))),
  );
  return concatBytes(
    [1, 0],
    buildVector(concatBytes([3, 3], Buffer.alloc(33), buildVector([0x13, 1]), [1, 0], buildVector(extensions))),
  );
}

export const buildTlsRecord = (fragment) =>
  concatBytes([22, 3, 1], encodeUint16(fragment.length), fragment).toString('latin1');

export const createEgressPolicyForAll = (...egress) => createCiliumPolicy('t/p', { endpointSelector: {}, egress });
