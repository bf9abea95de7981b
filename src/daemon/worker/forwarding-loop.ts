import { parentPort } from 'node:worker_threads';
import type { BridgeState } from '../../datapath/bridge/state.ts';
import { getDstIpcacheIndex, getSrcIpcacheIndex } from '../../datapath/conntrack/ipcache.ts';
import { HitCounter, isHit } from '../../datapath/hit-counter.ts';
import { RateLimiter } from '../../datapath/limits/rate-limit.ts';
import { LiveFilter, type PacketOutput } from '../../datapath/live-filter.ts';
import { restorePortSnapshot, TABLE_DUMPERS, type TableName } from '../../datapath/snapshot.ts';
import { loadAddon } from '../../devices/addon.ts';
import { LivePorts } from '../../devices/live-ports.ts';
import { shouldLogFrame } from '../../flows/flow.ts';
import type { Address } from '../../net/address.ts';
import { countFrames } from '../../packet/batch.ts';
import { IS_EVALUATED } from '../../packet/descriptor.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../../packet/frame.ts';
import { isLinkLocal } from '../../packet/ip.ts';
import { AUDITED, isAllowedOrRelated, isForwarded, REASON_MASK } from '../../packet/reasons.ts';
import { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import { writeEvent } from '../telemetry/event-record.ts';
import { EventRing } from '../telemetry/event-ring.ts';
import { receiveCommands } from './channel.ts';
import * as Gauge from './gauges.ts';
import { HeapTrimmer } from './heap-trimmer.ts';
import { HISTORY_EVENTS, type Revision, type WorkerCommand, type WorkerEvent, type WorkerSetup } from './messages.ts';

const SPIN_MICROSECONDS = 200;
/** Above this batch size, busy-polling would only take CPU time from the sending and receiving processes. */
const BULK_BYTES = 16 << 10;
const TICK_MILLISECONDS = 1000;
const SHORT_TICK_MILLISECONDS = 50;
/** The bytes captured per event, which cover the frame's headers. */
const EVENT_SNAP_LENGTH = 192;

const postEvent = (event: WorkerEvent): void => parentPort!.postMessage(event);

/** The forwarding thread. It never returns to an event loop; the wakeup eventfd signals pending commands. */
export class ForwardingLoop {
  private readonly shared: WorkerSetup['shared'];
  private readonly evaluatorOptions: WorkerSetup['evaluatorOptions'];
  private readonly ports: LivePorts;
  private readonly liveFilter: LiveFilter;
  private readonly events: EventRing;
  private readonly hits = new HitCounter();
  private readonly heapTrimmer = new HeapTrimmer();
  private readonly activeDumps = new Map<number, Generator>();
  /** Without subscribers, events only fill the history, so their rate is limited to about its capacity. */
  private readonly historyRate = new RateLimiter({ burst: HISTORY_EVENTS, perSecond: 1000 });
  private subscription = { reportsFlows: false, reportsDropped: false };
  private revision: number;
  private isRunning = true;

  constructor({ shared, evaluatorOptions, filterOptions, revision, wakeupFd }: WorkerSetup) {
    const addon = loadAddon();
    const ports = new LivePorts(addon, wakeupFd, shared.portCounters, shared.verdicts);
    const output: PacketOutput = {
      forward: (descriptor) => ports.forward(descriptor),
      send: (port, frame) => ports.send(port, frame),
      sendBytes: (port, bytes) => ports.sendBytes(port, bytes),
      updateLeases(port, addresses) {
        shared.gauges[Gauge.CHANGE_COUNT]!++;
        postEvent({ type: 'leases', port, addresses });
      },
      report: (frame) => ports.finish(frame),
      canLog: (frame) => this.subscription.reportsFlows || this.historyRate.hasToken(frame.port, frame),
    };
    this.shared = shared;
    this.evaluatorOptions = evaluatorOptions;
    this.revision = revision.number;
    this.ports = ports;
    const evaluator = new PolicyEvaluator(revision.tables, evaluatorOptions);
    const { adviseHugePages } = addon;
    this.liveFilter = new LiveFilter(evaluator, revision.bindings, output, { ...filterOptions, adviseHugePages });
    this.events = new EventRing(shared.events, this.liveFilter.bridge.ports);
    ports.onFinished = (frame, failure) => this.recordFrame(frame, failure);
    ports.onDeviceLost = (port) => postEvent({ type: 'lost', port });
    ports.vhost.onStatus = (port, status) => {
      if (status.isNewGuest) this.liveFilter.resetPort(port);
      postEvent({ type: 'vhost', port, status });
    };
  }

  /** Forwards frames until the `stop` command. */
  run(): void {
    const { ports, liveFilter } = this;
    const { gauges } = this.shared;
    for (let count = 0, lastTick = 0; this.isRunning;) {
      const { slaac } = liveFilter.bridge;
      const spin = count > 0 && ports.receivedBytes < BULK_BYTES ? SPIN_MICROSECONDS : 0;
      const batch = ports.receive(spin, slaac.hasPendingClaims ? SHORT_TICK_MILLISECONDS : TICK_MILLISECONDS);
      count = countFrames(batch);
      const { forwardedMessageCount } = liveFilter.filter.inspector;
      liveFilter.processBatch(batch);
      // A DNS response or a ClientHello may have changed the names to save.
      if (liveFilter.filter.inspector.forwardedMessageCount !== forwardedMessageCount) gauges[Gauge.CHANGE_COUNT]!++;
      if (ports.time.seconds !== lastTick) {
        lastTick = ports.time.seconds;
        liveFilter.expire(lastTick);
        this.sendHits();
        this.heapTrimmer.update(liveFilter.filter.connections.size + liveFilter.filter.inspector.fqdnCache.size);
      }
      if (slaac.hasPendingClaims) slaac.grantPendingClaims(ports.time.seconds + ports.time.nanoseconds / 1e9);
      ports.flush();
      gauges[Gauge.FLOWS_IN_USE] = liveFilter.filter.connections.size;
      gauges[Gauge.BUFFERED_BYTES] =
        liveFilter.filter.fragments.queuedBytes.total + liveFilter.filter.inspector.streamMemory.usedBytes;
      gauges[Gauge.LEARNED_ADDRESSES] = liveFilter.filter.inspector.fqdnCache.size;
      gauges[Gauge.RESPONSES_SENT] = liveFilter.responder.sentCount;
      gauges[Gauge.RESPONSES_LIMITED] = liveFilter.responder.rateLimitedCount;
      if (!ports.hasWakeup) continue;
      ports.hasWakeup = false;
      for (const command of receiveCommands<WorkerCommand>())
        postEvent({ type: 'done', result: this.runCommand(command) });
    }
  }

  private runCommand(command: WorkerCommand): unknown {
    switch (command.type) {
      case 'attach':
        this.ports.attach(command.port, command.fd, command.kind);
        if (command.isNewDevice) this.liveFilter.resetPort(command.port);
        break;
      case 'detach':
        return this.ports.detach(command.port);
      case 'setPolicy':
        return this.setPolicy(command.revision);
      case 'dump':
        return this.readDumpSlice(command.dumpId, command.tableName);
      case 'restore':
        return restorePortSnapshot(this.liveFilter, command.port, command.snapshot, this.ports.time.seconds);
      case 'flushHits':
        return this.sendHits();
      case 'pause':
        for (const port of this.liveFilter.bridge.ports.bindings.keys()) this.ports.detach(port);
        break;
      case 'releaseLeases':
        this.liveFilter.releaseLeases(command.port);
        this.ports.flush();
        break;
      case 'subscribe':
        this.subscription = command;
        break;
      case 'stop':
        this.isRunning = false;
        break;
    }
    return undefined;
  }

  private setPolicy({ number, tables, bindings }: Revision): void {
    this.sendHits();
    // Finalize a deleted port's queued frames under the tables that were active when they arrived.
    this.liveFilter.removeUnusedPorts(bindings);
    this.ports.flush();
    this.revision = number;
    this.liveFilter.setPolicy(new PolicyEvaluator(tables, this.evaluatorOptions), bindings);
  }

  private readDumpSlice(dumpId: number, tableName: TableName): unknown {
    const slices = this.activeDumps.get(dumpId) ?? TABLE_DUMPERS[tableName](this.liveFilter, this.ports.time.seconds);
    const { value, done } = slices.next();
    if (done) this.activeDumps.delete(dumpId);
    else this.activeDumps.set(dumpId, slices);
    return value;
  }

  /** `failure` is the reason that `frame` could not be sent, or 0. */
  private recordFrame(frame: Frame, failure: number): void {
    const isEvaluated = frame.hasFlag(IS_EVALUATED);
    if (isHit(frame)) this.countHit(frame);
    if (isForwarded(frame.verdict) && (isEvaluated || !isAllowedOrRelated(frame.verdict)))
      this.shared.gauges[Gauge.CHANGE_COUNT]!++;
    if (failure !== 0) markUnsent(frame, failure);
    this.shared.verdicts[frame.verdict]!++;
    if (shouldLogFrame(frame)) this.publishEvent(frame);
  }

  private countHit(frame: Frame): void {
    const { bridge, filter } = this.liveFilter;
    this.hits.add(frame, resolveSender(bridge, frame), resolveReceiver(bridge, frame), filter.policy);
  }

  private sendHits(): void {
    const drained = this.hits.drain();
    if (drained.hits.length > 0) postEvent({ type: 'hits', ...drained });
  }

  private publishEvent(frame: Frame): void {
    const isCaptured = this.subscription.reportsDropped && !isForwarded(frame.verdict);
    if (!this.subscription.reportsFlows && !isCaptured && !this.historyRate.tryAcquire(frame.port, frame)) return;
    const { revision, liveFilter } = this;
    const src = resolveSender(liveFilter.bridge, frame);
    const event = { frame, revision, src, dst: resolveReceiver(liveFilter.bridge, frame) };
    writeEvent(this.events, event, isCaptured ? frame.end : EVENT_SNAP_LENGTH);
  }
}

/** Sets the drop `reason` on `frame` and on its L7 records, which are logged with separate verdicts. */
function markUnsent(frame: Frame, reason: number): void {
  const { l7Metadata } = frame;
  frame.verdict = toDropVerdict(reason, frame.verdict);
  if (l7Metadata)
    frame.l7Metadata = {
      ...l7Metadata,
      records: l7Metadata.records.map((record) => ({ ...record, verdict: toDropVerdict(reason, record.verdict) })),
    };
}

function toDropVerdict(reason: number, verdict: number): number {
  return isForwarded(verdict) ? (verdict & ~(REASON_MASK | AUDITED)) | reason : verdict;
}

function resolveLinkLocalOwner(bridge: BridgeState, address: Address, ipcacheIndex: number): number {
  const owners = bridge.linkLocals.resolveAddress(address);
  return owners.length === 1 ? owners[0]! : ipcacheIndex;
}

/** Returns the sender's ipcache index. On an endpoint port, the binding overrides a spoofed source address. */
function resolveSender(bridge: BridgeState, frame: Frame): number {
  const ipcacheIndex = frame.family === 0 ? 0 : getSrcIpcacheIndex(bridge.ports.tables, frame);
  const boundIndex = bridge.ports.getIpcacheIndex(frame.port, frame.family);
  if (boundIndex >= 0)
    return frame.family !== 0 && bridge.ports.canUseAddress(frame.port, ipcacheIndex) ? ipcacheIndex : boundIndex;
  return isLinkLocal(frame.src0) ? resolveLinkLocalOwner(bridge, getSourceAddress(frame), ipcacheIndex) : ipcacheIndex;
}

function resolveReceiver(bridge: BridgeState, frame: Frame): number {
  const ipcacheIndex = frame.l7Metadata?.deniedIpcacheIndex ?? getDstIpcacheIndex(bridge.ports.tables, frame);
  return isLinkLocal(frame.dst0)
    ? resolveLinkLocalOwner(bridge, getDestinationAddress(frame), ipcacheIndex)
    : ipcacheIndex;
}
