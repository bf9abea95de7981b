import { expect, test } from 'vitest';
import { decodePort } from '../../../src/daemon/state/saved-port.ts';
import { EXPIRES, SIZE } from '../../../src/datapath/conntrack/layout.ts';
import { getBootSeconds } from '../../../src/devices/clock.ts';
import { createFixtureStore } from '../../support/state-store.ts';

test.each([-7200, 7200])('decodePort adjusts expiry times for a clock step of %i s between runs', (stepSeconds) => {
  const saved = createFixtureStore().store.read('iface-vm0');
  const listExpiryTimes = ({ knowledge, names, connections }) => [
    ...knowledge.leases.map(({ expires }) => expires),
    ...names.flatMap((entry) => entry.names.map(({ expires }) => expires)),
    ...connections.flatMap(({ words }) => [...words.filter((_, index) => index % SIZE === EXPIRES)]),
  ];
  const shifted = listExpiryTimes(decodePort({ ...saved, bootSeconds: getBootSeconds() - stepSeconds }));
  const errors = listExpiryTimes(decodePort(saved)).map((time, index) => Math.abs(shifted[index] - time - stepSeconds));
  expect(errors).toHaveLength(9);
  expect(Math.max(...errors)).toBeLessThanOrEqual(1);
});
