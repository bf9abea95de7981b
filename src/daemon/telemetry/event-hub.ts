import type { Writable } from 'node:stream';
import { buildPcapRecord } from '../../capture/pcap.ts';
import { type Flow, FlowBuilder } from '../../flows/flow.ts';
import { FLOW_FORMATS, type FlowFormat, formatFlow } from '../../flows/flow-writer.ts';
import { isForwarded } from '../../packet/reasons.ts';
import { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import type { PolicyState } from '../policy-state.ts';
import { formatPortName } from '../port-spec.ts';
import type { Forwarder } from '../worker/forwarder.ts';
import { HISTORY_EVENTS } from '../worker/messages.ts';
import { readEvent, readEventRevision } from './event-record.ts';
import { EventRing } from './event-ring.ts';
import { LogFile } from './log-file.ts';

const DRAIN_MILLISECONDS = 20;
const IDLE_DRAIN_MILLISECONDS = 200;
/** Bounds the CPU time spent on logging, regardless of the traffic rate. */
const EVENTS_PER_DRAIN = 1000;
const MAX_CATCH_UP_DRAINS = 32;
const MAX_BACKLOG_BYTES = 1 << 20;
/** Each revision's describer keeps a whole cluster in memory, so only the latest few are kept. */
const MAX_REVISIONS = 4;

interface Subscriber {
  readonly stream: Writable;
  /** Absent for a capture of dropped frames. */
  readonly flows?: { readonly format: FlowFormat; readonly matchesFilter: (flow: Flow) => boolean };
  /** The number of events lost since the subscriber's last loss notice. */
  unreportedCount: number;
  lostCount: number;
}

interface LogStatus {
  readonly path: string;
  /** The current write error, if any. */
  readonly error?: string;
  readonly eventsLost: number;
}

/**
 * Distributes the worker's events. A slow subscriber loses events, and never blocks the worker or other subscribers.
 */
export class EventHub {
  lostCount = 0;
  private readonly forwarder: Forwarder;
  private readonly ring: EventRing;
  private readonly subscribers = new Set<Subscriber>();
  private readonly logs = new Map<LogFile, Subscriber>();
  private readonly describers = new Map<number, (record: Buffer) => Flow[]>();
  private readonly history = new EventHistory();
  private timer: NodeJS.Timeout | undefined;
  private activeRevision = 0;
  private isClosed = false;

  constructor(forwarder: Forwarder) {
    this.forwarder = forwarder;
    this.ring = new EventRing(forwarder.shared.events);
    void this.updateSubscription();
  }

  /** Call before sending the revision to the worker. */
  registerRevision({ revision: { number }, compiled, inputs: { portConfigs } }: PolicyState): void {
    const describer = new FlowBuilder(compiled, new PolicyEvaluator(compiled.tables));
    this.describers.set(number, (record) => {
      const { frame, src, dst } = readEvent(record);
      const spec = portConfigs[frame.port]?.spec;
      return describer.buildFlows(frame, src, dst, spec && formatPortName(spec));
    });
    this.evictRevision(number - MAX_REVISIONS);
  }

  /** Call after the worker has applied `revision`. */
  setActiveRevision(revision: number): void {
    this.activeRevision = revision;
    if (this.subscribers.size === 0) this.drain();
  }

  /** Returns the last `count` matching flows, oldest first. Call `sendFlows` synchronously to avoid a gap. */
  listRecentFlows(count: number, matchesFilter: (flow: Flow) => boolean): Flow[] {
    this.drainBacklog();
    return this.history.listLast(count, matchesFilter);
  }

  sendFlows(
    stream: Writable,
    format: FlowFormat,
    matchesFilter: (flow: Flow) => boolean = () => true,
  ): Promise<unknown> {
    return this.addSubscriber({ stream, flows: { format, matchesFilter }, unreportedCount: 0, lostCount: 0 });
  }

  /** Streams dropped frames as pcap records. `log` writes the file header. */
  sendDropped(log: LogFile): Promise<unknown> {
    return this.addSubscriber({ stream: log, unreportedCount: 0, lostCount: 0 });
  }

  listLogStatuses(): LogStatus[] {
    return [...this.logs].map(([{ name, failure }, { lostCount }]) => ({
      path: name,
      error: failure,
      eventsLost: lostCount,
    }));
  }

  /** Call once the worker has stopped. */
  close(): void {
    this.isClosed = true;
    clearInterval(this.timer);
    while (this.drain());
    for (const subscriber of this.subscribers) {
      reportLosses(subscriber);
      subscriber.stream.end();
    }
  }

  /** Call after `close`. Events that are unwritten after `timeoutMilliseconds` count as lost. */
  async flushLogs(timeoutMilliseconds: number): Promise<void> {
    await Promise.all(
      [...this.logs].map(async ([log, subscriber]) =>
        this.recordLoss(subscriber, await log.flush(timeoutMilliseconds)),
      ),
    );
  }

  private addSubscriber(subscriber: Subscriber): Promise<unknown> {
    if (this.subscribers.size === 0) this.drainBacklog();
    this.subscribers.add(subscriber);
    if (subscriber.stream instanceof LogFile) this.logs.set(subscriber.stream, subscriber);
    subscriber.stream.once('close', () => {
      this.subscribers.delete(subscriber);
      if (!this.isClosed) void this.updateSubscription();
    });
    return this.updateSubscription();
  }

  private updateSubscription(): Promise<unknown> {
    const subscribers = [...this.subscribers];
    clearInterval(this.timer);
    this.timer = setInterval(() => this.drain(), subscribers.length > 0 ? DRAIN_MILLISECONDS : IDLE_DRAIN_MILLISECONDS);
    return this.forwarder.send({
      type: 'subscribe',
      reportsFlows: subscribers.some(({ flows }) => flows),
      reportsDropped: subscribers.some(({ flows }) => !flows),
    });
  }

  /** Bounded, since a flood may refill the ring as fast as it is drained. */
  private drainBacklog(): void {
    for (let i = 0; i < MAX_CATCH_UP_DRAINS && this.drain(); i++);
  }

  private evictRevision(revision: number): void {
    const describe = this.describers.get(revision);
    if (describe) this.history.release(describe);
    this.describers.delete(revision);
  }

  private drain(): boolean {
    const overflowCount = this.ring.takeLostCount();
    for (const subscriber of this.subscribers) {
      this.recordLoss(subscriber, overflowCount);
      subscriber.stream.cork();
      if (!isBacklogFull(subscriber)) reportLosses(subscriber);
    }
    const hasMore = this.ring.drain(EVENTS_PER_DRAIN, (record) => this.dispatch(record));
    for (const { stream } of this.subscribers) stream.uncork();
    for (const revision of this.describers.keys())
      if (revision < this.activeRevision && !hasMore) this.evictRevision(revision);
    return hasMore;
  }

  private dispatch(record: Buffer): void {
    const describe = this.describers.get(readEventRevision(record));
    if (describe) this.history.add(record, describe);
    let flows: Flow[] | undefined;
    for (const subscriber of this.subscribers) {
      if (!subscriber.flows) {
        const { frame } = readEvent(record);
        if (!isForwarded(frame.verdict))
          this.write(subscriber, () =>
            buildPcapRecord(frame.getBytes(frame.start, frame.end), frame, frame.wireEnd - frame.start),
          );
        continue;
      }
      const { format, matchesFilter } = subscriber.flows;
      flows ??= describe?.(record);
      if (!flows) this.recordLoss(subscriber, 1);
      for (const flow of flows ?? []) if (matchesFilter(flow)) this.write(subscriber, () => formatFlow(format, flow));
    }
  }

  private write(subscriber: Subscriber, render: () => string | Buffer): void {
    if (isBacklogFull(subscriber)) this.recordLoss(subscriber, 1);
    else subscriber.stream.write(render());
  }

  private recordLoss(subscriber: Subscriber, count: number): void {
    subscriber.unreportedCount += count;
    subscriber.lostCount += count;
    this.lostCount += count;
  }
}

function reportLosses(subscriber: Subscriber): void {
  if (subscriber.unreportedCount === 0 || !subscriber.flows) return;
  const notice = `${FLOW_FORMATS[subscriber.flows.format].formatLostEvents(subscriber.unreportedCount)}\n`;
  if (subscriber.stream instanceof LogFile) subscriber.stream.writeNotice(notice);
  else subscriber.stream.write(notice);
  subscriber.unreportedCount = 0;
}

function isBacklogFull({ stream }: Subscriber): boolean {
  return stream.writableLength > MAX_BACKLOG_BYTES;
}

type DescribeEvent = (record: Buffer) => Flow[];

/** The most recent events. Each is decoded lazily: on a query, or before its revision is evicted. */
class EventHistory {
  private readonly events: ({ readonly record: Buffer; readonly describe: DescribeEvent } | Flow[])[] = [];
  private count = 0;

  add(record: Buffer, describe: DescribeEvent): void {
    this.events[this.count++ % HISTORY_EVENTS] = { record: Buffer.from(record), describe };
  }

  /** Decodes the events that reference `describe`, so that its tables can be garbage-collected. */
  release(describe: DescribeEvent): void {
    for (const [i, event] of this.events.entries())
      if ('record' in event && event.describe === describe) this.events[i] = describe(event.record);
  }

  listLast(count: number, matchesFilter: (flow: Flow) => boolean): Flow[] {
    const oldestIndex = this.count % HISTORY_EVENTS;
    const flows = [...this.events.slice(oldestIndex), ...this.events.slice(0, oldestIndex)]
      .flatMap((event) => ('record' in event ? event.describe(event.record) : event))
      .filter(matchesFilter);
    return flows.slice(Math.max(0, flows.length - count));
  }
}
