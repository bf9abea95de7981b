import { ACK, FIN, RST, SYN, TCP, UDP, URG } from '../../net/protocols.ts';
import { buildDatagram } from '../../packet/build.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { type Frame, getAddressKey } from '../../packet/frame.ts';
import * as Reason from '../../packet/reasons.ts';
import { getPayloadOffset, getSequenceNumber, TCP_SEQUENCE } from '../../packet/transport.ts';
import type { DomainClassifier } from '../../policy/evaluator/domain-classifier.ts';
import type { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import type { L7Rules } from '../../policy/evaluator/l7-rules.ts';
import { NO_NAMES } from '../../policy/evaluator/trace.ts';
import type { DatagramHandler } from '../conntrack/fragments.ts';
import { IS_REPLY, SHIFT } from '../conntrack/layout.ts';
import type { PendingVerdictQueue } from '../conntrack/pending-verdict-queue.ts';
import { ConnectionMap } from '../conntrack/side-tables.ts';
import type { ConnectionTable } from '../conntrack/table.ts';
import { ConnectionFqdns } from '../fqdn/connection-fqdns.ts';
import { FqdnCache } from '../fqdn/fqdn-cache.ts';
import { FingerprintSet } from '../limits/fingerprint-set.ts';
import type { QuotaPorts } from '../limits/quota.ts';
import { DnsInspector, type DnsOptions } from './dns/inspector.ts';
import { Inspection, type SharedInspectionState } from './inspection.ts';
import { InspectionTable } from './inspection-table.ts';
import { createL7NameClassifier, L7Policy } from './l7-policy.ts';
import { StreamMemory } from './memory-quota.ts';
import { prefetchPayloads } from './prefetch.ts';
import { FrameContext, type FramePredicate } from './session.ts';
import type { TcpReassembler } from './tcp-reassembler.ts';

/** The part of a filter's mode that applies to payloads. */
export interface InspectionMode {
  readonly Reassembler: typeof TcpReassembler;
  /** True if a full inspection table evicts an active stream, rather than denying the new connection. */
  readonly evictsActiveStreams: boolean;
  /** False if checksum or segmentation offload could change the payload after inspection. */
  isPayloadFinal(frame: Frame): boolean;
}

export interface InspectorOptions {
  readonly mode: InspectionMode;
  readonly ports: QuotaPorts;
  readonly auditMode: boolean;
  readonly dns: DnsOptions;
  /** If it returns false, only the frame's denied and audited requests get an L7 record. */
  readonly logsAllowedRequests: FramePredicate;
}

/** The FQDNs and SNI values that allowed a connection. Saved so that it gets the same verdict after a restart. */
export interface ConnectionNames {
  readonly names: readonly string[];
  /** The SNI of each ClientHello, once the handshake is complete. */
  readonly serverNames?: readonly string[];
}

/** Per-connection L7 state: the FQDNs that allowed each connection, and its payload inspection. */
export class Inspector {
  readonly fqdnCache: FqdnCache;
  readonly connectionFqdns: ConnectionFqdns;
  readonly streamMemory: StreamMemory;
  private evaluator!: PolicyEvaluator;
  private nameClassifier: DomainClassifier | undefined;
  private policyByRules = new WeakMap<readonly L7Rules[], L7Policy>();
  private readonly options: InspectorOptions;
  private readonly connections: ConnectionTable;
  private readonly shared: SharedInspectionState;
  /** The policy of each INSPECTED connection. A UDP connection needs no other state. */
  private readonly policies = new ConnectionMap<L7Policy>();
  private readonly inspections: InspectionTable;
  /** For a connection whose inspection was freed after both FINs: the sequence number after the client's data. */
  private readonly finalSequences = new ConnectionMap<number>();
  private readonly lastDropReasons: Uint16Array;
  /**
   * The SYNs of closed connections that carried data. A duplicate is dropped, because a delayed SYN-ACK from the old
   * connection could reinitialize the reassembler while the server has a partial request.
   */
  private readonly usedSyns = new FingerprintSet();
  /**
   * Restored connections with FQDNs or SNI that may have closed after the checkpoint. An entry is removed when the
   * server sends a segment. Its value is the saved SNI list, until the connection's first packet.
   */
  private readonly unconfirmed = new Map<number, readonly string[] | undefined>();
  /** Set by the first fragment of a DNS response, and called with the reassembled datagram. */
  private onReassembled: DatagramHandler | undefined;

  constructor(
    evaluator: PolicyEvaluator,
    connections: ConnectionTable,
    pendingQueue: PendingVerdictQueue,
    options: InspectorOptions,
  ) {
    const { ports, mode } = options;
    this.options = options;
    this.connections = connections;
    this.fqdnCache = new FqdnCache(ports);
    this.connectionFqdns = new ConnectionFqdns(connections, ports);
    this.streamMemory = new StreamMemory(ports);
    this.inspections = new InspectionTable(connections, ports);
    this.lastDropReasons = new Uint16Array(connections.capacity + 1);
    const context = new FrameContext(this.connectionFqdns, connections.capacity, options.logsAllowedRequests);
    const dns = new DnsInspector(context, connections, this.fqdnCache, options.dns);
    this.shared = { context, dns, Reassembler: mode.Reassembler, pendingQueue, inspectionByFrame: new WeakMap() };
    this.setPolicy(evaluator);
  }

  get forwardedMessageCount(): number {
    return this.shared.context.forwardedMessageCount;
  }

  get hasFqdns(): boolean {
    return this.fqdnCache.size > 0 || !this.connectionFqdns.isEmpty;
  }

  setPolicy(evaluator: PolicyEvaluator): void {
    this.evaluator = evaluator;
    this.nameClassifier = undefined;
    this.policyByRules = new WeakMap();
    this.fqdnCache.setPatterns([...evaluator.tables.conditions.values()].flatMap(({ domains }) => domains ?? []));
  }

  /** Call before a batch's frames are inspected. */
  prefetch(data: DataView, from: number, end: number): void {
    if (this.nameClassifier) prefetchPayloads(data, from, end, this.inspections.size > 0);
  }

  /** Returns the server's FQDNs that policy may match for `clientIndex`. `connection` is 0 for a new connection. */
  listFqdns(frame: Frame, isReply: boolean, connection: number, clientIndex: number): readonly string[] {
    if (!this.hasFqdns) return NO_NAMES;
    const { connectionFqdns, fqdnCache } = this;
    const cached = fqdnCache.listTrustedNames(
      getAddressKey(frame, isReply),
      frame.seconds,
      this.evaluator,
      clientIndex,
    );
    const retained = connection === 0 ? connectionFqdns.findInherited(frame, isReply) : connectionFqdns.get(connection);
    if (retained.length === 0 || retained === cached) return cached;
    return cached.every((name) => retained.includes(name)) ? retained : [...new Set([...retained, ...cached])];
  }

  /** Returns and clears the reassembly callback, which is set if the last frame was a DNS response's first fragment. */
  takeReassemblyCallback(): DatagramHandler | undefined {
    const { onReassembled } = this;
    this.onReassembled = undefined;
    return onReassembled;
  }

  getNamesToSave(connection: number): ConnectionNames | undefined {
    const fqdns = this.connectionFqdns.get(connection);
    const serverNames = this.inspections.get(connection)?.serverNames ?? this.unconfirmed.get(connection);
    return fqdns.length > 0 || serverNames ? { names: fqdns, serverNames } : undefined;
  }

  restore(connection: number, { names: fqdns, serverNames }: ConnectionNames): void {
    if (fqdns.length > 0) this.connectionFqdns.set(connection, fqdns);
    this.unconfirmed.set(connection, serverNames);
  }

  removePort(port: number): void {
    for (const table of [this.fqdnCache, this.usedSyns, this.shared.dns.pendingQueries]) table.removePort(port);
  }

  /** Call after a connection has been evaluated with `names`. It is inspected only if `l7Rules` is not empty. */
  track(frame: Frame, match: number, names: readonly string[], l7Rules: readonly L7Rules[]): void {
    const connection = match & ~IS_REPLY;
    if (l7Rules.length === 0) this.stopInspection(connection);
    else this.updateInspection(frame, match, l7Rules);
    const reassembler = this.inspections.get(connection)?.reassembler;
    const isBeingReset = !!reassembler?.isMidStream && !reassembler.isBypassed;
    const isConfirmed = this.confirmRestored(frame, match !== connection, connection);
    this.connectionFqdns.track(frame, connection, names, isConfirmed && !isBeingReset);
  }

  /** Returns the verdict for a frame of an INSPECTED connection. */
  inspect(frame: Frame, match: number): number {
    const { context } = this.shared;
    const connection = match & ~IS_REPLY;
    const isReply = match !== connection;
    const connectionVerdict = this.connections.getVerdict(connection) & ~Reason.INSPECTED;
    context.connection = connection;
    context.connectionVerdict = connectionVerdict;
    const inspection = this.inspections.get(connection);
    const verdict = inspection
      ? this.inspectSegment(inspection, frame, isReply)
      : this.inspectStateless(frame, isReply);
    const dropReason = verdict & ~Reason.REPLY;
    if (dropReason === connectionVerdict || dropReason === Reason.QUEUED) return verdict;
    if (dropReason !== this.lastDropReasons[connection >> SHIFT]) frame.setFlag(Descriptor.IS_NEW_DENIAL);
    this.lastDropReasons[connection >> SHIFT] = dropReason;
    return verdict;
  }

  /** True if `syn` starts a new connection with the 5-tuple of `connection`, whose state it must not inherit. */
  isTupleReused(syn: Frame, connection: number): boolean {
    if (this.unconfirmed.has(connection)) return true;
    const reassembler = this.inspections.get(connection)?.reassembler;
    return !!reassembler && (reassembler.isBypassed || reassembler.clientIsn !== getInitialSequence(syn));
  }

  dropQueued(frame: Frame): void {
    this.shared.inspectionByFrame.get(frame)?.reassembler.dropQueued(Reason.L7_INCOMPLETE);
  }

  removeConnection(connection: number): void {
    if (this.unconfirmed.size > 0) this.unconfirmed.delete(connection);
    this.connectionFqdns.remove(connection);
    this.stopInspection(connection);
  }

  private inspectSegment(inspection: Inspection, frame: Frame, isReply: boolean): number {
    const { connections } = this;
    const { connection, connectionVerdict } = this.shared.context;
    inspection.lastUsedSeconds = frame.seconds;
    if (
      (frame.tcpFlags & (SYN | ACK)) === SYN &&
      this.usedSyns.has(
        connections.getOwnerPort(connection),
        connections.getHash(connection),
        getInitialSequence(frame),
      )
    )
      return Reason.L7_INCONSISTENT;
    const verdict = inspection.inspect(frame, isReply);
    if (inspection.reassembler.hasResetServer) connections.close(connection, frame.seconds);
    if (inspection.isBypassed) connections.setVerdict(connection, connectionVerdict);
    else if (frame.tcpFlags & FIN && connections.hasBothFins(connection)) this.finishInspection(connection, inspection);
    return verdict;
  }

  /** Frees the parser at once, because the closed connection stays tracked for several seconds. */
  private finishInspection(connection: number, { finalClientSequence }: Inspection): void {
    if (finalClientSequence === undefined) return;
    this.freeInspection(connection);
    this.finalSequences.set(connection, finalClientSequence);
  }

  /** For DNS over UDP, any other protocol that is not TCP, and a TCP connection that has no inspection. */
  private inspectStateless(frame: Frame, isReply: boolean): number {
    const { context } = this.shared;
    const policy = this.policies.get(context.connection)!;
    const { protocol } = frame;
    context.setFrame(frame);
    if (protocol === UDP && policy.kind === 'dns' && !policy.hasConflict)
      return context.getFrameVerdict(policy, this.inspectDnsDatagram(policy, frame, isReply), isReply);
    const finalSequence = this.finalSequences.get(context.connection);
    if (finalSequence !== undefined)
      return context.getFrameVerdict(
        policy,
        isReply ? Reason.ALLOWED : checkLateSegment(frame, finalSequence),
        isReply,
      );
    // A retransmitted SYN must try again.
    if (protocol === TCP) this.connections.invalidate(context.connection);
    return context.getFrameVerdict(policy, protocol === TCP ? Reason.L7_LIMIT : Reason.L7_UNINSPECTABLE, isReply);
  }

  private inspectDnsDatagram(policy: L7Policy, frame: Frame, isReply: boolean): number {
    const { dns, pendingQueue } = this.shared;
    const end = Math.min(frame.packetEnd, frame.end);
    const start = Math.min(getPayloadOffset(frame), end);
    if (isReply)
      return dns.handleResponse(
        policy,
        frame.data,
        start,
        end,
        frame.fragment ? this.awaitFragments(frame) : undefined,
      );
    if (frame.fragment !== 0 || !this.options.mode.isPayloadFinal(frame)) return Reason.L7_UNINSPECTABLE;
    const denial = dns.handleQuery(policy, frame.data, start, end);
    if (denial?.response && policy.isEnforced)
      pendingQueue.inject(frame, 'reply', buildDatagram(frame, 'reply', denial.response));
    return denial?.verdict ?? Reason.ALLOWED;
  }

  private awaitFragments(firstFragment: Frame): (cacheResponse: DatagramHandler) => void {
    const payloadOffset = getPayloadOffset(firstFragment) - firstFragment.get(Descriptor.FRAGMENT_DATA);
    return (cacheResponse) => {
      this.onReassembled = (datagram) => cacheResponse(datagram.subarray(payloadOffset));
    };
  }

  /** Returns false for a restored connection until a segment from the server confirms that it is still open. */
  private confirmRestored(frame: Frame, isReply: boolean, connection: number): boolean {
    if (this.unconfirmed.size === 0 || !this.unconfirmed.delete(connection) || frame.protocol !== TCP) return true;
    if (isReply && !(frame.tcpFlags & (SYN | FIN | RST))) return true;
    this.unconfirmed.set(connection, undefined);
    // Forces the slow path, so that the server's next segment reaches this method.
    this.connections.invalidate(connection);
    return false;
  }

  /** `kind` is the protocol of a connection that is already being parsed. */
  private getPolicy(l7Rules: readonly L7Rules[], kind?: L7Rules['kind']): L7Policy {
    const cached = this.policyByRules.get(l7Rules);
    if (cached && cached.kind === (kind ?? cached.kind)) return cached;
    this.nameClassifier ??= createL7NameClassifier(this.evaluator.tables);
    if (cached) return new L7Policy(l7Rules, this.options.auditMode, this.nameClassifier, kind);
    this.policyByRules.set(l7Rules, new L7Policy(l7Rules, this.options.auditMode, this.nameClassifier));
    return this.getPolicy(l7Rules, kind);
  }

  private updateInspection(frame: Frame, match: number, l7Rules: readonly L7Rules[]): void {
    const connection = match & ~IS_REPLY;
    const inspection = this.inspections.get(connection);
    const policy = this.getPolicy(l7Rules, inspection?.policy.kind);
    this.policies.set(connection, policy);
    if (inspection) inspection.setPolicy(policy);
    else if (frame.protocol === TCP && this.finalSequences.get(connection) === undefined)
      this.startInspection(frame, match, policy);
  }

  private startInspection(frame: Frame, match: number, policy: L7Policy): void {
    const { connections, inspections } = this;
    const connection = match & ~IS_REPLY;
    const port = connections.getOwnerPort(connection);
    if (!inspections.hasCapacity(port)) {
      const evicted = inspections.findEvictable(port, this.options.mode.evictsActiveStreams);
      if (evicted === 0) return;
      this.stopInspection(evicted);
      if (connections.getVerdict(evicted) & Reason.INSPECTED) connections.invalidate(evicted);
    }
    const inspection = new Inspection(this.shared, policy, this.streamMemory.getQuotas(port));
    const isSyn = (frame.tcpFlags & (SYN | ACK)) === SYN;
    if (!isSyn && (match !== connection || connections.isClosed(connection) || connections.hasSeenReply(connection))) {
      const serverNames = this.unconfirmed.get(connection);
      inspection.startMidStream(
        serverNames && { serverNames, serverSequence: connections.getServerSequence(connection) },
      );
    }
    inspections.add(connection, inspection);
  }

  private stopInspection(connection: number): void {
    if (this.policies.get(connection) === undefined) return;
    this.policies.set(connection, undefined);
    if (this.finalSequences.get(connection) !== undefined) this.finalSequences.set(connection, undefined);
    this.lastDropReasons[connection >> SHIFT] = 0;
    this.shared.context.resetConnection(connection);
    this.freeInspection(connection);
  }

  private freeInspection(connection: number): void {
    const { connections } = this;
    const reassembler = this.inspections.get(connection)?.reassembler;
    if (!reassembler) return;
    this.inspections.delete(connection);
    reassembler.close(Reason.L7_INCOMPLETE);
    if (reassembler.hasCarriedData)
      this.usedSyns.add(connections.getOwnerPort(connection), connections.getHash(connection), reassembler.clientIsn!);
  }
}

/** After its FIN, a client may only retransmit data that the server has acknowledged. */
function checkLateSegment(frame: Frame, finalSequence: number): number {
  if (frame.fragment !== 0 || frame.tcpFlags & (SYN | URG)) return Reason.L7_UNINSPECTABLE;
  const isOld = ((frame.get(Descriptor.SEQUENCE_END) - finalSequence) | 0) <= 0;
  return isOld || getPayloadOffset(frame) >= frame.packetEnd ? Reason.ALLOWED : Reason.L7_INCONSISTENT;
}

function getInitialSequence(syn: Frame): number {
  return syn.transport + TCP_SEQUENCE + 4 <= syn.end ? getSequenceNumber(syn) : 0;
}
