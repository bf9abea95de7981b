import assert from 'node:assert/strict';
import { createLocalWindow, readCapture } from '../../src/capture/capture-reader.ts';
import { HandshakeReader, parseClientHello } from '../../src/datapath/l7/tls/handshake.ts';
import { createCounters } from '../../src/flows/totals.ts';
import { formatAddress } from '../../src/net/address.ts';
import { createDecodingSink } from '../../src/packet/decode.ts';
import { forEachFrame, getDestinationAddress, getSourceAddress } from '../../src/packet/frame.ts';
import { describeVerdict, getReasonName, isForwarded, NO_ENDPOINT } from '../../src/packet/reasons.ts';
import { PolicyEvaluator } from '../../src/policy/evaluator/evaluator.ts';
import { getPathForms } from '../../src/policy/evaluator/http-path.ts';
import { PassiveFilter } from '../../src/replay/passive-filter.ts';
import { createEgressPolicy, createPodBridge, createPortRule, openConnection } from '../support/connection.ts';
import { listRequestPaths, PREFACE } from '../support/http2.ts';
import { assertNoCovertData } from '../support/link-control.ts';
import { compileObjects, createNetworkPolicy, PODS } from '../support/objects.ts';

// scripts/fuzz.js looks up each target by its key in SEEDS, hence the export aliases.
export { fuzzDns as dns } from './dns.ts';
export { fuzzLogs as logs } from './logs.ts';
export { SEEDS } from './seeds.ts';
export { fuzzTunnels as tunnels } from './tunnels.ts';
export { fuzzMessages as messages, fuzzRings as rings } from './vhost.ts';

// Each target accepts arbitrary bytes and throws only on a bug. State persists across inputs, as it does across frames.

const DENY_ALL = createNetworkPolicy('t/deny-all', { podSelector: {}, policyTypes: ['Ingress', 'Egress'] });
const INPUTS_PER_FIREWALL = 5000;

/**
 * Returns a function that yields a firewall, recreated every INPUTS_PER_FIREWALL calls, and a time that advances by
 * `stepSeconds` on each call.
 */
function createFirewallProvider(createFirewall, stepSeconds) {
  let [firewall, callCount] = [undefined, 0];
  return () => {
    if (callCount % INPUTS_PER_FIREWALL === 0) firewall = createFirewall();
    return [firewall, (callCount++ % INPUTS_PER_FIREWALL) * stepSeconds];
  };
}

const getBridgeFirewall = createFirewallProvider(() => createPodBridge(DENY_ALL), 0.1);

/** `input` is a virtio-net header and a frame from a guest. The buffer ends with the frame, so an overread throws. */
function fuzzFrames(input) {
  if (input.length < 10) return;
  const [{ sendFrame }, seconds] = getBridgeFirewall();
  const { sent, reasons } = sendFrame('client', input.subarray(10), { virtio: input.subarray(0, 10), seconds });
  for (const frame of sent) assertNoCovertData(frame, `forwarded as ${reasons}`);
}

const POD_ADDRESSES = PODS.flatMap(({ status }) => status.podIPs.map(({ ip }) => ip));
const denyAllPolicy = compileObjects([...PODS, DENY_ALL]);
const window = createLocalWindow();
let getPassiveFilter: () => [PassiveFilter];

/** `input` is a pcap or pcapng file. It is read in two chunks and evaluated as by `replay --decap`. */
async function fuzzCaptures(input) {
  const compiled = await denyAllPolicy;
  getPassiveFilter ??= createFirewallProvider(
    () =>
      new PassiveFilter(
        PolicyEvaluator.createWithServices(compiled),
        { sinks: [], counters: createCounters() },
        { decap: true, maxFlows: 1024 },
      ),
    0,
  );
  const [passiveFilter] = getPassiveFilter();
  const chunks = [input.subarray(0, input.length >> 1), input.subarray(input.length >> 1)];
  const read = async (buffer, offset) => chunks.shift()?.copy(buffer, offset) ?? 0;
  const source = { name: 'input', read, close() {} };
  const sink = {
    onBatch(batch) {
      const frames = [];
      forEachFrame(batch, (frame) => frames.push(frame));
      for (const { recordStart, start, end, recordEnd } of frames)
        assert(
          recordStart <= start && start <= end && end <= recordEnd && recordEnd <= input.length,
          `frame [${start}, ${end}) exceeds record [${recordStart}, ${recordEnd}) or input length ${input.length}`,
        );
      passiveFilter.onBatch(batch);
      for (const frame of frames) {
        if (!isForwarded(frame.verdict) || /resolution|related/.test(getReasonName(frame.verdict))) continue;
        // Non-first fragments of a tunnel packet have the outer addresses but the inner packet's verdict.
        if (frame.fragment > 1 && frame.verdict & NO_ENDPOINT) continue;
        const addresses = new Set([getSourceAddress(frame), getDestinationAddress(frame)].map(formatAddress));
        assert(
          addresses.size === 1 || !POD_ADDRESSES.some((address) => addresses.has(address)),
          `${[...addresses]}: ${describeVerdict(frame.verdict)}`,
        );
      }
    },
  };
  await readCapture(source, window, createDecodingSink(sink)).catch((error) =>
    assert.match(error.message, /^input: /, error.stack),
  );
}

