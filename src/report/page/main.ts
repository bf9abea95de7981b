import type { ReportRow } from '../data.ts';
import { createElement, createSection, formatCount, getElement } from './dom.ts';
import { buildGraph } from './graph.ts';
import { prepareMap } from './map.ts';
import { DST, data, getPeerGroup, KIND, SRC, TABLE } from './model.ts';
import { filterRows, findPeerNames } from './search.ts';
import { formatSelectionLink, readSelection, type ViewSelection } from './selection.ts';
import { drawTable } from './table.ts';
import { drawTimeline } from './timeline.ts';

const MAX_MATCHES = 8;
const DEBOUNCE_MILLISECONDS = 150;
const NO_MATCH_TEXT = 'No row matches.';

const main = document.querySelector('main')!;
const search = getElement<HTMLInputElement>('search');
const namespaces = getElement<HTMLSelectElement>('namespace');

function drawView(): void {
  const selection = readSelection();
  const { workload, namespace = '', search: query = '' } = selection;
  [search.value, namespaces.value] = [query, namespace];
  drawMatches(query);
  const selectedIndex = data.ends.findIndex(([name]) => name === workload);
  const isSelected = (peerIndex: number): boolean =>
    workload ? peerIndex === selectedIndex : !namespace || getPeerGroup(peerIndex) === namespace;
  const rows = filterRows(
    data.rows.filter((row) => isSelected(row[SRC]) || isSelected(row[DST])),
    query,
  );
  const sections = workload ? drawWorkloadView(rows, workload, selectedIndex) : drawOverview(rows, selection);
  const [map, drawMap] = prepareMap(buildGraph(rows, selection), selection);
  if (rows.length > 0) sections.splice(workload ? sections.length : data.tablesBeforeMap, 0, map);
  main.replaceChildren(...sections);
  if (rows.length > 0) drawMap();
}

function drawOverview(rows: readonly ReportRow[], { namespace, search: query }: ViewSelection): HTMLElement[] {
  const isUnfiltered = !namespace && !query;
  const reasons = (data.reasons ?? []).map(([reason, count]) =>
    createElement('li', {}, createElement('b', {}, formatCount(count)), ` ${reason}`),
  );
  const tables = data.tables.map(({ title, ifEmpty, counts }, table) =>
    createSection(
      title,
      table === 0 && isUnfiltered && reasons.length > 0 ? createElement('ul', { id: 'reasons' }, ...reasons) : '',
      ...drawTable(
        rows.filter((row) => row[TABLE] === table),
        isUnfiltered ? ifEmpty : NO_MATCH_TEXT,
        counts,
      ),
    ),
  );
  return data.timeline ? [...tables, drawTimeline(data.timeline)] : tables;
}

function drawWorkloadView(rows: readonly ReportRow[], name: string, peerIndex: number): HTMLElement[] {
  const backLink = createElement('p', {}, createElement('a', { href: '#' }, '← Back to the whole report'));
  if (peerIndex < 0) return [backLink, createElement('p', {}, `This report has no ${name}.`)];
  const counts = data.tables.find((table) => table.counts)?.counts;
  const drawDirection = (column: typeof SRC | typeof DST): HTMLElement[] =>
    drawTable(
      rows.filter((row) => row[column] === peerIndex).sort((a, b) => a[KIND] - b[KIND]),
      readSelection().search ? NO_MATCH_TEXT : 'Nothing in this report.',
      counts,
    );
  return [
    backLink,
    createSection(`Who reaches ${name}?`, ...drawDirection(DST)),
    createSection(`What does ${name} reach?`, ...drawDirection(SRC)),
  ];
}

function drawMatches(query: string): void {
  const names = findPeerNames(query);
  const links = names
    .slice(0, MAX_MATCHES)
    .map((workload) => createElement('a', { href: formatSelectionLink({ workload }) }, workload));
  const overflowText = names.length > MAX_MATCHES ? `and ${formatCount(names.length - MAX_MATCHES)} more` : '';
  getElement('matches').replaceChildren(...(links.length > 0 ? ['Go to', ...links, overflowText] : []));
}

function drawHeader(): void {
  const { title, subject, facts, notes } = data;
  document.title = `tapwall: ${title}`;
  document.querySelector('h1')!.textContent = title;
  getElement('subject').textContent = subject.join(' ');
  getElement('facts').append(
    ...facts.map(([count, singular, plural = singular]) =>
      createElement('li', {}, createElement('b', {}, formatCount(count)), ` ${count === 1 ? singular : plural}`),
    ),
  );
  getElement('notes').append(...notes.map((note) => createElement('p', { role: 'note' }, `Note: ${note}`)));
  const groups = [...new Set(data.ends.map(([, group]) => group))].sort();
  namespaces.append(new Option('All namespaces', ''), ...groups.map((group) => new Option(group)));
}

let debounceTimer: number | undefined;
search.oninput = () => {
  clearTimeout(debounceTimer);
  history.replaceState(null, '', formatSelectionLink({ ...readSelection(), search: search.value }));
  debounceTimer = setTimeout(drawView, DEBOUNCE_MILLISECONDS);
};
getElement('finder').onsubmit = (event) => {
  event.preventDefault();
  const [workload] = findPeerNames(search.value);
  if (workload) location.assign(formatSelectionLink({ workload }));
};
namespaces.onchange = () => location.assign(formatSelectionLink({ namespace: namespaces.value, search: search.value }));
window.onhashchange = () => {
  drawView();
  // The focused link was removed with the previous view.
  if (document.activeElement === document.body) main.querySelector('a')?.focus({ preventScroll: true });
  scrollTo(0, 0);
};
matchMedia('(prefers-color-scheme: dark)').onchange = drawView;
drawHeader();
drawView();
