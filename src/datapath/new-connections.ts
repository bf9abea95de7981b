import { ACK, RST, SYN, TCP, UDP } from '../net/protocols.ts';
import * as Descriptor from '../packet/descriptor.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { isUnmatched } from './conntrack/fast-path.ts';
import { lookUpDescriptorDst, lookUpDescriptorSrc } from './conntrack/ipcache.ts';

// Policy lookups for the SYNs and UDP datagrams that have no connection. They are bound by memory latency, so they run
// for a whole batch at once to overlap the cache misses.

const NOT_EVALUATED = -1;
const CANDIDATES = new Int32Array(Descriptor.COUNT);
/** By descriptor number: the ipcache indexes of the source and destination, and the verdict without FQDNs. */
export const SOURCES = new Int32Array(Descriptor.COUNT);
export const DESTINATIONS = new Int32Array(Descriptor.COUNT);
export const VERDICTS = new Int32Array(Descriptor.COUNT);

/** Evaluates the first packets in [`from`, `end`). Does not modify conntrack state. */
export function evaluateFirstPackets(policy: PolicyEvaluator, from: number, end: number): void {
  let count = 0;
  for (let descriptor = from | 0, to = end | 0; descriptor < to; descriptor = (descriptor + Descriptor.SIZE) | 0)
    count = appendIfFirstPacket(descriptor, count);
  for (let i = 0; i < count; i++) resolvePeers(policy, CANDIDATES[i]!);
  for (let i = 0; i < count; i++) evaluateCandidate(policy, CANDIDATES[i]!);
}

/** True if `evaluateFirstPackets` evaluated the descriptor, and no earlier one has created its connection since. */
export function isFirstPacket(descriptor: number): boolean {
  return VERDICTS[descriptor >> Descriptor.SHIFT] !== NOT_EVALUATED && isUnmatched(descriptor);
}

/** Returns the new length of CANDIDATES. Branchless, because the branch would be unpredictable. */
function appendIfFirstPacket(descriptor: number, count: number): number {
  const protocol = Descriptor.PROTOCOL_FAMILY[descriptor]! & 255;
  const flags = Descriptor.FLAGS[descriptor]! & (SYN | ACK | RST | Descriptor.IS_FRAGMENT | Descriptor.IS_FLOODED);
  const isFirst = +(((protocol ^ TCP) | (flags ^ SYN)) === 0) | +(((protocol ^ UDP) | flags) === 0);
  VERDICTS[descriptor >> Descriptor.SHIFT] = NOT_EVALUATED;
  CANDIDATES[count] = descriptor;
  return (count + (isFirst & +isUnmatched(descriptor) & +(Descriptor.VERDICT[descriptor] === 0))) | 0;
}

function resolvePeers({ tables }: PolicyEvaluator, descriptor: number): void {
  SOURCES[descriptor >> Descriptor.SHIFT] = lookUpDescriptorSrc(tables, descriptor);
  DESTINATIONS[descriptor >> Descriptor.SHIFT] = lookUpDescriptorDst(tables, descriptor);
}

function evaluateCandidate(policy: PolicyEvaluator, descriptor: number): void {
  const index = descriptor >> Descriptor.SHIFT;
  VERDICTS[index] = policy.getVerdict(
    SOURCES[index]!,
    DESTINATIONS[index]!,
    Descriptor.PROTOCOL_FAMILY[descriptor]! & 255,
    Descriptor.PORTS[descriptor]! & 0xffff,
  );
}
