import type { OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import type { KubeConfig } from '@kubernetes/client-node';
import type { Credential } from './exec-plugin.ts';
import type { KubeContext, UserEntry } from './kubeconfig.ts';

/** Returns the TLS settings, proxy and headers for one request. Its errors may contain credentials. */
export type Transport = (credential: Credential) => Promise<RequestOptions>;

export async function createTransport({ name, cluster, user }: KubeContext): Promise<Transport> {
  // Deep import: the package index would also load a class for every API type.
  const config: KubeConfig = new (await import('@kubernetes/client-node/dist/config.js')).KubeConfig();
  config.loadFromClusterAndUser(
    {
      name,
      server: cluster.server,
      caFile: cluster['certificate-authority'],
      caData: cluster['certificate-authority-data'],
      // The library requires skipTLSVerify for plain HTTP, as served by `kubectl proxy`.
      skipTLSVerify: cluster['insecure-skip-tls-verify'] || cluster.server.startsWith('http:'),
      tlsServerName: cluster['tls-server-name'],
      proxyUrl: cluster['proxy-url'],
    },
    {
      name,
      certFile: user['client-certificate'],
      certData: user['client-certificate-data'],
      keyFile: user['client-key'],
      keyData: user['client-key-data'],
      username: user.username,
      password: user.password,
      authProvider: user['auth-provider'],
    },
  );
  return async ({ token, cert, key }) => {
    const headers = {
      accept: 'application/json',
      'user-agent': 'tapwall',
      ...(token && { authorization: `Bearer ${token}` }),
      ...buildImpersonationHeaders(user),
    };
    const options: RequestOptions = { headers, cert, key };
    await config.applyToHTTPSOptions(options);
    return options;
  };
}

function buildImpersonationHeaders(user: UserEntry): OutgoingHttpHeaders {
  const headers = [
    ['user', user.as],
    ['uid', user['as-uid']],
    ['group', user['as-groups']],
    ...Object.entries(user['as-user-extra']).map(([key, values]) => [`extra-${encodeURIComponent(key)}`, values]),
  ];
  return Object.fromEntries(
    headers.flatMap(([name, value]) => (value?.length ? [[`impersonate-${name}`, value]] : [])),
  );
}
