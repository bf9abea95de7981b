import { createRequire } from 'node:module';
import type { RE2JS } from 're2js';

let library: { RE2JS: typeof RE2JS } | undefined;

/** Uses RE2, like Cilium's proxy, so matching never backtracks. re2js is loaded lazily, since few policies need it. */
export function compileRegex(pattern: string): RE2JS {
  library ??= createRequire(import.meta.url)('re2js') as { RE2JS: typeof RE2JS };
  return library.RE2JS.compile(pattern);
}

export interface NfaNode {
  /** Unique among the nodes of all patterns. */
  readonly id: number;
  readonly next: NfaNode[];
  /** Undefined if the node consumes no character. */
  readonly matchesCharacter: ((codePoint: number) => boolean) | undefined;
  /** RE2's flags for the zero-width assertions that must hold at this node. */
  readonly assertions: number;
  /** Set for a final node. */
  readonly acceptedPattern: string | undefined;
}

/** An instruction of a compiled re2js program. Its layout is not a public API, so package.json pins the version. */
interface Instruction {
  readonly op: number;
  readonly out: number;
  readonly arg: number;
  matchRune(codePoint: number): boolean;
}

const Opcode = { ALT: 1, ALT_MATCH: 2, EMPTY_WIDTH: 4, FAIL: 5, MATCH: 6, FIRST_RUNE: 8, LAST_RUNE: 11 } as const;
let nodeCount = 0;

/** Returns the start node of the NFA of `pattern`. */
export function compileNfa(pattern: string): NfaNode {
  const program: { inst: Instruction[]; start: number } = compileRegex(pattern).re2().prog;
  const nodes = program.inst.map((instruction): NfaNode => {
    const { op, arg } = instruction;
    const isRune = op >= Opcode.FIRST_RUNE && op <= Opcode.LAST_RUNE;
    return {
      id: nodeCount++,
      next: [],
      matchesCharacter: isRune ? instruction.matchRune.bind(instruction) : undefined,
      assertions: op === Opcode.EMPTY_WIDTH ? arg : 0,
      acceptedPattern: op === Opcode.MATCH ? pattern : undefined,
    };
  });
  for (const [index, { op, out, arg }] of program.inst.entries()) {
    if (op !== Opcode.FAIL && op !== Opcode.MATCH) nodes[index]!.next.push(nodes[out]!);
    if (op === Opcode.ALT || op === Opcode.ALT_MATCH) nodes[index]!.next.push(nodes[arg]!);
  }
  return nodes[program.start]!;
}
