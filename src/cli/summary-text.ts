import type { Totals } from '../flows/totals.ts';
import { type ConnectionGroup, countOutcomes, formatGroupReason } from '../replay/summary.ts';
import { formatColumns, formatCount, formatPlural } from './terminal.ts';

export function formatTotals(totals: Totals, unit = 'frame'): string[] {
  const { frames, audited, unmatched } = totals;
  const { forwarded, dropped, unevaluated, reasons } = countOutcomes(totals);
  const formatReasonCounts = (counts: [string, number][]): string[] =>
    formatColumns(
      counts.map(([reason, count]) => [count, reason]),
      '  ',
    );
  return [
    `${formatPlural(frames, unit)}: ${formatCount(forwarded)} forwarded${audited > 0 ? ` (${formatCount(audited)} of them audited)` : ''}, ${formatCount(dropped)} dropped`,
    ...formatReasonCounts(reasons),
    ...(unevaluated > 0
      ? [
          `${formatPlural(unevaluated, unit)} could not be evaluated`,
          ...formatReasonCounts(Object.entries(totals.unjudged)),
        ]
      : []),
    `${formatPlural(unmatched, unit)} matched no known endpoint${unmatched > 0 ? ', so no policy applied to them' : ''}`,
    ...formatTotalsNotes(totals, unit),
  ];
}

export function formatTotalsNotes({ inferred, viaService }: Totals, unit: string): string[] {
  const notes: [number, string][] = [
    [inferred, 'belonged to connections that began earlier, whose direction was inferred'],
    [viaService, "had a Service address, evaluated against the Service's backends"],
  ];
  return notes.filter(([count]) => count > 0).map(([count, note]) => `${formatPlural(count, unit)} ${note}`);
}

export function formatConnectionGroups(
  title: string,
  groups: readonly (ConnectionGroup & { recorded?: string })[],
  unit = 'frame',
): string[] {
  if (groups.length === 0) return [];
  const rows = groups.map((group) => {
    const { frames, connections, src, dst, port, proto, verdict, recorded } = group;
    const prefix = `${recorded ? `recorded as ${recorded}; here ` : ''}${verdict === 'audited' ? 'audited: ' : ''}`;
    return [frames, connections, src, dst, `${port}/${proto}`, prefix + formatGroupReason(group)];
  });
  const header = [`${unit.toUpperCase()}S`, 'CONNECTIONS', 'SOURCE', 'DESTINATION', 'PORT', 'REASON'];
  return ['', title, ...formatColumns([header, ...rows], '  ')];
}
