import { writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createTempPath } from '../support/environment.ts';
import { createPlugin } from '../support/exec-plugin.ts';
import { createKubeconfig, createMockApiServer, openInformer } from '../support/mock-api-server.ts';

const drainAuthHeaders = ({ requests }) => [...new Set(requests.splice(0).map(({ headers }) => headers.authorization))];

test('tokenFile is resolved relative to the kubeconfig and reread after rotation', async () => {
  const [server, file] = [await createMockApiServer(), createTempPath('token')];
  const informer = await openInformer(createKubeconfig(server, { tokenFile: basename(file) }));
  await expect(informer.sync()).rejects.toThrow(/cannot read the token.*ENOENT/);
  for (const [fileContent, expectedToken] of [
    ['one\n', 'one'],
    ['', 'one'],
    ['two', 'two'],
  ]) {
    writeFileSync(file, fileContent);
    await informer.sync();
    expect(drainAuthHeaders(server)).toEqual([`Bearer ${expectedToken}`]);
  }
});

test('a plugin runs once for each credential: again after a 401, and when it expires', async () => {
  let revoked = 'none';
  const server = await createMockApiServer((_, __, { headers }) =>
    headers.authorization === revoked ? [401, ''] : undefined,
  );
  const { exec, listRuns } = createPlugin(
    `{ token: 't' + run, expirationTimestamp: new Date(Date.now() + 3.6e6 * run) }`,
  );
  const informer = await openInformer(createKubeconfig(server, { exec }));
  await informer.sync();
  await informer.sync();
  expect([listRuns().length, drainAuthHeaders(server)]).toEqual([1, ['Bearer t1']]);
  revoked = 'Bearer t1';
  await informer.sync();
  expect([listRuns().length, drainAuthHeaders(server)]).toEqual([2, ['Bearer t1', 'Bearer t2']]);
  vi.setSystemTime(Date.now() + 2.5 * 3.6e6);
  onTestFinished(() => vi.useRealTimers());
  await informer.sync();
  expect([listRuns().length, drainAuthHeaders(server)]).toEqual([3, ['Bearer t3']]);
});

test('plugin runs back off when the server rejects every credential', async () => {
  vi.setSystemTime(Date.now());
  onTestFinished(() => vi.useRealTimers());
  const { exec, listRuns } = createPlugin(`{ token: 't' + run }`);
  const informer = await openInformer(createKubeconfig(await createMockApiServer(() => [401, '']), { exec }));
  for (let i = 0; i < 3; i++) await expect(informer.sync()).rejects.toThrow('401 Unauthorized');
  expect(listRuns()).toHaveLength(2);
});

test('plain HTTP, as from `kubectl proxy`, is sent no credentials', async () => {
  const server = await createMockApiServer();
  await (await openInformer(createKubeconfig(server, { token: 'secret' }, {}))).sync();
  expect(drainAuthHeaders(server)).toEqual([undefined]);
});
