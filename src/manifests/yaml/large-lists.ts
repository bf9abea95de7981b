// `kubectl get -A` outputs one List. Parsing it at once takes many times its size in memory, so it is split by item.

const MIN_LIST_CHARACTERS = 1 << 20;
const BATCH_CHARACTERS = 1 << 16;

export interface SplitList {
  /** The document with an empty `items` list. */
  readonly envelope: string;
  /** The start offset of each batch of items, followed by the end offset of the last batch. */
  readonly offsets: readonly number[];
  /** Converts a batch of items to a sequence document. */
  wrapBatch(batch: string): string;
}

export function splitLargeList(text: string): SplitList | undefined {
  if (text.length < MIN_LIST_CHARACTERS) return undefined;
  return /^\s*\{/.test(text) ? splitJsonList(text) : splitYamlList(text);
}

function splitYamlList(text: string): SplitList | undefined {
  const itemsKey = /^items: *\r?\n(?=( *)- )/m.exec(text);
  // An alias may refer to another item.
  if (!itemsKey || /[:-] +\*[\w-]+ *$/m.test(text)) return undefined;
  const findNextLine = (pattern: RegExp, from: number): number => {
    pattern.lastIndex = from;
    return (pattern.exec(text)?.index ?? text.length - 1) + 1;
  };
  const start = itemsKey.index + itemsKey[0].length;
  const end = findNextLine(/\n[^-\s#]/g, start);
  const itemPattern = new RegExp(`\n${itemsKey[1]}- `, 'g');
  const offsets = [start];
  while (offsets.at(-1)! < end)
    offsets.push(Math.min(end, findNextLine(itemPattern, offsets.at(-1)! + BATCH_CHARACTERS)));
  return {
    envelope: `${text.slice(0, itemsKey.index)}items: []\n${text.slice(end)}`,
    offsets,
    wrapBatch: (batch) => batch,
  };
}

function splitJsonList(text: string): SplitList | undefined {
  const offsets: number[] = [];
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(/"items"\s*:\s*\[|"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]/g)) {
    if (token.endsWith('"')) continue;
    if (token !== ']' && token !== '}') {
      if (depth === 1 && token.length > 1) offsets.push(index + token.length);
      if (depth++ === 2 && index > (offsets.at(-1) ?? Infinity) + BATCH_CHARACTERS) offsets.push(index);
    } else if (--depth === 1 && offsets.length > 0)
      return {
        envelope: text.slice(0, offsets[0]) + text.slice(index),
        offsets: [...offsets, index],
        wrapBatch: (batch) => `[${batch}]`,
      };
  }
  return undefined;
}
