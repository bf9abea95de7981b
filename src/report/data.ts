// The JSON embedded in the page. Repeated values are interned and referenced by index, because a matrix has many rows.

export const ROW_VERDICTS = [
  'dropped',
  'not evaluated',
  'audited',
  'lost',
  'gained',
  'partly allowed',
  'allowed',
  'forwarded',
] as const;
export type RowVerdict = (typeof ROW_VERDICTS)[number];

/** One table row. Every element except `frames` is an index. */
export type ReportRow = [
  table: number,
  kind: number,
  src: number,
  dst: number,
  ports: number,
  decision: number,
  reason?: number,
  frames?: number,
];

/** One sentence about a decision. `policy` is the referenced policy, and `excerpt` indexes the rule's YAML. */
export interface PolicyStatement {
  readonly outcome: 'allows' | 'denies' | 'isolates' | 'note';
  readonly text: string;
  readonly policy?: string;
  readonly excerpt?: number;
}

/** Explains a verdict. A row has several if the decision differs between its pods, backends or versions. */
export interface RowExplanation {
  readonly title: string;
  /** Indexes into `ReportData.sides`. Undefined if policy did not determine the verdict. */
  readonly sides?: readonly [egress: number, ingress: number];
}

export interface Timeline {
  readonly start: number;
  readonly step: number;
  readonly forwarded: readonly number[];
  readonly dropped: readonly number[];
}

export interface TableSpec {
  readonly title: string;
  /** The text shown if the table has no rows. */
  readonly ifEmpty: string;
  /** The header of the count column, if there is one. */
  readonly counts?: string;
}

export interface ReportHeader {
  readonly title: string;
  /** Sentences that describe the report's inputs and scope. */
  readonly subject: readonly string[];
  readonly facts: readonly (readonly [count: number, singular: string, plural?: string])[];
  /** Omitted inputs, and the assumptions that the results depend on. */
  readonly notes: readonly string[];
  /** The map is drawn after the first `tablesBeforeMap` tables. */
  readonly tables: readonly TableSpec[];
  readonly tablesBeforeMap: number;
  /** Frame counts by reason for the first table. Includes frames without addresses, which have no row. */
  readonly reasons?: readonly (readonly [reason: string, count: number])[];
  readonly timeline?: Timeline;
}

export interface ReportData extends ReportHeader {
  readonly ends: readonly (readonly [name: string, group: string])[];
  readonly texts: readonly string[];
  /** `firstLine` is 0 if the lines were generated rather than copied from a file. */
  readonly excerpts: readonly { readonly firstLine: number; readonly lines: readonly string[] }[];
  readonly sides: readonly (readonly PolicyStatement[])[];
  readonly decisions: readonly (readonly RowExplanation[])[];
  readonly rows: readonly ReportRow[];
}
