import { expect, test } from 'vitest';
import { createPlugin } from '../support/exec-plugin.ts';
import { createKubeconfig, createMockApiServer, openInformer } from '../support/mock-api-server.ts';

test.each([
  [`(console.error('secret'), console.log('secret'), process.exit(3))`, /ended with status 3/],
  [`(console.log('secret'), {})`, /did not print an ExecCredential/],
  [`{ token: ['secret'] }`, /did not print an ExecCredential/],
  [`{ clientKeyData: 'secret' }`, /a certificate with its key/],
  [`{ token: 'secret\\nsecret' }`, /malformed/],
])('the error for a plugin that returns %s contains no secret', async (status, expectedMessage) => {
  const { exec, listRuns } = createPlugin(status);
  const { message } = await (await openInformer(createKubeconfig(await createMockApiServer(), { exec })))
    .sync()
    .catch((error) => error);
  expect([message, message.includes('secret'), listRuns().length]).toEqual([
    expect.stringMatching(expectedMessage),
    false,
    1,
  ]);
});
