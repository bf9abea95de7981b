import { describe, expect, test } from 'vitest';
import { TableTest } from '../../../src/analysis/check/test-table.ts';
import { API_PEER, createDbPolicy, createNamespacePeer, loadObjects, SHOP_WORKLOADS } from '../../support/shop.ts';

async function listFailures(objects, ...lines) {
  const rows = lines.map((text, i) => {
    const [src, dst, proto, port, verdict] = text.split(' ');
    return { line: i + 1, src, dst, proto, port, verdict };
  });
  const { failures } = new TableTest(await loadObjects([...SHOP_WORKLOADS, ...objects]), rows).run('table', rows);
  return failures.map(({ line, connection }) => `${line} ${Object.values(connection ?? {}).join(' | ')}`);
}

describe('test table assertions', () => {
  const ONLY_API = ['shop/api shop/db TCP 5432 allow', '* shop/db * * deny'];
  test.each([
    [[API_PEER], undefined, []],
    [[API_PEER], [{ port: 5432 }, { port: 22 }], ['2 shop/api | shop/db | 22/TCP']],
    [[API_PEER, createNamespacePeer('dev')], undefined, ['2 any pod in namespace dev | shop/db | 5432/TCP']],
    [[API_PEER, { ipBlock: { cidr: '203.0.113.0/24' } }], undefined, ['2 203.0.113.1 | shop/db | 5432/TCP']],
  ])('asserts that only api reaches db: %j %j', async (from, ports, expected) => {
    expect(await listFailures([createDbPolicy(from, ports)], ...ONLY_API)).toEqual(expected);
  });

  test('accepts port ranges, namespaces and labels', async () => {
    const policy = createDbPolicy([createNamespacePeer('dev')], [{ port: 80, endPort: 90 }]);
    expect(
      await listFailures(
        [policy],
        'dev/* shop/db TCP 80-90 allow',
        'dev/a=b shop/db TCP 91 deny',
        'dev/* shop/db * * deny',
        '* shop/db * * deny',
      ),
    ).toEqual([]);
    expect(await listFailures([policy], 'dev/* shop/db TCP 80-91 allow', 'test/* shop/api UDP 53 deny')).toEqual([
      '1 any pod in namespace dev | shop/db | 91/TCP',
      '2 any pod in namespace test | shop/api | 53/UDP',
    ]);
  });

  test('rejects a namespace that is probably a typo', async () => {
    await expect(listFailures([], 'shopp/* shop/db * * deny')).rejects.toThrow('did you mean "shop"');
  });
});
