import assert from 'node:assert/strict';
import { fromChunks } from '../../src/capture/byte-source.ts';
import { load } from '../../src/index.ts';
import { describeVerdict } from '../../src/packet/reasons.ts';
import { FlowLogEvaluator } from '../../src/replay/flow-log/evaluator.ts';
import { FlowLog } from '../../src/replay/flow-log/flow-log.ts';
import { formatFlowLines, LOG } from '../support/hubble.ts';
import { createCiliumPolicy, formatManifests, selectApp } from '../support/objects.ts';

const toPorts = [{ ports: [{ port: '8080', protocol: 'TCP' }], rules: { http: [{ path: '/items/.*' }] } }];
const cluster = load({
  text: formatManifests([
    createCiliumPolicy('shop/api', { endpointSelector: selectApp('api'), ingress: [{ toPorts }] }),
  ]),
});

export const LOG_SEEDS = LOG.map((flow) => Buffer.from(formatFlowLines([flow])));
let inputCount = 0;

/** `input` is a Hubble log. Only every 8th is evaluated, because compiling policy would dominate the run time. */
export async function fuzzLogs(input) {
  const log = new FlowLog([{ path: 'input' }]);
  const chunks = (async function* () {
    if (input.length > 0) yield input;
  })();
  try {
    await log.read([await cluster], undefined, () => fromChunks('input', chunks, () => {}));
    const evaluator = inputCount++ % 8 === 0 && new FlowLogEvaluator(log, await cluster);
    for (const flow of evaluator ? log.readFlows() : []) assert(describeVerdict(evaluator.evaluate(flow).verdict));
  } catch (error) {
    assert.match(error.message, /^input(:\d+)?: /, error.stack);
  } finally {
    log.close();
  }
}
