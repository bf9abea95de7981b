import type { ByteSpan } from './pattern-automaton.ts';

/** The forms of a request's path, with its query. Cilium's proxy forwards one form, but tapwall forwards the original. */
export interface PathForms {
  /** Unreserved characters are decoded, dot segments resolved and slashes merged, as in Cilium's proxy. */
  readonly normalized: string;
  /** The other forms by which a server may route, which a path rule must also match. Undefined if unpredictable. */
  readonly alternatives: readonly string[] | undefined;
}

const UNRESERVED = /[-\w.~]/;
/** Only some servers treat these as a slash. */
const ALTERNATIVE_SEPARATORS = /%2f|%5c|\\/gi;
const DOT_SEGMENT = /\/\.\.?(\/|$)/;
const PARENT_SEGMENT = /\/\.\.(\/|$)/;
/** Servlet containers remove a segment's parameters before they resolve it. */
const DOT_SEGMENT_WITH_PARAMETERS = /\/\.\.?;/;
const HASH = 35;
const PERCENT = 37;
const DOT = 46;
const SLASH = 47;
const QUESTION_MARK = 63;
const BACKSLASH = 92;

/** Returns undefined if `target` is not a valid path. */
export function getPathForms(target: string): PathForms | undefined {
  const queryOffset = target.indexOf('?');
  const [path, query] = queryOffset < 0 ? [target, ''] : [target.slice(0, queryOffset), target.slice(queryOffset)];
  if (target.includes('#') || path.includes('%00')) return undefined;
  if (path === '*' || /^(\/[-\w~][-\w~.]*)*\/?$/.test(path)) return { normalized: target, alternatives: [] };
  if (!path.startsWith('/')) return undefined;
  const decoded = path.replace(/%([\da-f]{2})/gi, (sequence, hex) => {
    const character = String.fromCharCode(Number.parseInt(hex, 16));
    return UNRESERVED.test(character) ? character : sequence;
  });
  const normalized = mergeSlashes(removeDotSegments(decoded)) + query;
  const separated = decoded.replace(ALTERNATIVE_SEPARATORS, '/');
  // What ".." removes depends on which separators each proxy and server has decoded or merged before.
  const isUnpredictable =
    DOT_SEGMENT_WITH_PARAMETERS.test(separated) ||
    (separated !== decoded && PARENT_SEGMENT.test(separated)) ||
    normalized !== removeDotSegments(mergeSlashes(decoded)) + query;
  if (isUnpredictable) return { normalized, alternatives: undefined };
  if (separated !== decoded)
    return { normalized, alternatives: [target, mergeSlashes(removeDotSegments(separated)) + query] };
  return { normalized, alternatives: DOT_SEGMENT.test(decoded) ? [target] : [] };
}

/** True only if `getPathForms` would return the target itself, with no alternatives. */
export function isNormalizedPath({ bytes, start, end }: ByteSpan): boolean {
  let isQuery = false;
  for (let i = start + 1; i < end; i++) {
    const byte = bytes[i]!;
    if (byte > BACKSLASH) continue;
    if (byte === HASH) return false;
    isQuery ||= byte === QUESTION_MARK;
    if (isQuery) continue;
    if (byte === PERCENT || byte === BACKSLASH) return false;
    if ((byte === SLASH || byte === DOT) && bytes[i - 1] === SLASH) return false;
  }
  return bytes[start] === SLASH;
}

function mergeSlashes(path: string): string {
  return path.replace(/\/{2,}/g, '/');
}

/** Implements remove_dot_segments (RFC 3986, section 5.2.4). */
function removeDotSegments(path: string): string {
  const segments: string[] = [];
  for (const segment of path.slice(1).split('/')) {
    if (segment === '..') segments.pop();
    else if (segment !== '.') segments.push(segment);
  }
  return `/${segments.join('/')}${/\/\.\.?$/.test(path) && segments.length > 0 ? '/' : ''}`;
}
