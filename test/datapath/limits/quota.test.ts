import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Quota } from '../../../src/datapath/limits/quota.ts';

test('each port can always use its share, and total usage never exceeds capacity', async () => {
  const steps = fc.array(fc.tuple(fc.nat(3), fc.integer({ min: -30, max: 60 })), { maxLength: 200, size: 'max' });
  const property = fc.property(steps, (requests) => {
    const quota = new Quota(200, { portCount: 4 });
    for (const [port, amount] of requests) {
      if (quota.getUsage(port) + amount <= 25) expect(quota.hasCapacity(port, amount)).toBe(true);
      if (quota.hasCapacity(port, amount)) quota.charge(port, Math.max(amount, -quota.getUsage(port)));
      expect(quota.total).toBeLessThanOrEqual(200);
    }
  });
  await fc.assert(property, { seed: 1 });
});
