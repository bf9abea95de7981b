import { isDenial } from '../../packet/reasons.ts';
import { evaluateHttpRequest, type HttpPolicyRequest } from '../../policy/evaluator/http-rules.ts';
import type { L7Session } from './session.ts';

export interface Denial {
  readonly verdict: number;
  /** Sent to the client after all pending responses. If undefined, the connection is reset immediately. */
  readonly response?: Buffer;
}

/** Parses both byte streams of a TCP connection. Each byte is passed once, in sequence order. */
export interface StreamParser {
  /**
   * Both read `bytes` from `start` to `end` in place, and must copy what they retain. They return the number of bytes
   * that may be forwarded: all of them, unless `denial` is set.
   */
  parseClientData(bytes: Buffer, start: number, end: number): number;
  parseServerData(bytes: Buffer, start: number, end: number): number;
  readonly denial: Denial | undefined;
  /** True if the server has not completed its responses to the forwarded requests. */
  readonly hasPendingResponses: boolean;
  /** The memory retained between segments. */
  readonly bufferedBytes: number;
  /** True if the server has received part of an unevaluated request, which a FIN could complete. */
  readonly hasPartialRequest: boolean;
  /** True if the remaining bytes need no parsing. */
  readonly isOpaque: boolean;
  /**
   * Evaluates the ClientHello or HTTP upgrade that allowed the whole connection against the current rules. Returns
   * undefined until the connection is allowed that way.
   */
  reevaluateVerdict(): number | undefined;
  /** HTTP only: how many of the next bytes are body data, which is not read and on which no verdict depends. */
  getBodyBytes?(isReply: boolean): number;
  close?(): void;
}

/** Evaluates and logs a request of any HTTP version. `limitReason` is the drop reason of an exceeded limit, or 0. */
export function inspectHttpRequest(session: L7Session, request: HttpPolicyRequest, limitReason: number): number {
  const { l7Rules } = session.policy;
  const verdict = limitReason || evaluateHttpRequest(l7Rules, request);
  if (!session.context.countMessage(verdict)) return verdict;
  const egressRules = l7Rules.filter((rules) => !rules.isIngress);
  const isIngress = isDenial(verdict) ? !isDenial(evaluateHttpRequest(egressRules, request)) : egressRules.length === 0;
  const { method, target, version, headers } = request;
  const host = headers.get('host') ?? '';
  session.context.addRecord({ kind: 'http', method, host, target, version, isIngress, verdict });
  return verdict;
}
