import { NO_MAC } from '../../datapath/bridge/port-bindings.ts';
import { MAX_PORTS } from '../../datapath/limits/constants.ts';
import type { LiveFilterOptions } from '../../datapath/live-filter.ts';
import type { SnapshotSlices, TableName } from '../../datapath/snapshot.ts';
import { PORT_COUNTERS } from '../../devices/port-counters.ts';
import { createCounters } from '../../flows/totals.ts';
import type { EnforcementMode } from '../../policy/rules/builtin.ts';
import { EventRing } from '../telemetry/event-ring.ts';
import { WorkerChannel } from './channel.ts';
import { GAUGE_COUNT } from './gauges.ts';
import type { Revision, WorkerCommand, WorkerSetup } from './messages.ts';

export interface ForwarderOptions extends Required<Omit<LiveFilterOptions, 'macs' | 'adviseHugePages'>> {
  readonly enablePolicy?: EnforcementMode;
}

const EVENT_BYTES = 4 << 20;

const createSharedFloats = (count: number): Float64Array => new Float64Array(new SharedArrayBuffer(count * 8));

/** The main thread's handle to the forwarding worker. Emits each WorkerEvent under its `type`. */
export class Forwarder extends WorkerChannel<WorkerCommand> {
  readonly shared: WorkerSetup['shared'];
  readonly evaluatorOptions: WorkerSetup['evaluatorOptions'];
  private nextDumpId = 0;

  constructor(revision: Revision, options: ForwarderOptions) {
    const { auditMode, enablePolicy, maxFlows, responses, dns, passedEthertypes } = options;
    const shared = {
      macs: createSharedFloats(MAX_PORTS).fill(NO_MAC),
      verdicts: createCounters(),
      portCounters: createSharedFloats(MAX_PORTS * PORT_COUNTERS),
      gauges: createSharedFloats(GAUGE_COUNT),
      events: EventRing.allocate(EVENT_BYTES),
    };
    const evaluatorOptions = { auditMode, deniesUnknown: enablePolicy === 'always' };
    const filterOptions = { auditMode, maxFlows, responses, dns, passedEthertypes, macs: shared.macs };
    const setup: Omit<WorkerSetup, 'wakeupFd'> = { shared, evaluatorOptions, filterOptions, revision };
    super(new URL('./worker.cjs', import.meta.url), setup);
    this.evaluatorOptions = evaluatorOptions;
    this.shared = shared;
  }

  /** Iterates over one of the worker's tables in slices, so that forwarding continues between them. */
  async dumpTable<T extends TableName>(
    tableName: T,
    visit: (port: number, item: SnapshotSlices[T][number][1]) => void,
  ): Promise<void> {
    const dumpId = this.nextDumpId++;
    const readSlice = (): Promise<SnapshotSlices[T] | undefined> =>
      this.send({ type: 'dump', dumpId, tableName }) as Promise<SnapshotSlices[T]>;
    for (let slice = await readSlice(); slice; slice = await readSlice())
      for (const [port, item] of slice) visit(port, item);
  }

  /** Copies the tables and transfers the copies, so the worker does no copying and owns their memory. */
  setPolicy(revision: Revision): Promise<unknown> {
    const tables = { ...revision.tables };
    const copies = Object.entries(tables).flatMap(([name, table]) =>
      table instanceof Map ? [] : [[name, (table as Int32Array).slice()] as const],
    );
    Object.assign(tables, Object.fromEntries(copies));
    return this.send(
      { type: 'setPolicy', revision: { ...revision, tables } },
      copies.map(([, copy]) => copy.buffer),
    );
  }
}
