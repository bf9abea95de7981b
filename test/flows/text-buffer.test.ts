import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { toEscapedJson } from '../../src/flows/escape.ts';
import { encodeLiteral, TextBuffer } from '../../src/flows/text-buffer.ts';

test('TextBuffer writes the same text as string formatting, also when it grows', () => {
  const output = new TextBuffer();
  let expected = '';
  const asciiText = fc.string({ unit: 'binary-ascii', maxLength: 300, size: 'max' });
  const samples = fc.tuple(asciiText, fc.string({ unit: 'binary' }), fc.integer({ min: 0, max: 2 ** 32 - 1 }));
  const writeSample = ([ascii, text, integer]) => {
    output.writeLiteral(encodeLiteral(ascii));
    output.writeAscii(ascii);
    output.writeJsonString(ascii);
    output.writeJsonString(text);
    output.writeText(text);
    output.writeInteger(integer, 9);
    expected += ascii + ascii + toEscapedJson(ascii) + toEscapedJson(text) + text + String(integer).padStart(9, '0');
  };
  fc.assert(fc.property(samples, writeSample), { numRuns: 300 });
  output.repeatRange(0, output.length);
  expect(output.bytes.toString('utf8', 0, output.length)).toBe(expected + expected);
});
