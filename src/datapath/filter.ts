import { ACK, isIcmp, SYN, TCP } from '../net/protocols.ts';
import type { Batch } from '../packet/batch.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { getServerPort } from '../packet/flow-key.ts';
import { attachFqdns, Frame } from '../packet/frame.ts';
import { getIcmpRequestType, isDeliveryError } from '../packet/icmp.ts';
import { decodeInvokingPacket } from '../packet/invoking-packet.ts';
import { isLinkLocal } from '../packet/ip.ts';
import * as Reason from '../packet/reasons.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { type L7Rules, NO_L7_RULES } from '../policy/evaluator/l7-rules.ts';
import { NO_NAMES } from '../policy/evaluator/trace.ts';
import { getCurrentMatch } from './conntrack/fast-path.ts';
import { FragmentTracker } from './conntrack/fragments.ts';
import { getDstIpcacheIndex, getSrcIpcacheIndex } from './conntrack/ipcache.ts';
import { IS_REPLY } from './conntrack/layout.ts';
import type { PendingVerdictQueue } from './conntrack/pending-verdict-queue.ts';
import { createFrameRecord, type RecordSink } from './conntrack/record.ts';
import { ConnectionTable, type ConnectionTableOptions } from './conntrack/table.ts';
import { type InspectionMode, Inspector, type InspectorOptions } from './l7/inspector.ts';
import { DESTINATIONS, evaluateFirstPackets, isFirstPacket, SOURCES, VERDICTS } from './new-connections.ts';

/** What differs between enforcing and passive filtering. But for the fast path test, it is called on the slow path. */
export interface FilterMode extends InspectionMode {
  /** True if a denied connection of any protocol keeps its conntrack entry. */
  readonly tracksDenied: boolean;
  /** The port whose quota a new connection is charged to. */
  getOwnerPort(descriptor: number): number;
  /** True if a first packet from ipcache index `src` to `dst` needs nothing but a new entry with `verdict`. */
  isFastPathEligible(policy: PolicyEvaluator, descriptor: number, src: number, dst: number, verdict: number): boolean;
  /** Returns the verdict for a decoded frame, usually through `filter.evaluateMatch`. */
  evaluateFrame(filter: Filter, frame: Frame): number;
  /** Evaluates a packet that has no conntrack entry, and creates one if needed. */
  evaluateUnmatched(filter: Filter, frame: Frame): number;
  /** True if a connection that was just evaluated must take the slow path again at its next packet. */
  needsRevalidation(filter: Filter, frame: Frame, match: number): boolean;
  /** The ipcache indexes that may own the frame's source and its destination, if either is link-local. */
  resolveLinkLocalPeers?(frame: Frame): (readonly number[])[];
  mayReportError?(error: Frame, invoking: Frame): boolean;
}

export interface FilterOptions extends ConnectionTableOptions, InspectorOptions {
  readonly mode: FilterMode;
  readonly records?: RecordSink;
  /** Frame counts by verdict. A connection's frames are added when its record is emitted. */
  readonly counters?: Float64Array;
}

/** The policy verdict for a connection, its server's FQDNs, and the L7 rules that apply to its payload. */
interface PolicyResult {
  readonly verdict: number;
  readonly names: readonly string[];
  readonly l7Rules: readonly L7Rules[];
}

/** Computes each decoded frame's verdict: fragment tracking, then conntrack, then policy, then L7 inspection. */
export class Filter {
  readonly connections: ConnectionTable;
  readonly fragments: FragmentTracker;
  readonly inspector: Inspector;
  policy: PolicyEvaluator;
  private readonly mode: FilterMode;
  private readonly records: RecordSink | undefined;
  private readonly counters: Float64Array | undefined;

  constructor(policy: PolicyEvaluator, verdictQueue: PendingVerdictQueue, options: FilterOptions) {
    this.policy = policy;
    this.mode = options.mode;
    this.records = options.records;
    this.counters = options.counters;
    this.connections = new ConnectionTable(options);
    this.fragments = new FragmentTracker(verdictQueue, options.ports);
    this.inspector = new Inspector(policy, this.connections, verdictQueue, options);
    this.connections.onRemove = (connection) => {
      this.recordConnection(connection);
      this.inspector.removeConnection(connection);
    };
  }

  /** Replaces the policy. Each tracked connection is revalidated at its next packet. */
  setPolicy(policy: PolicyEvaluator): void {
    this.policy = policy;
    this.inspector.setPolicy(policy);
    this.connections.invalidateAll();
  }

  processBatch({ data, first, end }: Batch): void {
    const { connections } = this;
    connections.prefetch(first, end);
    let descriptor = connections.trackBatch(first, end);
    if (descriptor === end) return;
    evaluateFirstPackets(this.policy, descriptor, end);
    this.inspector.prefetch(data, descriptor, end);
    for (; descriptor < end; descriptor = connections.trackBatch(descriptor + Descriptor.SIZE, end)) {
      if (isFirstPacket(descriptor) && this.tryCreateConnection(data, descriptor)) continue;
      const frame = new Frame(data, descriptor);
      const match = getCurrentMatch(descriptor);
      this.finishFrame(frame, match === 0 ? this.mode.evaluateFrame(this, frame) : this.processTracked(frame, match));
    }
  }

