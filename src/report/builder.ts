import type { Excerpt } from '../manifests/diagnostic.ts';
import {
  type PolicyStatement,
  type ReportData,
  type ReportHeader,
  type ReportRow,
  ROW_VERDICTS,
  type RowExplanation,
  type RowVerdict,
} from './data.ts';

const MAX_REPORT_ROWS = 1_500_000;

export interface ReportPeer {
  readonly name: string;
  readonly group: string;
}

export interface RowInput {
  readonly table: number;
  readonly kind: RowVerdict;
  readonly src: ReportPeer;
  readonly dst: ReportPeer;
  readonly ports: string;
  readonly cases: readonly RowExplanation[];
  readonly reason?: string;
  readonly frames?: number;
}

/** Stores each distinct value once, and identifies it by its index. */
class InternTable<T> {
  readonly values: T[] = [];
  private readonly indexes = new Map<string, number>();

  intern(value: T, key = JSON.stringify(value)): number {
    return this.indexes.getOrInsertComputed(key, () => this.values.push(value) - 1);
  }
}

export class ReportBuilder {
  readonly excerpts = new InternTable<Excerpt>();
  readonly sides = new InternTable<readonly PolicyStatement[]>();
  private readonly decisions = new InternTable<readonly RowExplanation[]>();
  private readonly peers = new InternTable<[string, string]>();
  private readonly texts = new InternTable<string>();
  private readonly rows: ReportRow[] = [];

  addRow({ table, kind, src, dst, ports, cases, reason, frames }: RowInput): void {
    const { texts } = this;
    const decision = this.decisions.intern(cases, cases.map(({ title, sides }) => `${sides} ${title}`).join('\n'));
    const row: ReportRow = [
      table,
      ROW_VERDICTS.indexOf(kind),
      this.addPeer(src),
      this.addPeer(dst),
      texts.intern(ports, ports),
      decision,
    ];
    if (reason !== undefined) row.push(texts.intern(reason, reason), frames!);
    if (this.rows.push(row) > MAX_REPORT_ROWS)
      throw new Error(
        `a report is limited to ${MAX_REPORT_ROWS} open pairs; narrow it with --in-namespace or --workload`,
      );
  }

  /** Returns the peer's index. An added peer is searchable in the page even if it has no rows. */
  addPeer({ name, group }: ReportPeer): number {
    return this.peers.intern([name, group], name);
  }

  build(heading: ReportHeader): ReportData {
    const { peers, texts, excerpts, sides, decisions, rows } = this;
    return {
      ...heading,
      ends: peers.values,
      texts: texts.values,
      excerpts: excerpts.values,
      sides: sides.values,
      decisions: decisions.values,
      rows,
    };
  }
}
