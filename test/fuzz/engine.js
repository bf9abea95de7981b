// A seeded, coverage-guided fuzzer like AFL: an input joins the corpus if it reaches a new branch, or a new hit count
// bucket of a branch. Jazzer.js requires a newer glibc than Debian 12 has.

const MAX_INPUT_BYTES = 600;
const INTERESTING_BYTES = [0, 1, 4, 6, 8, 17, 43, 44, 51, 58, 60, 127, 128, 255];

let randomState = Number(process.env.FUZZ_SEED ?? 1);
function getRandomInt(bound) {
  randomState = (Math.imul(randomState, 1664525) + 1013904223) >>> 0;
  return Math.floor((randomState / 2 ** 32) * bound);
}

const pickRandom = (list) => list[getRandomInt(list.length)];
const replaceByte = (input, offset, value) =>
  Buffer.from(input).fill(value & 255, offset, Math.min(offset + 1, input.length));
const sliceRandom = (input, offset = getRandomInt(input.length)) =>
  input.subarray(offset, offset + 1 + getRandomInt(16));

const MUTATIONS = [
  (input, offset) => replaceByte(input, offset, input[offset] ^ (1 << getRandomInt(8))),
  (input, offset) => replaceByte(input, offset, input[offset] + getRandomInt(17) - 8),
  (input, offset) => replaceByte(input, offset, getRandomInt(256)),
  (input, offset) => replaceByte(input, offset, pickRandom(INTERESTING_BYTES)),
  (input, offset) => input.subarray(0, offset),
  (input, offset) => Buffer.concat([input.subarray(0, offset), input.subarray(offset + 1 + getRandomInt(8))]),
  (input, offset, spliceInput) =>
    Buffer.concat([input.subarray(0, offset), sliceRandom(spliceInput), input.subarray(offset)]),
  (input, offset, spliceInput) => Buffer.concat([input.subarray(0, offset), spliceInput.subarray(offset)]),
  (input, offset, spliceInput) => Buffer.concat([input, spliceInput.subarray(offset)]),
];

/** Moves Istanbul's branch counters into one typed array, which is faster to scan. */
function packCounters({ b: branches }) {
  const counters = new Uint8Array(Object.values(branches).reduce((sum, { length }) => sum + length, 0));
  let offset = 0;
  for (const [key, { length }] of Object.entries(branches)) {
    branches[key] = counters.subarray(offset, offset + length);
    offset += length;
  }
  return counters;
}

export async function runFuzzer(target, seeds, inputCount, coverage) {
  const counters = packCounters(coverage);
  const seenBuckets = new Uint8Array(counters.length);
  const corpus = [...seeds];
  for (let iteration = 0; iteration < inputCount; iteration++) {
    let input = seeds[iteration] ?? pickRandom(corpus);
    for (let mutationsLeft = iteration < seeds.length ? 0 : 1 + getRandomInt(4); mutationsLeft > 0; mutationsLeft--)
      input = pickRandom(MUTATIONS)(input, getRandomInt(input.length), pickRandom(corpus)).subarray(0, MAX_INPUT_BYTES);
    try {
      await target(input);
    } catch (cause) {
      throw new Error(`input ${iteration} failed: ${input.toString('hex')}`, { cause });
    }
    let hasNewCoverage = false;
    for (let i = 0; i < counters.length; i++) {
      if (counters[i] === 0) continue;
      const bucket = 1 << (31 - Math.clz32(counters[i]));
      hasNewCoverage ||= !(seenBuckets[i] & bucket);
      seenBuckets[i] |= bucket;
      counters[i] = 0;
    }
    if (hasNewCoverage) corpus.push(input);
  }
  return { corpusSize: corpus.length, branchCount: seenBuckets.filter(Boolean).length };
}