  /** Emits a record for each tracked connection, covering its frames so far. */
  flushRecords(): void {
    this.connections.forEachConnection((connection) => this.recordConnection(connection));
  }

  /** Forces a final verdict for a queued frame, when its queue reaches a limit. */
  finalizeQueued(frame: Frame): void {
    this.fragments.dropQueued(frame);
    this.inspector.dropQueued(frame);
  }

  /** Call for a queued frame once its verdict is final. */
  recordFrame(frame: Frame): void {
    if (this.counters) this.counters[frame.verdict]!++;
    if (frame.family !== 0 && this.records?.accepts(frame.verdict)) this.records.add(createFrameRecord(frame));
  }

  /** `evaluateFirst` evaluates a datagram's first fragment, whose verdict the others share. */
  evaluateFragment(frame: Frame, evaluateFirst: () => number): number {
    return this.fragments.evaluate(frame, evaluateFirst, () => this.inspector.takeReassemblyCallback());
  }

  /** Returns a packet's verdict, given the result of `connections.find`. */
  evaluateMatch(frame: Frame, match: number): number {
    if (match === 0) return this.mode.evaluateUnmatched(this, frame);
    const connection = match & ~IS_REPLY;
    if ((frame.tcpFlags & (SYN | ACK)) === SYN && this.isPortReuse(frame, match))
      return this.replaceConnection(frame, connection);
    return this.connections.isCurrent(connection) || this.revalidateConnection(frame, match)
      ? this.processTracked(frame, match)
      : this.mode.evaluateUnmatched(this, frame);
  }

  /** An ICMP error or reply never creates a connection. Returns undefined for any other packet. */
  evaluateIcmpNonRequest(frame: Frame): number | undefined {
    const { protocol, dstPort } = frame;
    if (!isIcmp(protocol) || getIcmpRequestType(protocol, dstPort) === dstPort) return undefined;
    if (this.isRelated(frame)) return Reason.RELATED;
    const { verdict, names } = this.evaluateConnection(frame, false, 0);
    attachFqdns(frame, names);
    return verdict & ~Reason.INSPECTED;
  }

  /** Tracks the frame's connection, and returns the frame's verdict, or undefined if the table is full. */
  createConnection(frame: Frame, isReply: boolean, verdict: number, result: PolicyResult): number | undefined {
    const match = this.connections.insert(frame.descriptor, isReply, this.mode.getOwnerPort(frame.descriptor));
    if (match === 0) return undefined;
    this.storeVerdict(frame, match, verdict, result);
    return this.processTracked(frame, match);
  }

  /** Evaluates policy for the frame's connection. `connection` is 0 for a new one. */
  evaluateConnection(frame: Frame, isReply: boolean, connection: number): PolicyResult {
    const { policy, mode } = this;
    const { protocol } = frame;
    const port = getServerPort(frame, isReply);
    let sender = getSrcIpcacheIndex(policy.tables, frame);
    let receiver = getDstIpcacheIndex(policy.tables, frame);
    if (connection === 0) frame.setFlag(Descriptor.IS_EVALUATED);
    const owners = (isLinkLocal(frame.src0) || isLinkLocal(frame.dst0)) && mode.resolveLinkLocalPeers?.(frame);
    if (owners) {
      if (owners.flat().length > 2)
        return {
          verdict: policy.getLinkLocalVerdict(owners[+isReply]!, owners[+!isReply]!, protocol, port),
          names: NO_NAMES,
          l7Rules: NO_L7_RULES,
        };
      [sender, receiver] = owners.flat() as [number, number];
    }
    const src = isReply ? receiver : sender;
    const dst = isReply ? sender : receiver;
    const names = this.inspector.listFqdns(frame, isReply, connection, src);
    return this.buildResult(src, dst, protocol, port, names, policy.getVerdict(src, dst, protocol, port, names));
  }

  /** The fast path for a first packet. Returns false, having changed nothing, if it needs the slow path. */
  private tryCreateConnection(data: DataView, descriptor: number): boolean {
    const { connections, inspector, policy, mode } = this;
    const ownerPort = mode.getOwnerPort(descriptor);
    const src = SOURCES[descriptor >> Descriptor.SHIFT]!;
    const dst = DESTINATIONS[descriptor >> Descriptor.SHIFT]!;
    const protocol = Descriptor.PROTOCOL_FAMILY[descriptor]! & 255;
    const port = Descriptor.PORTS[descriptor]! & 0xffff;
    // FQDNs are checked only now, because an earlier frame of the batch may have cached one.
    const names = inspector.hasFqdns ? inspector.listFqdns(new Frame(data, descriptor), false, 0, src) : NO_NAMES;
    const verdict =
      names.length > 0 ? policy.getVerdict(src, dst, protocol, port, names) : VERDICTS[descriptor >> Descriptor.SHIFT]!;
    if (!connections.hasCapacity(ownerPort) || !mode.isFastPathEligible(policy, descriptor, src, dst, verdict))
      return false;
    Descriptor.FLAGS[descriptor]! |= Descriptor.IS_EVALUATED;
    const connection = connections.insert(descriptor, false, ownerPort);
    if (names.length === 0 && !(verdict & Reason.INSPECTED)) {
      connections.setVerdict(connection, verdict);
      Descriptor.VERDICT[descriptor] = connections.updateConnection(connection, descriptor);
      return true;
    }
    const frame = new Frame(data, descriptor);
    const result = this.buildResult(src, dst, protocol, port, names, verdict);
    attachFqdns(frame, names);
    connections.setVerdict(connection, result.verdict);
    inspector.track(frame, connection, names, result.l7Rules);
    this.finishFrame(frame, this.processTracked(frame, connection));
    return true;
  }

