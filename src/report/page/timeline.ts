import type { Timeline } from '../data.ts';
import { createElement, createSection, formatPlural } from './dom.ts';

/** Uses HTML elements rather than SVG, so that the text does not scale down on a narrow screen. */
export function drawTimeline({ start, step, forwarded, dropped }: Timeline): HTMLElement {
  const maxCount = Math.max(...forwarded.map((count, i) => count + dropped[i]!));
  const formatBucketTime = (i: number): string => new Date((start + i * step) * 1000).toISOString().replace('T', ' ');
  const createBar = (tone: string, count: number): HTMLElement =>
    createElement('div', { class: tone, style: `height: ${(100 * count) / maxCount}%` });
  const columns = forwarded.map((count, i) =>
    createElement(
      'div',
      { title: `${formatBucketTime(i)}: ${count} forwarded, ${dropped[i]} dropped` },
      createBar('bad', dropped[i]!),
      createBar('good', count),
    ),
  );
  const scale = `Up to ${formatPlural(maxCount, 'frame')} in ${Number(step.toPrecision(2))} s. Solid is forwarded, and hatched is dropped.`;
  return createSection(
    'The whole capture over time',
    createElement('p', { class: 'faint' }, scale),
    createElement('div', { class: 'chart', role: 'img', 'aria-label': 'Frames over time, by verdict' }, ...columns),
    createElement(
      'p',
      { class: 'axis faint' },
      createElement('span', {}, formatBucketTime(0)),
      createElement('span', {}, formatBucketTime(forwarded.length)),
    ),
  );
}
