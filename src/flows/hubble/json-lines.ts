import { addAbortListener } from 'node:events';
import { StringDecoder } from 'node:string_decoder';
import { setImmediate } from 'node:timers/promises';
import type { ByteSource } from '../../capture/byte-source.ts';
import { isUtf16 } from '../../capture/inputs.ts';

const READ_BYTES = 1 << 18;
const MAX_VALUE_CHARACTERS = 16 << 20;

export interface JsonListener {
  onValue(parsed: unknown): void;
  /** Called for a line that is not valid JSON, such as a log message or a truncated record. */
  onInvalidLine(lineNumber: number): void;
}

/** Reads JSON values from `source`: one on each line, or pretty-printed as by `jq`, either bare or in an array. */
export async function readJsonLines(source: ByteSource, listener: JsonListener, signal?: AbortSignal): Promise<void> {
  const bytes = Buffer.allocUnsafe(READ_BYTES);
  let decoder: StringDecoder | undefined;
  let partialLine = '';
  let lineNumber = 0;
  /** An incomplete multi-line value, and the prefix of the line that terminates it. */
  let pending: { text: string; terminator: string } | undefined;

  const emitValues = (text: string): void => {
    let value: unknown;
    try {
      value = parseJson(text.endsWith(',') ? text.slice(0, -1) : text);
    } catch {
      listener.onInvalidLine(lineNumber);
      return;
    }
    for (const item of Array.isArray(value) ? value : [value]) listener.onValue(item);
  };
  const handleLine = (line: string): void => {
    lineNumber++;
    const text = line.trim();
    if (pending) {
      pending.text += text;
      if (!line.startsWith(pending.terminator)) return;
      emitValues(pending.text);
      pending = undefined;
    } else if (text === '{') pending = { text, terminator: `${/^[ \t]*/.exec(line)![0]}}` };
    else if (text !== '' && text !== '[' && text !== ']') emitValues(text);
  };

  for (let bytesRead = await readChunk(source, bytes, signal); bytesRead > 0;) {
    decoder ??= new StringDecoder(isUtf16(bytes) ? 'utf16le' : 'utf8');
    const lines = decoder.write(bytes.subarray(0, bytesRead)).split('\n');
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop()!;
    const values = pending ? undefined : parseLines(lines);
    if (values) lineNumber += lines.length;
    else lines.forEach(handleLine);
    for (const value of values ?? []) listener.onValue(value);
    if (partialLine.length + (pending?.text.length ?? 0) > MAX_VALUE_CHARACTERS)
      throw new Error(
        `${source.name}:${lineNumber + 1}: record length exceeds the limit of ${MAX_VALUE_CHARACTERS >> 20} MiB`,
      );
    await setImmediate();
    bytesRead = await readChunk(source, bytes, signal);
  }
  if (signal?.aborted) return;
  handleLine(partialLine);
  if (pending) listener.onInvalidLine(lineNumber);
}

/** Returns 0 once `signal` aborts, even if `source` is an idle pipe. */
async function readChunk(source: ByteSource, bytes: Buffer, signal: AbortSignal | undefined): Promise<number> {
  if (signal?.aborted) return 0;
  const { promise: aborted, resolve } = Promise.withResolvers<number>();
  using _listener = signal && addAbortListener(signal, () => resolve(0));
  return await Promise.race([source.read(bytes, 0, bytes.length), aborted]);
}

/** Parses `lines` as one array, which V8 does faster for objects of one shape. Undefined unless each is one object. */
function parseLines(lines: readonly string[]): unknown[] | undefined {
  if (!lines.every((line) => line.startsWith('{"'))) return undefined;
  try {
    const values = parseJson(`[${lines.join()}]`) as unknown[];
    return values.length === lines.length ? values : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Omits nulls: in Protobuf JSON they mean "not set", and `jq` writes one for each missing field. A reviver is slow, so
 * it is used only if `text` contains a null.
 */
function parseJson(text: string): unknown {
  if (!text.includes('null') || !/[:,[]\s*null\b/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value) =>
    Array.isArray(value) ? value.filter((item) => item !== undefined) : (value ?? undefined),
  );
}