  private buildResult(
    src: number,
    dst: number,
    protocol: number,
    port: number,
    names: readonly string[],
    verdict: number,
  ): PolicyResult {
    const l7Rules = verdict & Reason.INSPECTED ? this.policy.getL7Rules(src, dst, protocol, port, names) : NO_L7_RULES;
    return { verdict: l7Rules.length > 0 ? verdict : verdict & ~Reason.INSPECTED, names, l7Rules };
  }

  private finishFrame(frame: Frame, verdict: number): void {
    frame.verdict = verdict;
    if (!frame.hasFlag(Descriptor.IS_COUNTED) && verdict !== Reason.QUEUED) this.recordFrame(frame);
  }

  private isPortReuse(syn: Frame, match: number): boolean {
    return (match & IS_REPLY) !== 0 || this.connections.isClosed(match) || this.inspector.isTupleReused(syn, match);
  }

  /** Handles a SYN that reuses a tracked connection's ports. A denied SYN must not disturb an open connection. */
  private replaceConnection(syn: Frame, connection: number): number {
    // The SYN must not inherit FQDNs from the connection that it replaces. If that connection is retained, revalidation
    // shares them again.
    this.inspector.connectionFqdns.stopSharing(connection);
    this.connections.invalidate(connection);
    const { verdict, names } = this.evaluateConnection(syn, false, 0);
    attachFqdns(syn, names);
    const replacesClosed = this.mode.tracksDenied && this.connections.isClosed(connection);
    if (!Reason.isForwarded(verdict) && !replacesClosed) return verdict;
    this.connections.remove(connection);
    return this.mode.evaluateUnmatched(this, syn);
  }

  /**
   * Re-evaluates policy for a connection, and returns false if it was removed. A revoked TCP connection is retained,
   * since its segments could otherwise reopen it in reverse. For other protocols, `frame` may start a new connection.
   */
  private revalidateConnection(frame: Frame, match: number): boolean {
    const connection = match & ~IS_REPLY;
    const previousVerdict = this.connections.getVerdict(connection);
    const result = this.evaluateConnection(frame, match !== connection, connection);
    attachFqdns(frame, result.names);
    const verdict = result.verdict | (previousVerdict & Reason.INFERRED);
    if ((verdict ^ previousVerdict) & ~Reason.INSPECTED) frame.setFlag(Descriptor.IS_EVALUATED);
    const isRetained = Reason.isForwarded(verdict) || frame.protocol === TCP || this.mode.tracksDenied;
    if (isRetained) this.storeVerdict(frame, match, verdict, result);
    else this.connections.remove(connection);
    return isRetained;
  }

  private storeVerdict(frame: Frame, match: number, verdict: number, result: PolicyResult): void {
    const connection = match & ~IS_REPLY;
    this.connections.setVerdict(connection, verdict);
    this.inspector.track(frame, match, result.names, result.l7Rules);
    if (this.mode.needsRevalidation(this, frame, match)) this.connections.invalidate(connection);
  }

  private processTracked(frame: Frame, match: number): number {
    const cachedVerdict = this.connections.updateConnection(match, frame.descriptor);
    const verdict = cachedVerdict & Reason.INSPECTED ? this.inspector.inspect(frame, match) : cachedVerdict;
    if (verdict === (cachedVerdict & ~Reason.INSPECTED)) frame.setFlag(Descriptor.IS_COUNTED);
    else this.connections.decrementFrameCount(match & ~IS_REPLY);
    return verdict;
  }

  /** True for an ICMP error, from any host on the path, about an allowed connection. */
  private isRelated(frame: Frame): boolean {
    const invoking = isDeliveryError(frame) ? decodeInvokingPacket(frame) : undefined;
    if (!invoking || this.mode.mayReportError?.(frame, invoking) === false) return false;
    const match = this.connections.find(invoking.descriptor);
    const connection = match & ~IS_REPLY;
    if (match === 0 || !(this.connections.isCurrent(connection) || this.revalidateConnection(invoking, match)))
      return false;
    return Reason.isForwarded(this.connections.getVerdict(connection));
  }

  private recordConnection(connection: number): void {
    const { connections, counters, records } = this;
    const verdict = connections.getVerdict(connection) & ~Reason.INSPECTED;
    if (records?.accepts(verdict))
      records.add(connections.buildRecord(connection, this.inspector.connectionFqdns.get(connection)));
    if (counters) counters[verdict]! += connections.takeFrameCount(connection);
  }
}
