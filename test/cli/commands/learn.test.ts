import { describe, expect, test } from 'vitest';
import { createTempPath, runTapwall } from '../../support/environment.ts';

const SHOP_CAPTURE = 'fixtures/pcaps/shop.pcap';

describe('the learn command', () => {
  test.each([
    [[], 8],
    [['--cilium'], 0],
  ])('%j: generates valid policies that allow all captured traffic that the kind can express', (options, dropped) => {
    const { stdout, stderr } = runTapwall(['learn', SHOP_CAPTURE, '-f', 'examples/shop', ...options]);
    const manifests = ['-f', 'examples/shop/pods.yaml', '-f', createTempPath('learned.yaml', stdout)];
    expect(runTapwall(['validate', '--strict', ...manifests]).status).toBe(0);
    expect(runTapwall(['replay', SHOP_CAPTURE, ...manifests, '-o', 'json']).json().dropped).toBe(dropped);
    expect([stderr.includes('left out shop/web -> shop/api 8/ICMP'), stdout.includes('pay.example.com')]).toEqual([
      dropped > 0,
      dropped === 0,
    ]);
    expect(runTapwall(['check', 'shop/db', 'shop/api', '8080', ...manifests]).status).toBe(1);
  });
});
