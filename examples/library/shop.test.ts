import { check, compile, load, replay } from 'tapwall';
import { expect, test } from 'vitest';

const shop = compile(await load({ files: ['examples/shop'] }));

test('policy allows shop/api to connect to shop/db, and denies shop/web', () => {
  expect(check(shop, 'shop/api', 'shop/db', 5432).verdict).toBe('allow');
  expect(check(shop, 'shop/web', 'shop/db', 5432).verdict).toBe('deny');
});

test('replay drops the captured connections from shop/web to shop/db', async () => {
  const { topDropped } = await replay(shop, 'fixtures/pcaps/shop.pcap');
  expect(topDropped[0]).toMatchObject({ src: 'shop/web', dst: 'shop/db', port: 5432 });
});
