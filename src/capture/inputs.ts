import { closeSync, fstatSync, open, read, statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { decompress, formatInputName, type InputHandle, isCompressed, MAGIC_BYTES, STDIN } from './byte-source.ts';

/** Larger than a zstd block, which produces no output until it is complete. */
const HEAD_BYTES = 1 << 18;
const POLL_INTERVAL_MILLISECONDS = 10;

export interface OpenedInput extends InputHandle {
  /** The size in bytes before decompression, or 0 for a pipe. */
  readonly size: number;
  readonly isEmpty: boolean;
  readonly isFlowLog: boolean;
}

export function isFile(path: string): boolean {
  return path !== '-' && statSync(path).isFile();
}

/** Detects the input's format from its first bytes. Waits for data if `path` is a pipe. */
export async function openInput(path: string): Promise<OpenedInput> {
  const stats = path === '-' ? fstatSync(STDIN) : statSync(path);
  if (stats.isDirectory()) throw new Error(`${path}: is a directory; expected a capture file`);
  const fd = path === '-' ? STDIN : await promisify(open)(path, 'r');
  const head = await readHead(fd, stats.isFile());
  if (stats.isFile() && fd !== STDIN) closeSync(fd);
  const chunks = (async function* (): AsyncGenerator<Buffer> {
    yield head;
  })();
  let decompressed = head;
  for await (decompressed of decompress(formatInputName(path), head, chunks)) break;
  const pipe = stats.isFile() ? undefined : { fd, head: new Uint8Array(head) };
  return {
    path,
    pipe,
    size: stats.isFile() && path !== '-' ? stats.size : 0,
    isEmpty: head.length === 0,
    isFlowLog: isJsonLog(decompressed),
  };
}

/** Reads only enough bytes to detect the format, so that a low-rate capture on a pipe is not delayed. */
async function readHead(fd: number, isFile: boolean): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(HEAD_BYTES);
  let length = 0;
  const canDetectFormat = (head: Buffer): boolean =>
    length >= MAGIC_BYTES && !isCompressed(head) && (head.includes(0) || isJsonLog(head));
  while (length < HEAD_BYTES && !canDetectFormat(bytes.subarray(0, length))) {
    try {
      const { bytesRead } = await promisify(read)(fd, bytes, length, HEAD_BYTES - length, isFile ? length : null);
      if (bytesRead === 0) break;
      length += bytesRead;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') throw error;
      await sleep(POLL_INTERVAL_MILLISECONDS);
    }
  }
  return bytes.subarray(0, length);
}

const DECOMPRESS_HINT = 'decompress it first, or pipe it in';
const CONVERT_HINT = 'convert it with editcap';

/** Signatures of unsupported formats, matched against the first bytes decoded as Latin-1. */
const UNSUPPORTED_FORMATS: readonly [RegExp, string][] = [
  [/^\xfd7zXZ/, `is compressed with xz; ${DECOMPRESS_HINT}`],
  [/^BZh\d/, `is compressed with bzip2; ${DECOMPRESS_HINT}`],
  [/^\cD"M\cX/, `is compressed with lz4; ${DECOMPRESS_HINT}`],
  [/^PK\cC\cD/, 'is a zip archive; unpack it first'],
  [/^7z\xbc\xaf/, 'is a 7z archive; unpack it first'],
  [/^.{257}ustar/s, 'is a tar archive; unpack it first'],
  [/^snoop/, `is a snoop capture; ${CONVERT_HINT}`],
  [/^(GMBU|RTSS)/, `is a Network Monitor capture; ${CONVERT_HINT}`],
  [/^(4\xcd\xb2\xa1|\xa1\xb2\xcd4)/, `is a modified pcap; ${CONVERT_HINT}`],
  [/^\f\xa5/, 'is an nfdump file, which has no packets'],
  [
    /^[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d\.\d+.* [<-][->] /,
    "is Hubble's text; expected JSON from hubble observe -o jsonpb",
  ],
  [/^(\d\d:\d\d:\d\d\.\d+ |tcpdump: )/, "is tcpdump's text; save the packets with tcpdump -w"],
  [/^version https:\/\/git-lfs/, 'is a Git LFS pointer; run git lfs pull'],
  [/^(---|apiVersion:|kind:)/m, 'is YAML; pass manifests with -f'],
];

/** Returns the error message for an unsupported file whose first bytes are `head`. */
export function describeUnsupportedFormat(head: Buffer): string {
  const text = head.toString('latin1', 0, 512);
  const hint = UNSUPPORTED_FORMATS.find(([pattern]) => pattern.test(text))?.[1];
  return `not a pcap or pcapng capture, or a Hubble JSON log${hint ? `: it ${hint}` : ''}`;
}

/** True if `head` is text with a line that starts a JSON object. Log messages may precede that line. */
export function isJsonLog(head: Buffer): boolean {
  const text = head.toString(isUtf16(head) ? 'utf16le' : 'utf8', 0, 8192);
  return !text.includes('\0') && /^\ufeff?[\s[]*\{\s*"/m.test(text) && !/^(apiVersion|kind):/m.test(text);
}

/** True if `head` has the UTF-16LE byte order mark, which Windows PowerShell writes to redirected output. */
export function isUtf16(head: Buffer): boolean {
  return head[0] === 0xff && head[1] === 0xfe;
}