const getL7Firewall = createFirewallProvider(
  () =>
    createPodBridge(
      createEgressPolicy([
        createPortRule(80, { rules: { http: [{ method: 'GET|POST', path: '/public/[a-z]*' }] } }),
        createPortRule(53, { rules: { dns: [{ matchPattern: '*.example.com' }] } }),
        createPortRule(443, { serverNames: ['ok.example.com'] }),
      ]),
    ),
  10_000,
);

/** `input` is a port index, then segments of (flags, offset, length, data), which may be reordered or overlap. */
function fuzzStreams(input) {
  const [firewall, seconds] = getL7Firewall();
  const port = [80, 53, 443][(input[0] ?? 0) % 3];
  const transport = { send: (from, to, packet) => firewall.send(from, to, packet, { seconds }) };
  const { client, delivered } = openConnection(transport, port, 1000);
  for (let offset = 1; offset + 3 <= input.length; offset += 3 + input[offset + 2]) {
    const flags = ['A', 'PA', 'FA', 'R', 'S', ''][input[offset] % 6];
    client(input.toString('latin1', offset + 3, offset + 3 + input[offset + 2]), { flags, offset: input[offset + 1] });
  }
  // The byte stream that the server would reassemble, up to the first RST.
  const stream = [];
  const resetIndex = delivered.server.findIndex(({ flags }) => flags.includes('R'));
  for (const { seq, data } of delivered.server.slice(0, resetIndex < 0 ? undefined : resetIndex)) {
    for (const [i, byte] of [...data].entries()) {
      assert(
        port !== 80 || (stream[seq - 1001 + i] ?? byte) === byte,
        `a retransmission changed byte ${i} of segment ${seq}`,
      );
      stream[seq - 1001 + i] ??= byte;
    }
  }
  const text = stream.join('').replace(/^[\r\n]+/, '');
  if (port === 80 && /\n\r?\n/.test(text)) assert.match(text, /^(GET|POST) +\S*public/);
}

/** `input` is a segment size, then HTTP/2 frames. The bytes delivered to the server are decoded independently. */
function fuzzHttp2(input) {
  const [firewall, seconds] = getL7Firewall();
  const { client, getDeliveredData } = openConnection(
    { send: (from, to, packet) => firewall.send(from, to, packet, { seconds }) },
    80,
    1000,
  );
  const segmentSize = (input[0] ?? 0) + 1;
  client(PREFACE);
  for (let offset = 1; offset < input.length; offset += segmentSize)
    client(input.toString('latin1', offset, offset + segmentSize));
  const paths = listRequestPaths(getDeliveredData('server').slice(PREFACE.length));
  for (const path of paths) assert.match(getPathForms(path)?.normalized ?? '', /^\/public\//);
}

export {
  fuzzCaptures as captures,
  fuzzFrames as frames,
  fuzzHellos as hellos,
  fuzzHttp2 as http2,
  fuzzStreams as streams,
};

function fuzzHellos(input) {
  const parseChunks = (...chunks) => {
    const reader = new HandshakeReader(input[1] % 2 === 0);
    const hellos = [];
    const onMessage = (_reader, _type, bytes, start, end) => hellos.push(parseClientHello(bytes, start, end)) > 0;
    for (const chunk of chunks) reader.read(chunk, 0, chunk.length, { onMessage });
    return [hellos, reader.isMalformed];
  };
  const splitOffset = (input.at(-1) ?? 0) % (input.length + 1);
  assert.deepEqual(
    parseChunks(input.subarray(0, splitOffset), input.subarray(splitOffset)),
    parseChunks(input),
    `splitting the input at offset ${splitOffset} changed the result`,
  );
}
