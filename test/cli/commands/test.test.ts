import { describe, expect, test } from 'vitest';
import { runInShop } from '../../support/cli.ts';
import { createTempPath } from '../../support/environment.ts';

describe('the test command', () => {
  test('counts and explains failures', () => {
    const table = createTempPath(
      'table.tsv',
      'src\tdst\tproto\tport\tverdict\nshop/web\tshop/api\tTCP\t8080\tallow\nshop/web\tshop/db\tTCP\t5432\tallow\n',
    );
    const { status, json } = runInShop('test', table, '-o', 'json');
    expect(status).toBe(1);
    expect(json()).toMatchObject({
      passed: 1,
      failed: 1,
      failures: [{ line: 3, dst: 'shop/db', expected: 'allow', actual: 'deny' }],
    });
  });
});
