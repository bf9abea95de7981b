import { compileNfa, type NfaNode } from '../../manifests/schemas/regex.ts';

/** Latin-1 text that is read in place. */
export class ByteSpan {
  bytes: Buffer = Buffer.alloc(0);
  start = 0;
  end = 0;

  set(bytes: Buffer, start: number, end: number): void {
    this.bytes = bytes;
    this.start = start;
    this.end = end;
  }

  toString(): string {
    return this.bytes.toString('latin1', this.start, this.end);
  }
}

/** A set of pattern indexes. */
export interface MatchSet {
  readonly bits: Int32Array;
  /** The indexes of the nonzero words of `bits`, so that a sparse set is visited quickly. */
  readonly words: readonly number[];
}

interface DfaState {
  /** The NFA nodes that the last character led to. */
  readonly nodes: readonly NfaNode[];
  /** Represents the class of the last character, for assertions such as `\b`. */
  readonly previous: number;
  matches: MatchSet | undefined;
}

/** No transition leads to the start state, so 0 also marks a transition that has not been computed. */
const START = 0;
const TEXT_BOUNDARY = -1;
const LF = 10;
const SPACE = 32;
const UNDERSCORE = 95;
const MAX_STATES = 1 << 16;
const MAX_STORED_NODES = 1 << 21;

// RE2's zero-width assertions.
const BEGIN_LINE = 1;
const END_LINE = 2;
const BEGIN_TEXT = 4;
const END_TEXT = 8;
const WORD_BOUNDARY = 16;
const NO_WORD_BOUNDARY = 32;

/** Matches a whole value against many RE2 patterns at one table lookup for each byte, with a lazily built DFA. */
export class PatternAutomaton {
  private readonly patterns: readonly (string | undefined)[];
  private readonly startNodes: readonly NfaNode[];
  private readonly indexesByPattern: Map<string | undefined, number[]>;
  private readonly maxStates: number;
  private readonly stateByKey = new Map<string, number>();
  private states: DfaState[] = [];
  /** Indexed by `state << 8 | byte`. */
  private transitions = new Uint16Array(0);
  private storedNodeCount = 0;

  /** An undefined pattern matches every value. */
  constructor(patterns: readonly (string | undefined)[]) {
    this.patterns = patterns;
    this.indexesByPattern = Map.groupBy(patterns.keys(), (index) => patterns[index]);
    const distinct = [...this.indexesByPattern.keys()].filter((pattern) => pattern !== undefined);
    this.startNodes = distinct.map(compileNfa);
    this.maxStates = Math.min(MAX_STATES, 1024 + 4 * distinct.join('').length);
    this.clearStates();
  }

  /** Returns the patterns that match `value`. */
  match(value: string | ByteSpan): MatchSet {
    let state = START;
    if (this.startNodes.length > 0) state = typeof value === 'string' ? this.readText(value) : this.readBytes(value);
    return this.states[state]!.matches ?? this.computeMatches(this.states[state]!);
  }

  private readBytes({ bytes, start, end }: ByteSpan): number {
    let state = START;
    for (let i = start; i < end; i++)
      state = this.transitions[(state << 8) | bytes[i]!] || this.addTransition(state, bytes[i]!);
    return state;
  }

  private readText(text: string): number {
    let state = START;
    for (let i = 0; i < text.length; i++) {
      const codePoint = text.codePointAt(i)!;
      if (codePoint > 0xffff) i++;
      state = (codePoint <= 0xff && this.transitions[(state << 8) | codePoint]) || this.addTransition(state, codePoint);
    }
    return state;
  }

  /** A full cache is discarded, so memory is bounded and time stays linear in the value's length. */
  private addTransition(source: number, codePoint: number): number {
    const successors = listReachableNodes(this.states[source]!, codePoint)
      .filter((node) => node.matchesCharacter?.(codePoint))
      .map((node) => node.next[0]!);
    const isFull = this.states.length >= this.maxStates || this.storedNodeCount > MAX_STORED_NODES;
    if (isFull) this.clearStates();
    const nodes = [...new Set(successors)].sort((a, b) => a.id - b.id);
    const target = this.internState(nodes, classifyCharacter(codePoint));
    if (!isFull && codePoint <= 0xff) this.transitions[(source << 8) | codePoint] = target;
    return target;
  }

  private internState(nodes: readonly NfaNode[], previous: number): number {
    const key = `${previous}:${nodes.map(({ id }) => id)}`;
    const existing = this.stateByKey.get(key);
    if (existing !== undefined) return existing;
    if (this.states.length << 8 === this.transitions.length) {
      const transitions = new Uint16Array(this.transitions.length * 2);
      transitions.set(this.transitions);
      this.transitions = transitions;
    }
    this.stateByKey.set(key, this.states.length);
    this.storedNodeCount += nodes.length;
    return this.states.push({ nodes, previous, matches: undefined }) - 1;
  }

  private clearStates(): void {
    this.stateByKey.clear();
    this.states = [];
    this.transitions = new Uint16Array(1 << 8);
    this.storedNodeCount = 0;
    this.internState(this.startNodes, TEXT_BOUNDARY);
  }

  private computeMatches(state: DfaState): MatchSet {
    const matched = listReachableNodes(state, TEXT_BOUNDARY).flatMap((node) => node.acceptedPattern ?? []);
    const bits = new Int32Array(Math.ceil(this.patterns.length / 32));
    for (const pattern of [undefined, ...matched])
      for (const index of this.indexesByPattern.get(pattern) ?? []) bits[index >> 5]! |= 1 << index;
    state.matches = { bits, words: [...bits.keys()].filter((word) => bits[word] !== 0) };
    return state.matches;
  }
}

function classifyCharacter(codePoint: number): number {
  if (codePoint === LF || codePoint === TEXT_BOUNDARY) return codePoint;
  return /\w/.test(String.fromCodePoint(codePoint)) ? UNDERSCORE : SPACE;
}

/** Returns the epsilon closure of `nodes`, between the characters `previous` and `codePoint`. */
function listReachableNodes({ nodes, previous }: DfaState, codePoint: number): NfaNode[] {
  const following = classifyCharacter(codePoint);
  let satisfied = (previous === UNDERSCORE) === (following === UNDERSCORE) ? NO_WORD_BOUNDARY : WORD_BOUNDARY;
  if (previous === TEXT_BOUNDARY) satisfied |= BEGIN_TEXT | BEGIN_LINE;
  if (previous === LF) satisfied |= BEGIN_LINE;
  if (following === TEXT_BOUNDARY) satisfied |= END_TEXT | END_LINE;
  if (following === LF) satisfied |= END_LINE;
  const reachable = new Set(nodes);
  for (const node of reachable)
    if (!node.matchesCharacter && (node.assertions & ~satisfied) === 0)
      for (const next of node.next) reachable.add(next);
  return [...reachable];
}
