import { type ReportData, type ReportRow, ROW_VERDICTS, type RowVerdict } from '../data.ts';
import { getElement } from './dom.ts';

export const data: ReportData = {
  ...JSON.parse(getElement('data').textContent!),
  rows: JSON.parse(getElement('rows').textContent!),
};

export const [TABLE, KIND, SRC, DST, PORTS, DECISION, REASON, FRAMES] = [0, 1, 2, 3, 4, 5, 6, 7] as const;

/** Each verdict has a glyph and a line style in addition to a color, for color-blind users. */
export const VERDICT_STYLES: Record<RowVerdict, { readonly glyph: string; readonly tone: 'good' | 'bad' | 'odd' }> = {
  dropped: { glyph: '✕', tone: 'bad' },
  'not evaluated': { glyph: '?', tone: 'odd' },
  audited: { glyph: '!', tone: 'odd' },
  lost: { glyph: '−', tone: 'bad' },
  gained: { glyph: '+', tone: 'good' },
  'partly allowed': { glyph: '◐', tone: 'odd' },
  allowed: { glyph: '✓', tone: 'good' },
  forwarded: { glyph: '✓', tone: 'good' },
};

export const getRowVerdict = (row: ReportRow): RowVerdict => ROW_VERDICTS[row[KIND]]!;
export const getPeerName = (peerIndex: number): string => data.ends[peerIndex]![0];
export const getPeerGroup = (peerIndex: number): string => data.ends[peerIndex]![1];
