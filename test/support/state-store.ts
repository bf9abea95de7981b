import { cpSync, readdirSync } from 'node:fs';
import { StateStore } from '../../src/daemon/state/state-store.ts';
import { createTempPath } from './environment.ts';

// fixtures/state/v1 was saved during a download by the VM recipe's guest. It must never be modified.

export function createFixtureStore() {
  const [path, messages] = [createTempPath('state'), []];
  const store = new StateStore(path, (message) => messages.push(message));
  for (const name of readdirSync('fixtures/state/v1')) cpSync(`fixtures/state/v1/${name}`, `${path}/${name}`);
  return { store, path, messages };
}
