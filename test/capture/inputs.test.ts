import { describe, expect, test } from 'vitest';
import { createTempPath, runTapwall } from '../support/environment.ts';

describe('capture files', () => {
  test.each([
    ['xz', '\xfd7zXZ\0\0\0'],
    ["Hubble's text", 'Mar  1 10:00:00.123: shop/web-0:40000 (ID:1) -> shop/db-0:5432 (ID:2)'],
  ])('in an unsupported format are rejected with the format name: %s', (name, head) => {
    expect(runTapwall(['replay', createTempPath('in', Buffer.from(head, 'latin1'))]).stderr).toContain(name);
  });
});
