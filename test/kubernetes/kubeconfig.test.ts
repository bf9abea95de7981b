import { execFile, execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';
import { createTempPath, hasRequirements } from '../support/environment.ts';
import { createPlugin } from '../support/exec-plugin.ts';
import { createKubeconfig, createMockApiServer, openInformer } from '../support/mock-api-server.ts';

function createCertificate(name) {
  const [cert, key] = [createTempPath('cert.pem'), createTempPath('key.pem')];
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${name} -addext subjectAltName=IP:127.0.0.1`;
  execFileSync('openssl', [...request.split(' '), '-out', cert, '-keyout', key], { stdio: 'ignore' });
  return { file: basename(cert), cert: readFileSync(cert, 'utf8'), key: readFileSync(key, 'utf8') };
}

describe.skipIf(!hasRequirements('kubectl', 'openssl'))(
  'request credentials and plugin input match those of kubectl',
  () => {
    const createCertificateStatus = () => {
      const { cert, key } = createCertificate('from-plugin');
      return JSON.stringify({ clientCertificateData: cert, clientKeyData: key });
    };
    test.each([
      ['a token and a token file', () => ({ token: 'old', tokenFile: basename(createTempPath('token', ' new\n')) })],
      [
        'impersonation',
        () => ({ token: 't', as: 'u', 'as-uid': '1', 'as-groups': ['a', 'b'], 'as-user-extra': { 'x/y': ['z'] } }),
      ],
      ['a plugin', () => createPlugin(`{ token: 't' }`)],
      ['a plugin and a token', () => ({ ...createPlugin(`{ token: 't' }`), token: 'static' })],
      [
        'a plugin that takes cluster info and returns a certificate',
        () => createPlugin(createCertificateStatus(), { provideClusterInfo: true }),
      ],
    ])('with %s', async (_, createUser) => {
      const { file, ...tls } = createCertificate('server');
      const server = await createMockApiServer(undefined, { ...tls, requestCert: true, rejectUnauthorized: false });
      const { listRuns = () => [], ...user } = createUser();
      const extensions = [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 'a' } }];
      const kubeconfig = createKubeconfig(server, user, { 'certificate-authority': file, extensions });
      const getLastExchange = () => {
        const { headers, client } = server.requests.at(-1);
        return [
          client,
          listRuns().at(-1),
          Object.fromEntries(Object.entries(headers).filter(([name]) => /^(auth|imp)/.test(name))),
        ];
      };
      await promisify(execFile)('kubectl', [
        '--kubeconfig',
        kubeconfig,
        '--cache-dir',
        createTempPath('cache'),
        'get',
        '--raw',
        '/readyz',
      ]);
      const expected = getLastExchange();
      await (await openInformer(kubeconfig)).sync();
      expect(getLastExchange()).toEqual(expected);
    });
  },
);
