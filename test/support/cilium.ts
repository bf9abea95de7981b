import { check } from '../../src/index.ts';
import { CLIENT, compileObjects, createMetadata, PODS } from './objects.ts';

export const createEndpointSlice = (name, addresses, ports = []) => ({
  apiVersion: 'discovery.k8s.io/v1',
  kind: 'EndpointSlice',
  metadata: createMetadata(name, { labels: { 'kubernetes.io/service-name': name.split('/')[1] } }),
  endpoints: [{ addresses }],
  ports,
});

/** Returns the `destinations` that the client pod may connect to on port 80. */
export async function listReachable(objects, destinations) {
  const compiled = await compileObjects([...PODS, ...objects]);
  return destinations.filter((dst) => check(compiled, CLIENT[4], dst, 80).verdict === 'allow');
}
