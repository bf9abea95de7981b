import { expect, test } from 'vitest';
import { ApiClient } from '../../src/kubernetes/client.ts';
import { createKubeconfig, createMockApiServer, openInformer } from '../support/mock-api-server.ts';

test.each([
  { 'retry-after': '300' },
  { 'retry-after': 'Sun, 06 Nov 1994 08:54:37 GMT', date: 'Sun, 06 Nov 1994 08:49:37 GMT' },
  { 'retry-after': 'Sun Nov  6 08:54:37 1994', date: 'Sun, 06 Nov 1994 08:49:37 GMT' },
])('the headers %o delay all subsequent requests', async (headers) => {
  const server = await createMockApiServer((resource) => (resource === 'pods' ? [429, '', headers] : undefined));
  const client = await ApiClient.open(createKubeconfig(server));
  const controller = new AbortController();
  await expect(client.getText('/api/v1/pods', controller.signal)).rejects.toThrow('retry after 300 s');
  const delayedRequest = client.getText('/api/v1/nodes', controller.signal);
  // A full sync by another client leaves enough time for the delayed request to arrive, if it were sent.
  await (await openInformer(createKubeconfig(await createMockApiServer()))).sync();
  controller.abort();
  await expect(delayedRequest).rejects.toThrow(/aborted/);
  expect(server.requests).toHaveLength(1);
});
