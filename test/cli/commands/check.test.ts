import { describe, expect, test } from 'vitest';
import { runInShop } from '../../support/cli.ts';

describe('the check command', () => {
  test('names the rule that allowed each direction', () => {
    const { status, stdout } = runInShop('check', 'shop/api', 'shop/db', 'postgres');
    expect(status).toBe(0);
    expect(stdout).toContain('allowed by NetworkPolicy shop/api, spec.egress[0] (examples/shop/policies.yaml:50)');
    expect(stdout).toContain('allowed by NetworkPolicy shop/db, spec.ingress[0] (examples/shop/policies.yaml:67)');
  });

  test('for a default deny, names the isolating policies and the nearest miss', () => {
    const { status, json } = runInShop('check', 'shop/web', 'shop/db', '5432', '-o', 'json');
    const { isolatedBy, nearestMiss } = json().paths[0].ingress;
    expect([status, ...isolatedBy.map(({ policy }) => policy)]).toEqual([
      1,
      'NetworkPolicy shop/default-deny',
      'NetworkPolicy shop/db',
    ]);
    expect(nearestMiss).toMatchObject({
      field: 'spec.ingress[0]',
      why: 'the peer does not match app=api (it has app=web)',
    });
  });

  test.each([
    [['shop/wbe', 'shop/db', '80'], 'did you mean "shop/web"?'],
    [['shop/web', 'shop/db', '65536'], 'is not a port'],
    [['shop/web', 'shop/db', '80/tpc'], 'no known protocol'],
    [['shop/web', 'shop/db', 'http'], 'declares no port named "http"'],
    [['10.0.0.10', 'fd00::12', '80'], 'no address family in common'],
  ])('%j exits with status 2', (args, message) => {
    expect(runInShop('check', ...args)).toMatchObject({
      status: 2,
      stdout: '',
      stderr: expect.stringContaining(message),
    });
  });
});
