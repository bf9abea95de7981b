import dns from 'dns-packet';
import * as fc from 'fast-check';
import { test } from 'vitest';
import { DNS_SEEDS, fuzzDns } from '../../../fuzz/dns.ts';
import { FAST_CHECK_OPTIONS } from '../../../support/property-options.ts';

// Few distinct names, so that CNAME chains, loops and duplicate owners are frequent.
const name = fc.constantFrom('a.test', 'A.Test', 'b.test', 'c.test', 'é.test', 'K.test', '.', `${'x'.repeat(63)}.test`);
const recordFields = {
  name,
  ttl: fc.nat(2 ** 32 - 1),
  class: fc.constantFrom('IN', 'IN', 'IN', 'CH'),
  flush: fc.boolean(),
};
const createRecord = (type, data) => fc.record({ ...recordFields, type: fc.constant(type), data });
const record = fc.oneof(
  createRecord('A', fc.ipV4()),
  createRecord('AAAA', fc.constantFrom('2001:db8::9', '::ffff:cb00:7109', '::')),
  createRecord('CNAME', name),
  createRecord('TXT', fc.string()),
);
const message = fc
  .record({
    id: fc.nat(0xffff),
    type: fc.constantFrom('query', 'response', 'response'),
    questions: fc.tuple(fc.record({ name, type: fc.constantFrom('A', 'AAAA', 'SRV') })),
    answers: fc.array(record, { maxLength: 8 }),
  })
  .map((fields) => dns.encode(fields));

test('the reader agrees with dns-packet on well-formed messages', async () => {
  await fc.assert(fc.property(message, fuzzDns), { ...FAST_CHECK_OPTIONS, numRuns: 1000 });
});

test('the reader agrees with dns-packet on corrupted and truncated messages', async () => {
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(0, 12, 46, 64, 0xc0));
  const edits = fc.array(fc.tuple(fc.nat(), byte), { maxLength: 3 });
  await fc.assert(
    fc.property(fc.oneof(message, fc.constantFrom(...DNS_SEEDS)), edits, fc.nat(20), (original, edits, cutBytes) => {
      const bytes = Buffer.from(original);
      for (const [offset, value] of edits) bytes[offset % bytes.length] = value;
      fuzzDns(bytes.subarray(0, Math.max(0, bytes.length - cutBytes)));
    }),
    { ...FAST_CHECK_OPTIONS, numRuns: 2000 },
  );
});
