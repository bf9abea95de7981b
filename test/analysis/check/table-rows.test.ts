import { describe, expect, test } from 'vitest';
import { runInShop } from '../../support/cli.ts';
import { createTempPath } from '../../support/environment.ts';

describe('test table parsing', () => {
  test('reads a CSV table exported from a spreadsheet', () => {
    const text =
      '\ufeffShop rules,,,,\r\nVerdict,SRC,Dst,Port,Proto,Note\r\n,,,,\r\nALLOW, shop/web ,"shop/api",8080,tcp,"a, b"\r\n\r\nDeny,shop/web,shop/db,5432,Tcp\r\n';
    expect(runInShop('test', createTempPath('table.csv', text)).stdout).toBe('2 passed, 0 failed\n');
  });

  test.each([
    ['methd', 'GET', 'no column "method" (is it "methd"?)'],
    ['Server name,server_name', 'a,b', 'more than one column "server-name"'],
    ['path,path', '/a,/b', 'more than one column "path"'],
    ['method', '*', ':2: the method must be one value'],
    ['cost,note,paths or ports', '1,2,3', '1 passed'],
  ])('with extra column %s and value %s, prints: %s', (column, cell, message) => {
    const text = `src,dst,proto,port,verdict,${column}\nshop/web,shop/db,TCP,1,deny,${cell}\n`;
    const { stdout, stderr } = runInShop('test', createTempPath('t.csv', text));
    expect(stdout + stderr).toContain(message);
  });

  test('reports every invalid row with its line', () => {
    const { status, stderr } = runInShop(
      'test',
      createTempPath(
        't.csv',
        'src,dst,proto,port,verdict\nshop/web,shop/db,TCP,1,maybe\n\nshop/x,shop/db,TCP,1,deny\n',
      ),
    );
    expect([status, stderr.match(/t\.csv:\d/g)]).toEqual([2, ['t.csv:2', 't.csv:4']]);
  });
});
