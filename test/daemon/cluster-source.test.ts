import { expect, test } from 'vitest';
import { waitForInitialSync } from '../../src/daemon/cluster-source.ts';
import { INVALID_RESPONSES, serveCiliumPolicy } from '../support/informer.ts';
import { createKubeconfig, createMockApiServer, openInformer } from '../support/mock-api-server.ts';

test('the initial sync retries while a gateway returns 404', async () => {
  const log = [];
  const server = await createMockApiServer((...request) =>
    log.length === 0 ? INVALID_RESPONSES['404'] : serveCiliumPolicy(...request),
  );
  const informer = await openInformer(createKubeconfig(server));
  await waitForInitialSync(informer, (message) => log.push(message));
  expect([log, informer.getSnapshot().manifests]).toMatchObject([
    [expect.stringContaining('404')],
    [{ name: 'guard' }],
  ]);
});
