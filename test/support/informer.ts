import { createKubeconfig, createListResponse, createMockApiServer, openInformer } from './mock-api-server.ts';
import { createCiliumPolicy } from './objects.ts';

export async function startInformer(handleRequest) {
  const server = await createMockApiServer(handleRequest);
  const informer = await openInformer(createKubeconfig(server));
  await informer.sync();
  const log = [];
  informer.startWatching(
    () => {},
    (message) => log.push(message),
  );
  const getNames = () =>
    informer
      .getSnapshot()
      .manifests.map(({ name }) => name)
      .join();
  return { server, informer, log, getNames };
}

export const CILIUM_RESOURCE = 'ciliumnetworkpolicies';
const ciliumPolicy = createCiliumPolicy('t/guard', { endpointSelector: {}, ingress: [{}] });
export const serveCiliumPolicy = (resource, { watch }) =>
  resource === CILIUM_RESOURCE && !watch ? createListResponse([ciliumPolicy]) : undefined;

export const INVALID_RESPONSES = {
  '404': [404, 'no route'],
  '404 with Retry-After': [404, '', { 'retry-after': '1' }],
  'a login page': [200, '<html>secret</html>'],
  'an empty body': [200, ''],
  'an empty object': [200, {}],
  'a Status': [200, { kind: 'Status', apiVersion: 'v1', metadata: {}, status: 'Failure', code: 404 }],
  'a list of another kind': [200, { kind: 'SecretList', metadata: { resourceVersion: '1' }, items: [] }],
};
