import type { PortBinding } from '../../datapath/bridge/port-bindings.ts';
import type { Hit } from '../../datapath/hit-counter.ts';
import type { LiveFilterOptions } from '../../datapath/live-filter.ts';
import type { PortSnapshot, TableName } from '../../datapath/snapshot.ts';
import type { CloseMode } from '../../devices/interface.ts';
import type { PortKind } from '../../devices/live-ports.ts';
import type { VhostStatus } from '../../devices/vhost/port.ts';
import type { Address } from '../../net/address.ts';
import type { PolicyTables } from '../../policy/compiler/tables.ts';

// The messages between the main thread and its workers.

/** A complete version of the compiled policy and the port bindings. */
export interface Revision {
  readonly number: number;
  readonly tables: PolicyTables;
  readonly bindings: readonly PortBinding[];
}

/** The number of recent events retained for `observe --last`. */
export const HISTORY_EVENTS = 4096;

export interface WorkerSetup {
  readonly evaluatorOptions: { readonly auditMode: boolean; readonly deniesUnknown: boolean };
  readonly filterOptions: LiveFilterOptions;
  readonly revision: Revision;
  readonly wakeupFd: number;
  /** The memory that the worker writes and the main thread reads. */
  readonly shared: Readonly<
    Record<'macs' | 'verdicts' | 'portCounters' | 'gauges', Float64Array> & { events: SharedArrayBuffer }
  >;
}

export type WorkerCommand =
  | {
      readonly type: 'attach';
      readonly port: number;
      readonly fd: number;
      readonly kind: PortKind;
      readonly isNewDevice: boolean;
    }
  | { readonly type: 'detach' | 'releaseLeases'; readonly port: number }
  | { readonly type: 'setPolicy'; readonly revision: Revision }
  | { readonly type: 'subscribe'; readonly reportsFlows: boolean; readonly reportsDropped: boolean }
  /** Requests the next slice of the dump `dumpId`. */
  | { readonly type: 'dump'; readonly dumpId: number; readonly tableName: TableName }
  | { readonly type: 'restore'; readonly port: number; readonly snapshot: PortSnapshot }
  /** `pause` detaches every port, so that a consistent snapshot can be saved. */
  | { readonly type: 'flushHits' | 'pause' | 'stop' };

export type WorkerEvent =
  | { readonly type: 'done'; readonly result: unknown }
  | { readonly type: 'lost'; readonly port: number }
  | { readonly type: 'vhost'; readonly port: number; readonly status: VhostStatus }
  | { readonly type: 'leases'; readonly port: number; readonly addresses: readonly Address[] }
  | { readonly type: 'hits'; readonly hits: readonly Hit[]; readonly uncounted: number };

export type InterfaceCommand =
  | { readonly type: 'add'; readonly name: string; readonly shouldRetry: boolean }
  | { readonly type: 'remove'; readonly name: string; readonly mode: CloseMode }
  | { readonly type: 'stop' };
