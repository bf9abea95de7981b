import { describe, expect, test } from 'vitest';
import { runTapwall } from '../../support/environment.ts';

describe('the matrix command', () => {
  test('reports CIDRs, FQDNs and L7 constraints, and filters by workload', () => {
    const { connections } = runTapwall([
      'matrix',
      '-f',
      'examples/shop',
      '-f',
      'examples/names',
      '--workload',
      'shop/api',
      '-o',
      'json',
    ]).json();
    expect(connections.filter(({ src, dst }) => src !== 'shop/api' && dst !== 'shop/api')).toEqual([]);
    expect(connections).toContainEqual({
      src: 'shop/api',
      dst: '203.0.113.0/25',
      ports: '443/TCP',
      allowed: [{ proto: 'TCP', first: 443, last: 443 }],
    });
    expect(connections).toContainEqual(
      expect.objectContaining({ dst: 'pay.example.com', ports: '443/TCP (only TLS to pay.example.com)' }),
    );
    expect(runTapwall(['matrix', '-f', 'examples/shop', '--in-namespace', 'shpo']).stderr).toContain(
      'did you mean "shop"',
    );
  });
});
