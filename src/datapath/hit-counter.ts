import { IS_EVALUATED } from '../packet/descriptor.ts';
import { getServerPort, mixHash } from '../packet/flow-key.ts';
import type { Frame } from '../packet/frame.ts';
import * as Reason from '../packet/reasons.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import type { RuleHit } from '../policy/evaluator/rule-counter.ts';
import { NO_NAMES } from '../policy/evaluator/trace.ts';
import { findDeniedRequest, isFirstRequestDenied } from './conntrack/record.ts';

/** The maximum number of distinct hits between calls of `drain`. The main thread resolves each to its rules. */
const MAX_DISTINCT_HITS = 1 << 13;
/** Above this many hits, default denies are merged across ports, so that a port scan cannot fill the map. */
const MERGE_THRESHOLD = 1 << 10;
/** Keeps hashes within V8's Smi range. */
const HASH_MASK = 0x3fffffff;
/** The `port` of a merged hit. */
export const ANY_PORT = -1;

/** `frames` counts the first packet of each allowed connection, and every denied packet. */
export interface Hit extends RuleHit {
  readonly verdict: number;
  /** Hits with different `names` of one class are merged, because they match the same rules. */
  readonly fqdnClass: number;
  /** For a denied HTTP request, true if the server's ingress policy denied it. */
  readonly isIngress?: boolean;
}

/** True if `frame` should be passed to `HitCounter.add`. */
export function isHit(frame: Frame): boolean {
  return frame.hasFlag(IS_EVALUATED) ? Reason.isPolicyVerdict(frame.verdict) : Reason.isL7Denial(frame.verdict);
}

function isDefaultDeny(verdict: number): boolean {
  const reason = verdict & Reason.REASON_MASK;
  return reason === Reason.DEFAULT_DENY_INGRESS || reason === Reason.DEFAULT_DENY_EGRESS;
}

/** Aggregates hits on the forwarding thread, which has the policy tables but not the rules. */
export class HitCounter {
  /** Keyed by hash. Collisions are resolved by linear probing on the key. */
  private readonly hits = new Map<number, Hit>();
  private uncounted = 0;

  /** `src` and `dst` are the ipcache indexes of the frame's addresses. Call `drain` before `policy` changes. */
  add(frame: Frame, src: number, dst: number, policy: PolicyEvaluator): void {
    const { verdict, l7Metadata } = frame;
    const isReply = (verdict & Reason.REPLY) !== 0;
    const client = isReply ? dst : src;
    const server = isReply ? src : dst;
    const isMerged = this.hits.size >= MERGE_THRESHOLD && isDefaultDeny(verdict);
    const port = isMerged ? ANY_PORT : getServerPort(frame, isReply);
    const protocol = isMerged ? 0 : frame.protocol;
    const names = l7Metadata?.names ?? NO_NAMES;
    const fqdnClass = policy.classifyFqdns(names);
    const isL7Denial = Reason.isL7Denial(verdict);
    const request = isL7Denial ? findDeniedRequest(l7Metadata) : undefined;
    const isIngress = request?.method ? request.isIngress : undefined;
    const connections = +frame.hasFlag(IS_EVALUATED) - +(isL7Denial && isFirstRequestDenied(l7Metadata));
    const peerHash = mixHash(mixHash(mixHash(client) + server) + fqdnClass);
    let key = mixHash(mixHash(peerHash + verdict) + ((protocol << 16) | port)) & HASH_MASK;
    for (let hit = this.hits.get(key); hit; hit = this.hits.get(++key)) {
      const isSameConnection =
        hit.client === client && hit.server === server && hit.protocol === protocol && hit.port === port;
      if (!isSameConnection || hit.verdict !== verdict || hit.fqdnClass !== fqdnClass || hit.isIngress !== isIngress)
        continue;
      hit.connections += connections;
      hit.frames++;
      return;
    }
    if (this.hits.size === MAX_DISTINCT_HITS) this.uncounted++;
    else
      this.hits.set(key, {
        client,
        server,
        protocol,
        port,
        names,
        fqdnClass,
        verdict,
        isIngress,
        connections,
        frames: 1,
      });
  }

  /** Returns the hits since the previous call, and resets the counts. */
  drain(): { hits: Hit[]; uncounted: number } {
    const counts = { hits: [...this.hits.values()], uncounted: this.uncounted };
    this.hits.clear();
    this.uncounted = 0;
    return counts;
  }
}
