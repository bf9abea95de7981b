import { once } from 'node:events';
import * as http from 'node:http';
import * as https from 'node:https';
import { onTestFinished } from 'vitest';
import { Informer } from '../../src/kubernetes/informer.ts';
import { KINDS } from '../../src/manifests/schemas/kinds.ts';
import { createTempPath } from './environment.ts';

export const HANG = Symbol('hang');
export const RESET = Symbol('reset');

const RESOURCES = Object.entries(KINDS)
  .filter(([, { apiVersions }]) => apiVersions.length > 0)
  .map(([kind, { apiVersions }]) => ({
    kind,
    name: `${kind.toLowerCase().replace(/y$/, 'ie')}s`,
    groupVersion: apiVersions[0],
  }));

/** A response that lists `items` as the requested kind. */
export const createListResponse = (items, metadata = {}) => [
  200,
  (kind) => ({ kind: `${kind}List`, items, metadata: { resourceVersion: '1', ...metadata } }),
];

/**
 * A mock API server on loopback, for faults that a real one rarely has. `handleRequest` receives the resource, the
 * query and the request. It returns [status, body, headers], HANG, RESET, or undefined for an empty cluster's response.
 */
export async function createMockApiServer(handleRequest = () => undefined, tls = undefined) {
  const [requests, watches, absentResources] = [[], new Set(), new Set()];
  function getDefaultResponse(path, resource) {
    const served = RESOURCES.filter(({ name }) => !absentResources.has(name));
    if (path === '/readyz') return [200, 'ok'];
    if (path === '/apis') {
      const versions = [...new Set(served.map(({ groupVersion }) => groupVersion))];
      const groups = versions.map((groupVersion) => {
        const name = groupVersion.split('/')[0];
        const groupVersions = versions.filter((version) => version.startsWith(`${name}/`));
        return { name, versions: groupVersions.map((groupVersion) => ({ groupVersion })) };
      });
      return [200, { kind: 'APIGroupList', groups }];
    }
    const resources = served.filter(({ groupVersion }) => path === `/apis/${groupVersion}`);
    if (resources.length > 0) return [200, { kind: 'APIResourceList', groupVersion: path.slice(6), resources }];
    return served.some(({ name }) => name === resource) ? createListResponse([]) : [404, ''];
  }
  const server = (tls ? https.createServer(tls) : http.createServer()).on('request', (request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://test');
    const resource = pathname.split('/').at(-1);
    requests.push({ resource, headers: request.headers, client: request.socket.getPeerCertificate?.().subject?.CN });
    const override = absentResources.has(resource)
      ? [404, '']
      : handleRequest(resource, Object.fromEntries(searchParams), request);
    if (override === HANG) return;
    if (override === RESET) return request.socket.resetAndDestroy();
    if (!override && searchParams.has('watch')) {
      watches.add(response.on('close', () => watches.delete(response)));
      return response.flushHeaders();
    }
    const [status, body, headers] = override ?? getDefaultResponse(pathname, resource);
    const value = typeof body === 'function' ? body(RESOURCES.find(({ name }) => name === resource).kind) : body;
    response.writeHead(status, headers).end(typeof value === 'string' ? value : `${JSON.stringify(value)}\n`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const terminateWatches = (terminate) => {
    for (const response of watches) terminate(response);
  };
  return {
    url: `${tls ? 'https' : 'http'}://127.0.0.1:${server.address().port}`,
    requests,
    watches,
    /** The plurals of CRDs that are not installed. */
    absentResources,
    countRequests: (name) => requests.filter(({ resource }) => resource === name).length,
    endWatches: () => terminateWatches((response) => response.end()),
    resetWatches: () => terminateWatches(({ socket }) => socket.resetAndDestroy()),
  };
}

export function createKubeconfig({ url }, user = {}, cluster = { 'insecure-skip-tls-verify': true }) {
  const config = {
    'current-context': 'c',
    contexts: [{ name: 'c', context: { cluster: 'c', user: 'c' } }],
    clusters: [{ name: 'c', cluster: { server: url, ...cluster } }],
    users: [{ name: 'c', user }],
  };
  return createTempPath('kubeconfig', JSON.stringify(config));
}

export async function openInformer(kubeconfig) {
  const informer = await Informer.open(kubeconfig);
  onTestFinished(() => informer.stop());
  return informer;
}
