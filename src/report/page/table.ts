import type { ReportRow } from '../data.ts';
import { drawDecision } from './decision.ts';
import { createButton, createElement, formatCount, formatPlural } from './dom.ts';
import { DST, data, FRAMES, getPeerName, getRowVerdict, PORTS, REASON, SRC, VERDICT_STYLES } from './model.ts';
import { formatSelectionLink } from './selection.ts';

const INITIAL_ROW_COUNT = 100;
const PAGE_ROW_COUNT = 1000;

/** `countHeader` is the header of the frame count column. Rows are paginated, because there may be a million. */
export function drawTable(rows: readonly ReportRow[], emptyText: string, countHeader?: string): HTMLElement[] {
  if (rows.length === 0) return [createElement('p', { class: 'faint' }, emptyText)];
  const titles = ['Verdict', 'Source', 'Destination', 'Ports', ...(countHeader ? ['Reason', countHeader] : [])];
  const headerCells = titles.map((title) =>
    createElement('th', { scope: 'col', class: title === countHeader ? 'count' : '' }, title),
  );
  const [body, status] = [createElement('tbody'), createElement('span')];
  let shownCount = 0;
  const appendRows = (count: number): HTMLElement[] => {
    const added = rows.slice(shownCount, shownCount + count).map((row) => drawRow(row, titles.length));
    body.append(...added);
    shownCount += added.length;
    status.textContent = `${shownCount < rows.length ? `${formatCount(shownCount)} of ` : ''}${formatPlural(rows.length, 'row')}. Select a verdict to see its rules. `;
    moreButton.hidden = shownCount === rows.length;
    return added;
  };
  const moreButton = createButton('Show more', () => appendRows(PAGE_ROW_COUNT)[0]!.querySelector('button')!.focus());
  appendRows(INITIAL_ROW_COUNT);
  return [
    createElement('table', {}, createElement('thead', {}, createElement('tr', {}, ...headerCells)), body),
    createElement('p', { class: 'faint' }, status, moreButton),
  ];
}

function drawRow(row: ReportRow, columnCount: number): HTMLElement {
  const verdict = getRowVerdict(row);
  const { glyph, tone } = VERDICT_STYLES[verdict];
  // The decision is inserted below its row, so that it overlaps nothing.
  const toggleDecision = (): void => {
    const isOpen = verdictButton.ariaExpanded === 'true';
    verdictButton.ariaExpanded = String(!isOpen);
    if (isOpen) rowElement.nextElementSibling!.remove();
    else
      rowElement.after(
        createElement(
          'tr',
          { class: 'decision' },
          createElement('td', { colspan: String(columnCount) }, ...drawDecision(row)),
        ),
      );
  };
  const verdictButton = createElement(
    'button',
    { type: 'button', class: `verdict ${tone}`, 'aria-expanded': 'false' },
    `${glyph} ${verdict}`,
  );
  const cells = [
    verdictButton,
    ...[row[SRC], row[DST]].map((peerIndex) =>
      createElement('a', { href: formatSelectionLink({ workload: getPeerName(peerIndex) }) }, getPeerName(peerIndex)),
    ),
    data.texts[row[PORTS]]!,
    data.texts[row[REASON] ?? -1] ?? '',
    row[FRAMES] === undefined ? '' : formatCount(row[FRAMES]!),
  ];
  const classes = ['', 'source', 'destination', '', '', 'count'];
  const rowElement = createElement(
    'tr',
    { class: 'row' },
    ...cells.slice(0, columnCount).map((cell, i) => createElement('td', { class: classes[i]! }, cell)),
  );
  rowElement.onclick = ({ target }) => void (target instanceof HTMLAnchorElement || toggleDecision());
  return rowElement;
}
